"""Principal components of standardised filter states."""

import dataclasses
import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from kkljax.arrays import (
    as_array,
    float_type,
    is_traced,
    loses_digits,
    require_count,
    require_finite,
)
from kkljax.linalg import leading_directions, matmul, nonzero
from kkljax.serial import on_cpu, one_at_a_time
from kkljax.status import Status, check, first_failure, nan_unless

# Variances closer than this share count as tied: a small change of data mixes their components.
_SEPARATION = 0.01


class Reduction(eqx.Module):
    """A fitted PCA. Calling it projects new states: `(..., n_z) -> (..., k)`.

    Attributes:
        scores: the components of the states it was fitted on.
        variance_ratio: each component's share of the standardised variance.
        separated: whether each variance exceeds the next one by 1% or more. Where it does not,
            the two components are valid but their order and mix are not reproducible.
        components: unit vectors, each with its entry of largest size positive.
        mean, scale: what standardises each column. A constant column has infinite scale.
        remainder: the part of a float64 mean that float32 could not hold.
        status: nonzero if the fit failed; `check` says why.
    """

    scores: Float[Array, "T k"]
    variance_ratio: Float[Array, " k"]
    separated: Bool[Array, " k"]
    components: Float[Array, "k n_z"]
    mean: Float[Array, " n_z"]
    remainder: Float[Array, " n_z"]
    scale: Float[Array, " n_z"]
    status: Int[Array, ""]

    def __call__(self, z: Any) -> Float[Array, "*batch k"]:
        z = as_array(z, "z")
        if self.mean.ndim != 1 or z.shape[-1:] != self.mean.shape:
            raise ValueError(
                f"z has shape {z.shape}, but this PCA takes rows of shape {self.mean.shape}. "
                "Lift with the same bank as in the fit, and apply a batch of fits with vmap."
            )
        require_finite(z, "z")
        on_host = loses_digits(z) and not is_traced(self.mean)
        z = z - (np.asarray(self.mean) if on_host else self.mean)
        return matmul((z - self.remainder) / self.scale, self.components.T)

    def leading(self, k: int) -> Reduction:
        """The same PCA with only its first `k` components."""
        # Slices on the host need no compiling.
        rows = self.variance_ratio, self.separated, self.components
        kept = [np.asarray(self.scores)[:, :k], *(np.asarray(x)[:k] for x in rows)]
        scores, ratio, separated, components = jax.device_put(kept)
        return Reduction(
            scores, ratio, separated, components, self.mean, self.remainder, self.scale, self.status
        )


def pca_reduce(z: Any, n_components: int) -> Reduction:
    """Standardise the columns of `z` and keep the leading principal components.

    These are equations 10 to 14 of Weeks and Tang (arXiv 2311.14895). Constant columns are
    left out. Every row counts, so drop a burn-in first.
    """
    z = as_array(z, "z")
    k = require_count(n_components, "n_components")
    if z.ndim != 2:
        raise ValueError(f"z must have shape (T, n_z), not {z.shape}. Use vmap for a batch.")
    if len(z) < 2:
        raise ValueError(f"Too few frames: PCA needs at least 2 rows, and z has {len(z)}.")
    if k > min(len(z) - 1, z.shape[1]):
        raise ValueError(
            f"n_components={k} is more than the data hold: {len(z)} rows of {z.shape[1]} states "
            f"have at most {min(len(z) - 1, z.shape[1])} components. Ask for fewer."
        )
    origin = np.asarray(z[0], np.float32) if loses_digits(z) else None
    with np.errstate(invalid="ignore"):
        result = _pca_reduce(z if origin is None else z - origin.astype(float), k, origin)
    if not is_traced(result.status) and result.status.item():
        require_finite(z, "z")
        check(result)
    return result


@functools.partial(jax.jit, static_argnums=1)
def _pca_reduce(z: Array, k: int, origin: Array | None) -> Reduction:
    z = z.astype(float_type(z))
    result = principal_components(z, k)
    if origin is None:
        return result
    mean = origin + result.mean
    return dataclasses.replace(result, mean=mean, remainder=result.mean - (mean - origin))


def principal_components(
    z: Float[Array, "T n_z"],
    k: int,
    used: Bool[Array, " T"] | None = None,
    *,
    standardise: bool = True,
    iterate: bool = True,
) -> Reduction:
    """The PCA of the rows that are `used`; the scores of the others are zero."""
    return one_at_a_time(functools.partial(_components, k, standardise, iterate), z.size)(z, used)


def _components(
    k: int, standardise: bool, iterate: bool, z: Array, used: Array | None
) -> Reduction:
    count = len(z) if used is None else used.sum().astype(z.dtype)

    def masked(x: Array) -> Array:
        return x if used is None else jnp.where(used[:, None], x, 0)

    # Measured from a rough mean, one pass gives both sums without cancellation.
    rough = z[-1] + jnp.mean(z[:: -(len(z) // 16 + 1)] - z[-1], axis=0)
    sums, squares = _moments(z, rough, used)
    shift = sums / count
    mean, variance = rough + shift, (squares - count * shift**2) / (count - 1)

    finite = jnp.all(jnp.isfinite(variance))
    varies = variance > (2 * jnp.finfo(z.dtype).eps * mean) ** 2
    scale = jnp.sqrt(nonzero(variance if standardise else variance.sum()))
    factor = varies / scale
    standard = jnp.where(finite, masked((z - rough - shift) * factor), 0)
    found = leading_directions(standard, k, iterate)

    largest = jnp.argmax(jnp.abs(found.vectors), axis=1, keepdims=True)
    sign = jnp.sign(jnp.take_along_axis(found.vectors, largest, axis=1))
    power = jnp.sum(found.images**2, axis=1)
    ratio = power / (count - 1) / nonzero(jnp.sum(variance * factor**2))
    noise = 20 * jnp.finfo(z.dtype).eps * jnp.sqrt(power[0] * power)
    separated = jnp.append(power[1:], found.following) + noise < (1 - _SEPARATION) * power
    status = first_failure({Status.NOT_FINITE: ~finite, Status.CONSTANT: ~varies.any()})
    scores, ratio, components = nan_unless(
        status == 0, ((sign * found.images).T, ratio, sign * found.vectors)
    )
    return Reduction(
        scores,
        ratio,
        separated,
        components,
        mean,
        0 * mean,
        jnp.where(varies, scale, jnp.inf),
        status,
    )


def _moments(
    z: Float[Array, "T n"], origin: Float[Array, " n"], used: Bool[Array, " T"] | None
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """The sums of `z - origin` and of its squares over the rows that are `used`.

    On a CPU, XLA would store both arrays before it sums them. Blocks of rows stay in the cache.
    """
    size = min(max(8192 // z.shape[1], math.isqrt(len(z)) // 3, 1), len(z))
    size = size if on_cpu() else len(z)

    def add(sums: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        first = jnp.minimum(index * size, len(z) - size)  # the last block overlaps
        counts = first + jnp.arange(size) >= index * size
        if used is not None:
            counts &= jax.lax.dynamic_slice_in_dim(used, first, size)
        x = jnp.where(counts[:, None], jax.lax.dynamic_slice_in_dim(z, first, size) - origin, 0)
        return (sums[0] + x, sums[1] + x**2), None

    empty = jnp.zeros_like(z[:size])
    sums, squares = jax.lax.scan(add, (empty, empty), jnp.arange(-(-len(z) // size)))[0]
    return sums.sum(axis=0), squares.sum(axis=0)
