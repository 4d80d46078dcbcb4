"""What `compress` and a projection give, for recordings that are read a block at a time."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Real

from kkljax.arrays import aligned_empty, require_finite, under_trace
from kkljax.linalg import matmul
from kkljax.observe import compress
from kkljax.observe.compress import Projection, Rows, shifted
from kkljax.observe.records import Record, expected_frames, n_channels
from kkljax.stream import Stream


def require_eager() -> None:
    """Refuse to read a file under a trace, which would store every block in the program."""
    if under_trace():
        raise TypeError(
            "A video from open_video is read on the host, so not under jit, vmap or sweep. "
            "Use read_video, or compare_poles to try many poles."
        )


def _block_shape(records: Sequence[Record]) -> tuple[int, int]:
    """About 130 MB of frames: enough that going over the patterns for each block costs little."""
    p = n_channels(records[0])
    return int(np.clip(2**27 // (p * pixel_type(records).itemsize), 32, 256)), p


def pixel_type(records: Sequence[Record]) -> np.dtype:
    """A type that holds the values of all the recordings."""
    return np.result_type(*(r.dtype if isinstance(r, Stream) else r.values.dtype for r in records))


def find_patterns(records: Sequence[Record], real: np.dtype) -> Projection:
    """The projection of `compress`, in two passes."""
    sample = set(compress.sample_of(expected_frames(records)).tolist())
    anchor, parts = None, []
    for block, count in _blocks(records, sample):
        anchor = jnp.array(block[0], real) if anchor is None else anchor
        parts.append(np.asarray(_sketch(shifted(block, anchor), anchor))[:count])
    assert anchor is not None
    courses = np.asarray(_courses(np.concatenate(parts)))
    del parts

    size, p = block.shape
    del block
    courses, sums = np.pad(courses, ((0, 0), (0, size))), jnp.zeros((len(courses), p), real)
    for index, (block, _) in enumerate(_blocks(records, sample)):
        weights = courses[:, index * size : (index + 1) * size]
        sums = _add(sums, weights, shifted(block, anchor), anchor).block_until_ready()
    return _orthonormalise(sums, anchor)


def project(
    records: Sequence[Record], projections: Sequence[Projection], keep: Sequence[int] = ()
) -> tuple[list[Inexact[np.ndarray, "T c"]], Real[np.ndarray, "kept p"]]:
    """Each projection of all frames, and the frames at the indices `keep`, in one pass."""
    parts, kept, done = [], [], 0
    for block, count in _blocks(records):
        results = [apply(each, shifted(block, each.origin)) for each in projections]
        parts.append([np.asarray(x)[:count] for x in results])
        kept += [block[index - done].copy() for index in keep if done <= index < done + count]
        done += count
    return [np.concatenate(x) for x in zip(*parts, strict=True)], np.array(kept)


def _blocks(
    records: Sequence[Record], wanted: set[int] | None = None
) -> Iterator[tuple[Real[np.ndarray, "size p"], int]]:
    """One buffer, filled again and again with the frames `wanted`, and how many rows are new."""
    block, count = aligned_empty(_block_shape(records), pixel_type(records)), 0
    block[:] = 0
    frames: list[Any] = [r if isinstance(r, Stream) else r.rows for r in records]
    for index, frame in enumerate(itertools.chain.from_iterable(frames)):
        if wanted is None or index in wanted:
            block[count].reshape(frame.shape)[...] = frame
            require_finite(block[count], f"Frame {index}")
            if (count := count + 1) == len(block):
                yield block, count
                count = 0
    if count:
        yield block, count


_sketch, _courses = jax.jit(compress.sketch), jax.jit(compress.time_courses)
apply = jax.jit(Projection.__call__)


@functools.partial(jax.jit, donate_argnums=0)
def _add(sums: Float[Array, "c p"], weights: Array, rows: Rows, anchor: Array) -> Array:
    def added(part: Array, take: Callable) -> Array:
        return part + matmul(weights, rows.less(anchor, take))

    return _in_place(added, sums)


@functools.partial(jax.jit, donate_argnums=0)
def _orthonormalise(sums: Float[Array, "c p"], anchor: Array) -> Projection:
    origin = anchor + sums[-1]
    mix = compress.orthonormal_mix(matmul(sums, sums.T))
    basis = _in_place(lambda part, _: matmul(mix, part).at[-1].set(1), sums)
    return Projection(origin, basis)


def _in_place(change: Callable, x: Float[Array, "c p"]) -> Float[Array, "c p"]:
    """`x` with `change(columns, take)` in place of each block of columns. It may be 400 MB."""

    def visit(x: Array, take: Callable, fresh: Array, first: Array) -> Array:
        part = jnp.where(fresh > 0, change(take(x), take), take(x))
        return jax.lax.dynamic_update_slice_in_dim(x, part, first, 1)

    return compress.over_blocks(visit, x, min(x.shape[1], 4096), x.shape[1])
