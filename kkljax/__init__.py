"""States from video and control fields from experiments, without a model.

Figures are in `kkljax.plots`, and example plants in `kkljax.systems`.
"""

from kkljax.batching.sweep import sweep
from kkljax.calibrate.fit import fit_state_observer
from kkljax.calibrate.network import train_state_observer
from kkljax.calibrate.observer import StateObserver
from kkljax.identify.affinity import affinity_test
from kkljax.identify.bases import Basis, as_basis, fourier_basis, legendre_basis, polynomial_basis
from kkljax.identify.design import design_experiments
from kkljax.identify.experiments import Experiments
from kkljax.identify.field import ControlField
from kkljax.identify.fit import fit_control_field, fit_drift, fit_paper_control_field
from kkljax.observe.adapt import adapt
from kkljax.observe.banks import Bank, paper_bank, random_bank
from kkljax.observe.fit import fit_observer, fit_paper_observer
from kkljax.observe.lift import lift
from kkljax.observe.observer import Observer
from kkljax.observe.pca import Reduction, pca_reduce
from kkljax.observe.score import prediction_score
from kkljax.observe.search import compare_poles, refine_poles
from kkljax.rhythm.fit import fit_phase
from kkljax.rhythm.phase import Phase
from kkljax.rhythm.response import PhaseResponse, fit_phase_response
from kkljax.rhythm.steer import entraining_waveform, phase_feedback
from kkljax.signal import Signal
from kkljax.simulation import simulate, simulate_runs
from kkljax.status import Status, check
from kkljax.video.read import open_video, read_video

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
    # Failures under a trace
    "check",
    "Status",
]
