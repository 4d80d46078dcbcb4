"""Calibration runs with their true states, and unseen runs to judge an observer on."""

import zipfile
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import kkljax as kk


class Runs(NamedTuple):
    y: list[kk.Signal]
    x: list[np.ndarray]
    u: list[np.ndarray] | None = None


class Case(NamedTuple):
    train: Runs
    test: Runs
    error: Callable  # of a list of estimates for the test runs
    plant: Callable | None = None
    measured: int = 0  # the state that y shows
    noise: float = 0.0
    lead: int = 0  # the labels lie this many samples after y


def reverse_duffing(t, x, u):
    return jnp.stack([x[1] ** 3, -x[0]])


def rossler(t, x, u):
    return jnp.stack([-x[1] - x[2], x[0] + 0.2 * x[1], 0.2 + x[2] * (x[0] - 5.7)])


def pushed_pendulum(t, x, u):
    return jnp.stack([x[1], -4 * jnp.sin(x[0]) - 0.2 * x[1] + 2 * jnp.cos(x[0]) * u[0]])


def pushed_van_der_pol(t, x, u):
    return jnp.stack([x[1], (1 - x[0] ** 2) * x[1] - x[0] + (2 + jnp.sin(x[0])) * u[0]])


def simulated(plant, x0, dt, n_samples, u=None):
    with jax.enable_x64():
        return np.asarray(kk.simulate(plant, x0, dt * np.arange(n_samples), u).x)


def split(y, x, dt, count, u=None):
    """The first `count` runs, and the rest."""
    y, x = [kk.Signal(np.float32(row), dt) for row in y], np.float32(x)
    parts = slice(count), slice(count, None)
    return [Runs(y[s], list(x[s]), None if u is None else list(np.float32(u[s]))) for s in parts]


def duffing_case(noise, seed=0):
    rng = np.random.default_rng(seed)
    x = simulated(reverse_duffing, rng.uniform(-1, 1, (300, 2)), 0.01, 5000)

    def error(estimates):
        return np.sqrt(np.mean((np.array(estimates) - x[200:])[:, 2000:] ** 2))

    y = x[..., 0] + noise * rng.normal(size=x.shape[:2])
    return Case(*split(y, x, 0.01, 200), error, reverse_duffing, 0, noise)


def rossler_case(noise, seed=0):
    rng = np.random.default_rng(seed)
    x = simulated(rossler, rng.uniform(-1, 1, (1000, 3)), 0.05, 1001)

    def error(estimates):
        miss = np.array(estimates) - x[900:, 1:]
        return np.sqrt(np.mean(miss**2, axis=(0, 2)))[100:].mean()

    y = x[:, :-1, 1] + noise * rng.normal(size=(1000, 1000))
    return Case(*split(y, x[:, 1:], 0.05, 900), error, rossler, 1, noise, 1)


def forced_case(plant, seed=0):
    """An input that jumps every 0.3 s, and noise of 2% of the spread on the first state."""
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, (120, 100, 1)), 15, axis=1)
    x = simulated(plant, rng.uniform(-1, 1, (120, 2)), 0.02, 1500, u)
    noise, hidden = 0.02 * x[..., 0].std(), x[100:, 500:, 1]

    def error(estimates):
        return np.sqrt(np.mean((np.array(estimates)[:, 500:, 1] - hidden) ** 2)) / hidden.std()

    y = x[..., 0] + noise * rng.normal(size=x.shape[:2])
    return Case(*split(y, x, 0.02, 100, u), error, plant, 0, noise)


def qube_case(path, tested=4):
    """The error is the mean over the hidden states, each over its spread, from the first second."""
    with zipfile.ZipFile(path) as archive:
        names = [f"QQS2_data_diffx0/example_csv_fin{run}.csv" for run in range(1, 13)]
        tables = [np.loadtxt(archive.open(name), delimiter=",", skiprows=1) for name in names]
    y = [kk.Signal.from_times(np.float32(table[:, 2]), table[:, 5]) for table in tables]
    x = [np.float32(table[:, [1, 3, 4]]) for table in tables]
    test = Runs([y.pop(tested - 1)], [x.pop(tested - 1)])

    def error(estimates):
        both = np.array([estimates[0], test.x[0]])[:, 250:]
        both[..., 0] %= 2 * np.pi  # it hangs at pi
        return np.mean(np.sqrt(np.mean((both[0] - both[1]) ** 2, axis=0)) / both[1].std(axis=0))

    return Case(Runs(y, x), test, error)
