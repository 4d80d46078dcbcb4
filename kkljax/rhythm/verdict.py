"""Whether the inputs can show a whole phase response, and what is missing if not."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from kkljax.linalg import matmul, nonzero
from kkljax.rhythm.cycles import Cycles
from kkljax.rhythm.shifts import Shifts
from kkljax.status import Status, first_failure

_ARCS = 32


def judge(cycles: Cycles, found: Shifts) -> tuple[Int[Array, ""], Float[Array, " 2"]]:
    """A status, and the ends of the longest arc of phases at which some input never varies."""
    time, u = cycles.timed[cycles.cycle] * cycles.duration, cycles.drive[:, 0]
    u = u / nonzero(jnp.abs(u).max(axis=0))
    start, length = _longest_gap(u, time, cycles.even)
    gram = matmul(u.T * time, u)
    size = jnp.sqrt(nonzero(jnp.diag(gram)))
    failures = {
        Status.NOT_FINITE: ~jnp.isfinite(cycles.drive).all(),
        Status.FEW_CYCLES: (found.dof < 5) | jnp.any((_watched(cycles, u) < 0.25) & u.any(axis=0)),
        Status.INPUTS_IDLE: _least(gram / size / size[:, None]) < 1e-4,
        Status.PHASES_MISSED: length >= _ARCS // 4,
        Status.INPUTS_FOLLOW_PHASE: _variety(cycles, u * time[:, None]) < 3e-3,
        Status.UNSETTLED: (found.lasting > 0.5) | ~jnp.isfinite(found.weights).all(),
    }
    return first_failure(failures), jnp.stack([start, start + length]) * (2 * np.pi / _ARCS)


def _longest_gap(u: Float[Array, "P m"], time: Array, theta: Array) -> tuple[Array, Array]:
    arc = jnp.floor(theta * (_ARCS / (2 * np.pi))).astype(jnp.int32) % _ARCS
    sums = jax.ops.segment_sum(jnp.stack([time[:, None] * u**j for j in range(3)], 1), arc, _ARCS)
    change = sums[:, 2] - sums[:, 1] ** 2 / nonzero(sums[:, 0])
    missed = (change <= 1e-3 * change.max(axis=0)).T
    following = (np.arange(_ARCS)[:, None] + np.arange(_ARCS)) % _ARCS
    runs = jnp.cumprod(missed[:, following], axis=2).sum(axis=2).max(axis=0)
    return runs.argmax(), runs.max()


def _watched(cycles: Cycles, u: Float[Array, "P m"]) -> Float[Array, " m"]:
    """The share of each input's energy that came after the burn-in, with time to settle."""
    followed = cycles.timed & jnp.roll(cycles.timed, -1) & jnp.roll(cycles.timed, -2)
    energy = u**2 * cycles.duration[:, None]
    return matmul(followed[cycles.cycle], energy) / nonzero(energy.sum(axis=0))


def _variety(cycles: Cycles, impulse: Float[Array, "P m"]) -> Float[Array, ""]:
    """How much the inputs' mean and first harmonic differ between cycles, in their poorest mix."""
    waves = jnp.stack([cycles.even**0, jnp.cos(cycles.even), jnp.sin(cycles.even)], axis=1)
    x = jax.ops.segment_sum(impulse[..., None] * waves[:, None], cycles.cycle, len(cycles.timed))
    x /= jnp.sqrt(nonzero(jnp.sum(x**2, axis=(0, 2)) / 3))[:, None]
    x, used = x.reshape(len(x), -1), cycles.timed[:, None]
    x = (x - jnp.mean(x, axis=0, where=used)) * used
    return _least(matmul(x.T, x))


def _least(gram: Float[Array, "n n"]) -> Float[Array, ""]:
    return jnp.linalg.eigvalsh(jnp.nan_to_num(gram))[0]
