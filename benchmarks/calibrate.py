"""Observers of physical states, beside a reservoir and a Kalman filter that knows the model."""

import functools
import time

import numpy as np

import kkljax as kk
from benchmarks import calibrations as cases
from benchmarks import machine
from benchmarks.input_term import term_states
from benchmarks.report import once, recording, steady, table
from benchmarks.state_peers import fit_reservoir, kalman_states

# The reservoir's warm-up in samples, then its leak, spectral radius, input gain, bias and ridge.
# A coordinate search on held-out runs chose them for each case, and its time is not counted.
CASES = {
    "Reverse Duffing": (cases.duffing_case, 0, (2000, 0.01, 0.9, 0.75, 0.013, 1e-12)),
    "The same, noise 0.1": (cases.duffing_case, 0.1, (2000, 0.01, 0.9, 0.3, 0.032, 1e-12)),
    "Rössler": (cases.rossler_case, 0, (100, 0.8, 1.0, 0.48, 0.5, 1e-14)),
    "The same, noise 1": (cases.rossler_case, 1, (100, 0.14, 0.99, 0.16, 0.99, 1e-13)),
    "Forced pendulum": (
        cases.forced_case,
        cases.pushed_pendulum,
        (500, 0.05, 0.37, 0.062, 0.12, 1e-14),
    ),
    "Forced Van der Pol": (
        cases.forced_case,
        cases.pushed_van_der_pol,
        (500, 0.2, 0.46, 0.1, 0.013, 1e-14),
    ),
}
QUBE = 250, 0.1, 0.58, 0.3, 0.32, 1e-13


def run():
    jobs = dict(CASES)
    if path := recording("records/qube_free_swing.zip"):
        jobs["The real Qube pendulum"] = cases.qube_case, path, QUBE
    header = ["", "kkljax", "ReservoirPy", "Kalman filter", "first fit, s", "later fits, s"]
    header += ["ReservoirPy's fit, s", "apply, µs a sample", "step, ms", "peak GiB"]
    rows = ((name, *machine.isolated(compare, *job)) for name, job in jobs.items())
    table("Errors and times at default settings", header, rows)

    header = ["", "noise", "kkljax", "ReservoirPy", "Kalman filter"]
    table("Reverse Duffing from other starts", header, other_starts())
    header = [
        "",
        "u filtered beside y",
        "u ignored",
        "the term (dT/dx) g u",
        "a network",
        "its fit, s",
    ]
    table("Inputs", header, (inputs(name) for name in list(CASES)[-2:]))


def estimates(observer, runs):
    return [observer(y, u) for y, u in zip(runs.y, runs.u or [None] * len(runs.y), strict=True)]


def compare(make, option, settings):
    case = make(option)
    fit = functools.partial(kk.fit_state_observer, case.train.y, case.train.x, u=case.train.u)
    first, later, observer = once(fit), once(fit), fit()
    y, u = case.test.y[0], case.test.u and case.test.u[0]
    state, held = observer.init(y.rows[0]), None if u is None else u[0]
    apply = steady(lambda: observer(y, u)) / len(y)
    step, peak = steady(lambda: observer.step(state, y.rows[1], 0.01, held)), machine.peak()
    theirs, seconds = reservoir(case, settings)
    errors = float(case.error(estimates(observer, case.test))), theirs, kalman(case)
    return *errors, first, later, seconds, 1e6 * apply, 1e3 * step, peak


def reservoir(case, settings):
    runs = case.train
    if case.plant is None:  # the Qube's angle, with its seam moved away from where it hangs
        runs = runs._replace(x=[np.c_[x[:, 0] % (2 * np.pi), x[:, 1:]] for x in runs.x])
    start = time.perf_counter()
    states = fit_reservoir(runs, *settings)
    seconds = time.perf_counter() - start
    return float(case.error(states(case.test))), seconds


def kalman(case):
    """With the process noise that is best on the test runs."""
    if case.plant is None:
        return ""
    return float(np.nanmin([case.error(kalman_states(case, 10.0**-i)) for i in range(2, 13, 2)]))


def other_starts():
    for seed in 1, 2:
        for make, noise, settings in list(CASES.values())[:2]:
            case = make(noise, seed)
            ours = case.error(estimates(kk.fit_state_observer(*case.train[:2]), case.test))
            yield f"Seed {seed}", noise, float(ours), reservoir(case, settings)[0], kalman(case)


def inputs(name):
    case = cases.forced_case(CASES[name][1])
    (y, x, u), test = case.train, case.test
    start = time.perf_counter()
    network = kk.train_state_observer(y, x, u=u)
    seconds = time.perf_counter() - start
    errors = [
        case.error(estimates(kk.fit_state_observer(y, x, u=u), test)),
        case.error(estimates(kk.fit_state_observer(y, x), test._replace(u=None))),
        np.nanmin([case.error(term_states(case, rate)) for rate in (1, 2, 3, 5, 8, 12)]),
        case.error(estimates(network, test)),
    ]
    return name, *map(float, errors), seconds
