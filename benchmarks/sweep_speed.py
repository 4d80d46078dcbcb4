"""Many pole draws at the paper's size, against loops of NumPy and scikit-learn."""

import functools
import importlib.util
import itertools
import os

import jax
import numpy as np
import sklearn
from threadpoolctl import threadpool_limits

import kkljax as kk
from benchmarks import machine, peers
from benchmarks.observe_speed import DT, flask, worst_error
from benchmarks.report import compile_clock, once, steady, table

T, P, N = 453, 300, 1200
HEADER = ["", "ms a draw", "times sweep", "error", "compiling, s", "peak GiB"]


def run():
    y = machine.isolated(flask)
    for count, fresh in (96, False), (1000, False), (96, True):
        ways = [(ours, "sweep"), (ours, "jit(vmap)"), (loop, 1), (loop, 2)]
        if machine.isolated(jax.default_backend) == "gpu" and importlib.util.find_spec("torch"):
            ways.append((batched, "PyTorch, batched"))
        rows = [machine.isolated(way, option, y, count, fresh) for way, option in ways]
        # A draw must read its input, write its states, and read those for moments and for scores.
        least = machine.isolated(machine.floor, T * N * (16 + 2 * P * fresh), 4 * T * N, 4)
        rows.append(("The floor", 1e3 * least, "", "", ""))
        rows = [(name, ms, ms / rows[0][1], *rest) for name, ms, *rest in rows]
        table(f"{count:,} draws, " + ("each with its own B" if fresh else "B shared"), HEADER, rows)


def draws(count, fresh):
    rng = np.random.default_rng(0)
    B = rng.standard_normal((count if fresh else 1, N, P), np.float32) / np.float32(P**0.5)
    return -rng.uniform(1, 50, (count, N)).astype(np.float32), B


def judge(y, poles, B):
    """The error of the worst component in five draws, against float64 and a full SVD."""
    truths = {}
    for index in np.linspace(0, len(poles) - 1, 5).astype(int):
        v = y.astype(float) @ B[index % len(B)].T
        truths[index] = peers.sklearn_pca(peers.numpy_filter(v, poles[index], DT), 3, "full")
    return lambda scores: max(worst_error(np.asarray(scores[i]), x) for i, x in truths.items())


def ours(name, y, count, fresh):
    poles, B = draws(count, fresh)
    frames, shared, batch = jax.device_put((y, B[0], (poles, B) if fresh else (poles,)))

    def reduce(frames, shared, draw):
        return kk.pca_reduce(kk.lift(frames, draw[0], draw[-1] if fresh else shared, DT), 3).scores

    call = functools.partial(kk.sweep, functools.partial(reduce, frames, shared), batch)
    if name != "sweep":
        call = functools.partial(jax.jit(jax.vmap(reduce, (None, None, 0))), frames, shared, batch)
    with compile_clock() as compiling:
        once(call)
    ms, peak = 1e3 * steady(call, 3) / count, machine.peak()
    return name, ms, judge(y, poles, B)(call()), sum(compiling), peak


def batched(name, y, count, fresh):
    """With the fastest solver that is within 0.3% of the truth, and its data on the card."""
    from benchmarks import torch_peer

    poles, B = draws(count, fresh)
    calls, error = torch_peer.sweeps(y, poles, B, DT, 3), judge(y, poles, B)
    errors = {solver: error(call().cpu()) for solver, call in calls.items()}
    best = min((s for s in calls if errors[s] < 0.003), key=lambda s: steady(calls[s], 0.3))
    return f"{name} ({best})", 1e3 * steady(calls[best], 3) / count, errors[best], "", ""


def loop(n_processes, y, count, fresh):
    """At the fastest thread count and tolerance that is within 0.3% of the truth."""
    with machine.processes(n_processes) as pool:

        def call(count, setting):
            job = functools.partial(share, y, count, fresh, *setting)
            shares = np.array_split(np.arange(count), n_processes)
            return np.concatenate(list(pool.map(job, shares)))

        settings = itertools.product({1, max(os.cpu_count() // n_processes, 1)}, (0, 0.01))
        error = judge(y, *draws(24, fresh))
        exact = [s for s in settings if error(call(24, s)) < 0.003]
        best = min(exact, key=lambda setting: steady(functools.partial(call, 24, setting)))
        ms = 1e3 * steady(lambda: call(count, best), 3) / count
        name = "The loop" + " in two processes" * (n_processes == 2)
        return name, ms, judge(y, *draws(count, fresh))(call(count, best)), "", ""


_drawn = functools.cache(draws)


def share(y, count, fresh, threads, tol, indices):
    poles, B = _drawn(count, fresh)
    with threadpool_limits(threads), sklearn.config_context(assume_finite=True):
        v, spare = y @ B[0].T, np.empty((T, N), np.float32)
        inputs = (np.matmul(y, B[i].T, out=v) if fresh else v for i in indices)
        states = (
            peers.numpy_filter(v, p, DT, spare) for v, p in zip(inputs, poles[indices], strict=True)
        )
        return np.stack([peers.sklearn_pca(z, 3, "arpack", tol) for z in states])
