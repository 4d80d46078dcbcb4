"""The closed-form readout: ridge regression on coordinates and on radial functions of them.

Each round solves it, then moves the centres to where it missed and stretches distances along
the directions in which it changed.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from kkljax.calibrate.labels import mean
from kkljax.linalg import cholesky, matmul, nonzero, scatter, whitening

_DIRECTIONS = 16

# A function is this many times as wide as the distance to so many other centres.
_WIDTH, _NEIGHBOURS = 3.5, 8

# A share of a state's spread below which its error no longer steers a choice.
_ENOUGH = 3e-4

# Penalties on the radial and the linear terms: both alike, the linear freed, the linear alone.
# The last leaves a constant.
_RIDGES = 10.0 ** np.array(
    [(i, i) for i in (-12, -11, -10, -9, -8, -7, -6, -5, -4, -3, -2)]
    + [(-5, -9), (-3, -7), (-1, -5)]
    + [(3, i) for i in (-10, -7, -5, -4, -3, -2, 3)]
)


class Radial(eqx.Module):
    """`[1 / sqrt(1 + sharpness * |w @ metric - centres|²), w, 1] @ weights` at coordinates w."""

    metric: Float[Array, "k d"]
    centres: Float[Array, "d M"]
    sharpness: Float[Array, " M"]
    weights: Float[Array, "M+k+1 c"]

    def bumps(self, w: Float[Array, "N k"]) -> Float[Array, "N M"]:
        # Expanding the square would round away the small distances.
        at = matmul(w, self.metric)
        squares = sum((at[:, i, None] - centre) ** 2 for i, centre in enumerate(self.centres))
        return jax.lax.rsqrt(1 + self.sharpness * squares)

    def __call__(self, w: Float[Array, "N k"]) -> Float[Array, "N c"]:
        M = len(self.sharpness)
        linear = matmul(w, self.weights[M:-1]) + self.weights[-1]
        return matmul(self.bumps(w), self.weights[:M]) + linear


class Problem(NamedTuple):
    w: Float[Array, "N k"]  # whitened coordinates
    sizes: Float[Array, " k"]  # their spreads before whitening
    targets: Float[Array, "N 2*n"]
    weight: Float[Array, " N"]  # of each row's squared error
    fitted: Float[Array, " N"]  # the same without the held-out rows
    judged: Float[Array, " N"]  # the weights in the held-out error


class Plan(NamedTuple):
    metric: Float[Array, "k d"]
    need: Float[Array, " N"]  # each row's chance to become a centre


class Round(NamedTuple):
    loss: Float[Array, ""]
    readout: Radial
    ridges: Int[Array, " n"]
    plan: Plan  # its own metric, and the need that it left


def first_plan(problem: Problem) -> Plan:
    """Plain distances between the features, and centres wherever there are data."""
    return Plan(jnp.diag(problem.sizes)[:, :_DIRECTIONS], jnp.sqrt(problem.weight))


def fit_rounds(
    problem: Problem, plan: Plan, n_centres: int, n_judged: int, n_more: int = 0
) -> tuple[Round, Radial]:
    """The best of `n_judged` rounds, and the readout after `n_more` from it that use all rows."""
    n_centres = min(n_centres, len(problem.w) // 4)

    def turn(index: Array, carry: tuple) -> tuple:
        plan, best, _ = carry
        judged = index < n_judged
        weight = jnp.where(judged, problem.fitted, problem.weight)
        metric = jnp.where(judged, plan.metric, best.plan.metric)
        need = jnp.where(index == n_judged, best.plan.need, plan.need)
        readout = _place(problem.w, Plan(metric, need * (weight > 0)), n_centres, index)
        bumps = readout.bumps(problem.w)
        options = _solve(bumps, problem, weight)
        misses = _misses(bumps, options, problem)
        errors = jnp.fmin(jax.vmap(_size, (1, None))(misses, problem.judged), np.inf)  # no NaN
        # With nothing held out, the best round's ridge stays, or the next that rounding spares.
        allowed = judged | (np.arange(len(_RIDGES))[:, None] >= best.ridges)
        ridges = jnp.where(
            judged, errors.argmin(axis=0), jnp.argmax(allowed & (errors < np.inf), 0)
        )
        weights, miss, error = (
            jnp.take_along_axis(options, jnp.tile(ridges, 2)[None, None], 0)[0],
            jnp.take_along_axis(misses, ridges[None, None], 1)[:, 0],
            jnp.take_along_axis(errors, ridges[None], 0)[0],
        )
        readout = eqx.tree_at(lambda r: r.weights, readout, weights)
        # A state counts unless it is known well enough, or the output does not reveal it.
        revealed = jnp.clip(1 - error / nonzero(errors[-1]), 0.01, 1) ** 2
        share = revealed * (error + 1e-12) / (error + _ENOUGH**2)
        miss = (problem.weight * matmul(miss, share / (error + _ENOUGH**2))) ** 0.75
        # Held-out rows miss by more, but cannot have the next judged round's centres.
        need = need / need.sum() + sum(
            miss * part * part.mean() / nonzero(jnp.sum(miss * part))
            for part in (weight > 0, weight == 0)
        )
        loss = jnp.log(error + _ENOUGH**2).mean() / 2
        better = judged & ((loss < best.loss) | (index == 0))
        best = choose(better, Round(loss, readout, ridges, Plan(metric, need)), best)
        return Plan(_stretch(readout, bumps, share, error, problem), need), best, readout

    real, (k, c) = problem.w.dtype, (problem.w.shape[1], problem.targets.shape[1])
    shapes = plan.metric.shape, (plan.metric.shape[1], n_centres), n_centres, (n_centres + k + 1, c)
    empty = Radial(*(jnp.zeros(shape, real) for shape in shapes))
    start = plan, Round(jnp.zeros((), real), empty, jnp.zeros(c // 2, int), plan), empty
    return jax.lax.fori_loop(0, n_judged + n_more, turn, start)[1:]


def choose(condition: Array, first: Any, second: Any) -> Any:
    """`jnp.where` for whole pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def _size(squares: Float[Array, "N n"], weight: Float[Array, " N"]) -> Float[Array, " n"]:
    """The square of the mean miss, on which one odd recording has less hold than on a variance."""
    return mean(jnp.sqrt(squares), weight) ** 2


