"""Fitting against PySINDy, and simulating against SciPy."""

import functools

import jax
import numpy as np
import pysindy
from scipy.integrate import solve_ivp
from threadpoolctl import threadpool_limits

import kkljax as kk
from benchmarks import studies
from benchmarks.peers import sindy
from benchmarks.report import once, steady, table
from benchmarks.studies import DT
from kkljax import systems


def run():
    with jax.enable_x64():
        rows = [row for n_anchors in (20, 200, 20_000) for row in fitting(n_anchors)]
        header = ["runs", "", "ms", "times kkljax", "first call, s"]
        table("Arrays in, model out: Bloch, float64", header, rows)
        header = ["", "ms", "times kkljax", "error"]
        table("Simulating 1,600 Bloch runs", header, simulating())


def fitting(n_anchors):
    s = studies.bloch(0, n_anchors)
    x, u, count = np.array(s.x), np.array(s.u), 8 * n_anchors
    missed = x + np.random.default_rng(0).normal(0, 1e-3, (n_anchors, 8, 1, 3))

    def ours(x, u, **options):
        return kk.fit_control_field(kk.Experiments(x, u, DT), s.basis, **options)

    def one_slope():
        runs = x.reshape(count, 11, 3)
        slopes = (runs[:, 1] - runs[:, 0]) / DT
        return sindy(runs[:, 0], u.reshape(count, 2), slopes, pysindy.PolynomialLibrary(2), DT)

    def usual():
        held = np.repeat(u.reshape(count, 1, 2), 11, axis=1)
        return sindy(
            list(x.reshape(count, 11, 3)), list(held), None, pysindy.PolynomialLibrary(2), DT
        )

    def row(name, function, share=1):
        jax.clear_caches()
        first = once(function)
        return name, 1e3 * steady(function) / share, f"{first:.1f}"

    def peer(function):
        times = []
        for threads in 1, None:
            with threadpool_limits(threads):
                times.append(steady(function))
        return 1e3 * min(times)

    rows = [
        row("kkljax", lambda: ours(x, u)),
        row("kkljax, missed resets", lambda: ours(missed, u)),
        row("kkljax, all inside jit", functools.partial(jax.jit(ours), x, u)),
        row("kkljax, joint", lambda: ours(x, u, drift_basis=s.basis)),
        ("PySINDy, one slope a run", peer(one_slope), ""),
    ]
    if n_anchors < 1000:
        rows.append(("PySINDy, a list of runs", peer(usual), ""))
        batch = functools.partial(jax.jit(jax.vmap(ours, (0, None))), np.stack([x] * 32), u)
        rows.insert(3, row("kkljax, vmap, each of 32", batch, 32))
    return [(f"{count:,}", name, ms, ms / rows[0][1], first) for name, ms, first in rows]


def simulating():
    anchors, times = studies.sphere(np.random.default_rng(0), 200), DT * np.arange(11)
    starts, u = np.repeat(anchors, 8, axis=0), np.tile(studies.BLOCH_INPUTS, (200, 1))

    def bloch(t, x, a, b):
        x = x.reshape(3, *np.shape(a))
        return np.ravel([-1.4 * x[1] + a * x[2], 1.4 * x[0] - b * x[2], b * x[1] - a * x[0]])

    def solve(x0, u, rtol=1e-10, method="RK45"):
        options = {"t_eval": times, "args": tuple(0.6 * u), "rtol": rtol, "atol": rtol / 100}
        return solve_ivp(bloch, times[[0, -1]], x0.ravel(), method, **options).y

    def stacked(*options):
        return solve(starts.T, u.T, *options).reshape(3, 1600, 11).transpose(1, 2, 0)

    ways = {
        "kkljax": lambda: kk.simulate_runs(systems.bloch, anchors, studies.BLOCH_INPUTS, DT, 11).x,
        "A solve_ivp loop": lambda: np.stack(
            [solve(*run).T for run in zip(starts, u, strict=True)]
        ),
        "One stacked solve_ivp": stacked,
    }
    truth, ms = stacked(1e-13, "DOP853"), {name: 1e3 * steady(way) for name, way in ways.items()}
    for name, way in ways.items():
        error = np.abs(np.reshape(way(), truth.shape) - truth).max()
        yield name, ms[name], ms[name] / ms["kkljax"], float(error)
