"""The regression for g that assumes nothing about the drift.

Runs from one state have the same drift at their first instant, so their slopes there differ by
g times the difference of their inputs. Each slope comes from a polynomial through the whole run.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from kkljax.identify import nuisance as drift
from kkljax.identify.regression import Reduced, Span, norms, serial_variance, span, surprise
from kkljax.identify.runs import Runs, anchor_means, mean_over_runs, polynomials, transform
from kkljax.linalg import matmul, nonzero

# Beyond this degree, halving the window costs less noise than another term.
_HIGHEST = 6

Design = Callable[[Float[Array, "n R A"]], Float[Array, "C R A"]]


class Paths(NamedTuple):
    """Each run as a sum of orthonormal polynomials, whose coefficients share its white noise."""

    coefficients: Float[Array, "J n R A"]
    at_zero: Float[Array, "J 1 #R #A"]
    slope_at_zero: Float[Array, "J 1 #R #A"]
    noise: Float[Array, " n"]  # the variance of a sample about them; 0 if unknown
    length: Float[Array, ""]  # the mean number of samples

    def up_to(self, order: Int[Array, " n"]) -> tuple[Float[Array, "n R A"], Float[Array, "n R A"]]:
        """The value and the slope at zero, from each state's polynomial of that order."""
        kept = self.coefficients * (np.arange(len(self.coefficients))[:, None] <= order)[..., None, None]
        return jnp.sum(kept * self.at_zero, axis=0), jnp.sum(kept * self.slope_at_zero, axis=0)


class DriftFree(NamedTuple):
    problem: Reduced
    order: Int[Array, " n"]
    nuisance: drift.Nuisance
    rank: Float[Array, ""]
    scale: Float[Array, " n"]  # of the slopes


def regress(runs: Runs, design: Design) -> DriftFree:
    """The slopes' regression on `design(states)`, with the order and the nuisance from the data."""
    paths = _fit_paths(runs, _window(*jax.lax.stop_gradient((runs,)), design))
    fixed = jax.lax.stop_gradient(paths)
    # The order at which any curvature shows, be it the drift's or the input's.
    energy = mean_over_runs(fixed.coefficients**2, runs.used)
    shows = energy > (1 + 4 * (2 / runs.used.sum()) ** 0.5 + 0.5) * fixed.noise
    visible = jnp.maximum(_last(shows), 1)
    offset, slopes = paths.up_to(visible)
    root = jnp.sqrt(_weights(fixed, visible, jax.lax.stop_gradient(slopes), runs.used))

    states, scatter = _locate(runs, offset, fixed.noise)
    x = design(states)
    lowest = 0 if runs.centres is None else drift.LOCAL_JACOBIAN
    nuisance = drift.choose(drift.ladder(root, scatter, runs.clock), x, slopes, lowest)
    regressors = span(nuisance.remove(x), norms(x * root))
    dof = jnp.maximum(nuisance.dof - regressors.rank, 0)

    if len(paths.coefficients) > 2:
        z, variance, dof, order = _adjusted_slopes(paths, nuisance, regressors, dof)
    else:
        order, (z, residual) = visible, regressors.split(nuisance.remove(slopes))
        variance = jnp.sum(residual**2, axis=1) / nonzero(dof) * (dof > 0)
        if runs.centres is not None and runs.clock is not None:
            variance, dof = serial_variance(regressors, residual, runs.clock.ravel())
    problem = Reduced(regressors.r[None], z, variance, jnp.broadcast_to(dof, len(z)))
    return DriftFree(problem, order, nuisance, regressors.rank, norms(slopes * root))


def _fit_paths(runs: Runs, window: Array | float) -> Paths:
    present = runs.present & (runs.times <= window)
    highest = min(len(runs.path) - 1, max(2, len(runs.path) - 2), _HIGHEST)
    basis = polynomials(runs.times, present, highest)
    coefficients = transform(basis.values, runs.path)
    left = (runs.path - transform(basis.values.swapaxes(0, 1), coefficients)) * present[:, None]
    count = present.sum(axis=0, dtype=left.dtype) * runs.used
    dof = jnp.maximum(count - highest - 1, 0)
    noise = jnp.sum(left**2 * (dof > 0), axis=(0, 2, 3)) / nonzero(dof.sum())
    length = mean_over_runs(count, runs.used)
    return Paths(coefficients, basis.at_zero[:, None], basis.slope_at_zero[:, None], noise, length)


