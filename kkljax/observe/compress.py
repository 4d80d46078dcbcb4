"""Whole frames to a few numbers each, in passes that never hold the video as floats."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Int, Real

from kkljax.arrays import AnyArray, aligned_empty, is_traced, loses_digits
from kkljax.linalg import matmul, nonzero, scatter, subspace, whitening

N_PATTERNS = 32

# Summing pixels with random signs into this many keeps distances between frames to about 3%.
_SKETCH = 2048

# The patterns come from at most this many frames, so that their memory has a bound.
_SAMPLE = 8192


class Rows(NamedTuple):
    """Frames, of which `removed` has already been subtracted."""

    values: Real[AnyArray, "T p"]
    removed: Float[AnyArray, " p"] | None

    def less(self, origin: Float[Array, " p"], take: Callable) -> Float[Array, "T width"]:
        """The columns that `take` picks of the frames less `origin`, in its type."""
        left = take(origin) if self.removed is None else take(origin) - take(self.removed)
        return take(self.values).astype(origin.dtype) - left


def shifted(values: Real[AnyArray, "T p"], origin: AnyArray) -> Rows:
    """Subtract `origin` on the host if JAX would otherwise round the changes away."""
    if not loses_digits(values) or is_traced(origin):
        return Rows(values, None)
    origin = np.asarray(origin, np.float32)
    out = aligned_empty(values.shape, origin.dtype)
    return Rows(np.subtract(values, origin, out=out, dtype=np.float64, casting="unsafe"), origin)


class Projection(eqx.Module):
    """The map from a frame to `basis @ (frame - origin)`."""

    origin: Float[Array, " p"]
    basis: Inexact[Array, "c p"]

    def __call__(self, rows: Rows) -> Inexact[Array, "T c"]:
        if len(rows.values) == 1:  # a live frame: one pass over the basis, with no blocks to copy
            frame = rows.less(self.origin, lambda x: x)[0]
            # A CPU is exact at the default precision, and five times as quick with a vector.
            product = jax.lax.platform_dependent(self.basis, frame, cpu=jnp.matmul, default=matmul)
            return product[None]

        def add(total: Array, take: Callable, fresh: Array, _: Array) -> Array:
            return total + matmul(rows.less(self.origin, take) * fresh, take(self.basis).T)

        total = jnp.zeros((len(rows.values), len(self.basis)), self.basis.dtype)
        return over_blocks(add, total, _block_width(rows.values), len(self.origin))


class Compressed(NamedTuple):
    """Frames in terms of their leading patterns. The last channel is the sum of the pixels."""

    projection: Projection  # from the mean frame; its patterns are orthonormal
    scores: Float[Array, "T c"]


def compress(rows: Rows, real: np.dtype) -> Compressed:
    """Find the frames' leading patterns in two passes: a sketch, then one power iteration."""
    n_frames, p = rows.values.shape
    removed = jnp.zeros(p, real) if rows.removed is None else rows.removed.astype(real)
    if p <= N_PATTERNS:
        origin = removed + rows.values.astype(real).mean(axis=0)
        basis = jnp.asarray(np.vstack([np.eye(p), np.ones(p)]), real)
        return Compressed(Projection(origin, basis), Projection(origin, basis)(rows))
    sample, anchor = sample_of(n_frames), rows.values[0].astype(real)
    if len(sample) == n_frames:
        courses = time_courses(sketch(Rows(rows.values, None), anchor))
    else:
        courses = time_courses(sketch(Rows(rows.values, None), anchor, sample))
        courses = jnp.zeros((len(courses), n_frames), real).at[:, sample].set(courses)
    r = len(courses) - 1
    is_last = np.arange(r + 1)[:, None] == r

    def add(state: tuple, take: Callable, fresh: Array, first: Array) -> tuple:
        origin, basis, scores, gram = state
        block = take(rows.values).astype(real) - take(anchor)
        patterns = matmul(courses, block)
        mean = take(removed) + take(anchor) + patterns[-1]
        patterns = jnp.where(is_last, 1, patterns)
        unseen = (patterns * fresh).T
        return (
            jax.lax.dynamic_update_slice_in_dim(origin, mean, first, 0),
            jax.lax.dynamic_update_slice_in_dim(basis, patterns, first, 1),
            scores + matmul(block, unseen) - matmul(mean - take(removed) - take(anchor), unseen),
            gram + matmul(patterns, unseen),
        )

    empty = tuple(jnp.zeros(s, real) for s in (p, (r + 1, p), (n_frames, r + 1), (r + 1, r + 1)))
    origin, basis, scores, gram = over_blocks(add, empty, _block_width(rows.values), p)
    mix = orthonormal_mix(gram)
    return Compressed(Projection(origin, matmul(mix, basis)), matmul(scores, mix.T))


