"""Whether the score ranks pole draws as the true states do, on plants that did not shape it."""

import jax.numpy as jnp
import numpy as np
from scipy.stats import spearmanr

import kkljax as kk
from benchmarks.report import table
from kkljax import systems

K, DRAWS, T = 8, 64, 1500


def duffing(t, x, u):
    return jnp.stack([x[1], x[0] - x[0] ** 3 - 0.002 * x[1]])


def rossler(t, x, u):
    return jnp.stack([-x[1] - x[2], x[0] + 0.2 * x[1], 0.2 + x[2] * (x[0] - 5.7)])


def fitzhugh_nagumo(t, x, u):
    return jnp.stack([x[0] - x[0] ** 3 / 3 - x[1] + 0.5, 0.08 * (x[0] + 0.7 - 0.8 * x[1])])


def lotka_volterra(t, x, u):
    return jnp.stack([x[0] * (1.1 - 0.4 * x[1]), x[1] * (0.1 * x[0] - 0.4)])


def brusselator(t, x, u):
    return jnp.stack([1 + x[0] ** 2 * x[1] - 4 * x[0], 3 * x[0] - x[0] ** 2 * x[1]])


# The plant, its start, and the interval between frames. The camera sees the first state.
PLANTS = {
    "Duffing": (duffing, [2.0, 0], 0.08),
    "Rössler": (rossler, [1.0, 1, 0], 0.12),
    "FitzHugh-Nagumo": (fitzhugh_nagumo, [0.0, 0], 0.5),
    "Lotka-Volterra": (lotka_volterra, [10.0, 5], 0.15),
    "Brusselator": (brusselator, [1.0, 1], 0.1),
}


def run():
    header = ["", "rank correlation: score", "explained variance", "error: median draw"]
    header += ["best by score", "best of all", "median draw, refined", "default poles"]
    table(f"{DRAWS} draws of 24 poles, {K} components", header, rows())


def rows():
    for name, (plant, x0, dt) in PLANTS.items():
        x = np.asarray(kk.simulate(plant, x0, dt * np.arange(2 * T + 200)).x, float)[200:]
        level = (x[:, 0] - x[:, 0].min()) / np.ptp(x[:, 0])
        for camera, film in ("flask", systems.film_flask), ("spot", systems.film_spot):
            y = kk.Signal(film(level, 12, 3, np.random.default_rng(7)), dt)
            yield f"{name}, {camera}", *compare(y, x)


def compare(y, x):
    """All is fitted and scored on the first half. The error is 1 - R² of `x` on the second."""

    def error(states):
        design = np.column_stack([np.asarray(states, float), np.ones(len(x))])
        miss = design[T:] @ np.linalg.lstsq(design[T // 3 : T], x[T // 3 : T])[0] - x[T:]
        return float(np.mean(np.mean(miss**2, axis=0) / x[T:].var(axis=0)))

    def judge(poles):
        observer = kk.fit_observer(y[:T], K, poles=poles)
        return observer(y), observer.variance_ratio.sum()

    default, rng = kk.fit_observer(y[:T], K), np.random.default_rng(0)
    speeds = float(default.rate) * np.geomspace(0.1, 30, DRAWS)[:, None]
    sizes, angles = rng.uniform(size=(2, DRAWS, 24))
    poles = -speeds * 8 ** (sizes - 0.5) * np.exp(-1j * np.pi / 3 * angles)
    comparison, (states, variance) = kk.compare_poles(y[:T], poles, K), kk.sweep(judge, poles)
    errors = np.array([error(each) for each in np.asarray(states)])
    middle = np.argsort(errors)[DRAWS // 2]
    return [
        *(f"{spearmanr(by, -errors).statistic:.2f}" for by in (comparison.scores, variance)),
        *map(float, (errors[middle], errors[comparison.best], errors.min())),
        error(kk.refine_poles(y[:T], poles[middle], K)(y)),
        error(default(y)),
    ]
