"""Undo slow changes of lighting, and keep fast ones: they may be the plant's."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from kkljax.linalg import matmul, nonzero, whitening
from kkljax.observe.compress import Compressed, Projection
from kkljax.observe.records import Timeline
from kkljax.observe.scan import run_filters

_FEWEST_PIXELS = 16

# A second-order low-pass with damping 0.8, as a multiple of its corner frequency.
_LOW_PASS = -0.8 + 0.6j


class Lighting(eqx.Module):
    """Divides a frame by the trend of its brightness, then shrinks what still drifts."""

    pole: Complex[Array, " 1"]  # of the filter that follows the trend
    per_sum: Float[Array, ""]  # the change of gain per unit of summed pixels; 0 leaves it alone
    scene: Float[Array, " r"]  # the mean frame, in scores
    mix: Float[Array, "n r"]

    def __call__(
        self, scores: Float[Array, "*T r+1"], z: Complex[Array, "*T 1"]
    ) -> Float[Array, "*T n"]:
        """The corrected scores, given the state `z` of the filter on their last channel."""
        excess = jnp.maximum(self.per_sum * _trend(self.pole, z), -0.9)
        return matmul((scores[..., :-1] - excess * self.scene) / (1 + excess), self.mix.T)

    def run(self, scores: Float[Array, "T r+1"], dt: Array) -> Float[Array, "T n"]:
        """The corrected scores of a whole recording."""
        return self(scores, run_filters(self.pole, scores[:, -1:], dt))


def is_picture(mean: Float[Array, " p"]) -> Bool[Array, ""]:
    """Whether channels with this mean could be light: many, and positive."""
    return (len(mean) >= _FEWEST_PIXELS) & (mean.sum() > 0.9 * jnp.abs(mean).sum())


def light_directions(projection: Projection) -> Float[Array, "2 r"]:
    """Orthonormal pixel patterns that span gain and offset, as scores. Zero if it is no picture."""
    mean = projection.origin
    directions = jnp.stack([jnp.ones_like(mean), mean - mean.mean()])
    length = jnp.sqrt(nonzero(jnp.sum(directions**2, axis=1, keepdims=True)))
    return is_picture(mean) / length * matmul(projection.basis, directions.T)[:-1].T


def fit_lighting(
    frames: Compressed, timeline: Timeline, used: Bool[Array, " T"], rate: Array, slowest: Array
) -> tuple[Lighting, Float[Array, "T r"]]:
    """The correction for a plant whose motion lies above `slowest`, and the corrected scores."""
    mean, basis = frames.projection.origin, frames.projection.basis
    picture, eye = is_picture(mean), jnp.eye(len(basis) - 1, dtype=mean.dtype)
    per_sum = (picture & ~_plant_sets_brightness(frames, timeline, rate)) / nonzero(mean.sum())
    lighting = Lighting(rate[None] / 2 * _LOW_PASS, per_sum, matmul(basis, mean)[:-1], eye)
    if len(mean) < _FEWEST_PIXELS:
        return lighting, frames.scores[:, :-1]
    dt = jnp.asarray(timeline.dt)
    scores = lighting.run(frames.scores, dt)
    # Overall light drifts if it is slower than the plant. Anything else may be a slow part of the
    # plant, unless the recording holds too few of its cycles to tell.
    directions = light_directions(frames.projection)
    highest = np.repeat(np.array([np.inf, 6 * np.pi], np.float32), [2, len(eye)])
    corners = jnp.minimum(slowest / 3, highest / timeline.duration)
    both = jnp.concatenate([matmul(scores, directions.T), scores], axis=1)
    light, slow = jnp.split(
        _trend(corners * _LOW_PASS, run_filters(corners * _LOW_PASS, both, dt)), [2], axis=1
    )
    fast = scores - slow - matmul(light - matmul(slow, directions.T), directions)
    mix = jnp.where(picture, _shrink_drift(*jax.lax.stop_gradient((scores, fast)), used), eye)
    return dataclasses.replace(lighting, mix=mix), matmul(scores, mix.T)


def _plant_sets_brightness(frames: Compressed, timeline: Timeline, rate: Array) -> Bool[Array, ""]:
    """Whether brightness is much of the signal and hardly drifts, so is better left alone."""
    total = frames.scores[:, -1] / len(frames.projection.origin) ** 0.5
    power = jnp.abs(jnp.fft.rfft(total)[1:]) ** 2
    slow = jnp.sum(power, where=timeline.frequencies < rate / 3)
    return (slow < 0.15 * power.sum()) & (total.var() > 0.1 * frames.scores[:, :-1].var(0).sum())


def _shrink_drift(
    scores: Float[Array, "T r"], fast: Float[Array, "T r"], used: Bool[Array, " T"]
) -> Float[Array, "r r"]:
    """Shrink each direction that has under 30% of its variance in `fast`, in step with its share.

    Shadows, offsets and a creeping camera are no gain, and show as such directions.
    """
    eye = jnp.eye(scores.shape[1], dtype=scores.dtype)
    scores = (scores - jnp.mean(scores, axis=0, where=used[:, None])) * used[:, None]
    size = jnp.sqrt(jnp.sum(scores**2, axis=0))
    size = nonzero(jnp.maximum(size, 1e-4 * size.max()))
    whole, fast = (
        matmul(x.T, x) + 1e-5 * eye for x in (scores / size, fast * used[:, None] / size)
    )
    white = whitening(whole, 0)
    share, turn = jnp.linalg.eigh(matmul(matmul(white, fast), white.T))
    drifts, cut = matmul(turn.T, white), 1 - jnp.clip(share / 0.3, 0, 1)
    return eye - size[:, None] * matmul(matmul(whole, drifts.T) * cut, drifts) / size


def _trend(pole: Complex[Array, " c"], z: Array) -> Array:
    """The output of a second-order low-pass that follows a ramp without lag."""
    return -(pole**2 * z).imag / pole.imag
