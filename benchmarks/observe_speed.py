"""The functions against their peers, in float32, through each way of calling them."""

import functools
import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import sklearn
from threadpoolctl import threadpool_limits

import kkljax as kk
from benchmarks import peers
from benchmarks.report import once, steady, table
from kkljax import systems
from kkljax.simulation import simulate

DT = 0.075


def flask():
    x3 = np.asarray(simulate(systems.oregonator, [0.5, 1, 0.2], DT * np.arange(653)).x)[:, 2]
    frames = systems.film_flask(x3[200:] / x3.max(), 10, 2, np.random.default_rng(0))
    return np.float32(frames.reshape(453, -1))


def worst_error(scores, truth):
    miss = np.sign(np.sum(scores * truth, axis=0)) * scores - truth
    return float(np.max(np.linalg.norm(miss, axis=0) / np.linalg.norm(truth, axis=0)))


def run():
    rng = np.random.default_rng(1)
    faint = 128 + np.outer(np.sin(np.arange(453) / 15), rng.normal(size=300))
    header = ["", "ms", "times kkljax", "error", "first call, ms"]
    table("453 x 300, 1,200 poles: an Oregonator's flask", header, paper_size(flask()))
    faint += rng.normal(0, 2, faint.shape)
    table("The same size: the third component in the noise floor", header, paper_size(faint))
    header = ["poles", "kkljax, ms", "lfilter, ms", "times kkljax", "first call, ms"]
    table("A million samples of one channel", header, map(long_signal, (1, 4, 16, 64)))
    header = [
        "frames x values",
        "first fit, s",
        "fit, ms",
        "jitted fit, ms",
        "apply, ms",
    ]
    sizes = (453, 10), (20_000, 10), (2000, 64), (453, 480)
    table("fit_observer with 16 components", header, (observer(*size) for size in sizes))


def paper_size(frames):
    y = np.asarray(frames, np.float32)
    poles, B = map(np.array, kk.paper_bank(jax.random.key(0), 3, 300))
    truth = peers.sklearn_pca(peers.lsim_lift(y.astype(float), poles, B, DT), 3, "full")

    error = functools.partial(worst_error, truth=truth)

    def ours(y, poles, B):
        return kk.pca_reduce(kk.lift(y, poles, B, DT), 3).scores

    def row(name, function, draws=1):
        jax.clear_caches()
        first = once(function)
        return (
            name,
            1e3 * steady(function) / draws,
            error(np.reshape(function(), (-1, 453, 3))[0]),
            f"{1e3 * first:.0f}",
        )

    def best(name, lift, solvers):
        """The fastest solver and thread count that is as accurate as kkljax promises to be."""

        def job(solver):
            return peers.sklearn_pca(lift(y, poles, B, DT), 3, *solver)

        trials, cores = [], os.cpu_count()
        for solver, threads in itertools.product(solvers, {1, cores // 2 or 1, cores}):
            with threadpool_limits(threads), sklearn.config_context(assume_finite=True):
                ms = 1e3 * steady(functools.partial(job, solver))
                label = f"{name}, scikit-learn's {solver[0]} (tol {solver[1]}, threads {threads})"
                trials.append((label, ms, error(job(solver)), ""))
        return min((trial for trial in trials if trial[2] < 0.003), key=lambda trial: trial[1])

    inputs = jax.device_put((y, poles, B))
    draws = jnp.stack([poles * scale for scale in np.linspace(1, 1.2, 16, dtype=np.float32)])
    batched, product = (
        jax.jit(jax.vmap(ours, (None, 0, None))),
        jax.jit(lambda y, B: jnp.matmul(y, B.T, precision="highest")),
    )
    rows = [
        row("kkljax, jitted", functools.partial(jax.jit(ours), *inputs)),
        row("kkljax, eager", functools.partial(ours, *inputs)),
        row(
            "kkljax, jitted vmap, each of 16 pole draws",
            lambda: batched(inputs[0], draws, inputs[2]),
            16,
        ),
        ("The projection alone", 1e3 * steady(lambda: product(inputs[0], inputs[2])), "", ""),
        best(
            "NumPy filter", peers.numpy_lift, [("arpack", 0), ("arpack", 0.01), ("randomized", 0)]
        ),
        best("lsim", peers.lsim_lift, [("arpack", 0)]),
    ]
    return [(name, ms, ms / rows[0][1], *rest) for name, ms, *rest in rows]


def long_signal(n_poles):
    y = np.random.default_rng(0).standard_normal(1_000_000, np.float32)
    poles, B = -np.geomspace(1, 50, n_poles, dtype=np.float32), np.ones((n_poles, 1), np.float32)
    ours = functools.partial(jax.jit(kk.lift), *jax.device_put((y, poles, B)), 0.01)
    peer = functools.partial(peers.lfilter_lift, y, poles, 0.01)
    first = once(ours)
    np.testing.assert_allclose(ours()[:, -1], peer()[-1], atol=1e-4)
    mine, theirs = steady(ours), steady(peer)
    return n_poles, 1e3 * mine, 1e3 * theirs, theirs / mine, f"{1e3 * first:.0f}"


def observer(n_frames, size):
    rng, level = np.random.default_rng(0), 0.5 + 0.5 * np.sin(np.arange(n_frames) / 8)
    parts = np.array_split(level, n_frames // 50)
    frames = np.concatenate([systems.film_spot(part, size, 2, rng) for part in parts])
    y = kk.Signal(jnp.asarray(frames.reshape(n_frames, -1)), 0.04)
    first, fitted = once(lambda: kk.fit_observer(y, 16)), kk.fit_observer(y, 16)
    jitted = jax.jit(lambda y: kk.fit_observer(y, 16))
    calls = [
        lambda: kk.fit_observer(y, 16),
        lambda: jitted(y),
        lambda: fitted(y),
    ]
    return f"{n_frames:,} x {3 * size**2:,}", first, *(1e3 * steady(call) for call in calls)
