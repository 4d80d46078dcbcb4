"""Runs as a kernel wants them, and each one's path in its own orthonormal polynomials.

The axes of runs and anchors come last, so that sums over samples and over runs are vectorised.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from kkljax.identify.experiments import Experiments
from kkljax.identify.terms import Frame
from kkljax.linalg import matmul, nonzero


class Runs(NamedTuple):
    """Whatever is missing is zero. An axis marked # has length 1 if all runs share it."""

    frame: Frame
    start: Float[Array, "n R A"]  # the first sample present, less the origin
    path: Float[Array, "S n R A"]  # less that sample
    times: Float[Array, "S #R #A"]  # since the input was applied
    present: Bool[Array, "S #R #A"]
    used: Bool[Array, "R A"]  # whether a run has two samples
    u: Float[Array, "m R A"]
    clock: Float[Array, "R A"] | None  # from -1 to 1
    centres: Float[Array, "n R A"] | None
    blur: Float[Array, ""]
    finite: Bool[Array, ""]


def arrange(e: Experiments) -> Runs:
    """The runs of `e`, about an origin near their middle if they lie far from zero."""
    real, n_samples = e.origin.dtype, e.path.shape[2]
    path = e.path.astype(real).transpose(2, 3, 1, 0)
    shared = e.whole and e.dt.ndim < 3
    present = ~jnp.isnan(path[:1] if e.whole else path).any(axis=1)
    present &= True if e.mask is None else e.mask.T[: len(present)]
    used = present[0] if e.whole else present.sum(axis=0) >= 2
    present = jnp.broadcast_to(present & used, (n_samples, *used.shape))

    first = path[0]
    if not e.whole:
        first = jnp.take_along_axis(path, present.argmax(axis=0)[None, None], axis=0)[0]
    # Made once and flat: the compiler would otherwise transpose it anew for each of its uses.
    flat = jnp.where(present[:, None], path - first, 0).reshape(n_samples, -1)
    path = jax.lax.optimization_barrier(flat).reshape(path.shape)
    start = jnp.where(used, e.start.T + first, 0)
    dt = e.dt.astype(real).T if e.dt.ndim == 3 else e.dt.astype(real).reshape(-1, 1, 1)
    dt = jnp.broadcast_to(jnp.where(dt > 0, dt, jnp.nan), (n_samples - 1, *dt.shape[1:]))
    times = jnp.cumsum(jnp.pad(dt, ((1, 0), (0, 0), (0, 0))), axis=0)
    if shared:
        present = jnp.ones_like(times, bool)
    times, u = jnp.where(present, times, 0), jnp.where(used, e.u.astype(real).T, 0)

    clock = None
    if e.t0 is not None:
        t0 = e.t0.astype(real).T
        early, late = t0.min(where=used, initial=jnp.inf), t0.max(where=used, initial=-jnp.inf)
        clock = jnp.where(used, (2 * t0 - early - late) / nonzero(late - early), 0)

    frame = _frame(*jax.lax.stop_gradient((start, path)), jnp.asarray(e.origin), used)
    shift = (e.origin - frame.origin)[:, None, None]
    centres = None if e.centres is None else jnp.where(used, e.centres.astype(real).T + shift, 0)
    parts = start, times, u, 0 if clock is None else clock
    finite = jnp.isfinite(sum(jnp.sum(part) for part in parts))
    return Runs(
        frame,
        (start + shift) * used,
        path,
        times,
        present,
        used,
        u,
        clock,
        centres,
        jnp.asarray(e.blur, real),
        finite,
    )


def _frame(start: Float[Array, "n R A"], path: Array, origin: Array, used: Array) -> Frame:
    mean = mean_over_runs(start, used)
    # Runs from rest start apart by noise alone, so how far they go counts too.
    travel = jnp.max(path[:: -max(len(path) // 3, 1)] ** 2, axis=0)
    spread = jnp.sqrt(mean_over_runs((start - mean[:, None, None]) ** 2 + travel, used))
    mean = mean + origin
    far = jnp.abs(mean) > 3 * spread
    varies = spread > 10 * jnp.finfo(start.dtype).eps * jnp.abs(mean - origin)
    scale = 1.5 * jnp.where(far, spread * varies, jnp.hypot(mean, spread))
    return Frame(jnp.where(far, mean, 0), jnp.where(scale > 0, scale, nonzero(jnp.abs(mean))))


def mean_over_runs(x: Float[Array, "*c R A"], weight: Array) -> Float[Array, " *c"]:
    """The weighted mean over all runs."""
    return jnp.sum(x * weight, axis=(-2, -1)) / nonzero(weight.sum(dtype=x.dtype))


def anchor_means(x: Float[Array, "*c R A"], weight: Array) -> Float[Array, "*c 1 A"]:
    """The weighted mean over each anchor's runs."""
    return jnp.sum(x * weight, axis=-2, keepdims=True) / nonzero(weight.sum(0, dtype=x.dtype))


def with_inputs(
    features: Float[Array, "K *rows"], u: Float[Array, "m R A"]
) -> Float[Array, "m*K *rows"]:
    """Each feature times each input: the columns that g's coefficients multiply."""
    u = jnp.expand_dims(u, range(1, features.ndim - 1))
    return (u * features).reshape(-1, *features.shape[1:])


class Polynomials(NamedTuple):
    """Orthonormal over a run's samples. They are zero from the degree that it cannot support."""

    values: Float[Array, "J S #R #A"]
    at_zero: Float[Array, "J #R #A"]
    slope_at_zero: Float[Array, "J #R #A"]


def polynomials(times: Float[Array, "S #R #A"], present: Array, highest: int) -> Polynomials:
    """Degrees 0 to `highest`, by Stieltjes's three-term recurrence."""
    count, span = present.sum(axis=0, dtype=times.dtype), nonzero((times * present).max(axis=0))
    tau, level = times * present / span, jax.lax.rsqrt(nonzero(count))

    def advance(state: tuple, degree: Array) -> tuple[tuple, Polynomials]:
        now, before, beta = state
        alpha = jnp.sum(tau * now.values**2, axis=0)
        raw = Polynomials(
            (tau - alpha) * now.values - beta * before.values,
            -alpha * now.at_zero - beta * before.at_zero,
            now.at_zero / span - alpha * now.slope_at_zero - beta * before.slope_at_zero,
        )
        beta = jnp.sqrt(nonzero(jnp.sum(raw.values**2, axis=0)))
        return (jax.tree.map(lambda x: x * (count > degree + 1) / beta, raw), now, beta), now

    first = Polynomials(present * level, level, 0 * level)
    state = first, jax.tree.map(jnp.zeros_like, first), 0 * level
    return jax.lax.scan(advance, state, jnp.arange(highest + 1))[1]


def transform(
    weights: Float[Array, "J S #R #A"], x: Float[Array, "S c R A"]
) -> Float[Array, "J c R A"]:
    """Weighted sums over each run's samples."""
    if weights.shape[2:] == (1, 1):
        return matmul(weights[..., 0, 0], x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])

    def add(total: Array, sample: tuple[Array, Array]) -> tuple[Array, None]:
        return total + sample[0][:, None] * sample[1], None

    empty = jnp.zeros((len(weights), *x.shape[1:]), x.dtype)
    return jax.lax.scan(add, empty, (weights.swapaxes(0, 1), x))[0]
