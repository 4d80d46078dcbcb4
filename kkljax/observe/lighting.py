"""Undo slow changes of lighting, and keep fast ones: they may be the plant's."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from kkljax.linalg import matmul, nonzero, orthonormal_rows, whitening
from kkljax.observe import filters
from kkljax.observe.compress import Compressed, Projection

_FEWEST_PIXELS = 16
CORNER,TH,AL=1/3,.3,1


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
        return self(scores, filters.run(self.pole, scores[:, -1:], dt))


def is_picture(mean: Float[Array, " p"]) -> Bool[Array, ""]:
    """Whether channels with this mean could be light: many, and positive."""
    return (len(mean) >= _FEWEST_PIXELS) & (mean.sum() > 0.9 * jnp.abs(mean).sum())


def light_directions(projection: Projection) -> Float[Array, "2 r"]:
    """What a gain and an offset of all pixels look like in scores. Zero if it is no picture."""
    mean = projection.origin
    if len(mean) < _FEWEST_PIXELS:
        return jnp.zeros((2, len(projection.basis) - 1), mean.dtype)
    directions = orthonormal_rows(jnp.stack([mean, jnp.ones_like(mean)]))
    return is_picture(mean) * matmul(directions, projection.basis.T)[:, :-1]


def fit_lighting(frames: Compressed, rate: Array, dt: Array, used: Bool[Array, " T"]) -> Lighting:
    """Treat as lighting what changes well below `rate`, in radians a second."""
    mean, basis = frames.projection.origin, frames.projection.basis
    picture, eye = is_picture(mean), jnp.eye(len(basis) - 1, dtype=mean.dtype)
    pole = -rate[None] * CORNER * complex(np.exp(-0.25j * np.pi))
    plain = Lighting(pole, picture / nonzero(mean.sum()), matmul(basis, mean)[:-1], eye)
    if len(mean) < _FEWEST_PIXELS:
        return plain

    # Shadows, offsets and a creeping camera are no gain. They show as directions with little of
    # their variance in fast changes, and each direction is scaled by that share.
    scores = plain.run(frames.scores, dt)
    fast = (scores - _trend(pole, filters.run(pole, scores, dt))) * used[:, None]
    scores = (scores - jnp.mean(scores, axis=0, where=used[:, None])) * used[:, None]
    size = jnp.sqrt(nonzero(jnp.sum(scores**2, axis=0)))
    size = jnp.maximum(size, 1e-4 * size.max())
    scores, fast = scores / size, fast / size
    gram = matmul(scores.T, scores) + 1e-5 * eye
    white = whitening(gram, 0)
    share, turn = jnp.linalg.eigh(matmul(matmul(white, matmul(fast.T, fast) + 1e-5 * eye), white.T))
    cut = 1 - jnp.clip(share / TH, 0, 1) ** AL
    drift = matmul(turn.T, white)
    mix = eye - picture * size[:, None] * matmul(matmul(gram, drift.T) * cut, drift) / size
    return eqx.tree_at(lambda lighting: lighting.mix, plain, mix)


def _trend(pole: Complex[Array, " 1"], z: Array) -> Array:
    """The output of a second-order low-pass that follows a ramp without lag."""
    return -(pole**2 * z).imag / pole.imag
