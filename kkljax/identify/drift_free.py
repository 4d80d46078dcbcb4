"""The regression for g that assumes nothing about the drift.

Runs from one state have the same drift at their first instant, so their slopes there differ by
g times the difference of their inputs. Each slope comes from a polynomial through the run.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from kkljax.identify.nuisance import LOCAL_JACOBIAN, Nuisance, choose_nuisance, ladder
from kkljax.identify.paths import (
    Dependence,
    Paths,
    choose_window,
    dependence,
    fit_paths,
    last,
    precision,
)
from kkljax.identify.regression import Reduced, Span, norms, serial_variance, span
from kkljax.identify.runs import Runs, anchor_means, mean_over_runs
from kkljax.linalg import matmul, nonzero

# Normal scores: the next coefficient counts at the 1% level, and a later one only beyond doubt.
_LIKELY, _CERTAIN = 2.3, 4.5


class DriftFree(NamedTuple):
    problem: Reduced
    order: Int[Array, " n"]
    nuisance: Nuisance
    rank: Float[Array, ""]
    scale: Float[Array, " n"]  # of the slopes


def regress(
    runs: Runs, design: Callable[[Float[Array, "n R A"]], Float[Array, "C R A"]]
) -> DriftFree:
    """The slopes' regression on `design(states)`, with the order and the nuisance from the data."""
    paths = fit_paths(runs, choose_window(runs, design(runs.start)))
    energy = mean_over_runs(jax.lax.stop_gradient(paths.coefficients) ** 2, runs.used)
    # The order at which any curvature shows, be it the drift's or the input's.
    visible = last(energy > (1.5 + 4 * (2 / runs.used.sum()) ** 0.5) * paths.noise)
    offset, slopes = paths.up_to(visible)
    root = jnp.sqrt(precision(paths, visible, slopes, runs.used))

    states, scatter = _locate(runs, offset, paths.noise)
    x = design(states)
    lowest = 0 if runs.centres is None else LOCAL_JACOBIAN
    nuisance = choose_nuisance(ladder(root, scatter, runs.clock), x, slopes, lowest)
    regressors = span(nuisance.remove(x), norms(x * root))
    dof = jnp.maximum(nuisance.dof - regressors.rank, 0)

    if len(paths.coefficients) > 2:
        z, variance, dof, order = _slopes(paths, energy, states, nuisance, regressors, dof)
    else:
        order, (z, residual) = visible, regressors.split(nuisance.remove(slopes))
        variance = jnp.sum(residual**2, axis=1) / nonzero(dof) * (dof > 0)
        if runs.centres is not None and runs.clock is not None:
            variance, dof = serial_variance(regressors, residual, runs.clock.ravel())
    problem = Reduced(regressors.r[None], z, variance, jnp.broadcast_to(dof, len(z)))
    return DriftFree(problem, order, nuisance, regressors.rank, norms(slopes * root))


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


def _slopes(
    paths: Paths,
    energy: Float[Array, "J n"],
    states: Float[Array, "n R A"],
    nuisance: Nuisance,
    regressors: Span,
    dof: Array,
) -> tuple[Float[Array, "n C"], Float[Array, " n"], Float[Array, " n"], Int[Array, " n"]]:
    """The slopes' coordinates along the regressors, their variance, its freedom, and the order."""
    used = nuisance.root > 0
    z, residual = regressors.split(nuisance.remove(paths.coefficients[1:]))
    test = dependence(z, residual, regressors.rank, dof, paths)
    bend = _bend(*jax.lax.stop_gradient((paths, states, test.variance[0])), used)
    order, omitted = _order(test, energy[1:], bend, regressors.rank, used.sum())

    # The later coefficients are noise, and so is the value at zero unless resets follow the input.
    ends_z, ends = regressors.split(nuisance.remove(paths.up_to(order)))
    idle_start = dependence(ends_z[:1], ends[:1], regressors.rank, dof, paths).score < _LIKELY
    idle = jnp.concatenate([idle_start, paths.degrees[2:] > order])[..., None]
    z, residual = (
        (jnp.concatenate([first[:1], rest[1:]]) * idle).swapaxes(0, 1)
        for first, rest in ((ends_z, z), (ends, residual))
    )
    trust = dof / (dof + 10)
    gain = _noise_gain(residual, ends[1], trust)
    left = jnp.sum((ends[1] - matmul(gain, residual)[:, 0]) ** 2, axis=1)
    spent = trust * idle.sum(axis=(0, 2))
    dof = jnp.maximum(dof - spent, 0)
    variance = left / nonzero(dof) * (1 + trust * spent / nonzero(dof))

    gains = mean_over_runs(paths.slope_at_zero**2 * nuisance.root**2, used)
    alone = dof < 2  # too few runs to spare, so the noise within them must serve
    variance = jnp.where(
        alone, paths.noise * jnp.sum(gains * (paths.degrees <= order), 0), variance
    )
    within = (paths.noise > 0) * jnp.maximum((paths.length - len(gains)) * used.sum(), 1)
    variance += jnp.sum(gains[1:] * omitted, axis=0)
    return ends_z[1] - matmul(gain, z)[:, 0], variance, jnp.where(alone, within, dof), order


