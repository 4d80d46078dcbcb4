"""What every observer does, on whole recordings and one frame at a time."""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Int

from kkljax.arrays import as_array, require_finite
from kkljax.compiling import QuickJit
from kkljax.observe import filters, passes
from kkljax.observe.compress import Projection, Rows, shifted
from kkljax.observe.features import Filters
from kkljax.observe.inputs import as_rows
from kkljax.observe.lighting import Lighting
from kkljax.observe.records import Record, n_channels
from kkljax.signal import Signal, as_intervals
from kkljax.stream import Stream


class ObserverState(NamedTuple):
    """All that an observer remembers of the frames and the inputs so far."""

    bank: filters.FilterState
    light: filters.FilterState | None
    held: filters.FilterState | None


class Causal(eqx.Module):
    """Frames to estimates: project, correct the lighting, filter, and `read` the filters."""

    projection: Projection
    inputs: Projection | None
    lighting: Lighting | None
    bank: Filters
    burn_in: Float[Array, ""]
    status: Int[Array, ""]
    frame_shape: tuple[int, ...] | None = eqx.field(static=True)

    _State: ClassVar[type] = ObserverState

    def read(self, features: Float[Array, "*T n_z"]) -> Array:
        """The estimates, given the bank's features at one sample or many."""
        raise NotImplementedError

    @property
    def poles(self) -> Inexact[Array, " m"]:
        """The eigenvalues of the filters, in 1/s."""
        return self.bank.poles

    def __call__(self, y: Record, u: Any = None) -> Float[Array, "T k"]:
        return self._run(y, u, "read")

    def init(self, frame: Any) -> ObserverState:
        """The state at the first frame, which is a row or a picture."""
        return _init(self, _row(self, frame))

    def step(
        self, state: ObserverState, frame: Any, dt: Any, u: Any = None
    ) -> tuple[ObserverState, Float[Array, " k"]]:
        """The state and the estimate at the next frame, which came `dt` seconds after the last.

        `u` is the input that was held over those seconds.
        """
        if not isinstance(state, self._State):
            raise TypeError("state must come from init or step: step(state, frame, dt).")
        u = input_rows(self, u if u is None else as_array(u, "u").reshape(1, -1), 1)
        return _step(self, state, _row(self, frame), as_intervals(dt, 2).reshape(()), u)

    def advance(self, state: ObserverState, dt: Array, v: Array, u: Array | None) -> ObserverState:
        """The state at the next frame, given its projection `v` and that of the held input."""
        dt = jnp.where(dt > 0, dt, np.nan).astype(self.burn_in.dtype)

        def step(state: filters.FilterState, v: Array, poles: Array) -> filters.FilterState:
            return filters.step(state, v, poles, filters.hold_weights(poles, dt))

        light, held = state.light, state.held
        if self.lighting is not None and light is not None:
            light = step(light, v[-1:], self.lighting.pole)
            v = self.lighting(v, light.z)
        if held is not None and u is not None:
            held = step(held._replace(v=u), u, self.bank.grid)
        return ObserverState(step(state.bank, v, self.bank.grid), light, held)

    def estimate(self, state: ObserverState) -> Float[Array, " k"]:
        """The estimate at a state. After `init`, it is the first row of the batch result."""
        return self.read(self.features(state))

    def features(self, state: ObserverState) -> Float[Array, " n_z"]:
        """The bank's features at a state."""
        return self.bank.features(self.bank.join(state.bank.z, state.held and state.held.z))

    def _run(self, y: Record, u: Any, method: str) -> Array:
        """What the `method` of this name makes of the features at every sample."""
        if isinstance(y, Signal):
            rows = frame_rows(self, y.rows, y.frame_shape, "y")
            return _observe(self, rows, y.dt, input_rows(self, u, len(y)), method=method)
        if not isinstance(y, Stream):
            raise TypeError(
                "An observer takes one Signal, since dt travels with the data. Wrap an array as "
                "Signal(values, dt), and call the observer on each recording of a list."
            )
        _require_frames(self, n_channels(y), y.frame_shape, "y")
        passes.require_eager()
        (scores,), _ = passes.project([y], [self.projection])
        return _from_scores(self, scores, y.dt, input_rows(self, u, len(y)), method)


