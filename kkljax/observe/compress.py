"""Whole frames to a few numbers each, in passes that never hold the video as floats."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Real

from kkljax.arrays import AnyArray, aligned_empty, is_traced, loses_digits
from kkljax.linalg import matmul, nonzero, scatter, subspace, whitening

N_PATTERNS = 32

# Summing pixels with random signs into this many keeps distances between frames to about 3%.
_SKETCH = 2048


class Rows(NamedTuple):
    """Frames, of which `removed` has already been subtracted."""

    values: Real[AnyArray, "T p"]
    removed: Float[AnyArray, " p"] | None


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
        origin = self.origin if rows.removed is None else self.origin - rows.removed
        if len(rows.values) == 1:  # a live frame: one pass over the basis, with no blocks to copy
            return matmul(self.basis, rows.values[0].astype(origin.dtype) - origin)[None]

        def add(total: Array, take: Callable, fresh: Array, _: Array) -> Array:
            block = (take(rows.values).astype(origin.dtype) - take(origin)) * fresh
            return total + matmul(block, take(self.basis).T)

        total = jnp.zeros((len(rows.values), len(self.basis)), self.basis.dtype)
        return _over_blocks(add, total, _block_width(rows.values), len(origin))


class Compressed(NamedTuple):
    """Frames in terms of their leading patterns. The last channel is the sum of the pixels."""

    projection: Projection  # from the mean frame; its patterns are orthonormal
    scores: Float[Array, "T c"]


@functools.partial(jax.jit, static_argnames="real")
def compress(rows: Rows, real: np.dtype) -> Compressed:
    """Find the frames' leading patterns in two passes: a sketch, then one power iteration."""
    n_frames, p = rows.values.shape
    removed = jnp.zeros(p, real) if rows.removed is None else rows.removed.astype(real)
    if p <= N_PATTERNS:
        origin = removed + rows.values.astype(real).mean(axis=0)
        basis = jnp.asarray(np.vstack([np.eye(p), np.ones(p)]), real)
        return Compressed(Projection(origin, basis), Projection(origin, basis)(rows))
    r = min(N_PATTERNS, n_frames - 1)
    average = jnp.full((1, n_frames), 1 / n_frames, real)
    courses = jnp.concatenate([subspace(_sketch(rows.values, real).T, r), average])
    is_last = np.arange(r + 1)[:, None] == r

    def add(state: tuple, take: Callable, fresh: Array, first: Array) -> tuple:
        origin, basis, scores, gram = state
        anchor = take(rows.values[0]).astype(real)
        block = take(rows.values).astype(real) - anchor
        patterns = matmul(courses, block)
        mean, patterns = take(removed) + anchor + patterns[-1], jnp.where(is_last, 1, patterns)
        unseen = (patterns * fresh).T
        return (
            jax.lax.dynamic_update_slice_in_dim(origin, mean, first, 0),
            jax.lax.dynamic_update_slice_in_dim(basis, patterns, first, 1),
            scores + matmul(block, unseen) - matmul(mean - take(removed) - anchor, unseen),
            gram + matmul(patterns, unseen),
        )

    empty = tuple(jnp.zeros(s, real) for s in (p, (r + 1, p), (n_frames, r + 1), (r + 1, r + 1)))
    origin, basis, scores, gram = _over_blocks(add, empty, _block_width(rows.values), p)
    gram = jnp.where(is_last | is_last.T, np.eye(r + 1, dtype=real), gram)  # the sum stays a sum
    size = jnp.sqrt(nonzero(jnp.diag(gram)))
    mix = whitening(gram / size / size[:, None], 2e-3 * ~is_last) / size
    return Compressed(Projection(origin, matmul(mix, basis)), matmul(scores, mix.T))


def _sketch(values: Real[AnyArray, "T p"], real: np.dtype) -> Float[Array, "T d"]:
    """Centred frames of few columns, with about the same distances between them."""
    width = min(values.shape[1], _SKETCH)

    def add(total: Array, take: Callable, fresh: Array, first: Array) -> Array:
        sign = jnp.where(scatter(first + jnp.arange(width)) < 0, -fresh, fresh)
        return total + (take(values).astype(real) - take(values[0]).astype(real)) * sign

    total = _over_blocks(add, jnp.zeros((len(values), width), real), width, values.shape[1])
    return total - total.mean(axis=0)


def _block_width(values: AnyArray) -> int:
    """As many columns as keep a block of floats in the cache."""
    return min(values.shape[1], max(256, 2**21 // max(len(values), 256)))


def _over_blocks(add: Callable, state: Any, width: int, p: int) -> Any:
    """Fold `add(state, take, fresh, first)` over blocks of `width` of the `p` columns.

    The last block overlaps the one before it; `fresh` is 1 for columns not yet seen, else 0.
    """

    def visit(index: Array, state: Any) -> Any:
        first = jnp.minimum(index * width, p - width)
        fresh = (first + jnp.arange(width) >= index * width).astype(jnp.float32)
        return add(state, lambda x: jax.lax.dynamic_slice_in_dim(x, first, width, -1), fresh, first)

    return jax.lax.fori_loop(0, -(-p // width), visit, state)
