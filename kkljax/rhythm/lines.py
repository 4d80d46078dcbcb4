"""The spectral lines of a signal, measured along a phase so that a wandering one stays sharp."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from kkljax.arrays import AnyArray
from kkljax.identify.regression import norms, span
from kkljax.linalg import matmul, nonzero

_TREND = 4


class Stretch(NamedTuple):
    """Samples of a recording, and a smooth phase at each."""

    x: Float[Array, "N r"]
    theta: Float[Array, " N"]

    @property
    def cycles(self) -> Float[Array, ""]:
        return (self.theta[-1] - self.theta[0]) / (2 * np.pi) * len(self.x) / (len(self.x) - 1)

    def bins(self, orders: Float[AnyArray, " L"]) -> Float[Array, " L"]:
        """Where sampling folds these multiples of the rate to, in cycles per stretch."""
        place = orders * self.cycles
        return jnp.abs(place - len(self.x) * jnp.round(place / len(self.x)))


class Lines(NamedTuple):
    """`x = 2 Re(sum of coefficients * exp(i * orders * theta))`, with a trend and noise."""

    coefficients: Complex[Array, "L r"]
    energy: Float[Array, "L r"]  # that each line adds to those before it
    floor: Float[Array, "L r"]  # what noise alone would add
    dof: Float[Array, " L"]  # of the floor


def measure_lines(stretch: Stretch, orders: Float[Array, " L"], kept: Bool[Array, " L"]) -> Lines:
    """The `kept` lines by least squares. The first few may swell and drift."""
    x, theta = stretch
    n, cycles = len(x), stretch.cycles
    time = (2 * jnp.arange(n, dtype=x.dtype) + 1) / n - 1
    taper = jnp.sqrt(1 - time**2)
    taper /= jnp.sqrt(jnp.mean(taper**2))
    angles = orders[:, None] * theta
    waves = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1) * kept[:, None, None]
    trend = jnp.stack([time**degree for degree in range(_TREND)])
    swells = waves[: min(max(n // 24, 1), 4)] * time
    columns = jnp.concatenate([trend, waves.reshape(-1, n), swells.reshape(-1, n)]) * taper
    fitted = span(columns, norms(columns))
    z, residual = fitted.split(x.T * taper)
    own = slice(_TREND, _TREND + 2 * len(orders))
    cosine, sine = matmul(z, fitted.mix)[:, own].T.reshape(-1, 2, len(z)).swapaxes(0, 1)
    energy = jnp.sum(z[:, own].T.reshape(-1, 2, len(z)) ** 2, axis=1)

    # Sizes are averaged rather than powers, so that a line left in the residual counts little.
    size = jnp.abs(jnp.fft.rfft(residual)).T * (2 / n) ** 0.5
    bins, place = np.arange(len(size), dtype=x.dtype), stretch.bins(orders)[:, None]
    reach = jnp.maximum(jnp.minimum(place, cycles), 8)
    sides = jnp.stack(
        [
            (bins >= jnp.maximum(place - reach / 2, place / 2)) & (bins < place),
            (bins >= place) & (bins <= place + reach),
        ]
    ).astype(x.dtype)
    # The fit has emptied part of each bin, and the whole of those at its lines.
    taken = jnp.sum(jnp.abs(jnp.fft.rfft(fitted.q)) ** 2, axis=0) / n
    left = jnp.sqrt(jnp.maximum(1 - taken, 0))
    # Drift leaves more at a line than above it.
    tilt = jnp.sqrt(jnp.clip(bins / nonzero(place), 1, 4))
    means = matmul(sides * tilt, size) / jnp.maximum(matmul(sides, left), 0.5)[..., None]
    # Beside a slope or an edge of the spectrum, only the higher side tells a peak.
    floor = 4 / np.pi * means.max(axis=0) ** 2
    floor += (30 * jnp.finfo(x.dtype).eps) ** 2 * nonzero(jnp.sum(x**2, axis=0))
    return Lines((cosine - 1j * sine) / 2, energy, floor, 2 * matmul(sides.sum(axis=0), left**2))