def _bend(paths: Paths, states: Float[Array, "n R A"], noise: Array, used: Array) -> Array:
    """The squared ratio of coefficient 2 to coefficient 1 that the drift's Jacobian implies."""

    def between_anchors(x: Array) -> Array:
        return mean_over_runs(
            (anchor_means(x, used) - mean_over_runs(x, used)[:, None, None]) ** 2, used
        )

    change = between_anchors(paths.coefficients[1]) - 2 * noise * used.shape[1] / used.sum()
    spread = between_anchors(states)
    return (spread > 4 * paths.noise) * jnp.maximum(change, 0) / nonzero(5 * paths.length * spread)


def _order(
    test: Dependence, energy: Float[Array, "J n"], bend: Array, rank: Array, n_runs: Array
) -> tuple[Int[Array, " n"], Float[Array, "J n"]]:
    """The order, and the variance expected of the first coefficient left out. Rows are from 1.

    A coefficient is kept if it depends on the input. One that cannot be seen to may still bias
    the slope, so its size is foretold from the one before, by how fast the whole paths' fall off.
    """
    degrees = np.arange(1, len(energy) + 1)[:, None]
    certain = last(jnp.pad(test.score > _CERTAIN, ((1, 0), (0, 0))))
    order = jnp.cumprod((degrees <= certain) | (test.score > _LIKELY), axis=0).sum(axis=0)

    def earlier(x: Array) -> Array:
        return jnp.pad(x[:-1], ((1, 0), (0, 0)))

    unseen = 3 * (2 / n_runs) ** 0.5 * test.variance
    whole = energy - test.variance
    seen, whole = whole > unseen, jnp.maximum(whole, unseen)
    fall = jnp.where(earlier(whole) > 0, whole / nonzero(earlier(whole)), 0)
    guess = jnp.where(degrees == 2, bend, earlier(fall) * (1 - 1 / degrees) ** 2)
    fall = jnp.where(seen, fall, jnp.minimum(fall, guess))
    excess = jnp.maximum(test.ratio - 1, 0)
    foretold = earlier(excess * test.variance) * fall / nonzero(test.variance)
    foretold = jnp.minimum(foretold, excess + (1 + seen) * (2 / nonzero(rank)) ** 0.5)
    order += jnp.any((degrees == order + 1) & seen & (foretold > 1), axis=0)
    omitted = (degrees == order + 1) * test.variance * foretold / (1 + foretold)
    return order, omitted.astype(energy.dtype)


def _noise_gain(
    noise: Float[Array, "n J N"], slopes: Float[Array, "n N"], trust: Array
) -> Float[Array, "n 1 J"]:
    """What pure noise predicts of the slopes, which is noise too and can be taken out.

    This is Rao's covariance adjustment. It gives least squares for noise of any colour.
    """
    gram = matmul(noise, noise.mT)
    size = jnp.sqrt(nonzero(jnp.diagonal(gram, axis1=1, axis2=2)))[..., None]
    eye = np.eye(gram.shape[1], dtype=gram.dtype)
    blend = trust * gram / size / size.mT + (1 - trust + 1e-5) * eye
    return (trust * jnp.linalg.solve(blend, matmul(noise, slopes[..., None]) / size) / size).mT
