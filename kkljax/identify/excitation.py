"""Whether the inputs of a whole design can identify g, and which direction is missing if not."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from kkljax.identify.runs import Runs, anchor_means, mean_over_runs
from kkljax.linalg import matmul, nonzero
from kkljax.status import Status, first_failure


class Excitation(NamedTuple):
    """A status, and if it is a failure, the mix of inputs that does not vary freely."""

    status: Int[Array, ""]
    direction: Float[Array, " m"]


def judge_inputs(
    runs: Runs,
    allowed: Bool[np.ndarray, "n m K"],
    by_anchor: bool,
    free: tuple[Float[Array, "m N"], Float[Array, "m N"]] | None,
) -> Excitation:
    """Test the inputs that act on each state, after each thing that the drift could hide.

    Args:
        by_anchor: whether runs are compared only within an anchor.
        free: inputs before and after removing whatever follows the state.
    """
    u, used, free = jax.lax.stop_gradient((runs.u, runs.used, free))
    eps, eye = jnp.finfo(u.dtype).eps, np.eye(len(u), dtype=u.dtype)
    u = u / nonzero(jnp.abs(u).max(axis=(1, 2), keepdims=True))
    units = nonzero(jnp.abs(jax.lax.stop_gradient(runs.u)).max(axis=(1, 2)))

    def overall(x: Array) -> Array:
        return ((x - mean_over_runs(x, used)[:, None, None]) * used).reshape(len(x), -1)

    def within(x: Array) -> Array:
        return ((x - anchor_means(x, used)) * used).reshape(len(x), -1) if by_anchor else overall(x)

    def varied(x: Array) -> tuple[Array, Array]:
        gram = matmul(x, x.T)
        varies = jnp.diag(gram) > (30 * eps) ** 2 * used.sum()
        size = jnp.sqrt(jnp.where(varies, jnp.diag(gram), 1))
        return gram * varies * varies[:, None] / size / size[:, None] - 1e-5 * eye, size * units

    def keeps(
        before: Array, after: Array, share: Array | float, units: Array
    ) -> tuple[Array, Array]:
        size = jnp.sqrt(nonzero(jnp.sum(before**2, axis=1)))
        margin = matmul(after, after.T) - share * matmul(before, before.T)
        return margin / size / size[:, None], size * units

    compared = within(u)
    tests = {Status.INPUTS_COLLINEAR: varied(overall(u)), Status.INPUTS_UNMATCHED: varied(compared)}
    if runs.clock is not None:
        clock = within(jax.lax.stop_gradient(runs.clock)[None])
        clock *= jnp.abs(clock).max() > 10 * eps
        steady = matmul(matmul(compared, clock.T), clock) / nonzero(jnp.sum(clock**2))
        tests[Status.INPUTS_FOLLOW_CLOCK] = keeps(compared, compared - steady, 1e-2, units)
    if free is not None:
        # A drift basis cannot follow all of a feedback law, and noise in a record fills the gap.
        least = 1e-4 if by_anchor or runs.centres is None else 1e-2
        share = jnp.clip(3 * runs.blur, least, 0.05)
        tests[Status.INPUTS_FOLLOW_STATE] = keeps(*free, share, jnp.ones_like(units))

    margins, sizes = (jnp.stack(part) for part in zip(*tests.values(), strict=True))
    sets = np.unique(allowed.any(axis=2), axis=0)[:, :, None]
    values, vectors = jnp.linalg.eigh(
        jnp.where(sets & sets.mT, jnp.nan_to_num(margins[:, None]), eye)
    )
    failed = values[..., 0].min(axis=1) <= 0
    stage = failed.argmax()
    direction = vectors[stage, values[stage, :, 0].argmin(), :, 0]
    direction = direction * (jnp.abs(direction) > 0.02) / sizes[stage]
    status = first_failure(
        {Status.BAD_RUNS: ~runs.finite | ~used.any(), **dict(zip(tests, failed, strict=True))}
    )
    return Excitation(status, direction / direction[jnp.abs(direction).argmax()] * failed.any())
