"""The regression of each cycle's length on the inputs in it and before it.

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

from kkljax.identify.regression import Posterior, Reduced, norms, solve, span
from kkljax.linalg import matmul, nonzero, whitening
from kkljax.rhythm.cycles import Cycles

# What is left of an echo after each further cycle. The last stands for one that does not fade.
FADING = np.array([0, 0.3, 0.47, 0.6, 0.7, 0.78, 0.84, 0.89, 0.93, 0.97], np.float32)

# Minus the log of each one's odds beforehand, after that of no echo at all.
_DOUBT = np.array([0, 0, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 8], np.float32)

_ECHO_ORDERS = np.array([0, 1, 1, 2, 2, 3, 3], np.float32)
_MEMORY = 8  # cycles over which the noise may be correlated
_PASSES = 5

Features = Callable[[Float[Array, " P"]], Float[Array, "K P"]]


class Shifts(NamedTuple):
    """The fit, averaged over the rates at which the echo might fade."""

    weights: Float[Array, "m K"]
    root: Float[Array, "m*K C"]  # times its transpose, their covariance
    dof: Float[Array, ""]
    odds: Float[Array, " fadings+1"]  # of no echo, then of each fading
    rate: Float[Array, ""]  # under the mean input, in rad/s
    theta: Float[Array, " P"]  # the settled phase at each piece
    residual: Float[Array, " N"]


def fit_shifts(cycles: Cycles, features: Features, prior: Float[Array, "m K"]) -> Shifts:
    """The weights of Z, which are expected to have about the sizes `prior`."""
    n, (m, k), real = len(cycles.length), prior.shape, cycles.length.dtype
    fraction, cycle = cycles.fraction, cycles.cycle
    typical = jnp.nanmedian(jnp.where(cycles.timed, cycles.length, jnp.nan))
    # A missed or a spurious event is no shift of the phase.
    used = cycles.timed & (cycles.length < 1.75 * typical) & (cycles.length > 0.4 * typical)
    period = jnp.mean(cycles.length, where=used)
    y = jnp.where(used, 2 * np.pi * (1 - cycles.length / period), 0)
    units = nonzero(jnp.abs(jax.lax.stop_gradient(cycles.drive[:, 0])).max(axis=0))
    impulse = (cycles.drive / units * (cycles.duration / period)[:, None, None]).transpose(1, 2, 0)
    even = 2 * np.pi * (fraction - cycles.blur / 2)

    def total(x: Array) -> Array:
        return jax.ops.segment_sum(x.reshape(-1, len(cycle)).T, cycle, n).T

    def earlier(x: Array) -> Array:
        return jnp.pad(x[..., :-1], [(0, 0)] * (x.ndim - 1) + [(1, 0)]) * ~cycles.first

    def improve(index: Array, found: Shifts) -> Shifts:
        terms = features(found.theta % (2 * np.pi))
        curve = matmul(jax.lax.stop_gradient(found.weights), terms)
        waves = jnp.cos(
            _ECHO_ORDERS[:, None] * found.theta - np.pi / 2 * (np.arange(7) % 2)[:, None]
        )
        # The filters' echo has the shape of Z itself, however sharp that is.
        own = curve / jnp.sqrt(nonzero(jnp.mean(curve**2, axis=1, keepdims=True)))
        shapes = jnp.concatenate([jnp.broadcast_to(waves, (m, *waves.shape)), own[:, None]], axis=1)
        direct, pushes = terms * impulse[0][:, None], shapes * impulse[0][:, None]
        unseen, late = cycles.blur * total(direct * fraction), total(pushes * fraction)
        # Echoes at the end of each cycle, linear in the time since the input between whole cycles.
        near = total(pushes) - late + earlier(late)
        fading = _fade(earlier(earlier(near)), cycles.first).reshape(-1, n)
        echoes = jnp.concatenate([late, near, earlier(near), fading])
        x = jnp.concatenate(
            [
                total(direct) - unseen + earlier(unseen),
                total(shapes * impulse[1][:, None]),
                (echoes - earlier(echoes)),
            ]
        )
        residual = jax.lax.stop_gradient(found.residual)
        weights, root, dof, odds = _regress(
            x * used, y, used, cycles.first, residual, prior, cycles.blur
        )
        fitted = matmul(weights, x)
        mean = jnp.mean(fitted, where=used)
        z, others = weights[: m * k], weights[len(x) - len(echoes) :]

        # The phase ran evenly but for the shifts, and what was seen of it held the echo too.
        echo = matmul(others, echoes) - matmul(z, unseen)
        shift = matmul(z, direct.reshape(m * k, -1))
        sums = total(shift)[0]
        ahead = jnp.cumsum(shift) - shift / 2 - (jnp.cumsum(sums) - sums)[cycle]
        ahead -= fraction * (sums + echo - earlier(echo))[cycle] + earlier(echo)[cycle]
        theta = even + jnp.clip(jax.lax.stop_gradient(ahead), -1, 1)
        gain = 1 / (1 + mean / (2 * np.pi))
        scale = jnp.repeat(gain / (units * period), k)
        return Shifts(
            (z * scale).reshape(m, k),
            root * scale[:, None],
            dof,
            odds,
            gain * 2 * np.pi / period,
            theta,
            (y - fitted + mean) * used,
        )

    zero = jnp.zeros((), real)
    start = Shifts(
        0 * prior,
        jnp.zeros((m * k, m * k), real),
        zero,
        jnp.zeros(len(FADING) + 1, real),
        zero,
        even,
        y,
    )
    return jax.lax.fori_loop(0, _PASSES, improve, start)


def _fade(x: Float[Array, "C N"], first: Bool[Array, " N"]) -> Float[Array, "fadings C N"]:
    """Sums of `x` over earlier cycles, at each rate of fading."""

    def add(state: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        state = FADING[:, None] * state * ~row[1] + row[0]
        return state, state

    empty = jnp.zeros((len(FADING), len(x)), x.dtype)
    return jnp.moveaxis(jax.lax.scan(add, empty, (x.T, first))[1], 0, -1)


def _regress(
    x: Float[Array, "C N"],
    y: Float[Array, " N"],
    used: Bool[Array, " N"],
    first: Bool[Array, " N"],
    residual: Float[Array, " N"],
    prior: Float[Array, "m K"],
    blur: Array,
) -> tuple[Array, Array, Array, Array]:
    """All weights, the root of the covariance of Z's, its freedom, and each candidate's odds."""
    own, width = prior.size, 8 * len(prior)
    shared = own + 4 * width
    sizes = np.tile(np.r_[1 / np.maximum(_ECHO_ORDERS, 1) ** 2, 1], len(prior))
    echo = np.append(0, np.ones(len(FADING)))[:, None] * np.tile(sizes, 4)
    echo[1, -width:] *= 0.1
    nuisance = np.hstack([np.tile(0.1 * sizes, (len(echo), 1)), echo]).astype(x.dtype)
    priors = jnp.hstack([jnp.broadcast_to(prior.ravel(), (len(echo), own)), nuisance])
    tails = shared + width * np.maximum(np.arange(len(echo)) - 1, 0)[:, None] + np.arange(width)
    columns = np.hstack([np.tile(np.arange(shared), (len(echo), 1)), tails])

    rows = _whitened(jnp.concatenate([used[None], y[None], x]), used, first, residual)
    rows = span(rows[:1], norms(rows[:1])).split(rows[1:])[1]
    y, x = rows[0], rows[1:]
    common = span(x[:shared], norms(x[:shared]))
    z, rest = common.split(y)
    leverage = jnp.sum(common.q**2, axis=0)

    def extend(tail: Array) -> tuple[Array, ...]:
        inside, beyond = common.split(tail)
        more = span(beyond, norms(tail))
        extra, left = more.split(rest)
        r = jnp.block([[common.r, inside.T], [jnp.zeros_like(inside), more.r]])
        return r, jnp.append(z, extra), left, leverage + jnp.sum(more.q**2, axis=0), more.rank

    r, z, left, leverage, rank = jax.lax.map(extend, x[tails])
    lost = jnp.sum(left**2, axis=1)
    best, dof = lost.argmin(), jnp.maximum(used.sum() - 1 - common.rank - rank.max(), 0)
    # Cycles with an input may be noisier than the rest, and it is they that count.
    weight = jnp.sum(common.q[:own] ** 2, axis=0)
    variance = jnp.sum(weight * left[best] ** 2) / nonzero(jnp.sum(weight * (1 - leverage[best])))
    variance = jnp.maximum(variance, lost[best] / nonzero(dof)) + 1e-10
    ones = jnp.ones(len(z), z.dtype)
    found: Posterior = solve(Reduced(r, z, variance * ones, dof * ones), priors)
    odds = jax.nn.softmax(jax.lax.stop_gradient(found.evidence - lost / (2 * variance) - _DOUBT))
    weights = jnp.zeros(len(x), x.dtype).at[columns].add(odds[:, None] * found.weights)
    apart = (found.weights[:, :own] - weights[:own])[..., None]
    roots = jnp.concatenate([found.root[:, :own], apart], axis=2) * jnp.sqrt(odds)[:, None, None]
    roots = jax.lax.stop_gradient(roots).swapaxes(0, 1).reshape(own, -1)
    return weights, jnp.linalg.qr(roots.T, mode="r").T, dof, odds


def _whitened(
    x: Float[Array, "C N"], used: Bool[Array, " N"], first: Array, residual: Float[Array, " N"]
) -> Float[Array, "C N"]:
    """`x` less what the cycles before foretell of it, by an autoregression of the `residual`.

    A wandering frequency is foretold well, and so cancels. Wild cycles get less weight.
    """
    index = jnp.arange(len(used))
    since = index - jax.lax.cummax(jnp.where(~used, index + 1, jnp.where(first, index, 0)))
    windows = jnp.stack([jnp.roll(residual, _MEMORY - j) for j in range(_MEMORY + 1)])
    whole = windows * (since >= _MEMORY)
    gram, eye = matmul(whole, whole.T), np.eye(_MEMORY + 1, dtype=x.dtype)
    gram = (gram + gram[::-1, ::-1]) / nonzero(2 * gram[0, 0])
    # The ridge stands for ten cycles of independent noise, which is all that short trials get.
    fresh = whitening(gram + eye * ~whole.any(), 1e-5)[-1, -1] ** -2
    blend = whitening(gram, 1e-5 + fresh * 10 / (10 + jnp.sum(since >= _MEMORY)))
    lags = jnp.stack([jnp.roll(row[::-1], j - _MEMORY) for j, row in enumerate(blend)])
    taps = lags[jnp.clip(since, 0, _MEMORY)].T * used / blend[-1, -1]

    def filtered(x: Array) -> Array:
        return sum(tap * jnp.roll(x, lag, axis=-1) for lag, tap in enumerate(taps))

    miss = jnp.abs(filtered(residual))
    limit = 3 * jnp.sqrt(jnp.mean(miss**2, where=used))
    return filtered(x) * jnp.where(miss > limit, limit / nonzero(miss), 1)
