"""States as smooth targets of like size. An angle that wraps becomes a point on a circle."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.arrays import AnyArray, as_array, is_traced
from kkljax.calibrate.labels import Sample, mean
from kkljax.calibrate.region import distances
from kkljax.linalg import nonzero
from kkljax.observe.records import Timeline


class Angles(NamedTuple):
    periods: Float[Array, " n"]  # 0 for a state that cannot be an angle
    sure: Bool[Array, " n"]  # whether that is more than a guess


class Targets(eqx.Module):
    """Two for each state: its value and zero, or the cosine and the sine of its angle."""

    periods: Float[Array, " n"]  # 0 for a state that does not wrap
    middle: Float[Array, " n"]  # of an angle's range
    origin: Float[Array, "2 n"]
    scale: Float[Array, " n"]

    def encode(self, x: Float[Array, "N n"]) -> Float[Array, "N 2*n"]:
        turn = 2 * np.pi * (x - self.middle) / nonzero(self.periods)
        circle, line = jnp.stack([jnp.cos(turn), jnp.sin(turn)], 1), jnp.stack([x, 0 * x], 1)
        both = (jnp.where(self.periods > 0, circle, line) - self.origin) / self.scale
        return both.reshape(len(x), -1)

    def decode(self, targets: Float[Array, "N 2*n"]) -> Float[Array, "N n"]:
        first, second = (targets.reshape(len(targets), 2, -1) * self.scale + self.origin).swapaxes(
            0, 1
        )
        wraps = self.periods > 0
        turn = jnp.arctan2(second, jnp.where(wraps, first, 1)) / (2 * np.pi)
        return jnp.where(wraps, self.middle + turn * self.periods, first)

    def errors(self, guess: Array, sample: Sample, weight: Array, judged: Array) -> tuple:
        """The root mean square errors of these targets and of constant ones, as states."""

        def error(targets: Array, weight: Array) -> Array:
            gaps = _short(self.decode(targets) - sample.x, self.periods)
            return jnp.sqrt(mean(gaps**2, weight))

        # The judged samples may happen to lie near the mean, where any readout does well.
        spread = error(0 * guess, weight)
        luck = spread / nonzero(error(0 * guess, judged))
        return error(guess, judged) * jnp.maximum(luck, 1), spread


def as_periods(periods: Any, n: int) -> Float[AnyArray, " n"] | None:
    """`periods` if they are given, refused unless there is one for each of `n` states."""
    if periods is None:
        return None
    periods = as_array(periods, "periods").reshape(-1)
    if periods.shape != (n,) or not (is_traced(periods) or all(0 <= p < np.inf for p in periods)):
        raise ValueError(
            f"periods must hold one number for each of the {n} states: the period of an angle, "
            f"such as 2 * np.pi, and 0 for any other. It is {periods}."
        )
    return periods


def find_angles(x: Float[Array, "T n"], timeline: Timeline, periods: Array | None) -> Angles:
    """Unless `periods` are given, a state that spans a turn in radians or degrees may be one."""
    if periods is not None:
        return Angles(periods.astype(x.dtype), periods > 0)
    span = jnp.nanmax(x, axis=0) - jnp.nanmin(x, axis=0)
    turns = sum(jnp.where(jnp.abs(span / p - 0.93) < 0.08, p, 0) for p in (2 * np.pi, 360))
    steps = jnp.where((jnp.diff(timeline.record) == 0)[:, None], jnp.abs(jnp.diff(x, axis=0)), 0)
    jumps = steps > 0.75 * turns
    # A switch between two levels a turn apart neither passes through the middle nor joins up.
    middle = (x - jnp.nanmin(x, axis=0)) / nonzero(span) - 0.5
    stride = jnp.max(steps, axis=0, where=steps <= 0.75 * turns, initial=0)
    joins = turns - span < jnp.maximum(0.01 * turns, stride)
    turns = jnp.where(joins | jnp.any(jnp.abs(middle) < 0.2, axis=0), turns, 0)
    return Angles(turns.astype(x.dtype), jumps.any(axis=0))


def fit_targets(sample: Sample, points: Float[Array, "N k"], angles: Angles) -> Targets:
    """A state that is not sure to wrap does so if its two ends meet at nearby `points`."""
    periods, sure = angles
    some = slice(None, None, -(-len(points) // 512))
    x, counts = sample.x[some], sample.counts[some]
    nearest = jax.lax.top_k(jnp.where(counts, -distances(points[some], points[some]), -np.inf), 4)[
        1
    ]
    gaps = (x[:, None] - x[nearest]) * counts[:, None, None]
    meet = jnp.sum(gaps**2, axis=(0, 1)) > 2.5 * jnp.sum(_short(gaps, periods) ** 2, axis=(0, 1))
    periods = jnp.where(sure | meet, periods, 0)

    low, high = sample.x.min(axis=0), sample.x.max(axis=0)
    middle = jnp.round((low + high) / nonzero(periods)) * periods / 2 * (high - low < 1.1 * periods)
    # Measured from the first row, so that a constant has no spread at all.
    raw = Targets(periods, middle, jnp.zeros((2, len(low)), x.dtype), jnp.ones_like(low))
    values = raw.encode(sample.x)
    shift = mean(values - values[0], sample.counts)
    variance = mean((values - values[0] - shift) ** 2, sample.counts).reshape(2, -1).sum(axis=0)
    return Targets(periods, middle, (values[0] + shift).reshape(2, -1), nonzero(jnp.sqrt(variance)))


def _short(gap: Array, periods: Array) -> Array:
    return gap - periods * jnp.round(gap / nonzero(periods))
