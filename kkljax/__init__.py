"""States from video and control fields from experiments, without a model.

Figures are in `kkljax.plots`, and example plants in `kkljax.systems`.
"""

lazy from kkljax.batching.sweep import sweep
lazy from kkljax.calibrate.fit import fit_state_observer
lazy from kkljax.calibrate.network import train_state_observer
lazy from kkljax.calibrate.observer import StateObserver
lazy from kkljax.identify.affinity import affinity_test
lazy from kkljax.identify.bases import (
    Basis,
    as_basis,
    fourier_basis,
    legendre_basis,
    polynomial_basis,
)
lazy from kkljax.identify.design import design_experiments
lazy from kkljax.identify.experiments import Experiments
lazy from kkljax.identify.field import ControlField
lazy from kkljax.identify.fit import fit_control_field, fit_drift, fit_paper_control_field
lazy from kkljax.observe.adapt import adapt
lazy from kkljax.observe.banks import Bank, paper_bank, random_bank
lazy from kkljax.observe.fit import fit_observer, fit_paper_observer
lazy from kkljax.observe.lift import lift
lazy from kkljax.observe.observer import Observer
lazy from kkljax.observe.pca import Reduction, pca_reduce
lazy from kkljax.observe.score import prediction_score
lazy from kkljax.observe.search import compare_poles, refine_poles
lazy from kkljax.rhythm.fit import fit_phase
lazy from kkljax.rhythm.phase import Phase
lazy from kkljax.rhythm.response import PhaseResponse, fit_phase_response
lazy from kkljax.rhythm.steer import entraining_waveform, phase_feedback
lazy from kkljax.signal import Signal
lazy from kkljax.simulation import simulate, simulate_runs
lazy from kkljax.status import Status, check
lazy from kkljax.storage.archive import load, save
lazy from kkljax.video.read import open_video, read_video

__all__ = [  # noqa: RUF022
    # Signals
    "Signal",
    "read_video",
    "open_video",
    # Observers, fitted in one call
    "fit_observer",
    "fit_paper_observer",
    "Observer",
    "adapt",
    # Observers of physical states, from some true ones
    "fit_state_observer",
    "train_state_observer",
    "StateObserver",
    # Their parts, to compose under jit, vmap and grad
    "lift",
    "pca_reduce",
    "Reduction",
    "random_bank",
    "paper_bank",
    "Bank",
    # Many draws, and the best of them
    "sweep",
    "prediction_score",
    "compare_poles",
    "refine_poles",
    # Perturbation runs: planned, simulated or measured
    "design_experiments",
    "simulate_runs",
    "simulate",
    "Experiments",
    # Bases
    "polynomial_basis",
    "fourier_basis",
    "legendre_basis",
    "as_basis",
    "Basis",
    # Control fields
    "fit_control_field",
    "fit_paper_control_field",
    "fit_drift",
    "affinity_test",
    "ControlField",
    # Oscillators: their phase, its response to inputs, and steering it
    "fit_phase",
    "Phase",
    "fit_phase_response",
    "PhaseResponse",
    "entraining_waveform",
    "phase_feedback",
    # Files
    "save",
    "load",
    # Failures under a trace
    "check",
    "Status",
]
