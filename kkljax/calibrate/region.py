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
    """What lies near some landmark, and within reach in every coordinate.

    The landmarks follow the data's curves. The reach guards the thin directions, such as those in
    which a signal and its inputs must agree.
    """

    landmarks: Float[Array, "L k"]
    squared_radius: Float[Array, ""]
    reach: Float[Array, " k"]  # infinite for a coordinate that neither test uses

    def excludes(self, chart: Chart, features: Float[Array, "N n_z"]) -> Bool[Array, " N"]:
        points = chart.points(features) * (self.reach < np.inf)
        near = distances(points, self.landmarks).min(axis=1) <= self.squared_radius
        return ~(near & jnp.all(jnp.abs(chart(features)) <= self.reach, axis=1))


def fit_chart(features: Float[Array, "N n_z"], weight: Float[Array, " N"]) -> Chart:
    """The chart of these weighted rows."""
    origin = mean(features, weight)
    rows = (features - origin) * jnp.sqrt(weight / weight.sum())[:, None]
    # An eigendecomposition may never return from NaN.
    variance, axes = jnp.linalg.eigh(jnp.nan_to_num(matmul(rows.T, rows), posinf=0, neginf=0))
    variance, axes = variance[: -_MOST_COORDINATES - 1 : -1], axes[:, : -_MOST_COORDINATES - 1 : -1]
    sizes = jnp.sqrt(jnp.maximum(variance, 0) / nonzero(variance[0]) + 1e-7)
    return Chart(origin, axes / sizes / jnp.sqrt(nonzero(variance[0])), sizes)


def fit_region(
    chart: Chart, features: Float[Array, "N n_z"], sample: Sample, burn_in: Array
) -> Region:
    """Each landmark is the point furthest from all before it, so they cover the rest evenly."""
    weight = sample.weight(burn_in)
    settled = weight >= 0.5 * weight.max()
    reach = 1.5 * jnp.max(jnp.abs(chart(features)), axis=0, where=settled[:, None], initial=3)
    # A few labels cannot tell a thin direction from one that they missed.
    reach = jnp.where(5 * jnp.arange(len(reach)) < settled.sum(), reach, np.inf)

    some = slice(None, None, -(-len(features) // 8192))
    points = chart.points(features[some]) * (reach < np.inf)
    settled, fold = settled[some], sample.fold[some]

    def add(gaps: Array, _: None) -> tuple[Array, Array]:
        index = jnp.argmax(gaps * settled)
        return jnp.minimum(gaps, jnp.sum((points - points[index]) ** 2, axis=1)), index

    far = jnp.full_like(points[:, 0], np.finfo(np.float32).max)
    gaps, chosen = jax.lax.scan(add, far, length=min(_LANDMARKS, len(points)))
    # Where labels are few, all are landmarks, and the other folds' show the gaps between.
    apart = distances(points, points[chosen]).min(
        axis=1, where=fold[:, None] != fold[chosen], initial=np.inf
    )
    usual = jnp.nan_to_num(jnp.mean(apart, where=settled), posinf=0)
    return Region(points[chosen], jnp.maximum(2 * jnp.max(gaps * settled), 6 * usual), reach)


def distances(a: Float[Array, "N k"], b: Float[Array, "M k"]) -> Float[Array, "N M"]:
    """Squared, and only as exact as the squared lengths of the rows."""
    return jnp.sum(a**2, axis=1, keepdims=True) + jnp.sum(b**2, axis=1) - 2 * matmul(a, b.T)
