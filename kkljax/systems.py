"""Plants to try an observer on, and cameras to film them with."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

State = Float[Array, " n"]


def oregonator(x: State) -> State:
    """The Belousov-Zhabotinsky reaction with Weeks and Tang's constants. Its period is 7.3774."""
    epsilon, delta, f, q = 3.6e-2, 1.2e-4, 1.0, 2.4e-4
    x1, x2, x3 = x
    return jnp.stack(
        [
            (q * x2 - x1 * x2 + x1 * (1 - x1)) / epsilon,
            (-q * x2 - x1 * x2 + f * x3) / delta,
            x1 - x3,
        ]
    )


def pendulum(x: State) -> State:
    """Angle and angular velocity of a lightly damped pendulum one metre long."""
    return jnp.stack([x[1], -9.81 * jnp.sin(x[0]) - 0.02 * x[1]])


def van_der_pol(x: State) -> State:
    """Van der Pol's oscillator with mu = 1."""
    return jnp.stack([x[1], (1 - x[0] ** 2) * x[1] - x[0]])


def lorenz(x: State) -> State:
    """Lorenz's chaotic flow with sigma = 10, rho = 28 and beta = 8/3."""
    return jnp.stack([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])


def film_flask(
    level: Float[np.ndarray, " T"], size: int, noise: float, rng: np.random.Generator
) -> UInt8[np.ndarray, "T size size 3"]:
    """A round flask that turns from red to blue as `level` goes from 0 to 1."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    depth = np.sqrt(np.clip(1 - (x**2 + y**2) / 0.7, 0, 1))[..., None]
    # Beer and Lambert's law: the absorbance is linear in the mix, and the colour is not.
    absorbance = np.outer(1 - level, [0.2, 1.5, 1.8]) + np.outer(level, [1.6, 0.7, 0.2])
    return _expose(200 * np.exp(-depth * absorbance[:, None, None]), noise, rng)


def film_spot(
    level: Float[np.ndarray, " T"], size: int, noise: float, rng: np.random.Generator
) -> UInt8[np.ndarray, "T size size 3"]:
    """A spot that crosses the picture from left to right as `level` goes from 0 to 1."""
    y, x = np.mgrid[0 : 1 : size * 1j, 0 : 1 : size * 1j]
    spot = np.exp(-((x - 0.15 - 0.7 * level[:, None, None]) ** 2 + (y - 0.5) ** 2) / 0.15**2)
    return _expose(90 + spot[..., None] * [110, 30, -50], noise, rng)


def _expose(light: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
    return (light + rng.normal(0, noise, light.shape)).round().clip(0, 255).astype(np.uint8)
