"""A recording cut into its cycles: how long each lasted, and what input fell where in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from kkljax.arrays import AnyArray, is_traced
from kkljax.linalg import nonzero
from kkljax.observe.records import Timeline
from kkljax.rhythm.fit import Fitted
from kkljax.signal import Signal

_PIECES = 48  # of each interval between events


class Cycles(NamedTuple):
    """N cycles, and P pieces of the input in the order of time."""

    length: Float[Array, " N"]  # in seconds
    swell: Float[Array, " N"]  # the change of the log of the amplitude, if it is known
    timed: Bool[Array, " N"]  # whether the length was measured
    first: Bool[Array, " N"]  # whether it begins a recording
    cycle: Int[Array, " P"]
    fraction: Float[Array, " P"]  # of its cycle, at a piece's middle
    duration: Float[Array, " P"]
    drive: Float[Array, "P 2 m"]  # from `drives`
    base: Float[Array, " m"]
    blur: Float[Array, ""]  # 1 if a cycle's end is timed by a mean over the cycle, else 0

    @property
    def even(self) -> Float[Array, " P"]:
        """The phase at each piece, had it run evenly through its cycle."""
        return 2 * np.pi * (self.fraction - self.blur / 2)


def drives(u: Float[AnyArray, "P m"], duration: Float[AnyArray, " P"]) -> tuple[Any, Any]:
    """The input less its base, beside the part of its square that it cannot mimic; and the base.

    The base is what the input is taken to have been before a trial: the level between pulses or,
    if it is seldom at rest, its mean.
    """
    xp: Any = jnp if is_traced(u) else np
    share, level = (duration / duration.sum())[:, None], xp.median(u, axis=0)

    def mean(x: Any) -> Any:
        return xp.sum(x * share, axis=0)

    def over(a: Any, b: Any) -> Any:
        return a / xp.where(b > 0, b, 1)

    away = xp.abs(u - level)
    size = over(away, away.max(axis=0))
    busy = mean(size) ** 2 > 0.25 * mean(size**2)
    base = level + busy * mean(u - level)
    peak = xp.abs(u := u - base).max(axis=0)
    unit = over(u, peak)
    square = unit**2 - unit * over(mean(unit**3), mean(unit**2))
    square -= busy * mean(square)
    # Two levels leave only rounding, from which a fit could read off each cycle's length.
    square *= mean(square**2) > 1e-4 * mean(unit**4)
    return xp.stack([u, square * peak], axis=1), base


@jax.jit
def from_phase(fitted: Fitted, u: Float[Array, "T m"], timeline: Timeline) -> Cycles:
    """The cycles of a fitted phase. Each is timed by all its samples, which averages the noise."""
    phase, theta = fitted.phase, fitted.timing
    timeline, count = timeline.astype(theta.dtype), len(theta) // 4 + 3 * timeline.n_records
    record, clock = jnp.asarray(timeline.record), timeline.age / phase.period
    last, settled = jnp.diff(record, append=-1) != 0, timeline.age >= phase.burn_in
    duration = jnp.where(last, 0, jnp.pad(timeline.dt, (0, 1)))
    # An input in the burn-in still echoes after it, so the phase is carried back over it.
    later = jax.lax.cummin(jnp.where(settled | last, jnp.arange(len(u)), len(u)), reverse=True)
    lag = (clock - theta / (2 * np.pi))[later]
    position = clock - lag + 0.5
    turns = jnp.floor(position).astype(jnp.int32)
    window = 1 + jnp.cumsum(jnp.pad(jnp.where(last[:-1], 3, jnp.diff(turns)), (1, 0)))

    def total(x: Any) -> Array:
        return jax.ops.segment_sum(x.astype(lag.dtype), window, count + 1)

    size = total(jnp.ones_like(lag))
    lags = total(lag) / nonzero(size)
    whole = (size > 0) & (total(~settled | last | (duration > phase.period / 2)) == 0)
    side = window + jnp.where(position - turns < 0.5, -1, 1)
    toward = jnp.abs(position - turns - 0.5) * (size[side] > 0)
    smooth = lags[window] + toward * (lags[side] - lags[window])
    place = position - turns + lag - smooth + duration / phase.period / 2
    drive, base = drives(u.astype(lag.dtype), duration)
    return Cycles(
        length=phase.period * (1 + jnp.diff(lags, prepend=0)[:-1]),
        swell=jnp.diff(total(jnp.log(nonzero(fitted.swing))) / nonzero(size), prepend=0)[:-1],
        timed=(whole & jnp.roll(whole, 1))[:-1],
        first=size[:-1] == 0,
        cycle=window + jnp.floor(place).astype(jnp.int32),
        fraction=place - jnp.floor(place),
        duration=duration,
        drive=drive,
        base=base,
        blur=jnp.ones((), lag.dtype),
    )


def from_events(trials: Sequence[np.ndarray], inputs: Sequence[Signal]) -> Cycles:
    """The intervals between events, each with the mean input over its equal pieces."""
    lengths, means = [], []
    for events, u in zip(trials, inputs, strict=True):
        times, rows = np.asarray(u.times), np.asarray(u.rows, float)
        times = np.append(times, 2 * times[-1] - times[-2])  # the last value is held too
        events = events[(events >= times[0]) & (events <= times[-1])]
        lengths.append(length := np.diff(events))
        edges = events[:-1, None] + length[:, None] * np.linspace(0, 1, _PIECES + 1)
        integrals = np.cumsum((rows - rows[0]) * np.diff(times)[:, None], axis=0)
        gained = [np.diff(np.interp(edges, times, np.append(0, x))) for x in integrals.T]
        means.append(rows[0] + np.stack(gained, axis=-1) * _PIECES / length[:, None, None])
    length, first = np.concatenate(lengths), np.concatenate([np.arange(len(x)) for x in lengths])
    if not len(length):
        raise ValueError(
            "No two events lie within the times of u. Give both in seconds on one clock, with "
            "Signal(u, dt, start=...) if u does not start at zero."
        )
    duration = np.repeat(length / _PIECES, _PIECES)
    drive, base = drives(np.concatenate(means).reshape(len(duration), -1), duration)
    # Few sizes, so that cells with about as many events share their compiled code.
    count = int(np.ceil(2 ** (np.ceil(2 * np.log2(max(len(length), 128))) / 2)))

    def padded(x: np.ndarray, each: int = 1) -> Any:
        return np.pad(x, [(0, each * (count - len(length)))] + [(0, 0)] * (x.ndim - 1))

    pieces: Any = np.arange(count * _PIECES, dtype=np.int32)
    cycle, piece = divmod(pieces, _PIECES)
    return Cycles(
        length=padded(length),
        swell=padded(0 * length),
        timed=padded(length) > 0,
        first=padded(first) == 0,
        cycle=cycle,
        fraction=(piece + 0.5) / _PIECES,
        duration=padded(duration, _PIECES),
        drive=padded(drive, _PIECES),
        base=base,
        blur=0 * base[0],
    )
