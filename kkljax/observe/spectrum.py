"""The power spectrum of a scene, and the pace of its motion."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kkljax.linalg import matmul, nonzero
from kkljax.observe.compress import Compressed
from kkljax.observe.lighting import light_directions
from kkljax.observe.records import Timeline

N_LIGHT = 2


class Spectrum(NamedTuple):
    """The first `N_LIGHT` channels are overall light; the rest are the scores without it."""

    channels: Float[Array, "T c"]
    plain: Float[Array, "F c"]  # power at `timeline.frequencies`
    windowed: Float[Array, "F c"]  # the same under a window, which keeps drift from leaking
    floor: Float[Array, " c"]  # the mean windowed power of the noise
    excess: Float[Array, "F c"]  # windowed power that noise cannot explain


class Pace(NamedTuple):
    """Rates in radians a second."""

    slowest: Float[Array, ""]  # the frequency with 5% of the power below it
    fundamental: Float[Array, ""]  # what an observer must outlast
    poles: Float[Array, ""]  # the size of its slowest pole


def measure_spectrum(frames: Compressed, timeline: Timeline) -> Spectrum:
    """The spectrum of the scores, in arbitrary units."""
    scores = timeline.centred(frames.scores[:, :-1])
    scores = scores / nonzero(jnp.abs(scores).max())
    directions = light_directions(frames.projection)
    light = matmul(scores, directions.T)
    channels = jnp.concatenate([light, scores - matmul(light, directions)], axis=1)
    window = (8 / 3) ** 0.5 * jnp.sin(np.pi * timeline.progress[:, None]) ** 2
    both = jnp.fft.rfft(jnp.stack([channels, channels * window]), axis=1)[:, 1:]
    plain, windowed = both.real**2 + both.imag**2
    # White noise spreads its power exponentially, so its highest peak is near log(size) means.
    floor = jnp.exp(jnp.log(windowed + 1e-30).mean(axis=0) + np.euler_gamma)
    excess = jnp.maximum(windowed - (np.log(windowed.size) + 5) * floor, 0)
    return Spectrum(channels, plain, windowed, floor, excess)


def measure_pace(spectrum: Spectrum, timeline: Timeline) -> Pace:
    """How long an observer of this motion should remember."""
    # A little light outweighs a small moving part, so it sets the pace only if nothing else does.
    weight = np.where(np.arange(len(spectrum.floor)) < N_LIGHT, 3e-3, 1).astype(np.float32)
    # Fewer than about four cycles in a recording look the same as drift.
    cycles = timeline.frequencies * timeline.duration / (2 * np.pi)
    power = jnp.sum((spectrum.excess + 1e-6 * spectrum.windowed) * weight, axis=1)
    below = jnp.cumsum(jnp.minimum(cycles / 6, 1) ** 6 * power)
    median, slowest = timeline.frequencies[jnp.sum(below < below[-1] * np.c_[[0.5, 0.05]], axis=1)]
    # Harmonics raise the median above the fundamental, and chaos has power far below it.
    # A rate under the last term would spend over a third of a recording on the burn-in.
    fundamental = jnp.stack([slowest, median / 6, 30 / timeline.duration]).max()

    # The distant past of a motion that repeats tells its phase. That of any other only takes
    # components away from the present.
    power = jnp.sum((spectrum.plain - spectrum.floor) * weight, axis=1) * (cycles > 1.5)
    correlation = jnp.fft.irfft(jnp.pad(power, (1, 0)))[: len(power)]
    correlation = correlation / nonzero(correlation[0])
    returned = jnp.arange(len(power)) >= jnp.argmax(correlation < 0.1)
    repeats = jnp.clip((jnp.max(correlation * returned) - 0.2) / 0.3, 0, 1)
    brisk = jnp.maximum(jnp.minimum(4 * median, 1 / timeline.interval), fundamental)
    return Pace(slowest, fundamental, fundamental**repeats * brisk ** (1 - repeats))