def _window(runs: Runs, design: Design) -> Array | float:
    """The time to fit up to: the whole run, halved for as long as the polynomials fall short."""
    if len(runs.path) < 3 * _HIGHEST:
        return np.inf
    within = drift.anchors_only(runs.used.astype(runs.path.dtype))
    x = jax.lax.stop_gradient(design(runs.start))
    regressors = span(within.remove(x), norms(x * runs.used))
    dof = jnp.maximum(within.dof - regressors.rank, 0)
    per_anchor = runs.used.sum(axis=0)

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        window = state[0] / 2
        paths = _fit_paths(runs, window)
        top = paths.coefficients[-2:]
        test = _test(*regressors.split(within.remove(top)), regressors.rank, dof, paths)
        # A shape that the runs of an anchor share is no noise either.
        shared = jnp.sum(anchor_means(top, runs.used)[..., 0, :] ** 2 * per_anchor, axis=-1)
        anchors = jnp.sum(per_anchor > 0)
        repeats = surprise(shared / anchors / nonzero(test.variance), anchors, test.dof) > 4.5
        short = ((test.score > 4) | repeats) & (test.variance > 0)
        return window, short.any() & (paths.length >= 3 * _HIGHEST)

    return jax.lax.while_loop(lambda s: s[1], halve, (2 * runs.times.max(), jnp.array(True)))[0]


def _last(holds: Bool[Array, "J n"]) -> Int[Array, " n"]:
    return jnp.max(holds * np.arange(len(holds))[:, None], axis=0)


def _weights(
    paths: Paths, order: Int[Array, " n"], slopes: Float[Array, "n R A"], used: Bool[Array, "R A"]
) -> Float[Array, "R A"]:
    """The precision of each run's slope, from its noise and the terms that it is too short for."""
    used = used & (paths.slope_at_zero[1, 0] != 0)
    if paths.slope_at_zero.shape[2:] == (1, 1):
        return used.astype(slopes.dtype)
    wanted = (np.arange(len(paths.coefficients))[:, None] <= order)[1:, :, None, None]
    gain, has = paths.slope_at_zero[1:], (paths.slope_at_zero[1:] != 0) & used
    typical = jnp.sum((gain * paths.coefficients[1:]) ** 2, (2, 3), keepdims=True) / jnp.maximum(
        has.sum(axis=(2, 3), keepdims=True), 1
    )
    variance = jnp.sum(wanted * jnp.where(has, gain**2 * paths.noise[:, None, None], typical), 0)
    # Errors of the basis and the resets are the same for all, and end the gains from precision.
    variance += 1e-10 * mean_over_runs(slopes**2, used)[:, None, None]
    best = variance.min(axis=(1, 2), where=used, initial=jnp.inf, keepdims=True)
    weight = used / jnp.mean(jnp.where(best > 0, variance / nonzero(best), 1), axis=0)
    return weight / nonzero(mean_over_runs(weight, used))


def _locate(
    runs: Runs, offset: Float[Array, "n R A"], noise: Float[Array, " n"]
) -> tuple[Float[Array, "n R A"], Float[Array, "n R A"]]:
    """Where each slope holds, and how far that is from its anchor if resets really do scatter."""
    if runs.centres is not None:
        return runs.centres, runs.centres - anchor_means(runs.centres, runs.used)
    measured = runs.present[0] & runs.used
    start = runs.start + offset * ~measured
    measured |= runs.used & ~measured.any(axis=0)
    anchors = anchor_means(start, measured)
    dof = measured.sum() - measured.any(axis=0).sum()
    spread = jnp.sum((start - anchors) ** 2 * measured, axis=(1, 2)) / jnp.maximum(dof, 1)
    rounding = (10 * jnp.finfo(noise.dtype).eps) ** 2 * mean_over_runs(start**2, measured)
    scatter = (start - anchors) * (spread > 2 * noise + rounding)[:, None, None] * runs.used
    return anchors + scatter, scatter


