"""Whether a scene shows anything but noise and lighting."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.linalg import cholesky, matmul, nonzero
from kkljax.observe.compress import N_PATTERNS, Compressed, Rows
from kkljax.observe.lighting import is_picture
from kkljax.observe.spectrum import N_LIGHT, Spectrum


def is_still(probes: Rows, frames: Compressed, spectrum: Spectrum) -> Bool[Array, ""]:
    """Whether nothing moves, given a few whole frames, all of them compressed, and the spectrum."""
    variance = spectrum.plain.sum(axis=0)
    patterns = variance[N_LIGHT:]
    moves = _has_memory(spectrum.channels)
    if len(frames.scores) < 64 and len(patterns) >= 15:
        # A short clip may not prove a memory, but noise gives all patterns similar variance.
        moves |= variance > 30 * jnp.median(patterns)
    # Taking the light out of a pattern leaves a trace of it, far below the noise.
    trace = jnp.maximum(0.05 * jnp.sort(patterns)[:3].max(), 3e-6 * variance.max())
    trace = variance <= jnp.where(
        is_picture(frames.projection.origin), trace, 1e-14 * variance.max()
    )
    moves &= ~trace & ~((np.arange(len(variance)) < N_LIGHT) & _drifts(spectrum))
    if probes.values.dtype.kind not in "iu" or len(patterns) < N_PATTERNS:
        return ~moves.any()
    # A codec gives noise a memory too: a faint one, in most patterns alike.
    alike = (jnp.mean(moves | trace) > 0.5) | (patterns.max() < 2 * jnp.median(patterns))
    return ~moves.any() | (alike & _is_faint(probes, frames) & ~_flows(spectrum))


def _has_memory(x: Float[Array, "T c"]) -> Bool[Array, " c"]:
    """Whether a channel's past predicts it, by far more than chance lets white noise."""
    order = min(8, max(2, len(x) // 10))
    n = len(x) - order
    lagged = jnp.stack([x[lag : lag + n].T for lag in range(order + 1)], axis=1)
    gram = matmul(lagged, lagged.mT)
    gram = gram / nonzero(gram[:, -1:, -1:]) + 1e-5 * jnp.eye(order + 1, dtype=x.dtype)
    unexplained = cholesky(gram)[:, -1, -1] ** 2
    # The likelihood ratio of an autoregression, which is chi-squared for white noise. The
    # threshold is near its 1e-8 quantile.
    return -(n - order) * jnp.log(unexplained) > 32 + 2.7 * order


def _drifts(spectrum: Spectrum) -> Bool[Array, " c"]:
    """Whether a channel is mostly slow, with no more fast power than a step or a random walk."""
    cycles = np.arange(1, len(spectrum.plain) + 1, dtype=np.float32)[:, None]
    total = spectrum.windowed.sum(axis=0)
    slow = spectrum.windowed[:2].sum(axis=0) > 0.4 * total
    return slow & (jnp.max(spectrum.excess * cycles**2, axis=0) < 10 * total)


def _flows(spectrum: Spectrum) -> Bool[Array, ""]:
    """Whether the scene goes to and fro, smoothly or in a rhythm.

    A codec's noise jumps at key frames, or wanders in many patterns that hardly turn back.
    """
    leading, variance = spectrum.channels[:, : N_LIGHT + 4], spectrum.plain.sum(axis=0)
    steps = jnp.sum(jnp.diff(leading, axis=0) ** 2, axis=1)
    jumps = jnp.mean(steps**2) > 8 * jnp.mean(steps) ** 2
    smooth = steps.sum() < 0.3 * jnp.sum(leading**2)
    turning = spectrum.plain[3:]  # four cycles or more
    stands_out = turning.sum(axis=0) > jnp.maximum(0.5 * variance.max(), 10 * jnp.median(variance))
    lines = turning.sum(axis=1)
    rhythm = jnp.max(lines[:-2] + lines[1:-1] + lines[2:]) > 0.2 * variance.sum()
    return ((smooth & stands_out.any()) | rhythm) & ~jumps


def _is_faint(probes: Rows, frames: Compressed) -> Bool[Array, ""]:
    """Whether a picture changes by no more than a codec or the sensor would make it."""
    n_frames, p, mean = len(frames.scores), probes.values.shape[1], frames.projection.origin
    spread = frames.scores[:, :-1].std(axis=0)
    noise = spread.min() / (1 + (p / n_frames) ** 0.5)  # by Marchenko and Pastur's law
    # One grey level, had the picture 8 bits.
    level = 1 if probes.values.dtype.itemsize == 1 else jnp.maximum(1, mean.mean() / 128)
    # A broad change shows where the leading patterns are strong, and a small object in every frame.
    broad = jnp.max(jnp.sqrt(jnp.sum(frames.projection.basis[:4] ** 4, axis=1)) * spread[:4])
    local = jax.lax.map(
        lambda row: jnp.abs(Rows(row, probes.removed).less(mean, lambda x: x)).max(), probes.values
    ).min()
    faint = (broad < jnp.maximum(6 * level, noise)) & (local < jnp.maximum(40 * level, 7 * noise))
    return is_picture(mean) & faint
