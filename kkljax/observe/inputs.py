"""Known inputs, which are held from each sample to the next and filtered beside the frames."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from kkljax.arrays import AnyArray, as_array, is_traced, require_finite
from kkljax.linalg import matmul, nonzero
from kkljax.observe.compress import Projection, Rows, shifted
from kkljax.observe.records import Record, Timeline


def as_rows(values: Any, n_samples: int, name: str) -> Real[AnyArray, "T c"]:
    """An array on the clock of a recording, with a row for each sample."""
    if values is None or isinstance(values, Record):
        raise TypeError(
            f"{name} must be a bare array on the clock of y, not {type(values).__name__}. "
            "Pass a Signal's values, and NaN for states that are not known."
        )
    values = as_array(values, name)
    if values.ndim not in (1, 2) or len(values) != n_samples or values.size == 0:
        raise ValueError(
            f"{name} has shape {values.shape}, but its recording has {n_samples:,} samples. Give "
            "it one row for each, on the same clock: resample it, or cut both to the same stretch."
        )
    return values.reshape(n_samples, -1)


def beside(records: Sequence[Record], values: Any, name: str, *, single: bool) -> AnyArray:
    """The array of a `single` recording, or one array for each of a list, end to end."""
    parts = [values] if single else values
    if not hasattr(parts, "__len__") or len(parts) != len(records):
        raise ValueError(
            f"y is a list of {len(records)} recordings, so {name} must be a list of as many "
            "arrays, one for each."
        )
    parts = [
        as_rows(part, len(record), name if single else f"{name}[{index}]")
        for index, (part, record) in enumerate(zip(parts, records, strict=True))
    ]
    if len(widths := sorted({part.shape[1] for part in parts})) > 1:
        raise ValueError(f"The arrays of {name} have {widths} columns. Give all the same ones.")
    return (jnp if is_traced(parts) else np).concatenate(parts)


def joined_inputs(records: Sequence[Record], y: Any, u: Any) -> Rows | None:
    """The inputs of all the `records` that were given as `y`, if there are any."""
    if u is None:
        return None
    u = beside(records, u, "u", single=isinstance(y, Record))
    require_finite(u, "u")
    return shifted(u, u[0])


def fit_inputs(
    u: Rows, timeline: Timeline, gains: Float[Array, "c m"]
) -> tuple[Projection, Float[Array, "T c"]]:
    """The map that standardises inputs and applies `gains`, and what it makes of these."""
    values = jnp.asarray(u.values, gains.dtype)
    changes = values - values[0]
    first = values[0] if u.removed is None else values[0] + u.removed
    projection = Projection(first + changes.mean(axis=0), gains / nonzero(changes.std(axis=0)))
    held = matmul(u.less(projection.origin, lambda x: x), projection.basis.T)
    # In the pause after a recording, the filters must come to rest for the next.
    return projection, held * (jnp.diff(timeline.record, append=-1) == 0)[:, None]
