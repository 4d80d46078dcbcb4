"""Coordinates for a bank's features, and the region of them that a calibration covered."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.calibrate.labels import Sample, mean
from kkljax.linalg import matmul, nonzero

_MOST_COORDINATES = 64
_LANDMARKS = 256


class Chart(eqx.Module):
    """The leading principal components of the features, whitened."""

    origin: Float[Array, " n_z"]
    axes: Float[Array, "n_z k"]
    sizes: Float[Array, " k"]  # their spreads before whitening, as shares of the largest

    def __call__(self, features: Float[Array, "N n_z"]) -> Float[Array, "N k"]:
        return matmul(features - self.origin, self.axes)

    def points(self, features: Float[Array, "N n_z"]) -> Float[Array, "N k"]:
        """Whitened halfway, so that neither the strongest components nor noise set distances."""
        return self(features) * jnp.sqrt(self.sizes)


class Region(eqx.Module):
    """The points within a distance of some landmark."""

    landmarks: Float[Array, "L k"]
    squared_radius: Float[Array, ""]

    def excludes(self, points: Float[Array, "N k"]) -> Bool[Array, " N"]:
        return ~(distances(points, self.landmarks).min(axis=1) <= self.squared_radius)


def fit_chart(features: Float[Array, "N n_z"], weight: Float[Array, " N"]) -> Chart:
    """The chart of these weighted rows."""
    origin = mean(features, weight)
    rows = (features - origin) * jnp.sqrt(weight / weight.sum())[:, None]
    # An eigendecomposition may never return from NaN.
    variance, axes = jnp.linalg.eigh(jnp.nan_to_num(matmul(rows.T, rows), posinf=0, neginf=0))
    variance, axes = variance[: -_MOST_COORDINATES - 1 : -1], axes[:, : -_MOST_COORDINATES - 1 : -1]
    sizes = jnp.sqrt(jnp.maximum(variance, 0) / nonzero(variance[0]) + 1e-7)
    return Chart(origin, axes / sizes / jnp.sqrt(nonzero(variance[0])), sizes)


def fit_region(points: Float[Array, "N k"], sample: Sample, burn_in: Array) -> Region:
    """Each landmark is the point furthest from all before it, so they cover the rest evenly."""
    some = slice(None, None, -(-len(points) // 8192))
    points, weight, held_out = points[some], sample.weight(burn_in)[some], sample.held_out[some]

    def add(gaps: Array, _: None) -> tuple[Array, Array]:
        landmark = points[jnp.argmax(gaps * fitted)]
        return jnp.minimum(gaps, jnp.sum((points - landmark) ** 2, axis=1)), landmark

    fitted = ~held_out & (weight >= 0.5 * jnp.max(weight * ~held_out))
    far = jnp.full_like(weight, np.finfo(np.float32).max)
    gaps, landmarks = jax.lax.scan(add, far, length=min(_LANDMARKS, len(points)))
    # Where labels are few, all are landmarks, and only the held-out ones show the gaps between.
    usual = mean(gaps[:, None], weight * held_out)[0]
    return Region(landmarks, jnp.maximum(2 * jnp.max(gaps * fitted), 6 * usual))


def distances(a: Float[Array, "N k"], b: Float[Array, "M k"]) -> Float[Array, "N M"]:
    """Squared, and only as exact as the squared lengths of the rows."""
    return jnp.sum(a**2, axis=1, keepdims=True) + jnp.sum(b**2, axis=1) - 2 * matmul(a, b.T)
