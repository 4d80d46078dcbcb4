"""True states: which samples have them, and which of those are held out."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from kkljax.arrays import AnyArray, is_traced
from kkljax.linalg import scatter
from kkljax.observe.inputs import beside
from kkljax.observe.records import Record, Timeline

FEWEST_LABELS = 10
_MOST_ROWS = 2**15
_MOST_STATES = 256


class Labels(NamedTuple):
    """States, in groups that are known at the same samples."""

    x: Float[AnyArray, "T n"]
    members: Bool[AnyArray, "groups n"]


class Sample(NamedTuple):
    """Samples at which one group is known, in the order of time."""

    member: Bool[Array, " n"]
    many_runs: Bool[Array, ""]  # whether the folds are of whole recordings
    rows: Int[Array, " N"]
    x: Float[Array, "N n"]  # zero in the columns of other groups
    age: Float[Array, " N"]  # seconds since the recording began
    counts: Bool[Array, " N"]  # false for the repeats that fill up the shape
    fold: Int[Array, " N"]  # from 0 to 4

    @property
    def held_out(self) -> Bool[Array, " N"]:
        return self.fold == 2

    def thinned(self, stride: int) -> Sample:
        """Every so many of them."""
        return Sample(*self[:2], *(x[::stride] for x in self[2:]))

    def weight(self, burn_in: Array) -> Float[Array, " N"]:
        """That of each squared error. The burn-in counts a little, so its estimates stay near."""
        return self.counts * jnp.clip(self.age / burn_in, 0.3, 1) ** 16


def as_labels(records: Sequence[Record], y: Any, x: Any) -> tuple[Labels, int]:
    """The states `x` of the `records` that were given as `y`, and how many samples to fit on."""
    x = beside(records, x, "x", single=isinstance(y, Record))
    count, n = x.shape
    if n > _MOST_STATES:
        raise ValueError(
            f"x has {n:,} states, over the limit of {_MOST_STATES}. Fit fewer at once."
        )
    members = np.ones((1, n), bool)
    if not is_traced(x):
        if np.isinf(x).any():
            raise ValueError("x holds inf. Mark a missing state with NaN.")
        known = ~np.isnan(x.T)
        if (counts := known.sum(axis=1)).min() < FEWEST_LABELS:
            raise ValueError(
                f"State {counts.argmin()} is known at {counts.min()} samples, and a fit needs "
                f"{FEWEST_LABELS}. Label more, ideally 50 or more that span the motion."
            )
        keys = [np.packbits(column).tobytes() for column in known]
        members = np.array([[key == group for key in keys] for group in dict.fromkeys(keys)])
        count = counts.max()
    # A power of two, so that few sizes are compiled.
    return Labels(x, members), min(max(2 ** math.ceil(math.log2(count)), 64), _MOST_ROWS)


def draw(
    x: Float[Array, "T n"], member: Bool[Array, " n"], timeline: Timeline, size: int
) -> Sample:
    """`size` of the samples where the states `member` are known, spread evenly among them.

    The five folds take whole recordings in turn or, if those are too few, ten stretches.
    """
    rank, slot = jnp.cumsum(jnp.all(jnp.isfinite(x) | ~member, axis=1)), jnp.arange(size)
    whole, extra = jnp.divmod(rank[-1], size)
    first, last = (i * whole + i * extra // size for i in (slot, slot + 1))
    # At places that no rhythm can follow.
    place = first + ((last - first) * (scatter(slot) + 1) / 2.001).astype(first.dtype)
    rows = jnp.minimum(jnp.searchsorted(rank, place + 1), len(x) - 1)
    record = jnp.cumsum(jnp.diff(timeline.record[rows], prepend=timeline.record[rows[0]]) > 0)
    # Recordings may differ in length, and in how many labels they have.
    many_runs = jnp.bincount(record % 5, length=5).min() > size / 12
    fold = jnp.where(many_runs, record, slot * 10 // size) % 5
    return Sample(
        member,
        many_runs,
        rows,
        jnp.where(member, x[rows], 0),
        timeline.age[rows],
        last > first,
        fold,
    )


def mean(x: Float[Array, "N c"], weight: Float[Array, " N"]) -> Float[Array, " c"]:
    """The weighted mean of the rows."""
    return jnp.sum(x * weight[:, None], axis=0) / weight.sum()
