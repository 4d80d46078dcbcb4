"""Fit the control field, and the drift with it or after it."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kkljax.arrays import is_traced
from kkljax.identify import drift_free, joint
from kkljax.identify.bases import Layout, labels, lay_out
from kkljax.identify.equations import combination
from kkljax.identify.excitation import Excitation, judge_inputs
from kkljax.identify.experiments import Experiments
from kkljax.identify.field import ControlField, Field
from kkljax.identify.regression import Posterior, Reduced, solve
from kkljax.identify.runs import Runs, anchor_means, arrange, mean_over_runs, with_inputs
from kkljax.identify.terms import evaluate, expected_sizes, is_custom
from kkljax.linalg import matmul, nonzero
from kkljax.status import Status, explain, nan_unless


def fit_control_field(
    experiments: Experiments, basis: Any, *, drift_basis: Any = None, sparse: bool = False
) -> ControlField:
    """Recover g in x' = f(x) + g(x) u from perturbation runs.

    Args:
        experiments: the runs.
        basis: the functions that each entry of g combines: a `Basis`, any JAX function of one
            state, a list with one for each state, or an `n` by `m` table. None is a known zero.
        drift_basis: by default nothing is assumed of f. With a basis (or one for each state), f
            and g are fitted together, which is more accurate if f really lies in it.
        sparse: keep only the terms that the data need.

    Raises:
        ValueError: if the inputs cannot identify g. Under a trace the fit gives NaN instead and
            has a nonzero `status`.
    """
    layout = layout_for(experiments, basis)
    drift = None if drift_basis is None else lay_out(drift_basis, len(layout.entries), 1)
    return checked(_fit(experiments, layout, drift, bool(sparse)))


def fit_drift(
    experiments: Experiments, control: ControlField, basis: Any, *, sparse: bool = False
) -> ControlField:
    """`control` with a drift fitted to what it leaves, x' - g(x) u. Its g is unchanged."""
    if not isinstance(control, ControlField):
        raise TypeError("The order is fit_drift(experiments, control, basis), with a fitted g.")
    shape = _shape(experiments)
    if control.weights.shape[:-1] != shape:
        raise ValueError(
            f"The experiments have (states, inputs) = {shape}, but the control field has "
            f"{control.weights.shape[:-1]}. Use runs of the same plant."
        )
    return checked(_fit_drift(experiments, control, lay_out(basis, shape[0], 1), bool(sparse)))


def fit_paper_control_field(experiments: Experiments, basis: Any) -> ControlField:
    """The estimator of Narayanan, Miao and Li: plain least squares on the differences, against
    each anchor's first run, of the slopes between the first two samples. It has no error bars."""
    return checked(_fit_paper(experiments, layout_for(experiments, basis)))


def layout_for(experiments: Experiments, basis: Any) -> Layout:
    """The terms of each entry of g."""
    return lay_out(basis, *_shape(experiments))


def checked(result: Any, failure: str = "g cannot be identified") -> Any:
    """`result`, or an error that names the input direction at fault."""
    if not is_traced(result.status) and (status := int(result.status)):
        mix = np.asarray(result.unexcited)
        direction = combination(labels(None, len(mix), "u"), mix)
        raise ValueError(f"{failure}: {explain(status, direction)}.")
    return result


def _shape(experiments: Experiments) -> tuple[int, int]:
    if not isinstance(experiments, Experiments):
        raise TypeError("The runs must come first, as Experiments(x, u, dt).")
    if experiments.path.ndim != 4:
        raise ValueError("This is a batch of experiments. Fit it with jax.vmap.")
    return experiments.path.shape[-1], experiments.u.shape[-1]


def excitation_of(runs: Runs, layout: Layout, found: drift_free.DriftFree) -> Excitation:
    """The verdict on the inputs of a drift-free fit."""
    free = None
    if runs.centres is not None:
        centred = (runs.u - mean_over_runs(runs.u, runs.used)[:, None, None]) * found.nuisance.root
        free = centred.reshape(len(centred), -1), found.nuisance.remove(runs.u)
    return judge_inputs(runs, layout.allowed, True, free)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _fit(e: Experiments, layout: Layout, drift: Layout | None, sparse: bool) -> ControlField:
    runs = arrange(e)
    control = functools.partial(evaluate, layout.terms, runs.frame)
    prior = _prior(layout, runs, runs.u)
    if drift is None:
        found = drift_free.regress(runs, lambda x: with_inputs(control(x), runs.u))
        problem, order, verdict = found.problem, found.order, excitation_of(runs, layout, found)
    else:
        drifts = _prior(drift, runs)
        rows = max(len(drifts), len(prior))
        prior = jnp.hstack([jnp.broadcast_to(p, (rows, p.shape[1])) for p in (drifts, prior)])
        features = functools.partial(evaluate, drift.terms, runs.frame)
        problem, free = joint.regress(runs, features, control, prior.shape[1])
        order, verdict = None, judge_inputs(runs, layout.allowed, False, free)
    return _result(
        e, runs, layout, drift, solve(problem, prior, sparse), problem.dof, order, verdict
    )