# These are no methods, since binding one takes Equinox a tenth of a live step.
def frame_rows(
    observer: Causal, values: Any, frame_shape: tuple[int, ...] | None, name: str
) -> Rows:
    """`values`, ready for the projection, refused unless they are frames like the fitted."""
    _require_frames(observer, values.shape[1], frame_shape, name)
    require_finite(values, name)
    return shifted(values, observer.projection.origin)


def input_rows(observer: Causal, u: Any, n_samples: int) -> Rows | None:
    """The same for the inputs at that many samples."""
    if observer.inputs is None:
        if u is not None:
            raise ValueError("This observer was fitted without inputs. Fit it with u=u.")
        return None
    m = observer.inputs.origin.shape[-1]
    if u is None:
        raise ValueError(
            f"u is missing: this observer was fitted with {m} input{'s' * (m > 1)}. "
            "Pass u, with zeros if nothing was applied."
        )
    if (u := as_rows(u, n_samples, "u")).shape[1] != m:
        raise ValueError(
            f"u has {u.shape[1]} inputs, but the observer was fitted with {m}. Pass the same."
        )
    require_finite(u, "u")
    return shifted(u, observer.inputs.origin)


def _row(observer: Causal, frame: Any) -> Rows:
    frame = as_array(frame, "frame")
    picture = (*frame.shape, 1)[:3] if frame.ndim > 1 and frame.shape[0] > 1 else None
    return frame_rows(observer, frame.reshape(1, -1), picture, "frame")


def _require_frames(
    observer: Causal, width: int, frame_shape: tuple[int, ...] | None, name: str
) -> None:
    if observer.status.ndim:
        raise ValueError("This is a batch of observers. Apply it with jax.vmap.")
    p = len(observer.projection.origin)
    if width != p or (frame_shape and observer.frame_shape and frame_shape != observer.frame_shape):
        raise ValueError(
            f"{name} has {frame_shape or width} channels, but the observer was "
            f"fitted on {observer.frame_shape or p}. Use the same frame size and region."
        )


def _from_rows(observer: Causal, rows: Rows, dt: Array, u: Rows | None, method: str) -> Array:
    return _from_scores(observer, observer.projection(rows), dt, u, method)


_observe = QuickJit(_from_rows, "method")


@jax.jit(static_argnames="method")
def _from_scores(observer: Causal, v: Array, dt: Array, u: Rows | None, method: str) -> Array:
    dt, bank, read = dt.astype(observer.burn_in.dtype), observer.bank, getattr(observer, method)
    if observer.lighting is not None:
        v = observer.lighting.run(v, dt)
    return bank.run(v, dt, lambda z: read(bank.features(z)), held_by(observer, u))[: len(v)]


def held_by(observer: Causal, u: Rows | None) -> Float[Array, "T c"] | None:
    """What drives the filters of the inputs."""
    return None if observer.inputs is None or u is None else observer.inputs(u)


@jax.jit
def _init(observer: Causal, row: Rows) -> ObserverState:
    v, light, held = observer.projection(row)[0], None, None
    if observer.lighting is not None:
        light = filters.start(observer.lighting.pole, v[-1:])
        v = observer.lighting(v, light.z)
    if observer.inputs is not None:
        held = filters.start(observer.bank.grid, jnp.zeros_like(observer.inputs.basis[:, 0]))
    return ObserverState(filters.start(observer.bank.grid, v), light, held)


@jax.jit
def _step(observer: Causal, state: ObserverState, row: Rows, dt: Array, u: Rows | None) -> tuple:
    sample = jax.tree.map(lambda x: x[0], (observer.projection(row), held_by(observer, u)))
    state = observer.advance(state, dt, *sample)
    return state, observer.estimate(state)
