"""Least squares that bears redundant columns, with a prior whose strength the data set."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.linalg import matmul, nonzero, whitening

_PIECE = 2000


class Span(NamedTuple):
    """Regressors `x = r.T @ q`. The rows of `q` are orthonormal, but for those `x` cannot fill."""

    q: Float[Array, "C N"]
    r: Float[Array, "C C"]
    mix: Float[Array, "C C"]  # q = mix @ x
    rank: Float[Array, ""]

    def split(self, y: Float[Array, "*c N"]) -> tuple[Float[Array, "*c C"], Float[Array, "*c N"]]:
        """The coordinates of `y` in the span, and the rest of it."""
        z = matmul(y, self.q.T)
        return z, y - matmul(z, self.q)


def span(x: Float[Array, "C N"], reference: Float[Array, " C"]) -> Span:
    """Cholesky QR, twice, with ridges. What is rounding beside `reference` is left out.

    Unlike LAPACK's QR it is all matrix products, and it has a derivative at any rank.
    """
    eps, size = jnp.finfo(x.dtype).eps, jax.lax.stop_gradient(nonzero(reference))
    first = whitening(inner(x, x) / size / size[:, None], 10 * eps * len(x)) / size
    rough = matmul(first, x)
    gram = inner(rough, rough)
    second = whitening(gram, 10 * eps * len(x) ** 0.5)
    q, rank = matmul(second, rough), jnp.sum(matmul(second, gram) * second)
    return Span(q, inner(q, x), matmul(second, first), jnp.round(rank))


def inner(a: Float[Array, "C N"], b: Float[Array, "D N"]) -> Float[Array, "C D"]:
    """`a @ b.T`. Long rows go in pieces, which keeps them in the cache and their sums accurate."""
    if (count := a.shape[1] // _PIECE) < 8:
        return matmul(a, b.T)

    def add(index: Array, total: Array) -> Array:
        left, right = (jax.lax.dynamic_slice_in_dim(x, index * _PIECE, _PIECE, 1) for x in (a, b))
        return total + matmul(left, right.T)

    rest = slice(count * _PIECE, None)
    return jax.lax.fori_loop(0, count, add, matmul(a[:, rest], b[:, rest].T))


def norms(x: Float[Array, "C ..."]) -> Float[Array, " C"]:
    """The length of each row."""
    return jnp.sqrt(jnp.sum(jax.lax.stop_gradient(x).reshape(len(x), -1) ** 2, axis=1))


class Reduced(NamedTuple):
    """For each state, `z = r @ weights + noise`, with independent noise."""

    r: Float[Array, "#n C C"]
    z: Float[Array, "n C"]
    variance: Float[Array, " n"]
    dof: Float[Array, " n"]  # of the variance; 0 if it is unknown


class Posterior(NamedTuple):
    weights: Float[Array, "*n C"]
    root: Float[Array, "*n C C"]  # root @ root.T is their covariance
    evidence: Any = None  # the log of the data's probability, up to a constant


def solve(problem: Reduced, prior: Float[Array, "#n C"], sparse: bool = False) -> Posterior:
    """The weights, given their relative sizes `prior`, which is zero for known zeros."""
    n, eps = len(problem.z), jnp.finfo(problem.z.dtype).eps
    size = nonzero(jnp.abs(jax.lax.stop_gradient(problem.z)).max(axis=1))
    # No data are better than their rounding. A sparse fit also ignores what integration leaves.
    floor = 10 * eps + 1e-6 * sparse
    noise = size * jnp.sqrt(problem.variance / size / size + floor**2)
    a, z = problem.r * prior[:, None], problem.z / noise[:, None]
    strength, evidence = _strength(*jax.lax.stop_gradient((a, z)))
    a, prior = a * strength[:, None, None], prior * (strength * noise)[:, None]
    if sparse:
        # A term must earn more than the best of all the idle ones would by chance.
        threshold = 2 * np.log(n * z.shape[1]) + 6
        kept = jax.vmap(_prune, (0, 0, 0, None))(
            *jax.lax.stop_gradient((a, z)), prior > 0, threshold
        )
        a, prior = a * kept[:, None], prior * kept
    weights, root, _ = jax.vmap(_ridge)(a, z)
    return Posterior(weights * prior, root * prior[..., None], evidence)


def _strength(a: Float[Array, "#n C C"], z: Float[Array, "n C"]) -> tuple[Array, Array]:
    """The spread of weights that best explains `z = a @ weights + unit noise`, and its evidence.

    It never shrinks the best determined direction by over 1%, so weak data give wide error bars
    rather than a confident zero.
    """
    size = nonzero(jnp.abs(a).max(axis=(1, 2), keepdims=True))
    # An SVD may never return from NaN.
    turn, values, _ = jnp.linalg.svd(jnp.nan_to_num(a / size, posinf=0, neginf=0))
    largest = nonzero(values[:, :1])
    z = jnp.sum(turn * z[:, :, None], axis=1)
    grid = (10 * 2.0 ** np.arange(28 if a.dtype == np.float32 else 56)).astype(a.dtype)
    variance = 1 + (grid[:, None, None] * values / largest) ** 2
    evidence = -jnp.sum(jnp.log(variance) + z**2 / variance, axis=2) / 2
    best = jnp.sum(jax.nn.softmax(evidence, axis=0) * np.log(grid)[:, None], axis=0)
    return jnp.exp(best) / (largest[:, 0] * size[:, 0, 0]), jax.nn.logsumexp(evidence, axis=0)


def _ridge(a: Float[Array, "C C"], z: Float[Array, " C"]) -> Posterior:
    """The posterior of standard normal weights, given `z = a @ weights + unit noise`."""
    eye = np.eye(len(a), dtype=a.dtype)
    q, r = jnp.linalg.qr(jnp.concatenate([a, eye]))
    solved = jax.scipy.linalg.solve_triangular(r, jnp.c_[matmul(z, q[: len(a)]), eye])
    return Posterior(solved[:, 0], solved[:, 1:])


def _prune(
    a: Float[Array, "C C"], z: Float[Array, " C"], kept: Bool[Array, " C"], threshold: float
) -> Bool[Array, " C"]:
    """Backward elimination: drop the least significant term until all pass `threshold`."""

    def drop(state: tuple[Array, Array]) -> tuple[Array, Array]:
        kept = state[0]
        weights, root, _ = _ridge(a * kept, z)
        worth = jnp.where(kept, weights**2 / jnp.sum(root**2, axis=1), jnp.inf)
        idle = worth.min() < threshold
        return kept & ~(idle & (np.arange(len(a)) == worth.argmin())), idle

    return jax.lax.while_loop(lambda state: state[1], drop, (kept, jnp.array(True)))[0]


def surprise(ratio: Array, above: Array, below: Array) -> Array:
    """A ratio of variances with these degrees of freedom, as a normal score (Paulson, 1942)."""
    a, b, root = (
        2 / (9 * nonzero(above)),
        2 / (9 * nonzero(below)),
        jnp.cbrt(jnp.minimum(ratio, 1e30)),
    )
    return ((1 - b) * root - (1 - a)) / jnp.sqrt(b * root**2 + a)


def serial_variance(
    regressors: Span, residual: Float[Array, "n N"], clock: Float[Array, " N"]
) -> tuple[Float[Array, " n"], Float[Array, ""]]:
    """The variance of noise that is correlated in time, from 32 stretches, and its freedom."""
    stretch = jnp.clip((clock + 1) * 16, 0, 31).astype(int)
    sums = jax.lax.map(lambda e: jax.ops.segment_sum((regressors.q * e).T, stretch, 32), residual)
    dof = jnp.sum(jnp.any(sums != 0, axis=(0, 2)), dtype=residual.dtype) - 1
    return jnp.sum(sums**2, axis=(1, 2)) / nonzero(regressors.rank) * (1 + 1 / nonzero(dof)), dof