def sample_of(n_frames: int, most: int = _SAMPLE) -> Int[np.ndarray, " most"]:
    """One index from each of `most` stretches, at places that no rhythm can follow."""
    if n_frames <= most:
        return np.arange(n_frames)
    edges = np.arange(most + 1) * n_frames // most
    return edges[:-1] + np.random.default_rng(0).integers(np.diff(edges))


def sketch(
    rows: Rows, anchor: Float[Array, " p"], sample: np.ndarray | None = None
) -> Float[Array, "T d"]:
    """Frames of few columns, with about the same distances between them."""
    n_frames, p = rows.values.shape
    width = min(p, _SKETCH)

    # Made outside the loop, or they would be hashed again for each frame.
    signs = jnp.where(scatter(jnp.arange(p)) < 0, -1, 1).astype(anchor.dtype)

    def add(total: Array, take: Callable, fresh: Array, _: Array) -> Array:
        sign = take(signs) * fresh
        block = rows.less(anchor, take)
        return total + (block if sample is None else block[sample]) * sign

    empty = jnp.zeros((n_frames if sample is None else len(sample), width), anchor.dtype)
    return over_blocks(add, empty, width, p)


def time_courses(sketched: Float[Array, "T d"]) -> Float[Array, "c T"]:
    """The weights of frames that give their leading patterns and, last, their mean."""
    n_frames = len(sketched)
    courses = subspace((sketched - sketched.mean(axis=0)).T, min(N_PATTERNS, n_frames - 1))
    return jnp.concatenate([courses, jnp.full((1, n_frames), 1 / n_frames, courses.dtype)])


def orthonormal_mix(gram: Float[Array, "c c"]) -> Float[Array, "c c"]:
    """What makes patterns of this Gram matrix orthonormal, and leaves the last one alone."""
    is_last = np.arange(len(gram))[:, None] == len(gram) - 1
    gram = jnp.where(is_last | is_last.T, np.eye(len(gram), dtype=gram.dtype), gram)
    size = jnp.sqrt(nonzero(jnp.diag(gram)))
    return whitening(gram / size / size[:, None], 2e-3 * ~is_last) / size


def _block_width(values: AnyArray) -> int:
    """As many columns as keep a block of floats in the cache."""
    return min(values.shape[1], max(256, 2**21 // max(len(values), 256)))


def over_blocks(add: Callable, state: Any, width: int, p: int) -> Any:
    """Fold `add(state, take, fresh, first)` over blocks of `width` of the `p` columns.

    The last block overlaps the one before it; `fresh` is 1 for columns not yet seen, else 0.
    """

    def visit(index: Array, state: Any) -> Any:
        first = jnp.minimum(index * width, p - width)
        fresh = (first + jnp.arange(width) >= index * width).astype(jnp.float32)
        return add(state, lambda x: jax.lax.dynamic_slice_in_dim(x, first, width, -1), fresh, first)

    return jax.lax.fori_loop(0, -(-p // width), visit, state)
