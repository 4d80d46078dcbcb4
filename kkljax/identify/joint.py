"""The regression for f and g together, in integral form.

Along a run, x(t) = x(0) + the integral of f + g u. Both sides are projected on the run's
orthonormal polynomials, so no derivative of the data is taken.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kkljax.identify.regression import Reduced, norms, serial_variance, span
from kkljax.identify.runs import Runs, anchor_means, polynomials, transform, with_inputs
from kkljax.linalg import matmul, nonzero, whitening

Features = Callable[[Float[Array, "n *points"]], Float[Array, "K *points"]]


class Joint(NamedTuple):
    problem: Reduced  # the drift's weights, then g's
    free: tuple[Float[Array, "m N"], Float[Array, "m N"]]  # inputs, and what no drift can mimic


def regress(runs: Runs, drift: Features, control: Features, n_columns: int) -> Joint:
    """The regression of all runs on `drift(x)` and on `control(x)` times each input."""
    if runs.centres is None:
        weights, states, y, live = _integrals(runs, n_columns)
    else:  # the slope over one interval, at its centre
        weights, states = jnp.ones((1, 1, 1, 1), runs.path.dtype), runs.centres[:, None]
        y, live = (runs.path[1] / nonzero(runs.times[1]))[:, None], runs.used[None]

    def integrate(features: Array) -> Array:
        return transform(weights, features.swapaxes(0, 1)).swapaxes(0, 1)

    one = weights.sum(axis=1) * runs.used
    x = jnp.concatenate([integrate(drift(states)), with_inputs(integrate(control(states)), runs.u)])
    n_drift = len(x) - len(runs.u) * jax.eval_shape(control, states).shape[0]
    # The drift may creep with the clock. It is reported as it was halfway through.
    creep = [] if runs.clock is None else [runs.clock**k * one for k in (1, 2, 3)]
    x = jnp.concatenate([jnp.stack(creep), x]) if creep else x
    x, y, u = x * live, y * live, runs.u[:, None] * one * live

    # Row 0 is the mean of a run, which tells something only beside the others of its anchor.
    moving = slice(runs.centres is None, None)
    flat = x[:, moving].reshape(len(x), -1)
    u, drifts = u[:, moving].reshape(len(u), -1), flat[: len(creep) + n_drift]
    free = u, span(drifts, norms(drifts)).split(u)[1]
    if runs.centres is None:
        x, y = (a.at[:, 0].add(-anchor_means(a[:, 0], runs.used) * runs.used) for a in (x, y))
        blends = _whiten(x, y, live)
    else:
        blends = jnp.ones((len(y), 1, 1), y.dtype)
    count = live.sum() - runs.used.any(axis=0).sum() * (runs.centres is None)

    def reduce(state: tuple[Array, Array]) -> Reduced:
        blend, target = state
        both = jnp.concatenate([x, target[None]]).reshape(len(x) + 1, len(blend), -1)
        both = (matmul(blend, both) * live.reshape(len(blend), -1)).reshape(len(both), -1)
        columns, trend = both[len(creep) :], both[: len(creep)]
        reference = norms(columns[:-1])
        if creep:
            columns = span(trend, norms(trend)).split(columns)[1]
        regressors = span(columns[:-1], reference)
        z, residual = regressors.split(columns[-1])
        dof = jnp.maximum(count - regressors.rank - len(creep), 0)
        variance = jnp.sum(residual**2) / nonzero(dof) * (dof > 0)
        if runs.centres is not None and runs.clock is not None:
            (variance,), dof = serial_variance(regressors, residual[None], runs.clock.ravel())
        return Reduced(regressors.r, z, variance, dof)

    return Joint(jax.lax.map(reduce, (blends, y)), free)


def _integrals(runs: Runs, n_columns: int) -> tuple[Array, Array, Array, Array]:
    """Weights that take features at the samples to rows, the states there, the rows of the states,
    and which rows exist."""
    times, present, path = runs.times, runs.present, runs.path
    if present.shape[1:] != (1, 1):  # close the gaps
        order = jnp.argsort(~present, axis=0, stable=True)
        times, present = (jnp.take_along_axis(a, order, axis=0) for a in (times, present))
        path = jnp.take_along_axis(path, order[:, None], axis=0)
    # A few long runs need more polynomials each than many short ones.
    enough = min(8 * n_columns // runs.used.size, int(2.5 * len(path) ** 0.5), 60)
    basis = polynomials(times, present, min(len(path) - 1, max(6, enough))).values
    linked = present[1:]
    h = jnp.where(linked, jnp.diff(times, axis=0), 1)

    def integral(f: Array) -> Array:
        """The trapezoid rule, less the leading term of its error."""
        slope = jnp.diff(f, axis=0) / h
        bend = 2 * jnp.diff(slope, axis=0) / (h[1:] + h[:-1]) * linked[1:]
        bend, sides = (jnp.pad(a, ((1, 1), (0, 0), (0, 0))) for a in (bend, linked[1:] * 1))
        bend = (bend[1:] + bend[:-1]) / jnp.maximum(sides[1:] + sides[:-1], 1)
        pieces = (h * (f[1:] + f[:-1]) / 2 - h**3 / 12 * bend) * linked
        return jnp.cumsum(jnp.pad(pieces, ((1, 0), (0, 0), (0, 0))), axis=0)

    (weights,) = jax.vmap(jax.vjp(integral, times)[1])(basis)
    y = (
        transform(basis, path)
        .at[0]
        .add((runs.start - anchor_means(runs.start, runs.used)) * basis[0].sum(axis=0))
    )
    live = jnp.any(basis != 0, axis=1) & runs.used
    # A run that lacks its first sample starts somewhere else than its neighbours.
    live = live.at[0].set(live[0] & (runs.present[0] == runs.used).all(axis=0, where=runs.used))
    states = (runs.start + path).swapaxes(0, 1)
    inside = jnp.take(runs.start.reshape(len(states), -1), runs.used.argmax(), axis=1)
    states = jnp.where(runs.used, states, inside[:, None, None, None])
    return weights, states, y.swapaxes(0, 1), live


def _whiten(
    x: Float[Array, "C J R A"], y: Float[Array, "n J R A"], live: Array
) -> Float[Array, "n J J"]:
    """For each state, the blend of a run's rows that makes their noise independent.

    A sensor's noise leaves them so. The plant's own favours the later rows, and imperfect resets
    spoil the first.
    """
    n_rows, flat = len(live), x[:, 1:].reshape(len(x), -1)
    first = span(flat, norms(flat))
    weights = matmul(first.split(y[:, 1:].reshape(len(y), -1))[0], first.mix)
    residual = (y - matmul(weights, x.reshape(len(x), -1)).reshape(y.shape)).reshape(
        len(y), n_rows, -1
    )
    residual /= nonzero(jnp.abs(residual).max(axis=(1, 2), keepdims=True))
    gram, count = matmul(residual, residual.mT), live.sum(axis=(1, 2), dtype=y.dtype)
    squares = jnp.diagonal(gram, axis1=1, axis2=2)
    pooled = nonzero(squares[:, 1:].sum(axis=1, keepdims=True)) / nonzero(count[1:].sum())
    # Few runs cannot tell a covariance, and no row is trusted far beyond the others: its small
    # residual may be the error of the basis, which is no noise.
    prior = (20 + count / 10) * jnp.maximum(
        pooled, squares / nonzero(count) * (np.arange(n_rows) == 0)
    )
    size = jnp.sqrt(count * 1.1 + 20)
    covariance = (gram + prior[..., None] * np.eye(n_rows, dtype=y.dtype)) / size / size[:, None]
    # Reversed, so that row 0, which may be missing, enters no other.
    return jax.vmap(whitening, (0, None))(covariance[:, ::-1, ::-1], 0)[:, ::-1, ::-1]
