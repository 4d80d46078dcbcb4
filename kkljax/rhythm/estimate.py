"""The regression of cycles' lengths, under noise of any colour and an echo of any length."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.identify.regression import Reduced, norms, solve, span
from kkljax.linalg import cholesky, matmul, nonzero
from kkljax.rhythm.noise import whitened

# What is left of an echo after each further cycle. The last two are too slow to measure.
FADING = np.array([0, 0.3, 0.47, 0.6, 0.7, 0.78, 0.84, 0.89, 0.93, 0.97], np.float32)

# Minus the log of the odds beforehand: of no echo at all, then of each fading.
_DOUBT = np.array([0, 0, 1, 1.5, 2, 2.5, 3, 3, 3, 4, 5], np.float32)


class Design(NamedTuple):
    """`x` holds the terms of Z. Then come groups of W: the square, three echoes, and each tail."""

    x: Float[Array, "C N"]
    y: Float[Array, " N"]
    swell: Float[Array, " N"]
    used: Bool[Array, " N"]
    first: Bool[Array, " N"]
    prior: Float[Array, "m K"]  # the sizes expected of Z's weights
    sizes: Float[np.ndarray, " W"]  # and of a group's


class Estimate(NamedTuple):
    weights: Float[Array, " C"]
    freest: Float[Array, " C"]  # those of the fading that fits best, however unlikely
    root: Float[Array, "m*K m*K"]  # times its transpose, the covariance of Z's weights
    dof: Float[Array, ""]
    lasting: Float[Array, ""]  # the probability that the echo does not fade


def estimate(
    design: Design,
    residual: Float[Array, " N"],
    probing: Bool[Array, ""],
    pushes: Float[Array, "W N"],
    roughness: Float[Array, "K K"],
) -> Estimate:
    """The weights, averaged over the fadings by their evidence.

    Args:
        residual: that of an earlier fit, which shows the noise.
        probing: as for `whitened`.
        pushes: each input summed over each cycle, times the harmonics from 0 on.
        roughness: the mean products of the slopes of Z's terms, each phase weighted by the share
            of a cycle's noise that blurs it.
    """
    own, width, count = design.prior.size, len(design.sizes), len(_DOUBT)
    shared, m = own + 4 * width, len(design.prior)
    groups = np.c_[np.full(count, 0.1), np.tile(np.arange(count)[:, None] > 0, 4)]
    groups[1, -1] = 0.1  # a quick echo has all but gone by the third cycle
    others = np.kron(groups, design.sizes).astype(design.x.dtype)
    # A slow echo of Z's own shape, which ends each input's group, could stand in for Z.
    others[3:, -1 : -width - 1 : -width // m] = 0
    priors = jnp.hstack([jnp.tile(design.prior.ravel(), (count, 1)), others])
    tails = shared + width * np.maximum(np.arange(count) - 1, 0)[:, None] + np.arange(width)
    columns = np.hstack([np.tile(np.arange(shared), (count, 1)), tails])

    stacked = jnp.vstack([design.used, residual, design.y, design.swell, design.x])
    pushed = jax.lax.stop_gradient(jnp.sum(pushes**2, axis=0))
    rows = whitened(stacked, residual, design.used, design.first, pushed, probing)
    (noise, y, swell), x = jnp.split(span(rows[:1], norms(rows[:1])).split(rows[1:])[1], [3])
    blur = jnp.sum(noise**2) / nonzero(design.used.sum())
    energy = jnp.sum((pushes * design.used).reshape(m, -1, len(y))[:, :3] ** 2, axis=(1, 2)) / 2
    penalty = jnp.kron(jnp.diag(blur * energy), roughness)
    ridge, doubt = _ridge(*jax.lax.stop_gradient((matmul(x[:own], x[:own].T), penalty)))
    x = jnp.hstack([x, jnp.pad(ridge, ((0, len(x) - own), (0, 0)))])
    y, swell = (jnp.pad(a, (0, own)) for a in (y, swell))

    found = _with_each(x[:shared], x[tails], y, own)
    lost, dof = found.lost, jnp.maximum(design.used.sum() - 1 - found.rank.max(), 0)
    # Cycles with an input may be noisier than the rest, and it is they that count.
    variance = jnp.maximum(found.variance[lost.argmin()], lost.min() / nonzero(dof)) + 1e-10
    ones = jnp.ones(count, x.dtype)
    posterior = solve(Reduced(found.r, found.z, variance * ones, dof * ones), priors)
    # A slow return hardly shows in the phase, but is plain in the amplitude.
    missed = _with_each(x[own + width : shared], x[tails], swell, width).lost
    against = jnp.minimum(dof / 4 * jnp.log(nonzero(missed) / nonzero(missed.min())), 25)
    evidence = posterior.evidence - lost / (2 * variance) - _DOUBT - against
    evidence = evidence.at[0].add(-1e3 * design.swell.any())  # filters always leave an echo
    # Clean data would stake all on one fading, though the true one lies between two.
    peak = jnp.clip(evidence.argmax(), 2, count - 2)
    bend = (2 * evidence[peak] - evidence[peak - 1] - evidence[peak + 1]) * (
        peak == evidence.argmax()
    )
    odds = jax.nn.softmax(jax.lax.stop_gradient(evidence / jnp.maximum(bend / 4, 1)))

    weights = jnp.zeros(len(x), x.dtype).at[columns].add(odds[:, None] * posterior.weights)
    apart = (posterior.weights[:, :own] - weights[:own])[..., None]
    roots = jnp.concatenate([posterior.root[:, :own], apart], 2) * jnp.sqrt(odds)[:, None, None]
    size = jnp.linalg.norm(weights[:own].reshape(m, -1), axis=1, keepdims=True)
    unknown = doubt * (size * jnp.minimum(design.prior, 1)).ravel()
    roots = jax.lax.stop_gradient(jnp.hstack([roots.swapaxes(0, 1).reshape(own, -1), unknown]))
    # Clean data can prove a slow echo that is too faint to matter.
    moved = norms(posterior.weights[-2:, :own] - posterior.weights[1, :own])
    matters = (moved > 0.2 * jnp.linalg.norm(posterior.weights[1, :own])) | (against[1] > 20)
    lasting = jnp.sum(odds[-2:] * matters)
    best = lost.argmin()
    freest = (0 * weights).at[jnp.asarray(columns)[best]].set(posterior.weights[best])
    return Estimate(weights, freest, jnp.linalg.qr(roots.T, mode="r").T, dof, lasting)


class _Fits(NamedTuple):
    r: Float[Array, "F C C"]
    z: Float[Array, "F C"]
    lost: Float[Array, " F"]  # the sum of squares left
    variance: Float[Array, " F"]  # of the noise, where the first `own` rows have their weight
    rank: Float[Array, " F"]


def _with_each(
    shared: Float[Array, "S N"], tails: Float[Array, "F W N"], y: Float[Array, " N"], own: int
) -> _Fits:
    """Least squares on the `shared` rows together with each of the `tails`."""
    common = span(shared, norms(shared))
    z, rest = common.split(y)
    weight, leverage = jnp.sum(common.q[:own] ** 2, axis=0), jnp.sum(common.q**2, axis=0)

    def extend(tail: Array) -> _Fits:
        inside, beyond = common.split(tail)
        more = span(beyond, norms(tail))
        extra, left = more.split(rest)
        r = jnp.block([[common.r, inside.T], [jnp.zeros_like(inside), more.r]])
        free = jnp.sum(weight * (1 - leverage - jnp.sum(more.q**2, axis=0)))
        variance = jnp.sum(weight * left**2) / nonzero(free)
        return _Fits(r, jnp.append(z, extra), jnp.sum(left**2), variance, common.rank + more.rank)

    return jax.lax.map(extend, tails)


def _ridge(gram: Float[Array, "C C"], penalty: Float[Array, "C C"]) -> tuple[Array, Array]:
    """Columns that hold back the directions which the blur excites more than the inputs do, and
    the map to the part of the weights that they hold back.

    A cycle's own length sets the phases within it, so such directions would fit its noise.
    """
    both = gram + penalty
    root = cholesky(both + jnp.diag(1e-5 * nonzero(jnp.diag(both))))
    white = jax.scipy.linalg.solve_triangular(
        root, jnp.eye(len(root), dtype=root.dtype), lower=True
    )
    share, turn = jnp.linalg.eigh(matmul(matmul(white, penalty), white.T))
    share = jnp.clip(share, 0, 1)
    held = share**3 / (share**2 + (1 - share) ** 2)
    directions = matmul(root, turn)
    back = matmul(matmul(white.T, turn) * held / (held + 1 - share), directions.T)
    return directions * jnp.sqrt(held), back
