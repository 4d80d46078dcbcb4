"""Keep an observer's projections on a live scene that changes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kkljax.arrays import as_array, is_traced
from kkljax.linalg import matmul, nonzero
from kkljax.observe.causal import ObserverState, frame_rows, held_by, input_rows
from kkljax.observe.compress import N_PATTERNS, Projection, Rows, sample_of
from kkljax.observe.observer import Observer
from kkljax.signal import Signal, as_intervals

# Of each call's frames, at most this many move the projections.
_MOST_ROWS = 64

# No frame counts for more than this many times the usual variance, or a hand over the lens would
# push out all that has been learnt.
_MOST_SURPRISE = 9


def adapt(
    observer: Observer, state: ObserverState, frames: Any, dt: Any, memory: Any, u: Any = None
) -> tuple[Observer, ObserverState, Float[Array, "T k"]]:
    """Step through the next frames, then turn the patterns and components towards what they show.

    Both turn no more than they must, so each component keeps its place and its sign.

    Args:
        state: from `init`, `step` or `adapt`. The new one serves the new observer.
        frames: one frame, or a block `(T, ...)` of them. Blocks cost far less for each frame.
        dt: the seconds before each frame: a scalar or `(T,)`.
        memory: the seconds over which the past fades. Take ten cycles or more.
        u: the inputs that were held before each frame, if the observer has any.

    Returns:
        The new observer, the new state, and the estimates that `step` would give.
    """
    if not isinstance(observer, Observer) or not isinstance(state, ObserverState):
        raise TypeError(
            "Call adapt(observer, state, frames, dt, memory), on one from fit_observer."
        )
    if isinstance(frames, Signal):
        raise TypeError("frames must be an array, such as y.values[1:], with y.dt as dt.")
    frames, memory = as_array(frames, "frames"), as_array(memory, "memory")
    if memory.ndim or not (is_traced(memory) or memory > 0):
        raise ValueError(f"memory must be one positive number of seconds, not {memory}.")
    p = observer.projection.origin.shape[-1]
    if frames.size == p or frames.ndim == 0 or (frames.ndim == 1 and p > 1):
        frames = frames.reshape(1, -1)
    if frames.size == 0:
        raise ValueError("frames is empty. Pass one frame or more.")
    picture = (*frames.shape[1:], 1)[:3] if frames.ndim > 2 else None
    rows = frame_rows(observer, frames.reshape(len(frames), -1), picture, "frames")
    if np.shape(dt) not in ((), (len(frames),)):
        raise ValueError(f"dt must be a scalar, or the {len(frames)} intervals before the frames.")
    if u is not None and len(frames) == 1:
        u = as_array(u, "u").reshape(1, -1)
    u = input_rows(observer, u, len(frames))
    return _adapt(observer, state, rows, as_intervals(dt, len(frames) + 1), memory, u)


@jax.jit
def _adapt(
    observer: Observer, state: ObserverState, rows: Rows, dt: Array, memory: Array, u: Rows | None
) -> tuple:
    def step(state: ObserverState, sample: tuple) -> tuple[ObserverState, Array]:
        state = observer.advance(state, *sample)
        return state, observer.features(state)

    dt = jnp.broadcast_to(dt, len(rows.values))
    state, features = jax.lax.scan(
        step, state, (dt, observer.projection(rows), held_by(observer, u))
    )
    weight = -jnp.expm1(-dt.sum() / memory).astype(features.dtype)
    sample, reduction, spread = sample_of(len(dt), _MOST_ROWS), observer.reduction, observer.spread
    estimates = reduction(features)

    centred = features - reduction.mean
    centred *= _restraint(centred / reduction.scale, spread.total)
    scaled = centred[sample] / reduction.scale
    components, covariance = _follow(reduction.components, spread.components, scaled, weight)
    total = spread.total + weight * (jnp.sum(scaled**2) / len(scaled) - spread.total)
    reduction = dataclasses.replace(
        reduction,
        components=components,
        mean=reduction.mean + weight * centred.mean(axis=0),
        variance_ratio=jnp.diag(covariance) / nonzero(total),
    )
    observer = dataclasses.replace(
        observer, reduction=reduction, spread=spread._replace(components=covariance, total=total)
    )
    # A given B is the user's own, and a few channels are all kept.
    if observer.lighting is not None and rows.values.shape[1] > N_PATTERNS:
        observer = _follow_frames(observer, rows._replace(values=rows.values[sample]), weight)
    return observer, state, estimates


def _follow_frames(observer: Observer, rows: Rows, weight: Array) -> Observer:
    before, basis = observer.projection.origin, observer.projection.basis
    lighting, spread = observer.lighting, observer.spread
    assert lighting is not None
    centred = rows.less(before, lambda x: x)
    first = jnp.maximum(jnp.trace(spread.patterns), jnp.sum(centred**2, axis=1).min())
    pixels = jnp.where(spread.pixels > 0, spread.pixels, first)
    centred *= _restraint(centred, pixels)
    pixels += weight * (jnp.sum(centred**2) / len(centred) - pixels)
    # The last row sums the pixels. With no variance it takes no part, and is spared a copy.
    basis, covariance = _follow(basis, spread.patterns, centred, weight)
    origin = before + weight * centred.mean(axis=0)
    lighting = dataclasses.replace(
        lighting,
        scene=matmul(basis, origin)[:-1],
        per_sum=(lighting.per_sum > 0) / nonzero(origin.sum()),
    )
    return dataclasses.replace(
        observer,
        projection=Projection(origin, basis),
        lighting=lighting,
        spread=spread._replace(patterns=covariance, pixels=pixels),
    )


def _restraint(rows: Float[Array, "T n"], usual: Float[Array, ""]) -> Float[Array, "T 1"]:
    """The factors that bring outliers within `_MOST_SURPRISE` times the `usual` squared length."""
    size = jnp.sum(rows**2, axis=1, keepdims=True)
    # After a long freeze nothing is usual, and something must still be learnt.
    most = jnp.maximum(_MOST_SURPRISE * usual, 1e-4 * size)
    return jnp.sqrt(jnp.minimum(most / nonzero(size), 1))


def _follow(
    basis: Float[Array, "c n"],
    covariance: Float[Array, "k k"],
    rows: Float[Array, "T n"],
    weight: Float[Array, ""],
) -> tuple[Float[Array, "c n"], Float[Array, "k k"]]:
    """One step of incremental PCA on the first `k` rows of `basis`; any others stay.

    The past is `covariance` in that basis, and `rows` replace the share `weight` of it. Of all the
    bases of the new leading subspace, it takes the nearest to the old one (Procrustes).
    """
    k, c, eye = len(covariance), len(basis), np.eye(len(covariance), dtype=basis.dtype)
    across = matmul(rows, basis.T)[:, :k]
    gram = jnp.block([[matmul(basis, basis.T)[:k, :k], across.T], [across, matmul(rows, rows.T)]])
    # A floor under the variances keeps directions that nothing uses from being lost in rounding.
    values, turn = jnp.linalg.eigh(covariance)
    past = turn * jnp.sqrt((1 - weight) * jnp.maximum(values, 1e-5 * values[-1]))
    present = jnp.sqrt(weight / len(rows)) * np.eye(len(rows), dtype=basis.dtype)
    root = jax.scipy.linalg.block_diag(past.T, present)

    values, turn = jnp.linalg.eigh(matmul(matmul(root, gram), root.T))
    values = jnp.maximum(values[-k:], 1e-6 * values[-1])
    leading = matmul(turn[:, -k:].T, root) * jax.lax.rsqrt(nonzero(values))[:, None]
    # An SVD may never return from NaN.
    left, _, right = jnp.linalg.svd(
        jnp.nan_to_num(matmul(leading, gram[:, :k]), posinf=0, neginf=0)
    )
    align = matmul(left, right).T
    change = jnp.pad(matmul(align, leading).at[:, :k].add(-eye), ((0, c - k), (0, 0)))
    basis += matmul(jnp.pad(change[:, :k], ((0, 0), (0, c - k))), basis) + matmul(
        change[:, k:], rows
    )
    return basis, matmul(align * values, align.T)
