"""Leading singular vectors, exact to working precision and differentiable at ties."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kkljax.serial import on_cpu

# GPUs and TPUs round the factors of a product to 10 or 7 bits unless told otherwise.
matmul = functools.partial(jnp.matmul, precision="highest")
cholesky = functools.partial(jnp.linalg.cholesky, symmetrize_input=False)


class Leading(NamedTuple):
    """The leading directions of a matrix `a`, largest first."""

    vectors: Float[Array, "k n"]  # orthonormal rows
    images: Float[Array, "k T"]  # vectors @ a.T
    following: Float[Array, ""]  # the next squared singular value, approached from below


def nonzero(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`x` with its zeros made ones: a safe divisor wherever the numerator vanishes with it."""
    return jnp.where(x > 0, x, 1)


def scatter(index: Array) -> Array:
    """Fixed values in [-1, 1) that look independent across `index`, for generic directions.

    It is the integer hash of MurmurHash3, which compiles far faster than `jax.random`.
    """
    x = index.astype(jnp.uint32) + 1
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        x = (x ^ (x >> shift)) * np.uint32(factor)
    return (x ^ (x >> 16)).astype(jnp.int32).astype(jnp.float32) / 2.0**31


def generic(rows: int, columns: int, dtype: np.dtype) -> Float[Array, "rows columns"]:
    """A fixed matrix with no structure that data could share."""
    return scatter(jnp.arange(rows * columns)).reshape(rows, columns).astype(dtype)


