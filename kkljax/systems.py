"""Plants to try the methods on, as `plant(t, x, u)`, and cameras to film them with."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

Time = Float[Array, ""]
State = Float[Array, " n"]
Input = Float[Array, " m"]


def oregonator(t: Time, x: State, u: Input) -> State:
    """The Belousov-Zhabotinsky reaction with Weeks and Tang's constants. Its period is 7.3774.

    An input is light, which makes bromide, x2.
    """
    epsilon, delta, f, q = 3.6e-2, 1.2e-4, 1.0, 2.4e-4
    x1, x2, x3 = x
    return jnp.stack(
        [
            (q * x2 - x1 * x2 + x1 * (1 - x1)) / epsilon,
            (-q * x2 - x1 * x2 + f * x3 + jnp.sum(u)) / delta,
            x1 - x3,
        ]
    )


def pendulum(t: Time, x: State, u: Input) -> State:
    """Angle and angular velocity of a lightly damped pendulum one metre long. u is a torque."""
    return jnp.stack([x[1], -9.81 * jnp.sin(x[0]) - 0.02 * x[1] + jnp.sum(u)])


def van_der_pol(t: Time, x: State, u: Input) -> State:
    """Van der Pol's oscillator with mu = 1."""
    return jnp.stack([x[1], (1 - x[0] ** 2) * x[1] - x[0]])


def stuart_landau(t: Time, x: State, u: Input, shear: float = 1.0, pull: float = 1.0) -> State:
    """The unit circle, once a second. The radius relaxes at `2 pull`, and u pushes x1.

    At the angle a, its phase response is `-sin(a) - shear cos(a)`.
    """
    lack = pull * (1 - x[0] ** 2 - x[1] ** 2)
    rate = 2 * np.pi + shear * lack
    return jnp.stack([lack * x[0] - rate * x[1] + jnp.sum(u), lack * x[1] + rate * x[0]])


def lorenz(t: Time, x: State, u: Input) -> State:
    """Lorenz's chaotic flow with sigma = 10, rho = 28 and beta = 8/3."""
    return jnp.stack([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])


def linear(t: Time, x: State, u: Input) -> State:
    """Narayanan, Miao and Li's unstable linear plant, with B = (2, 1; 0.6, 1)."""
    return jnp.stack([x[0] + 4 * x[1] + 2 * u[0] + u[1], 5 * x[0] - x[1] + 0.6 * u[0] + u[1]])


def bloch(t: Time, x: State, u: Input) -> State:
    """Their spin on the unit sphere, which precesses at 1.4 and turns by 0.6 of each input."""
    a, b = 0.6 * u
    return jnp.stack([-1.4 * x[1] + a * x[2], 1.4 * x[0] - b * x[2], b * x[1] - a * x[0]])


def phase_response(theta: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The g of `phase_model`."""
    return -jnp.sin(theta) * jnp.exp(3 * (jnp.cos(theta - 0.9 * np.pi) - 1))


def phase_model(t: Time, x: State, u: Input) -> State:
    """Their oscillator's phase, whose frequency is 0.1 t."""
    return 0.1 * t + phase_response(x) * u


def hodgkin_huxley(t: Time, x: State, u: Input, capacitance: float = 1.0) -> State:
    """The squid axon: voltage in mV (rest is -65) and the gates n, m and h.

    Time is in ms, the current u in uA/cm^2, and the capacitance in uF/cm^2.
    """
    v, n, m, h = x

    def ramp(z: Array) -> Array:  # z / (1 - exp(-z)), which is 1 at zero
        safe = jnp.where(jnp.abs(z) < 1e-6, 1, z)
        return jnp.where(jnp.abs(z) < 1e-6, 1 + z / 2, -safe / jnp.expm1(-safe))

    opening = [0.1 * ramp((v + 55) / 10), ramp((v + 40) / 10), 0.07 * jnp.exp(-(v + 65) / 20)]
    closing = [
        0.125 * jnp.exp(-(v + 65) / 80),
        4 * jnp.exp(-(v + 65) / 18),
        1 / (1 + jnp.exp(-(v + 35) / 10)),
    ]
    gates = [a * (1 - gate) - b * gate for a, b, gate in zip(opening, closing, x[1:], strict=True)]
    ionic = 36 * n**4 * (v + 77) + 120 * m**3 * h * (v - 50) + 0.3 * (v + 54.387)
    return jnp.stack([(u[0] - ionic) / capacitance, *gates])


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
