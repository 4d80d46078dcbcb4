"""An observer's filters, and the mix of their states that PCA sees."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Inexact, PRNGKeyArray

from kkljax import lapack
from kkljax.linalg import matmul, nonzero, whitening
from kkljax.observe import filters
from kkljax.observe.scan import run_filters


class Filters(eqx.Module):
    """Each input through its own pole or, given a `blend` of the results, through every pole."""

    poles: Inexact[Array, " m"]
    blend: Float[Array, "2*m 2*m"] | None

    @property
    def grid(self) -> Inexact[Array, "m *one"]:
        """The poles, shaped to broadcast against the inputs at one sample."""
        return self.poles if self.blend is None else self.poles[:, None]

    def pieces(self, v: Inexact[Array, "T n"]) -> tuple[int, int]:
        """The number and the length of the pieces that bound the memory of the states."""
        width = math.prod(jnp.broadcast_shapes(self.grid.shape, v.shape[1:]))
        count = -(-len(v) // max(8192, 2**21 // width))
        return count, -(-len(v) // count)

    def run(self, v: Inexact[Array, "T n"], dt: Array, keep: Callable[[Array], Array]) -> Array:
        """What `keep` makes of the states in each piece of a recording, end to end.

        The last piece is padded, so the result may have a few rows to spare.
        """
        poles = jnp.where(filters.is_stable(self.poles, dt), self.grid, jnp.nan)
        count, length = self.pieces(v)
        if count == 1:
            return keep(run_filters(poles, v, dt))
        # Each piece starts at the last sample of the one before.
        padding = 1, count * length - len(v)
        v, dt = jnp.pad(v, (padding, (0, 0)), "edge"), jnp.pad(dt, padding) if dt.ndim else dt

        def piece(z0: Array, first: Array) -> tuple[Array, Array]:
            steps = jax.lax.dynamic_slice_in_dim(dt, first, length) if dt.ndim else dt
            z = run_filters(poles, jax.lax.dynamic_slice_in_dim(v, first, length + 1), steps, z0=z0)
            return z[-1], keep(z[1:])

        kept = jax.lax.scan(piece, filters.start(poles, v[0]).z, length * jnp.arange(count))[1]
        return kept.reshape(-1, *kept.shape[2:])

    def features(self, z: Inexact[Array, "..."]) -> Float[Array, "*T n_z"]:
        """The real features of the states at one sample or many."""
        if self.blend is None:
            return filters.as_real(z)
        return matmul(filters.as_real(z.mT), self.blend.T).reshape(*z.shape[:-2], -1)

    def impulse_response(self, readout: Float[np.ndarray, " n_z"]) -> Inexact[np.ndarray, "12 n"]:
        """`readout @ features` after an impulse on each input, as samples that keep its energy."""
        poles = np.asarray(self.poles)
        if self.blend is not None:
            readout = readout.reshape(-1, len(self.blend)) @ np.asarray(self.blend)
        if np.iscomplexobj(poles):
            readout = readout[..., : len(poles)] - 1j * readout[..., len(poles) :]
        lags = np.geomspace(0.1 / np.abs(poles).max(), 4 / np.abs(poles).min(), 12)[:, None]
        decay = (np.sqrt(lags) * np.exp(lags * poles)).astype(poles.dtype)
        return decay * readout if self.blend is None else decay @ readout.T


def spread_poles(n_poles: int, rate: Array, key: PRNGKeyArray | None) -> Complex[Array, " m"]:
    """Poles at 30 degrees from the negative axis, with sizes even in the log over 1 to 40 `rate`.

    A key moves each but the slowest by up to half a step.
    """
    place: Any = np.arange(n_poles, dtype=np.float32)
    if key is not None:
        place = place + jax.random.uniform(key, (n_poles,), np.float32, -0.5, 0.5) * (place > 0)
    return -rate * 40 ** (place / max(n_poles - 1, 1)) * complex(np.exp(-1j * np.pi / 6))


def orthonormal_filters(poles: Complex[Array, " m"]) -> Filters:
    """Filters blended so that their impulse responses are orthonormal.

    Filters of nearby poles mostly repeat each other. PCA would keep what they share, a smoothed
    picture, and lose what tells them apart, which is its velocity.
    """
    same, conjugate = -1 / (poles[:, None] + poles), -1 / (poles[:, None] + poles.conj())
    cross = (same - conjugate).imag
    gramian = jnp.block([[(conjugate + same).real, cross], [cross.T, (conjugate - same).real]])
    scale = jnp.tile(jnp.sqrt(-poles.real), 2)
    return Filters(poles, whitening(gramian * scale * scale[:, None], 0.05) * scale)


def tilted(bank: Filters, z: Complex[Array, "T m n"], used: Bool[Array, " T"]) -> Filters:
    """The blend that gives features of variance v, over all inputs, the variance v ** 0.75.

    It helps the weak features of fast changes, and stops short of raising noise above them.
    """
    assert bank.blend is not None
    features = bank.features(z)
    features = (features - jnp.mean(features, axis=0, where=used[:, None])) * used[:, None]
    features = features.reshape(-1, len(bank.blend))
    gram = matmul(features.T, features)
    variance, turn = lapack.eigh(gram / nonzero(jnp.trace(gram)))
    return Filters(
        bank.poles, matmul(matmul(turn * (variance + 1e-4) ** -0.125, turn.T), bank.blend)
    )