def _place(w: Float[Array, "N k"], plan: Plan, n_centres: int, seed: Array) -> Radial:
    """Centres drawn by need, without replacement. Where they crowd, their functions are narrow."""
    luck = -jnp.log(scatter(seed * len(plan.need) + jnp.arange(len(plan.need))) ** 2 + 1e-20)
    centres = matmul(w[jax.lax.top_k(plan.need / luck, n_centres)[1]], plan.metric)
    squares = jnp.sum((centres[:, None] - centres) ** 2, axis=2)
    near = -jax.lax.top_k(-squares, _NEIGHBOURS + 1)[0][:, -1]
    sharpness = 1 / nonzero(_WIDTH**2 * near + 1e-7 * squares.mean())
    return Radial(plan.metric, centres.T, sharpness, jnp.zeros(0))


def _solve(bumps: Array, problem: Problem, weight: Array) -> Float[Array, "ridges M+k+1 c"]:
    """The weights under each ridge.

    Float32 normal equations lose all below 1e-7 of the largest eigenvalue. Whitened once by their
    own rough factor and formed again, they keep the square of that.
    """
    M, k = bumps.shape[1], len(problem.sizes)
    weight = weight / weight.sum()
    origin = jnp.append(matmul(weight, bumps), matmul(weight, problem.w))
    level, rows = mean(problem.targets, weight), (bumps, problem.w, problem.targets, weight)

    def centred(bumps: Array, w: Array, targets: Array, weight: Array) -> tuple[Array, Array]:
        root = jnp.sqrt(weight)[:, None]
        return (jnp.hstack([bumps, w]) - origin) * root, (targets - level) * root

    stride, radial = max(len(bumps) // (12 * M), 1), np.arange(M + k) < M
    some = centred(*(x[::stride] for x in rows))[0]
    gram = stride * matmul(some.T, some)
    totals = jnp.where(radial, nonzero(jnp.trace(gram[:M, :M])), k)
    rough = whitening(gram, 2e-6 * totals)

    def add(total: Array, block: tuple) -> tuple[Array, None]:
        terms, targets = centred(*block)
        terms = matmul(terms, rough.T)
        return total + matmul(terms.T, jnp.hstack([terms, targets])), None

    # Blocks stay in the cache.
    blocks = tuple(x.reshape(-1, min(len(x), 1024), *x.shape[1:]) for x in rows)
    total = jax.lax.scan(add, jnp.zeros((M + k, M + k + len(level)), gram.dtype), blocks)[0]
    gram, right = jnp.split(total, [M + k], axis=1)
    # Weak components cost more, as they would if they were whitened only halfway.
    costs = totals * jnp.pad(1 / problem.sizes, (M, 0), constant_values=1)
    penalties = [matmul(rough * costs * part, rough.T) for part in (radial, ~radial)]

    def solve(ridge: Array) -> Array:
        factor = cholesky(gram + ridge[0] * penalties[0] + ridge[1] * penalties[1])
        half = jax.scipy.linalg.solve_triangular(factor, right, lower=True)
        weights = matmul(
            rough.T, jax.scipy.linalg.solve_triangular(factor, half, lower=True, trans=1)
        )
        return jnp.concatenate([weights, (level - matmul(origin, weights))[None]])

    return jax.lax.map(solve, jnp.asarray(_RIDGES, gram.dtype))


def _misses(bumps: Array, options: Array, problem: Problem) -> Float[Array, "N ridges n"]:
    """The squared error of each state under each ridge."""
    (count, _, c), M = options.shape, bumps.shape[1]
    every = options.swapaxes(0, 1).reshape(-1, count * c)
    guesses = matmul(bumps, every[:M]) + matmul(problem.w, every[M:-1]) + every[-1]
    squares = (guesses.reshape(-1, count, c) - problem.targets[:, None]) ** 2
    return squares[..., : c // 2] + squares[..., c // 2 :]


def _stretch(
    readout: Radial, bumps: Array, share: Array, error: Array, problem: Problem
) -> Float[Array, "k d"]:
    """The metric from the mean outer product of the readout's gradients, by each state's share."""
    M, (k, d), c = bumps.shape[1], readout.metric.shape, problem.targets.shape[1]
    radial, linear = readout.weights[:M], readout.weights[M:-1]
    some = slice(None, None, -(-len(bumps) // 2048))
    at, pull = matmul(problem.w[some], readout.metric), -readout.sharpness * bumps[some] ** 3
    towards = matmul(pull, (radial[:, :, None] * readout.centres.T[:, None]).reshape(M, -1))
    slopes = matmul(pull, radial)[..., None] * at[:, None] - towards.reshape(-1, c, d)
    slopes = (matmul(slopes, readout.metric.T) + linear.T) * jnp.sqrt(
        problem.fitted[some, None, None]
    )
    energy = jnp.sum(slopes**2, axis=(0, 2)).reshape(2, -1).sum(axis=0)
    slopes = (slopes * jnp.tile(jnp.sqrt(share / nonzero(energy)), 2)[:, None]).reshape(-1, k)
    values, axes = jnp.linalg.eigh(jnp.nan_to_num(matmul(slopes.T, slopes), posinf=0, neginf=0))
    # Where the readout changes by little more than it misses, it has only followed the noise.
    floor = 15 * jnp.sum(share * error / nonzero(energy)) * problem.fitted[some].sum()
    values = jnp.maximum(values[-d:], 0)
    values = values**2 / nonzero(values + floor)
    return axes[:, -d:] * jnp.maximum(values / nonzero(values[-1]), 1e-20) ** 0.22
