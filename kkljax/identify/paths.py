"""Each run as a polynomial in time: over which window, to which order, and how precisely."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from kkljax.identify.nuisance import anchors_only
from kkljax.identify.regression import norms, span, surprise
from kkljax.identify.runs import Runs, anchor_means, mean_over_runs, polynomials, transform
from kkljax.linalg import nonzero

# Beyond this degree, halving the window costs less noise than another term.
_HIGHEST = 6


class Paths(NamedTuple):
    """The coefficients of orthonormal polynomials, which have the variance of any white noise."""

    coefficients: Float[Array, "J n R A"]
    at_zero: Float[Array, "J 1 #R #A"]
    slope_at_zero: Float[Array, "J 1 #R #A"]
    noise: Float[Array, " n"]  # the variance of a sample about them; 0 if unknown
    length: Float[Array, ""]  # the mean number of samples

    @property
    def degrees(self) -> Int[np.ndarray, "J 1"]:
        return np.arange(len(self.coefficients))[:, None]

    def up_to(self, order: Int[Array, " n"]) -> Float[Array, "2 n R A"]:
        """The value and the slope at zero, from each state's polynomial of that order."""
        kept = self.coefficients * (self.degrees <= order)[..., None, None]
        return jnp.stack([sum(kept * self.at_zero), sum(kept * self.slope_at_zero)])


def fit_paths(runs: Runs, window: Array | float) -> Paths:
    """Least squares over the first `window` seconds of each run."""
    present = runs.present & (runs.times <= window)
    highest = min(len(runs.path) - 1, max(2, len(runs.path) - 2), _HIGHEST)
    basis = polynomials(runs.times, present, highest)
    coefficients = transform(basis.values, runs.path)
    left = runs.path - transform(basis.values.swapaxes(0, 1), coefficients)
    left = transform(present[None].astype(left.dtype), left**2)[0]
    count = present.sum(axis=0, dtype=left.dtype) * runs.used
    dof = jnp.maximum(count - highest - 1, 0)
    noise = jnp.sum(left * (dof > 0), axis=(1, 2)) / nonzero(dof.sum())
    length = mean_over_runs(count, runs.used)
    return Paths(coefficients, basis.at_zero[:, None], basis.slope_at_zero[:, None], noise, length)


class Dependence(NamedTuple):
    """Whether coefficients depend on the input."""

    ratio: Float[Array, "J n"]  # of their variance along the regressors to that across them
    score: Float[Array, "J n"]  # its significance as a normal score; inf for what noise cannot be
    variance: Float[Array, "J n"]  # across the regressors
    dof: Float[Array, ""]


def dependence(z: Array, residual: Array, rank: Array, dof: Array, paths: Paths) -> Dependence:
    """From the coefficients' coordinates `z` along the regressors, and their `residual`."""
    z, residual, noise = jax.lax.stop_gradient((z, residual, paths.noise))
    # With few runs to spare, the scatter within them must help to tell the noise.
    borrowed = jnp.maximum(12 - dof, 0)
    variance = (jnp.sum(residual**2, axis=-1) * (dof > 0) + borrowed * noise) / (dof + borrowed)
    explained = jnp.sum(z**2, axis=-1) / nonzero(rank)
    ratio = explained / jnp.maximum(variance, 1e-12 * nonzero(explained))
    # Not even a random walk has a coefficient far larger than all that the polynomials leave.
    beyond = (noise > 0) & (jnp.maximum(variance, explained / 10) > 10 * paths.length * noise)
    score = jnp.where(beyond | (ratio > 1e3), jnp.inf, surprise(ratio, rank, dof + borrowed))
    return Dependence(ratio, score, variance, dof + borrowed)


