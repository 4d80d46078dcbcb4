"""Recordings reduced to what every fit needs of them, whatever its poles."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from kkljax.arrays import float_type
from kkljax.compiling import QuickJit
from kkljax.linalg import nonzero
from kkljax.memory import require_room
from kkljax.observe import filters, passes
from kkljax.observe.compress import N_PATTERNS, Compressed, Projection, Rows, compress, shifted
from kkljax.observe.observer import Observer
from kkljax.observe.records import (
    Record,
    Timeline,
    expected_frames,
    joined,
    n_channels,
    timeline_of,
)
from kkljax.signal import Signal
from kkljax.stream import Stream


class Scene(eqx.Module):
    frames: Compressed
    probes: Rows  # about eight whole frames
    timeline: Timeline
    B: Inexact[Array, "m p"] | None
    driven: Inexact[Array, "T m"] | None  # B times each frame less the mean frame
    frame_shape: tuple[int, ...] | None = eqx.field(static=True)

    def gains(self) -> Float[Array, " r"]:
        """What brings the scores to a spread of 1 at most, and constant ones to zero."""
        scores = self.frames.scores[:, :-1]
        variance = (scores - scores[0]).var(axis=0)
        # A few channels may each have a unit of their own. The patterns of many share one.
        if len(self.frames.projection.origin) > N_PATTERNS:
            variance = jnp.full_like(variance, variance.max())
        return jnp.where(jnp.isfinite(variance), variance > 0, jnp.nan) / nonzero(variance**0.5)

    def complete(self, observer: Observer) -> Observer:
        """A fitted observer, with the projection that leads to it from these frames."""
        projection = self.frames.projection
        if self.B is not None:
            projection = Projection(projection.origin, self.B)
        return dataclasses.replace(observer, projection=projection, frame_shape=self.frame_shape)


_compress = QuickJit(compress, "real")


def read_scene(
    records: Sequence[Record],
    poles: Any = None,
    B: Any = None,
    prepare: Callable[[Scene], Any] = lambda _: None,
) -> Scene:
    """Compress the recordings, at the widest precision of the frames, `poles` and `B`.

    While it waits for that, it may call `prepare` on a scene that has only shapes.
    """
    p, pixels = n_channels(records[0]), np.empty(0, passes.pixel_type(records))
    real = float_type(*(x for x in (pixels, poles, B) if x is not None))
    size = (N_PATTERNS + 1) * (2 * p + 16 * expected_frames(records)) * real.itemsize
    require_room(
        size * (p > N_PATTERNS), "The fit", "Use less of the video, with roi, start and stop"
    )
    B = None if B is None else filters.as_precision(jax.device_put(B), real)
    if p <= N_PATTERNS:  # the frames are no larger than their scores
        records = [r.load() if isinstance(r, Stream) else r for r in records]
    signals = [record for record in records if isinstance(record, Signal)]

    def scene(frames: Compressed, probes: Rows, driven: Array | None = None) -> Scene:
        return Scene(frames, probes, timeline_of(records), B, driven, records[0].frame_shape)

    if len(signals) < len(records):
        return scene(*_read_in_passes(records, real, B))
    values = joined(signals)
    rows = shifted(values, values[0]) if isinstance(values, np.ndarray) else Rows(values, None)
    probes, rows = rows._replace(values=rows.values[:: len(values) // 8]), jax.device_put(rows)
    if B is None:
        return scene(_compress.beside(lambda x: prepare(scene(x, probes)), rows, real=real), probes)
    frames = _compress(rows, real=real)
    return scene(frames, probes, passes.apply(Projection(frames.projection.origin, B), rows))


def _read_in_passes(
    records: Sequence[Record], real: np.dtype, B: Array | None
) -> tuple[Compressed, Rows, Array | None]:
    passes.require_eager()
    projection = passes.find_patterns(records, real)
    n_frames = sum(map(len, records))
    also = [] if B is None else [Projection(projection.origin, B)]
    keep = range(0, n_frames, max(n_frames // 8, 1))
    (scores, *others), kept = passes.project(records, [projection, *also], keep)
    driven = jax.device_put(others[0]) if others else None
    return Compressed(projection, jax.device_put(scores)), shifted(kept, kept[0]), driven
