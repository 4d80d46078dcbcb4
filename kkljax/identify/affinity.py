"""Whether a plant is affine in its inputs, as every fit of g assumes."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from kkljax.identify import drift_free
from kkljax.identify.bases import Layout
from kkljax.identify.experiments import Experiments
from kkljax.identify.fit import checked, excitation_of, layout_for
from kkljax.identify.regression import norms, span
from kkljax.identify.runs import arrange, mean_over_runs, with_inputs
from kkljax.identify.terms import evaluate
from kkljax.linalg import nonzero
from kkljax.status import Status, nan_unless


class Affinity(NamedTuple):
    """For each state, the evidence that its rate is curved in u.

    Attributes:
        p_value: the chance that noise alone would look as curved.
        size: the curved part of the response, beside the whole response.
    """

    p_value: Float[Array, " n"]
    size: Float[Array, " n"]
    status: Int[Array, ""]
    unexcited: Float[Array, " m"]

    @property
    def affine(self) -> Bool[Array, ""]:
        """False if some state's curvature is significant at 1% over all states, and above 0.1%."""
        chance = self.p_value * self.p_value.shape[-1] > 0.01
        return jnp.all(chance | (self.size < 1e-3), axis=-1)


def affinity_test(experiments: Experiments, basis: Any) -> Affinity:
    """An F test of terms in u_i u_j and u_i^3, added to the drift-free fit with this basis.

    It can see only the curvature that the inputs reach: give each three levels or more.
    """
    return checked(_test(experiments, layout_for(experiments, basis)), "The test cannot be made")


@functools.partial(jax.jit, static_argnums=1)
def _test(experiments: Experiments, layout: Layout) -> Affinity:
    runs = arrange(experiments)
    u = runs.u - mean_over_runs(runs.u, runs.used)[:, None, None]
    u = u / jnp.sqrt(nonzero(mean_over_runs(u**2, runs.used)))[:, None, None]
    left, right = np.triu_indices(len(u))
    powers = jnp.concatenate([runs.u, u[left] * u[right], u**3])
    found = drift_free.regress(
        runs, lambda x: with_inputs(evaluate(layout.terms, runs.frame, x), powers)
    )
    (r,), z, variance, dof = found.problem
    straight = r.T[: len(u) * len(layout.terms)]
    affine = span(straight, norms(straight))
    curved, extra = jnp.sum(affine.split(z)[1] ** 2, axis=1), found.rank - affine.rank
    total = jnp.sum(z**2, axis=1)
    # A state that the inputs do not reach has only rounding to show, which is no evidence.
    variance = variance + (100 * jnp.finfo(z.dtype).eps) ** 2 * found.scale**2
    share = dof * variance / nonzero(dof * variance + curved)
    p_value = jnp.where(curved > 0, jax.scipy.special.betainc(dof / 2, extra / 2, share), 1)
    status, direction = excitation_of(runs, layout, found)
    blind = (extra < 1) | (dof <= 0).any()
    status = jnp.where((status == 0) & blind, jnp.int32(Status.TOO_FEW_LEVELS), status)
    p_value, size = nan_unless(status == 0, (p_value, jnp.sqrt(curved / nonzero(total))))
    return Affinity(p_value, size, status, direction)