def choose_window(runs: Runs, x: Float[Array, "C R A"]) -> Array | float:
    """The whole run, or the longest half, quarter and so on that the polynomials can follow."""
    halvings = int(np.log2(max(1, (len(runs.path) - 1) / (1.5 * _HIGHEST))))
    if halvings == 0:
        return np.inf
    runs, x = jax.lax.stop_gradient((runs, x))
    within = anchors_only(runs.used.astype(x.dtype))
    regressors = span(within.remove(x), norms(x * runs.used))
    dof = jnp.maximum(within.dof - regressors.rank, 0)
    per_anchor = runs.used.sum(axis=0)

    def judge(window: Array) -> tuple[Array, Array, Array, Array]:
        paths = fit_paths(runs, window)
        top = paths.coefficients[-2:]
        test = dependence(*regressors.split(within.remove(top)), regressors.rank, dof, paths)
        # A shape that the runs of an anchor share is no noise either.
        shared = jnp.sum(anchor_means(top, runs.used)[..., 0, :] ** 2 * per_anchor, axis=-1)
        anchors = jnp.sum(per_anchor > 0)
        repeats = surprise(shared / anchors / nonzero(test.variance), anchors, test.dof) > 4.5
        unresolved = ((test.score > 4) | repeats) & (test.variance > 0)
        cost = jnp.sum(test.variance * mean_over_runs(paths.slope_at_zero[-2:] ** 2, runs.used), 0)
        # Whether the last terms move the slopes by over a tenth of what the inputs do.
        parts = regressors.split(within.remove(paths.coefficients * paths.slope_at_zero))[0]
        moved = jnp.sum(parts[-2:] ** 2 * (test.score > 4)[..., None])
        coarse = moved > 1e-2 * jnp.sum(parts[1] ** 2)
        return unresolved.any(), cost, paths.length > 1.4 * _HIGHEST, coarse

    windows = 1.001 * runs.times.max() / 2 ** np.arange(halvings, -1, -1, dtype=x.dtype)
    unresolved, cost, usable, coarse = jax.lax.map(judge, windows)
    # No noise makes a slope worse as its window grows, but a spike inside it does.
    cost = jnp.where(usable[:, None] & (cost > 0), cost, jnp.inf)
    unresolved |= jnp.any((cost > 4 * jax.lax.cummin(cost)) & (cost < jnp.inf), axis=1)
    serves = (jnp.cumsum(unresolved & usable) == 0) | (jnp.cumsum(usable) <= 1)
    best = serves.sum() - 1
    # If even ten samples span too much, four still give a slope.
    fourth = jnp.where(runs.present & (jnp.cumsum(runs.present, axis=0) <= 4), runs.times, 0)
    few = 1.001 * mean_over_runs(fourth.max(axis=0), runs.used)
    return jnp.where(unresolved[best] & coarse[best], few, windows[best])


def last(holds: Bool[Array, "J n"]) -> Int[Array, " n"]:
    """The highest degree for which something holds, and at least 1."""
    return jnp.max(holds * np.arange(len(holds))[:, None], axis=0, initial=1)


def precision(
    paths: Paths, order: Int[Array, " n"], slopes: Float[Array, "n R A"], used: Bool[Array, "R A"]
) -> Float[Array, "R A"]:
    """The weight of each run's slope, from its noise and the terms that it is too short for."""
    paths, slopes = jax.lax.stop_gradient((paths, slopes))
    gain = paths.slope_at_zero[1:]
    used = used & (gain[0, 0] != 0)
    if gain.shape[2:] == (1, 1):
        return used.astype(slopes.dtype)
    has, wanted = (gain != 0) & used, (paths.degrees <= order)[1:, :, None, None]
    typical = jnp.sum((gain * paths.coefficients[1:]) ** 2, axis=(2, 3), keepdims=True)
    typical /= jnp.maximum(has.sum(axis=(2, 3), keepdims=True), 1)
    variance = jnp.sum(wanted * jnp.where(has, gain**2 * paths.noise[:, None, None], typical), 0)
    # Errors of the basis and the resets are the same for all, and end the gains from precision.
    variance += 1e-10 * mean_over_runs(slopes**2, used)[:, None, None]
    best = variance.min(axis=(1, 2), where=used, initial=jnp.inf, keepdims=True)
    weight = used / jnp.mean(jnp.where(used & (best > 0), variance / nonzero(best), 1), axis=0)
    return weight / nonzero(mean_over_runs(weight, used))