class _Test(NamedTuple):
    ratio: Float[Array, "J n"]  # of the variance along the regressors to that across them
    score: Float[Array, "J n"]  # its significance; inf for what noise cannot be
    variance: Float[Array, "J n"]
    dof: Float[Array, ""]


def _test(z: Array, residual: Array, rank: Array, dof: Array, paths: Paths) -> _Test:
    """Whether coefficients depend on the input."""
    z, residual, noise = jax.lax.stop_gradient((z, residual, paths.noise))
    # With few runs to spare, the scatter within them must help to tell the noise.
    borrowed = jnp.maximum(12 - dof, 0)
    variance = (jnp.sum(residual**2, axis=-1) * (dof > 0) + borrowed * noise) / (dof + borrowed)
    explained = jnp.sum(z**2, axis=-1) / nonzero(rank)
    ratio = explained / jnp.maximum(variance, 1e-12 * nonzero(explained))
    # Not even a random walk has a coefficient larger than all that the polynomials leave.
    beyond = (noise > 0) & (jnp.maximum(variance, explained / 10) > 10 * paths.length * noise)
    score = jnp.where(beyond, jnp.inf, surprise(ratio, rank, dof + borrowed))
    return _Test(ratio, jnp.where(ratio > 1e3, jnp.inf, score), variance, dof + borrowed)


def _adjusted_slopes(
    paths: Paths, nuisance: drift.Nuisance, regressors: Span, dof: Array
) -> tuple[Float[Array, "n C"], Float[Array, " n"], Float[Array, " n"], Int[Array, " n"]]:
    """The slopes' coordinates along the regressors, their variance, its freedom, and the order.

    The order is that of the last coefficient that depends on the input. Later ones are noise, and
    so is the value at zero, so whatever they predict of the slope is noise too and is taken out
    (Rao's covariance adjustment). That is least squares for noise of any colour.
    """
    z, residual = regressors.split(nuisance.remove(paths.coefficients[2:]))
    test = _test(z, residual, regressors.rank, dof, paths)
    certain = _last(jnp.pad(test.score > 4.5, ((2, 0), (0, 0)), constant_values=True))
    degrees = np.arange(2, len(paths.coefficients))[:, None]
    order = 1 + jnp.cumprod((degrees <= certain) | (test.score > 2.3), axis=0).sum(axis=0)

    ends_z, ends = regressors.split(nuisance.remove(jnp.stack(paths.up_to(order))))
    idle_start = _test(ends_z[:1], ends[:1], regressors.rank, dof, paths).score < 2.3
    idle = jnp.concatenate([idle_start, degrees > order])[..., None]
    z, residual = (
        (jnp.concatenate([first[:1], rest]) * idle).swapaxes(0, 1)
        for first, rest in ((ends_z, z), (ends, residual))
    )
    gram, trust = matmul(residual, residual.mT), dof / (dof + 10)
    size = jnp.sqrt(nonzero(jnp.diagonal(gram, axis1=1, axis2=2)))[..., None]
    blend = trust * gram / size / size.mT + (1 - trust + 1e-5) * np.eye(len(idle), dtype=gram.dtype)
    gain = (trust * jnp.linalg.solve(blend, matmul(residual, ends[1, ..., None]) / size) / size).mT
    left = jnp.sum((ends[1] - matmul(gain, residual)[:, 0]) ** 2, axis=1)

    spent = trust * idle.sum(axis=(0, 2))
    dof = jnp.maximum(dof - spent, 0)
    variance = left / nonzero(dof) * (1 + trust * spent / nonzero(dof))
    gains = mean_over_runs(paths.slope_at_zero**2 * nuisance.root**2, nuisance.root > 0)
    white = paths.noise * jnp.sum(gains * (np.arange(len(gains))[:, None] <= order), axis=0)
    alone = dof < 2  # too few runs to spare, so the noise within them must serve
    variance, dof = (
        jnp.where(alone, white, variance),
        jnp.where(alone, (paths.noise > 0) * (paths.length - len(gains)) * jnp.sum(nuisance.root > 0), dof),
    )
    return ends_z[1] - matmul(gain, z)[:, 0], variance, dof, order
