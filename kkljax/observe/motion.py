"""How fast a scene moves, and whether it moves at all."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.linalg import matmul, nonzero
from kkljax.observe.compress import N_PATTERNS, Compressed, Rows
from kkljax.observe.lighting import is_picture, light_directions
from kkljax.observe.records import Timeline


class Motion(NamedTuple):
    """Frequencies are in radians a second, of the power that stands above the noise."""

    median: Float[Array, ""]
    slowest: Float[Array, ""]  # with 5% of the power below it
    still: Bool[Array, ""]


def measure_motion(rows: Rows, frames: Compressed, timeline: Timeline) -> Motion:
    """The motion in `frames`, which are the compressed `rows`."""
    frames = jax.lax.stop_gradient(frames)
    scores = timeline.centred(frames.scores[:, :-1])
    scores = scores / nonzero(jnp.abs(scores).max())
    directions = light_directions(frames.projection)
    light = matmul(scores, directions.T)
    channels = jnp.concatenate([light, scores - matmul(light, directions)], axis=1)
    is_light = np.arange(channels.shape[1]) < len(directions)

    window = jnp.sin(np.pi * timeline.progress[:, None]) ** 2
    power = jnp.abs(jnp.fft.rfft(channels * window, axis=0)[1:]) ** 2
    # White noise spreads its power exponentially, so its highest peak is near log(size) means.
    floor = jnp.exp(jnp.log(power + 1e-30).mean(axis=0) + np.euler_gamma)
    excess = jnp.maximum(power - (np.log(power.size) + 5) * floor, 0)
    # Fewer than about four cycles in a recording look the same as drift.
    cycles = timeline.frequencies[:, None] * timeline.duration / (2 * np.pi)
    weighted = jnp.minimum(cycles / 6, 1) ** 6 * (excess + 1e-6 * power)
    # A little light outweighs a small moving part, so it sets the pace only if nothing else does.
    below = jnp.cumsum(jnp.sum(weighted * np.where(is_light, 3e-3, 1), axis=1))
    median, slowest = timeline.frequencies[jnp.sum(below < below[-1] * np.c_[[0.5, 0.05]], axis=1)]

    variance, whole = jnp.sum(channels**2, axis=0), jnp.sum(scores**2, axis=0)
    rounding = variance <= jnp.maximum(0.1 * whole.min(), 1e-6 * whole.max())
    drifts = is_light & (weighted.sum(axis=0) < 5e-3 * power.sum(axis=0))
    moves = _has_memory(channels) & ~rounding & ~drifts
    still = ~moves.any()
    if rows.values.dtype.kind in "iu" and len(whole) == N_PATTERNS:
        # A codec gives noise a memory too: a faint one, in most patterns alike, without a rhythm.
        alike = (jnp.mean(moves | rounding) > 0.5) | (whole.max() < 2 * whole.min())
        still |= _is_faint(rows, frames) & alike & ~_has_rhythm(scores, cycles >= 4)
    return Motion(median, slowest, still)


def _has_memory(x: Float[Array, "T c"]) -> Bool[Array, " c"]:
    """Whether a channel's past predicts it, by a margin that white noise reaches once in 1e8."""
    order = min(8, max(2, len(x) // 10))
    n = len(x) - order
    lagged = jnp.stack([x[lag : lag + n].T for lag in range(order + 1)], axis=1)
    gram = matmul(lagged, lagged.mT)
    gram = gram / nonzero(gram[:, -1:, -1:]) + 1e-5 * jnp.eye(order + 1, dtype=x.dtype)
    unexplained = jnp.linalg.cholesky(gram)[:, -1, -1] ** 2
    # The likelihood ratio of an autoregression, which is chi-squared for white noise.
    return -(n - order) * jnp.log(unexplained) > 32 + 2.7 * order


def _has_rhythm(x: Float[Array, "T c"], counts: Bool[Array, "T//2 1"]) -> Bool[Array, ""]:
    """Whether one frequency that `counts` holds a fifth of the power, not due to key frames."""
    power = jnp.sum(jnp.abs(jnp.fft.rfft(x, axis=0)[1:]) ** 2, axis=1, keepdims=True)
    lines = power * counts
    steps = jnp.sum(jnp.diff(x, axis=0) ** 2, axis=1)
    jumps = jnp.mean(steps**2) > 5 * jnp.mean(steps) ** 2
    return (jnp.max(lines[:-2] + lines[1:-1] + lines[2:]) > 0.2 * power.sum()) & ~jumps


def _is_faint(rows: Rows, frames: Compressed) -> Bool[Array, ""]:
    """Whether no pixel of a picture changes by more than a codec or the sensor would make it."""
    (n_frames, p), mean = rows.values.shape, frames.projection.origin
    spread = frames.scores[:, :-1].std(axis=0)
    noise = spread.min() / (1 + (p / n_frames) ** 0.5)  # by Marchenko and Pastur's law
    level = jnp.maximum(1, mean.mean() / 128)  # one grey level, had the picture 8 bits
    # A broad change shows in the leading patterns, and a small wandering object in any frame.
    broad = jnp.max(jnp.abs(frames.projection.basis[:4]) * spread[:4, None])
    origin = mean if rows.removed is None else mean - rows.removed
    local = jnp.abs(rows.values[:: n_frames // 8] - origin).max()
    faint = (broad < jnp.maximum(4 * level, noise)) & (local < jnp.maximum(40 * level, 7 * noise))
    return is_picture(mean) & faint