@functools.partial(jax.jit, static_argnums=(2, 3))
def _fit_drift(e: Experiments, g: ControlField, layout: Layout, sparse: bool) -> ControlField:
    runs, (n, m, k), size = arrange(e), g.weights.shape, len(layout.terms)
    shift = runs.frame.origin - g.frame.origin

    def control(x: Array) -> Array:
        return g.features(x + shift.reshape(-1, *[1] * (x.ndim - 1)))

    features = functools.partial(evaluate, layout.terms, runs.frame)
    r, z, variance, dof = joint.regress(runs, features, control, size).problem
    # The regressors are orthogonalised in order, so the first rows hold all that f can explain.
    known = r[:, :size, size:]
    z = z[:, :size] - matmul(known, g.weights.reshape(n, m * k, 1))[..., 0]
    weights, root, _ = solve(
        Reduced(r[:, :size, :size], z, variance, dof), _prior(layout, runs), sparse
    )
    # An error in g moves the drift too.
    gain = matmul(root, matmul(r[:, :size, :size], root).mT) / nonzero(variance)[:, None, None]
    root = jnp.concatenate(
        [root, matmul(matmul(gain, known), g.root.reshape(n, m * k, -1))], axis=2
    )
    ok = runs.finite & jnp.isfinite(weights).all()
    status = jnp.where(g.status != 0, g.status, jnp.where(ok, 0, Status.BAD_RUNS))
    weights, root = nan_unless(status == 0, (weights, root))
    drift = Field(layout.terms, runs.frame, weights, root, dof)
    return dataclasses.replace(g, drift=drift, status=status.astype(g.status.dtype))


@functools.partial(jax.jit, static_argnums=1)
def _fit_paper(e: Experiments, layout: Layout) -> ControlField:
    runs = arrange(e)
    used = runs.used & runs.present[0] & runs.present[1]
    runs = runs._replace(used=used, clock=None)
    reference = np.arange(len(used))[:, None] == used.argmax(axis=0)

    def differences(x: Array) -> Array:
        return (x - anchor_means(x, reference)) * used

    anchors = jnp.broadcast_to(anchor_means(runs.start, reference), runs.start.shape)
    x = with_inputs(evaluate(layout.terms, runs.frame, anchors), differences(runs.u))
    y = differences(runs.path[1] / nonzero(runs.times[1]))
    x = jnp.nan_to_num(x.reshape(len(x), -1).T, posinf=0, neginf=0)
    weights = jax.vmap(lambda y, has: jnp.linalg.lstsq(x * has, y.ravel())[0] * has)(
        y, layout.allowed.reshape(len(y), -1)
    )
    verdict = judge_inputs(runs, layout.allowed, True, None)
    posterior = Posterior(weights, jnp.zeros_like(weights)[..., None])
    return _result(e, runs, layout, None, posterior, 0 * y[:, 0, 0], None, verdict)


def _prior(layout: Layout, runs: Runs, u: Array | None = None) -> Float[Array, "#n m*K"]:
    """The relative sizes expected of the weights: smaller for rougher terms, and free of units."""
    allowed = layout.allowed if (layout.allowed != layout.allowed[0]).any() else layout.allowed[:1]
    prior = jnp.asarray(allowed * expected_sizes(layout.terms), runs.u.dtype)

    def rms(x: Array) -> Array:
        x = jnp.where(runs.used, jax.lax.stop_gradient(x), 0)
        return jnp.sqrt(nonzero(mean_over_runs(x**2, runs.used)))

    if any(custom := [is_custom(term) for term in layout.terms]):
        prior /= jnp.where(np.array(custom), rms(evaluate(layout.terms, runs.frame, runs.start)), 1)
    if u is not None:
        prior /= rms(u - mean_over_runs(u, runs.used)[:, None, None])[:, None]
    return prior.reshape(len(prior), -1)


def _result(
    e: Experiments,
    runs: Runs,
    layout: Layout,
    drift: Layout | None,
    posterior: Posterior,
    dof: Array,
    order: Array | None,
    verdict: Excitation,
) -> ControlField:
    broken = (verdict.status == 0) & ~jnp.isfinite(posterior.weights).all()
    status = jnp.where(broken, jnp.int32(Status.BAD_RUNS), verdict.status)
    weights, root = nan_unless(status == 0, posterior[:2])
    first, shape = 0 if drift is None else len(drift.terms), layout.allowed.shape
    return ControlField(
        layout.terms,
        runs.frame,
        weights[:, first:].reshape(shape),
        root[:, first:].reshape(*shape, -1),
        dof,
        drift=drift and Field(drift.terms, runs.frame, weights[:, :first], root[:, :first], dof),
        order=jnp.zeros(len(dof), jnp.int32) if order is None else order.astype(jnp.int32),
        n_missing=jnp.asarray(e.n_missing),
        status=status,
        unexcited=verdict.direction,
        input_size=jnp.abs(runs.u).max(axis=(1, 2)),
    )
