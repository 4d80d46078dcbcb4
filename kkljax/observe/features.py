"""An observer's filters, and the mix of their states that PCA sees."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Inexact, PRNGKeyArray

from kkljax.linalg import matmul, nonzero, whitening
from kkljax.observe import filters
from kkljax.observe.scan import run_filters


class Filters(eqx.Module):
    """Each input through its own pole or, given a `blend` of the results, through every pole."""

    poles: Inexact[Array, " m"]
    blend: Float[Array, "f 2*m"] | None

    @property
    def grid(self) -> Inexact[Array, "m *one"]:
        """The poles, shaped to broadcast against the inputs at one sample."""
        return self.poles if self.blend is None else self.poles[:, None]

    def pieces(self, v: Inexact[Array, "T n"]) -> tuple[int, int]:
        """The number and the length of the pieces that bound the memory of the states."""
        width = math.prod(jnp.broadcast_shapes(self.grid.shape, v.shape[1:]))
        count = -(-len(v) // max(8192, 2**21 // width))
        return count, -(-len(v) // count)

    def run(self, v: Array, dt: Array, keep: Callable, held: Array | None = None) -> Array:
        """What `keep` makes of the states in each piece of a recording, end to end.

        The last piece is padded, so the result may have a few rows to spare.
        """
        kept = self._scan(lambda _, z, first: (None, keep(z)), None, v, dt, held)[1]
        return kept.reshape(-1, *kept.shape[2:])

    def sample(self, v: Array, dt: Array, rows: Array, held: Array | None = None) -> Array:
        """The states at the samples `rows` alone."""

        def add(found: Array, z: Array, first: Any) -> tuple[Array, None]:
            reached = (rows >= first).reshape(-1, *(1,) * (z.ndim - 1))
            return jnp.where(reached, z[jnp.clip(rows - first, 0, len(z) - 1)], found), None

        empty = jnp.zeros_like(self.at_rest(v[rows], held))
        return self._scan(add, empty, v, dt, held)[0]

    def at_rest(self, v: Array, held: Array | None) -> Array:
        """The states with which recordings begin, given the first row of `v` of each."""
        forced = None if held is None else jnp.zeros_like(self.grid * held[0])
        return jax.vmap(lambda row: self.join(filters.start(self.grid, row).z, forced))(v)

    def _scan(self, visit: Callable, carry: Any, v: Array, dt: Array, held: Array | None) -> Any:
        """Scan `visit(carry, states, first sample)` over the pieces.

        The input `v` is linear between samples. `held` is constant, and was zero before the first.
        """
        poles = jnp.where(filters.is_stable(self.poles, dt), self.grid, jnp.nan)
        count, length = self.pieces(v)
        rest = None if held is None else jnp.zeros_like(poles * held[0])

        def states(v: Array, held: Array | None, dt: Array, z0: Any, rest: Any) -> tuple:
            forced = None if held is None else run_filters(poles, held, dt, "constant", rest)
            return run_filters(poles, v, dt, z0=z0), forced

        if count == 1:
            carry, kept = visit(carry, self.join(*states(v, held, dt, None, rest)), 0)
            return carry, jax.tree.map(lambda x: x[None], kept)
        # Each piece starts at the last sample of the one before.
        padding = 1, count * length - len(v)
        both = jax.tree.map(lambda x: jnp.pad(x, (padding, (0, 0)), "edge"), (v, held))
        dt = (
            jnp.pad(jnp.broadcast_to(dt, len(v) - 1), padding)
            if dt.ndim or rest is not None
            else dt
        )

        def piece(state: tuple, first: Array) -> tuple[tuple, Any]:
            steps = jax.lax.dynamic_slice_in_dim(dt, first, length) if dt.ndim else dt
            v, held = jax.tree.map(
                lambda x: jax.lax.dynamic_slice_in_dim(x, first, length + 1), both
            )
            z = states(v, held, steps, *state[1])
            carry, kept = visit(state[0], self.join(*z)[1:], first)
            return (carry, jax.tree.map(lambda x: x[-1], z)), kept

        start = carry, (filters.start(poles, v[0]).z, rest)
        (carry, _), kept = jax.lax.scan(piece, start, length * jnp.arange(count))
        return carry, kept

    def join(self, z: Array, forced: Array | None) -> Array:
        """The states that the frames drive, together with any that held inputs do."""
        if forced is None:
            return z
        return z + forced if self.blend is None else jnp.concatenate([z, forced], axis=-1)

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
    scale = jnp.tile(jnp.sqrt(-poles.real), 2)
    return Filters(poles, whitening(gramian(poles) * scale * scale[:, None], 0.05) * scale)


def gramian(poles: Complex[Array, " m"]) -> Float[Array, "2*m 2*m"]:
    """Twice the inner products of the real, then the imaginary parts of the impulse responses."""
    same, conjugate = -1 / (poles[:, None] + poles), -1 / (poles[:, None] + poles.conj())
    cross = (same - conjugate).imag
    return jnp.block([[(conjugate + same).real, cross], [cross.T, (conjugate - same).real]])


def tilted(bank: Filters, z: Complex[Array, "T m n"], used: Bool[Array, " T"]) -> Filters:
    """The blend that gives features of variance v, over all inputs, the variance v ** 0.75.

    It helps the weak features of fast changes, and stops short of raising noise above them.
    """
    assert bank.blend is not None
    features = bank.features(z)
    features = (features - jnp.mean(features, axis=0, where=used[:, None])) * used[:, None]
    features = features.reshape(-1, len(bank.blend))
    gram = matmul(features.T, features)
    variance, turn = jnp.linalg.eigh(gram / nonzero(jnp.trace(gram)))
    return Filters(
        bank.poles, matmul(matmul(turn * (variance + 1e-4) ** -0.125, turn.T), bank.blend)
    )
