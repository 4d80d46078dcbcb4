"""An observer whose estimate is the phase of a rhythm."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from kkljax.observe.causal import Causal, ObserverState
from kkljax.observe.records import Record

HARMONICS = 3
_ORDERS = np.arange(1, HARMONICS + 1, dtype=np.float32)


class PhaseState(NamedTuple):
    """The phase is `angle + 2 pi turns`. Apart, neither loses digits however long a run lasts."""

    filters: ObserverState
    angle: Float[Array, ""]
    turns: Int[Array, ""]


class Phase(Causal):
    """Frames to a phase that advances evenly, causally.

    `phase(y)` gives the `(T,)` unwrapped radians of a recording; `init` and `step` give the same
    one frame at a time.

    Attributes:
        period: the mean over the fitted recordings, in seconds.
        decay: the rate, in 1/s, at which the amplitude fell there. Growth makes it negative.
        burn_in: seconds from the first frame until the phase no longer depends on the start.
        status: nonzero if a fit under jit or vmap failed; `check` says why.
    """

    period: Float[Array, ""]
    decay: Float[Array, ""]
    trust: Float[Array, " harmonics"]  # each harmonic's share in the phase
    size: Float[Array, ""]  # the amplitude at which the harmonics are read as 1

    _State: ClassVar[type] = PhaseState

    def __call__(self, y: Record, u: Any = None) -> Float[Array, " T"]:
        return unwrap(self._run(y, u, "read"), y.dt, self.period)

    def amplitude(self, y: Record | PhaseState) -> Float[Array, "*T"]:
        """The size of the swing in the units of y, for a recording or a state."""
        if isinstance(y, PhaseState):
            return _amplitude(self, y)
        return self._run(y, None, "swing")

    def init(self, frame: Any) -> Any:
        return PhaseState(super().init(frame), *_start(self))

    def estimate(self, state: Any) -> Float[Array, ""]:
        return state.angle + 2 * np.pi * state.turns.astype(state.angle.dtype)

    def advance(self, state: Any, dt: Array, v: Array, u: Array | None) -> Any:
        filters = super().advance(state.filters, dt, v, u)
        angle = self.read(self.features(filters))
        return PhaseState(filters, angle, state.turns + _turns(state.angle, angle, dt, self.period))

    def read(self, features: Float[Array, "*T n_z"]) -> Float[Array, "*T"]:
        """The angle that best fits all harmonics, from -pi to pi."""
        waves = self._harmonics(features)
        units = waves / jnp.maximum(jnp.abs(waves), 1e-20)
        # Filters at rest hold only rounding, which must not decide a count of turns.
        units *= jnp.sum(jnp.abs(waves) * self.trust, axis=-1, keepdims=True) > 1e-4
        grid = np.arange(24, dtype=np.float32) * np.float32(np.pi / 12)
        turned = (units[..., None, :] * np.exp(-1j * grid[:, None] * _ORDERS)).real
        angle = jnp.sum(turned * self.trust / _ORDERS**2, axis=-1).argmax(axis=-1)
        angle = angle.astype(self.trust.dtype) * (np.pi / 12)
        for _ in range(2):
            miss = (units * jnp.exp(-1j * angle[..., None] * _ORDERS)).imag
            angle += jnp.sum(miss * self.trust / _ORDERS, axis=-1)
        return jnp.where(self.status == 0, wrap(angle), jnp.nan)

    def swing(self, features: Float[Array, "*T n_z"]) -> Float[Array, "*T"]:
        """`amplitude`, given the bank's features."""
        return self.size * jnp.sum(jnp.abs(self._harmonics(features)) * self.trust, axis=-1)

    def _harmonics(self, features: Float[Array, "*T n_z"]) -> Complex[Array, "*T harmonics"]:
        """Each harmonic's complex channel through its complex filter, from their real parts."""
        parts = features.reshape(*features.shape[:-1], 2, HARMONICS, 2, HARMONICS)
        own = jnp.diagonal(parts, axis1=-3, axis2=-1)
        real, imag = own[..., 0, 0, :] - own[..., 1, 1, :], own[..., 0, 1, :] + own[..., 1, 0, :]
        return jax.lax.complex(real, imag)


def wrap(angle: Any) -> Any:
    """The same angle, from -pi to pi."""
    return angle - 2 * np.pi * jnp.round(angle / (2 * np.pi))


@jax.jit
def unwrap(angles: Float[Array, " T"], dt: Array, period: Array) -> Float[Array, " T"]:
    """Angles with their whole turns."""
    turns = jnp.cumsum(jnp.pad(_turns(angles[:-1], angles[1:], dt, period), (1, 0)))
    return angles + 2 * np.pi * turns.astype(angles.dtype)


def _turns(before: Array, after: Array, dt: Array, period: Array) -> Int[Array, "*T"]:
    """The whole turns that bring a step nearest to what its duration foretells."""
    return jnp.round((before - after) / (2 * np.pi) + dt / period).astype(jnp.int32)


@jax.jit
def _start(phase: Phase) -> tuple[Array, Array]:
    return 0 * phase.period, jnp.zeros((), jnp.int32)


@jax.jit
def _amplitude(phase: Phase, state: PhaseState) -> Array:
    return phase.swing(phase.features(state.filters))
