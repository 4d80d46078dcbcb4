"""Linear filters that each pass one harmonic of a rhythm without delay, and stop the others."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from kkljax.linalg import matmul
from kkljax.observe.features import Filters, gramian
from kkljax.observe.filters import hold_weights

# Poles half a harmonic apart can shape any response that lasts two cycles.
_PLACES = np.arange(16, dtype=np.float32) / 2

# The error that counts as much as a response which lingers.
_HASTE = 0.01


def tuned_filters(
    lines: Float[Array, "K 2*J+1"],
    noise: Float[Array, " K"],
    detuning: Float[Array, ""],
    damping: Float[Array, ""],
    rate: Float[Array, ""],
    dt: Float[Array, ""],
) -> Filters:
    """A bank whose features are the real, then the imaginary outputs of K complex filters.

    Args:
        lines: for the channel of each harmonic, the sizes of harmonics -J to J beside its own.
        noise: the variance that noise gives each channel's mean over one cycle.
        detuning: the share by which the rhythm may run faster or slower.
        damping: of the poles, as a share of the `rate` of the rhythm in rad/s.
    """
    count, highest = len(lines), lines.shape[1] // 2
    poles, step = -damping + 1j * _PLACES, rate * dt  # with time in radians of the rhythm
    orders = np.arange(-highest, highest + 1, dtype=np.float32)
    shifts = np.array([[0], [-1], [1]], np.float32) * np.maximum(abs(orders), 1)
    response = _response(poles, (detuning * shifts + orders).ravel(), step)
    # A waveform may change, so no harmonic is taken for absent. Order 0 is offset and drift.
    sampled = jnp.abs(orders) * step < np.pi
    lines = jnp.where(orders == 0, 2, jnp.maximum(lines, 0.1 * sampled / np.maximum(orders**2, 1)))
    weights = lines[:, None] * (1 + 9 * ((shifts == 0) & sampled))
    weights *= 1 + 30 * ((orders == 0) & (shifts == 0))
    wanted = jnp.tile(orders, 3) == np.arange(1, count + 1)[:, None]

    def design(weight: Array, wanted: Array, noise: Array) -> Array:
        cost = noise * gramian(poles) + _HASTE**2 * gramian(poles + 0.6 * damping)
        cost = np.pi * (cost + 1e-5 * jnp.max(cost) * np.eye(len(cost), dtype=cost.dtype))
        rows = jnp.concatenate([response * weight[:, None], jnp.linalg.cholesky(cost).T])
        q, r = jnp.linalg.qr(rows)
        aim = matmul(wanted * weight, q[: len(weight)].conj())
        return jax.scipy.linalg.solve_triangular(r, aim)

    readout = rate * jax.vmap(design)(weights.reshape(count, -1), wanted, noise)
    return Filters(rate * poles, jnp.concatenate([readout.real, readout.imag]))


def _response(poles: Complex[Array, " m"], rates: Array, dt: Array) -> Complex[Array, "F 2*m"]:
    """Of the real and the imaginary parts of the filters, to samples of exp(i * rates * t)."""
    both = jnp.concatenate([poles, poles.conj()])
    step, ramp = hold_weights(both, dt)
    change = 2j * jnp.sin(rates * dt / 2)[:, None] * jnp.exp(0.5j * rates * dt)[:, None]
    own, mirrored = jnp.split((step + ramp * change) / (change - both * step), 2, axis=1)
    return jnp.concatenate([(own + mirrored) / 2, (own - mirrored) / 2j], axis=1)
