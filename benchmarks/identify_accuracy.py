"""Errors of g and coverage, beside the paper's estimator and PySINDy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pysindy

import kkljax as kk
from benchmarks import studies
from benchmarks.peers import sindy
from benchmarks.report import recording, table
from benchmarks.studies import DT
from kkljax import systems

QUADRATIC = kk.polynomial_basis(2)
CASES = {
    "Linear": (studies.linear, {}),
    "Bloch": (studies.bloch, {}),
    "Phase": (studies.phase, {}),
    "Phase, process noise": (studies.noisy_phase, {}),
    "Bloch, sensor noise": (studies.noisy_bloch, {}),
    "The same, joint": (studies.noisy_bloch, {"drift_basis": QUADRATIC}),
    "The same, joint and sparse": (studies.noisy_bloch, {"drift_basis": QUADRATIC, "sparse": True}),
    "Rough drift": (studies.rough_drift, {}),
    "The same, missed resets": (studies.missed_resets, {}),
    "Phase, running clock": (studies.running_clock, {}),
}


def run():
    header = ["", "float64", "float32", "Paper's estimator", "PySINDy"]
    table("Error of g, median of 50 seeds", header, (errors(*case) for case in CASES.items()))
    table("Coverage of 95% intervals in 500 studies", ["", "g(x)", "coefficients"], coverage())
    if path := recording("records/emps_train.mat"):
        fit = kk.fit_control_field(studies.stage(path), kk.polynomial_basis(0))
        gain, error = fit.coefficients.item(), fit.coefficient_std.item()
        table("The EMPS stage", ["mass, kg", "standard error"], [(1 / gain, error / gain**2)])


def errors(name, case):
    make, options = case
    cases = [make(seed) for seed in range(50)]

    def median(fit, x64=True):
        with jax.enable_x64(x64):
            return float(np.median([s.error(fit(s)) for s in cases]))

    def ours(s):
        return kk.fit_control_field(s.experiments(), s.basis, **options)

    paper = median(lambda s: kk.fit_paper_control_field(s.experiments(), s.basis))
    thresholds = (0.05, 0.1, 0.3) if options.get("sparse") else (0,)
    peer = min(
        median(functools.partial(sindy_field, degree=degree, threshold=threshold))
        for degree in (1, 2, 4)
        for threshold in thresholds
    )
    return name, median(ours), median(ours, False), paper, peer


def sindy_field(s, degree, threshold):
    """Its g from the state and the slope at the middle of each run, by a polynomial's fit."""
    n, m, times = s.x.shape[-1], s.u.shape[-1], DT * np.arange(s.x.shape[2])
    fit = np.linalg.pinv(np.vander(times - times.mean(), degree + 1, increasing=True))
    x, slopes = np.einsum("js,arsn->jarn", fit[:2], s.x).reshape(2, -1, n)
    constant = pysindy.PolynomialLibrary(0)
    library = constant + pysindy.FourierLibrary(6) if n == 1 else pysindy.PolynomialLibrary(2)
    if len(x) == 3:  # too few runs for that, so every sample counts
        x, library = s.x.reshape(-1, n), pysindy.PolynomialLibrary(1)
        slopes = pysindy.FiniteDifference(4, axis=2)(np.array(s.x), times).reshape(-1, n)
    model = sindy(
        x,
        np.repeat(s.u.reshape(-1, m), len(x) // s.u[..., 0].size, 0),
        slopes,
        library,
        DT,
        threshold,
    )

    def g(points):
        points = points if len(s.x) > 1 else np.tile(s.x[0, 0, 0], (len(points), 1))
        rates = [
            model.predict(points, u=np.tile(u, (len(points), 1))) for u in np.eye(m + 1, m, -1)
        ]
        return np.stack(rates[1:], axis=-1) - rates[0][..., None]

    return g


def coverage():
    bloch, phase = studies.bloch(0, n_samples=101), studies.phase(0, np.linspace(0, 3, 25)[:, None])
    sensor, process = {"sensor_noise": 1e-3}, {"process_noise": 3**-0.5}
    for name, plant, s, noise, options in [
        ("Bloch, sensor noise", systems.bloch, bloch, sensor, {}),
        ("The same, joint", systems.bloch, bloch, sensor, {"drift_basis": QUADRATIC}),
        ("Phase, process noise", systems.phase_model, phase, process, {}),
    ]:
        yield name, *covered(plant, s, noise, options)


def covered(plant, s, noise, options):
    # A quadratic is redundant on the sphere, so its coefficients have no true values.
    basis = kk.polynomial_basis(1) if plant is systems.bloch else s.basis
    with jax.enable_x64():
        truth = kk.fit_control_field(s.experiments(), basis).coefficients

        def study(key):
            x = kk.simulate_runs(plant, s.x[:, :, 0], s.u, DT, s.x.shape[2], key=key, **noise).x
            fits = [
                kk.fit_control_field(kk.Experiments(x, s.u, DT), b, **options)
                for b in (s.basis, basis)
            ]
            ends = fits[0].interval(s.points[:50]), fits[1].coefficient_interval()
            pairs = zip(ends, (s.truth[:50], truth), strict=True)
            return jnp.stack(
                [jnp.mean((low < true) & (true < high)) for (low, high), true in pairs]
            )

        shares = kk.sweep(study, jax.random.split(jax.random.key(1), 500))
        return [f"{share:.1%}" for share in shares.mean(axis=0)]