def orthonormal_rows(a: Float[Array, "k n"], first: int = 0) -> Float[Array, "k n"]:
    """Gram-Schmidt, from row `first` on. A dependent row turns into a generic direction.

    LAPACK's QR would wake a second thread pool, which then competes with XLA's for the cores.
    """
    size = jnp.sqrt(nonzero(jnp.sum(a[first:] ** 2, axis=1, keepdims=True)))
    nudge = jnp.finfo(a.dtype).eps / a.shape[1] ** 0.5 * generic(len(size), a.shape[1], a.dtype)

    def add(done: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        index, x = row
        for _ in range(2):  # the second pass removes what cancellation left in the first
            # Inside a loop, XLA takes six times as long for the same as matrix products.
            x = x - jnp.sum(jnp.sum(done * x, axis=1, keepdims=True) * done, axis=0)
        x = x * jax.lax.rsqrt(nonzero(jnp.sum(x * x)))
        return jax.lax.dynamic_update_index_in_dim(done, x, index, 0), None

    rows = jnp.arange(first, len(a)), a[first:] / size + nudge
    return jax.lax.scan(add, a.at[first:].set(0), rows, unroll=1 if on_cpu() else 8)[0]


def subspace(a: Float[Array, "T n"], k: int) -> Float[Array, "k n"]:
    """Orthonormal rows near the span of the first `k` right singular vectors, in a fixed time."""

    a = a / nonzero(jnp.abs(a).max())  # so that squares of squares stay in range

    def improve(_: int, basis: Array) -> Array:
        return orthonormal_rows(matmul(matmul(basis, a.T), a))

    return jax.lax.fori_loop(0, 6, improve, generic(k, a.shape[1], a.dtype))


def whitening(gram: Float[Array, "n n"], ridge: Any) -> Float[Array, "n n"]:
    """A triangular `w` for which `w @ (gram + ridge * I) @ w.T` is the identity."""
    eye = np.eye(len(gram), dtype=gram.dtype)
    factor = cholesky(gram + (ridge * eye).astype(gram.dtype))
    return jax.scipy.linalg.solve_triangular(factor, eye, lower=True)


def _principal_mixes(rows: Float[Array, "n T"]) -> tuple[Float[Array, " n"], Float[Array, "n n"]]:
    """The eigenvalues of `rows @ rows.T`, largest first, and its eigenvectors as rows.

    `eigh` would lose every eigenvalue below eps times the largest; this keeps them to eps squared.
    """
    gram, eps = matmul(rows, rows.T), jnp.finfo(rows.dtype).eps
    ridge = 2 * len(rows) * eps * jnp.diag(gram) + eps**3 * nonzero(jnp.trace(gram))
    factor = cholesky(gram + jnp.diag(ridge))
    _, sizes, mixes = jnp.linalg.svd(factor.T)
    return sizes**2, mixes


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def leading_directions(a: Float[Array, "T n"], k: int, iterate: bool = True) -> Leading:
    """The first `k` right singular vectors of a finite matrix.

    Without `iterate` it takes a full SVD, which is slower to run and quicker to compile.
    """
    if not iterate or 8 * (k + 1) >= min(a.shape):
        vectors, images = _direct(a, k)
    else:

        def mend(found: tuple) -> tuple:
            # Tied to the loop's state, or the compiler would move the SVD out and always run it.
            # Flat for a moment, or it would do so with the copy into LAPACK's layout.
            flat = jax.lax.optimization_barrier(jax.lax.optimization_barrier((a, found))[0].ravel())
            return *_direct(flat.reshape(a.shape), k), jnp.array(True)

        # A loop of at most one turn, because under vmap a cond would always take both branches.
        vectors, images, _ = jax.lax.while_loop(lambda found: ~found[2], mend, _iterate(a, k))
    return Leading(vectors[:k], images[:k], jnp.sum(images[k : k + 1] ** 2))


def _direct(a: Float[Array, "T n"], k: int) -> tuple[Array, Array]:
    """The first `k + 1` right singular vectors by a full SVD, and their images."""
    # The triangular factor has the same right vectors, and spares the left ones.
    small = jnp.linalg.qr(a, mode="r") if len(a) > a.shape[1] else a
    vectors = jnp.linalg.svd(small, full_matrices=False)[2][: k + 1]
    return vectors, _images(a, vectors)


def _images(a: Float[Array, "T n"], vectors: Float[Array, "k n"]) -> Float[Array, "k T"]:
    """`vectors @ a.T`, in the order that does not repack `a`, which takes twice as long."""
    return jax.lax.optimization_barrier(matmul(a, vectors.T)).T


def _iterate(a: Float[Array, "T n"], k: int) -> tuple[Array, Array, Array]:
    """Locally optimal block iteration (Knyazev's LOBPCG) on a.T @ a, until residuals are small.

    A block wider than `k` finds every copy of a repeated eigenvalue; one Krylov vector does not.
    Returns the block, its images, and whether they can be trusted.
    """
    block, eps = k + 1, jnp.finfo(a.dtype).eps

    def residual(basis: Array, images: Array) -> Array:
        r = matmul(images[:block], a)
        return r - matmul(matmul(r, basis[:block].T), basis[:block])

    def improve(state: tuple) -> tuple:
        basis, images, r, _, count = state  # the basis is the block, then its last step
        basis = orthonormal_rows(jnp.concatenate([basis, r]), 2 * block)
        images = jnp.concatenate([images, _images(a, basis[2 * block :])])
        values, ritz = _principal_mixes(images)
        previous = jnp.eye(block, 3 * block, dtype=a.dtype)
        keep = orthonormal_rows(jnp.concatenate([ritz[:block], previous]), block)
        basis, images = matmul(keep, basis), matmul(keep, images)
        r = residual(basis, images)
        # Residual over gap bounds a vector's error; rounding sets a floor under the residual.
        tolerance = 10 * eps**0.5 * (values[:k] - values[k])
        floor = 2 * eps * jnp.sqrt(values[0] * jnp.maximum(values[:k], eps * values[0]))
        converged = jnp.all(jnp.linalg.norm(r[:k], axis=1) <= tolerance + floor)
        return basis, images, r, converged, count + 1

    basis = orthonormal_rows(matmul(generic(2 * block, len(a), a.dtype), a))
    images = _images(a, basis)
    start = basis, images, residual(basis, images), jnp.array(False), 0
    limit = max(60, min(a.shape) // block)  # beyond which a full SVD is about as cheap
    basis, images, _, converged, _ = jax.lax.while_loop(
        lambda state: ~state[3] & (state[4] < limit), improve, start
    )
    basis, images = basis[:block], images[:block]
    # Working on squares, the iteration cannot resolve a value near eps times the largest.
    resolved = jnp.sum(images[k - 1] ** 2) > 10 * eps * jnp.sum(images[0] ** 2)
    gram = jnp.sum(basis[:, None] * basis, axis=2)  # a product of long rows would round too much
    orthonormal = jnp.abs(gram - jnp.eye(block, dtype=a.dtype)).max() < 200 * eps
    return basis, images, converged & orthonormal & (resolved | ~images.any())


@leading_directions.defjvp
def _leading_directions_jvp(
    k: int, iterate: bool, primals: tuple, tangents: tuple
) -> tuple[Leading, Leading]:
    """First-order perturbation that involves the kept directions alone.

    The rules of `eigh` and `svd` divide by every gap, so any discarded tie makes them NaN.
    """
    (a,), (da,) = primals, tangents
    result = leading_directions(a, k, iterate)
    v, images = result.vectors, result.images
    eps = jnp.finfo(a.dtype).eps
    values = jnp.sum(images**2, axis=1, keepdims=True)
    moved = matmul(v, da.T)
    push = matmul(moved, a) + matmul(images, da)  # d(a.T @ a) acting on each vector

    # Within the kept span. A tied pair has no preferred rotation, so it gets none.
    gap = values - values.T
    apart = jnp.abs(gap) > 100 * eps * (values + values.T + eps * values[0])
    within = matmul(matmul(push, v.T) * (apart / jnp.where(apart, gap, 1)), v)

    def outside(x: Array) -> Array:
        return x - matmul(matmul(x, v.T), v)

    # Outside it, (1 - a.T @ a / value) dv = push / value, which is positive definite.
    live = values > 100 * eps**2 * values[0]
    weight = live / jnp.where(live, values * (1 + 100 * eps), 1)
    solve = functools.partial(jax.scipy.sparse.linalg.cg, tol=float(eps**0.75), maxiter=500)
    beyond = jax.lax.custom_linear_solve(  # cg's own rule cannot be transposed here
        lambda x: x - weight * outside(matmul(matmul(outside(x), a.T), a)),
        weight * outside(push),
        lambda operator, b: solve(operator, b)[0],
        symmetric=True,
    )
    dv = within + outside(beyond)
    return result, Leading(dv, moved + matmul(dv, a.T), jnp.zeros_like(result.following))
