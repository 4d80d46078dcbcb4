"""How fast a scene moves, and whether it moves at all."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.linalg import matmul, nonzero
from kkljax.observe.compress import Compressed
from kkljax.observe.lighting import light_directions
from kkljax.observe.records import Timeline


class Motion(NamedTuple):
    median: Float[Array, ""]  # the median frequency of the power, in radians a second
    slowest: Float[Array, ""]  # the frequency with 5% of the power below it
    still: Bool[Array, ""]


def measure_motion(frames: Compressed, timeline: Timeline) -> Motion:
    """The median frequency of the power above the noise, and whether there is any."""
    frames = jax.lax.stop_gradient(frames)
    scores = timeline.centred(frames.scores[:, :-1])
    scores = scores / nonzero(jnp.abs(scores).max())
    directions = light_directions(frames.projection)
    light = matmul(scores, directions.T)
    channels = jnp.concatenate([light, scores - matmul(light, directions)], axis=1)
    is_light = np.arange(channels.shape[1]) < 2

    window = jnp.sin(np.pi * timeline.progress[:, None]) ** 2
    power = jnp.abs(jnp.fft.rfft(channels * window, axis=0)[1:]) ** 2
    frequency = timeline.frequencies
    # White noise spreads its power exponentially, so its highest peak is near log(size) means.
    floor = jnp.exp(jnp.log(power + 1e-30).mean(axis=0) + np.euler_gamma)
    excess = jnp.maximum(power - (np.log(power.size) + 5) * floor, 0)
    # Fewer than about four cycles in a recording look the same as drift.
    cycles = frequency * timeline.duration / (2 * np.pi)
    weighted = jnp.minimum(cycles[:, None] / 6, 1) ** 6 * (excess + 1e-6 * power)
    # A little light outweighs a small moving part, so it sets the rate only if nothing else does.
    cumulative = jnp.cumsum(jnp.sum(weighted * np.where(is_light, 3e-3, 1), axis=1))
    median, slowest = (
        frequency[jnp.argmax(cumulative >= share * cumulative[-1])].astype(scores.dtype)
        for share in (0.5, 0.05)
    )

    variance, whole = jnp.sum(channels**2, axis=0), jnp.sum(scores**2, axis=0)
    real = variance > jnp.maximum(0.1 * whole.min(), 1e-9 * whole.max())
    drifts = is_light & (weighted.sum(axis=0) < 5e-3 * power.sum(axis=0))
    moves = jnp.any(real & ~drifts & _has_memory(channels))
    return Motion(median, slowest, ~moves)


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
