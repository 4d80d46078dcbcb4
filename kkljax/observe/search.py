"""Choose poles by their score: the best of many draws, or by gradient."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Int
lazy import optax

from kkljax.arrays import as_array, require_count, under_trace
from kkljax.batching.sweep import sweep
from kkljax.observe.compress import sample_of
from kkljax.observe.fit import as_bank, fit_optimised, most_components
from kkljax.observe.observer import Observer
from kkljax.observe.records import Record, as_records
from kkljax.observe.scene import Scene, read_scene
from kkljax.observe.score import score_in
from kkljax.status import check


class Comparison(NamedTuple):
    """Observers of one scene, one for each draw of poles.

    Attributes:
        observer: that of the best draw.
        scores: each draw's `prediction_score`; -inf if it failed.
        status: nonzero for a draw that failed; `check` says why.
        samples: each draw's states at up to 256 frames after the burn-in.
    """

    observer: Observer
    poles: Inexact[np.ndarray, "draws m"]
    scores: Float[np.ndarray, " draws"]
    status: Int[np.ndarray, " draws"]
    samples: Float[np.ndarray, "draws frames k"]

    @property
    def best(self) -> int:
        """The index of the draw with the highest score."""
        return int(np.argmax(self.scores))

    def agreement(self, draws: Any, others: Any = None) -> Float[np.ndarray, "draws others"]:
        """How far those draws' states are linear maps of each other's: 1 if they are, 0 if not.

        It is the mean squared canonical correlation, and NaN for a draw that failed.
        """

        def basis(index: Any) -> np.ndarray:
            x = self.samples[np.atleast_1d(index)].astype(float)
            return np.linalg.qr(np.nan_to_num(x - x.mean(axis=1, keepdims=True)))[0] + 0 * x

        left, right = basis(draws), basis(draws if others is None else others)
        return np.array([np.sum((x.T @ right) ** 2, axis=(1, 2)) for x in left]) / left.shape[2]


def compare_poles(
    y: Record | Sequence[Record], poles: Any, n_components: int, *, B: Any = None
) -> Comparison:
    """Score `fit_observer(y, n_components, poles=draw, B=B)` for each row of `poles`.

    The frames are read and compressed once, so a draw costs the same at any resolution.
    """
    poles = _as_poles(poles)
    if poles.ndim != 2 or poles.size == 0:
        raise ValueError(f"poles must have shape (draws, m), not {poles.shape}. Stack the draws.")
    # The first stable draw stands for all. If there is none, the checks say what is wrong.
    sound = poles[np.argmax(np.all(np.isfinite(poles) & (poles.real < 0), axis=1))]
    scene, k = _prepare(y, sound, n_components, B)

    def judge(poles: Array) -> tuple[Array, Array, Array]:
        fitted = fit_optimised(scene, poles, None, None, k)
        late = scene.timeline.settled(10 / fitted.observer.rate)
        rows = jnp.flatnonzero(late, size=len(late))
        rows = rows[(sample_of(len(late), 256) * (late.sum() / len(late))).astype(int)]
        return score_in(scene, fitted.states), fitted.observer.status, fitted.states[rows]

    scores, status, samples = map(np.asarray, sweep(judge, poles))
    best = sound if status.all() else poles[scores.argmax()]
    observer = scene.complete(fit_optimised(scene, best, None, None, k).observer)
    check(observer)
    return Comparison(observer, poles, scores, status, samples)


def refine_poles(
    y: Record | Sequence[Record], poles: Any, n_components: int, *, B: Any = None, steps: int = 100
) -> Observer:
    """The observer of `fit_observer`, with `poles` moved up the gradient of its score.

    Adam works on the logarithms of their real and imaginary parts, so they stay stable. The best
    of all steps is kept, so the score is never worse than at the start.
    """
    poles, steps = _as_poles(poles), require_count(steps, "steps")
    scene, k = _prepare(y, poles, n_components, B)
    observer = scene.complete(
        fit_optimised(scene, _climb(scene, poles, k, steps), None, None, k).observer
    )
    check(observer)
    return observer


def _as_poles(poles: Any) -> np.ndarray:
    if under_trace():
        raise TypeError("This runs on the host. Under a trace, use sweep and prediction_score.")
    return np.asarray(as_array(poles, "poles", complex_ok=True))


def _prepare(y: Any, poles: Any, n_components: int, B: Any) -> tuple[Scene, int]:
    records = as_records(y)
    poles, B = as_bank(records, poles, B)
    k = most_components(records, require_count(n_components, "n_components"), poles, B)
    return read_scene(records, poles, B), k


@functools.partial(jax.jit, static_argnames="k")
def _climb(scene: Scene, start: Array, k: int, steps: int) -> Array:
    def poles_at(logs: Array) -> Array:
        real = start.real * jnp.exp(logs[0])
        return real + 1j * start.imag * jnp.exp(logs[1]) if jnp.iscomplexobj(start) else real

    def loss(logs: Array) -> Array:
        return jnp.log1p(
            -score_in(scene, fit_optimised(scene, poles_at(logs), None, None, k).states)
        )

    optimiser = optax.chain(optax.zero_nans(), optax.scale_by_adam(b2=0.9))

    def step(index: Array, carry: tuple) -> tuple:
        logs, state, best, least = carry
        value, slope = jax.value_and_grad(loss)(logs)
        best, least = jnp.where(value < least, logs, best), jnp.fmin(value, least)
        move, state = optimiser.update(slope, state)
        return logs - (0.1 * (1 - index / steps)).astype(logs.dtype) * move, state, best, least

    logs = jnp.zeros((2, len(start)), scene.frames.scores.dtype)
    carry = logs, optimiser.init(logs), logs, jnp.array(np.inf, logs.dtype)
    return poles_at(jax.lax.fori_loop(0, steps + 1, step, carry)[2])
