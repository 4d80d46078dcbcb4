"""Each cycle's length in terms of the inputs in it and before it.

An input shifts the phase for good by `Z(theta) u dt`. What is seen of that shift settles only over
some cycles, as the filters catch up and the plant returns to its orbit. That echo has terms of its
own, which sum to nothing over time and so leave Z alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.linalg import matmul, nonzero
from kkljax.rhythm.cycles import Cycles
from kkljax.rhythm.estimate import FADING, Design, estimate

CYCLE = (np.arange(256, dtype=np.float32) + 0.5) * np.float32(np.pi / 128)

# An echo depends on the phase of its input through these cosines and sines, and through Z.
_ORDERS = np.array([0, 1, 1, 2, 2, 3, 3], np.float32)
_LAGS = np.array([0, 0, 1, 0, 1, 0, 1], np.float32) * np.float32(np.pi / 2)

# With more noise than this in a cycle, in radians, an echo would only fit the noise of events.
_STEADY = 0.15

# The first passes look for a slow echo, and give Z its shape before any cycle counts as wild.
_PASSES, _PROBES = 6, 3

Features = Callable[[Float[Array, " P"]], Float[Array, "K P"]]


class Shifts(NamedTuple):
    """The weights of Z, and what the next pass starts from."""

    weights: Float[Array, "m K"]
    root: Float[Array, "m*K C"]  # times its transpose, their covariance
    dof: Float[Array, ""]
    lasting: Float[Array, ""]  # the probability that the echo does not fade
    rate: Float[Array, ""]  # under the input's base, in rad/s
    theta: Float[Array, " P"]  # the settled phase at each piece
    residual: Float[Array, " N"]


def fit_shifts(cycles: Cycles, features: Features, prior: Float[Array, "m K"]) -> Shifts:
    """The weights of Z, which are expected to have about the sizes `prior`.

    The phase at which an input came, and the colour of the noise, depend on Z. So it takes passes.
    """
    n, (m, k), real = len(cycles.length), prior.shape, cycles.length.dtype
    fraction, cycle, fixed = cycles.fraction, cycles.cycle, jax.lax.stop_gradient
    typical = jnp.nanmedian(jnp.where(cycles.timed, cycles.length, jnp.nan))
    # A missed or a spurious event is no shift of the phase.
    used = cycles.timed & (cycles.length < 1.75 * typical) & (cycles.length > 0.4 * typical)
    halves = cycles.timed & jnp.roll(cycles.timed & ~cycles.first, -1)
    halves &= cycles.length + jnp.roll(cycles.length, -1) < 1.3 * typical
    used &= ~halves & ~jnp.roll(halves, 1)
    period = jnp.mean(cycles.length, where=used)
    y = jnp.where(used, 2 * np.pi * (1 - cycles.length / period), 0)
    units = nonzero(jnp.abs(fixed(cycles.drive[:, 0])).max(axis=0))
    impulse = (cycles.drive / units * (cycles.duration / period)[:, None, None]).transpose(1, 2, 0)
    slopes = jnp.diff(features(jnp.asarray(CYCLE, real))) / CYCLE[0] / 2
    # Noise blurs the phase as a Brownian bridge would, and so not at all beside an event.
    between = np.arange(1, len(CYCLE), dtype=np.float32) / len(CYCLE)
    blur = jnp.where(cycles.blur > 0, 1 / 6, between * (1 - between))
    roughness = matmul(slopes * blur, slopes.T) / len(CYCLE)
    sizes = np.tile(np.r_[1 / np.maximum(_ORDERS, 1) ** 2, 1], m)

    def total(x: Array) -> Array:
        return jax.ops.segment_sum(x.reshape(-1, len(cycle)).T, cycle, n).T

    def earlier(x: Array) -> Array:
        return jnp.pad(x[..., :-1], [(0, 0)] * (x.ndim - 1) + [(1, 0)]) * ~cycles.first

    def improve(index: Array, found: Shifts) -> Shifts:
        terms = features(found.theta % (2 * np.pi))
        curve = matmul(fixed(found.weights), terms)
        curve /= jnp.sqrt(nonzero(jnp.mean(curve**2, axis=1, keepdims=True)))
        waves = jnp.cos(_ORDERS[:, None] * found.theta - _LAGS[:, None])
        shapes = jnp.concatenate([jnp.broadcast_to(waves, (m, *waves.shape)), curve[:, None]], 1)
        direct = (terms * impulse[0][:, None]).reshape(m * k, -1)
        pushes = shapes * impulse[0][:, None]
        unseen, late = cycles.blur * total(direct * fraction), total(pushes * fraction)
        # The echo at the end of each cycle. It is linear in its age between whole cycles.
        near = total(pushes) - late + earlier(late)
        echoes = jnp.concatenate(
            [late, near, earlier(near), _fade(earlier(earlier(near)), cycles.first)]
        )
        residual = fixed(found.residual)
        noise = jnp.sqrt(jnp.mean(jnp.diff(residual) ** 2, where=used[1:] & used[:-1]) / 2)
        steady = (cycles.blur > 0) | (noise < _STEADY)
        own = total(direct) - unseen + earlier(unseen)
        square = total(shapes * impulse[1][:, None])
        x = jnp.concatenate([own, square * steady, (echoes - earlier(echoes)) * steady])
        design = Design(x * used, y, cycles.swell * used, used, cycles.first, prior, sizes)
        fit = estimate(design, residual, index < _PROBES, total(pushes), roughness)
        fitted = matmul(fit.weights, x)
        mean, z = jnp.mean(fitted, where=used), fit.weights[: m * k]

        # The phase ran evenly but for the shifts, and what was seen of it held the echo too.
        echo = matmul(fit.weights[len(x) - len(echoes) :], echoes) - matmul(z, unseen)
        shift = matmul(z, direct)
        sums = total(shift)[0]
        ahead = jnp.cumsum(shift) - shift / 2 - (jnp.cumsum(sums) - sums)[cycle]
        ahead -= fraction * (sums + echo - earlier(echo))[cycle] + earlier(echo)[cycle]
        theta = cycles.even + jnp.clip(fixed(ahead), -1, 1)
        rate = (2 * np.pi) ** 2 / (2 * np.pi + mean) / period
        scale = jnp.repeat(rate / (2 * np.pi * units), k)
        curve, root = (z * scale).reshape(m, k), fit.root * scale[:, None]
        # A slow echo left in the residual would pass for a wandering frequency, and stay hidden.
        left = y - jnp.where(index < _PROBES - 1, matmul(fit.freest, x), fitted)
        left = (left - jnp.mean(left, where=used)) * used
        lasting = jnp.maximum(fit.lasting, found.lasting * (index >= _PROBES))
        return Shifts(curve, root, fit.dof, lasting, rate, theta, left)

    zero, square = jnp.zeros((), real), jnp.zeros((m * k, m * k), real)
    start = Shifts(0 * prior, square, zero, zero, zero, cycles.even, y)
    return jax.lax.fori_loop(0, _PASSES, improve, start)


def _fade(x: Float[Array, "C N"], first: Bool[Array, " N"]) -> Float[Array, "fadings*C N"]:
    """Sums of `x` over earlier cycles, at each rate of fading."""

    def add(state: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        state = state * FADING[:, None] * ~row[1] + row[0]
        return state, state.ravel()

    return jax.lax.scan(add, jnp.zeros((len(FADING), len(x)), x.dtype), (x.T, first))[1].T
