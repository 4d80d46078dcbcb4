"""One recording or several, laid end to end."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from kkljax.arrays import AnyArray, aligned_empty, is_traced, require_finite
from kkljax.linalg import nonzero
from kkljax.signal import Signal
from kkljax.stream import Stream

Record = Signal | Stream

# Over this many durations any filter forgets one recording and comes to rest for the next.
_PAUSE = 1e7

FEWEST_FRAMES = 16


class Timeline(eqx.Module):
    """Where each sample lies in its own recording. Times are in seconds."""

    dt: Float[AnyArray, " T-1"]  # with a long pause between recordings
    age: Float[AnyArray, " T"]  # since the recording began
    progress: Float[AnyArray, " T"]  # through the recording, from 0 to 1
    record: Int[AnyArray, " T"]
    duration: Float[AnyArray, ""]  # of the recording that a typical sample is in
    interval: Float[AnyArray, ""]  # between typical samples
    n_records: int = eqx.field(static=True)

    @property
    def frequencies(self) -> Float[Array, " T//2"]:
        """Those of a real FFT over all samples, without zero, in radians a second."""
        return jnp.arange(1, len(self.age) // 2 + 1) * (2 * np.pi / len(self.age) / self.interval)

    @property
    def filmed(self) -> Float[AnyArray, " T-1"]:
        """`dt`, with no time for the pause between two recordings."""
        return self.dt * (self.dt < _PAUSE / 10 * self.duration)

    def astype(self, real: np.dtype) -> Timeline:
        """With its times in this float type."""
        return jax.tree.map(lambda x: x.astype(real) if x.dtype.kind == "f" else x, self)

    def settled(self, burn_in: Float[Array, ""]) -> Bool[Array, " T"]:
        """The samples after the burn-in, or in the second half of a recording if that is more."""
        return jnp.minimum(burn_in, self.duration / 2) <= self.age

    def centred(self, x: Float[Array, "T c"], weight: Any = 1) -> Float[Array, "T c"]:
        """`x` less its weighted mean over each recording."""
        weight = weight * jnp.ones((len(x), 1), x.dtype)
        total, count = (
            jax.ops.segment_sum(a, self.record, self.n_records) for a in (x * weight, weight)
        )
        return x - (total / nonzero(count))[self.record]


def n_channels(record: Record) -> int:
    """The number of values in a frame."""
    return math.prod(record.frame_shape) if isinstance(record, Stream) else record.rows.shape[1]


def expected_frames(records: Sequence[Record]) -> int:
    """The number of frames, as far as it is known without reading them."""
    return sum(r.expected if isinstance(r, Stream) else len(r) for r in records)


def require_frames(records: Sequence[Record]) -> None:
    """Refuse recordings that are too short to learn from."""
    if (longest := max(expected_frames([record]) for record in records)) < FEWEST_FRAMES:
        raise ValueError(
            f"Too few frames: a fit needs a recording of at least {FEWEST_FRAMES}, and the "
            f"longest has {longest}. Record for longer, ideally five cycles or more."
        )


def as_records(y: Any) -> list[Record]:
    """A recording or several as a list, refused unless they are finite and of one width."""
    records = list(y) if isinstance(y, Sequence) else [y]
    if not records or not all(isinstance(record, Record) for record in records):
        raise TypeError(
            "y must be a Signal or a list of Signals, since dt travels with the data. "
            "Wrap an array as Signal(values, dt), or read a file with read_video."
        )
    widths = sorted(set(map(n_channels, records)))
    if len(widths) > 1:
        raise ValueError(
            f"The recordings have different numbers of channels: {widths}. "
            "Give them the same frame size and region."
        )
    for index, record in enumerate(records):
        if isinstance(record, Signal):
            require_finite(record.rows, f"y[{index}]" if len(records) > 1 else "y")
    return records


def timeline_of(records: Sequence[Record]) -> Timeline:
    """The timeline of the recordings, end to end."""
    xp: Any = jnp if is_traced([record.dt for record in records]) else np
    steps = [xp.broadcast_to(xp.asarray(r.dt, float), (len(r) - 1,)) for r in records]
    ages = [xp.pad(xp.cumsum(dt), (1, 0)) for dt in steps]
    lengths = np.array([len(record) for record in records])
    duration = xp.average(xp.stack([age[-1] for age in ages]), weights=lengths)
    dt, within = (
        xp.concatenate([xp.append(dt, _PAUSE * duration) for dt in steps]),
        xp.concatenate(steps),
    )
    return Timeline(
        dt=dt[:-1],
        age=xp.concatenate(ages),
        progress=np.concatenate([(np.arange(n) + 0.5) / n for n in lengths]),
        record=np.repeat(np.arange(len(records)), lengths),
        duration=xp.asarray(duration),
        # A rare long gap must not pass for a slow clock.
        interval=xp.asarray(xp.minimum(within, 10 * xp.median(within)).mean()),
        n_records=len(records),
    )


def joined(records: Sequence[Signal]) -> Real[AnyArray, "T p"]:
    """All rows in one array."""
    parts = [record.rows for record in records]
    if len(parts) == 1:
        return parts[0]
    if is_traced(parts):
        return jnp.concatenate(parts)
    rows = aligned_empty(
        (sum(map(len, parts)), parts[0].shape[1]), np.result_type(*(x.dtype for x in parts))
    )
    return np.concatenate(parts, out=rows)
