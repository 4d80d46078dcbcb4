"""A fitted observer, for whole recordings and for one frame at a time."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact, Int

from kkljax.arrays import as_array, require_finite
from kkljax.compiling import QuickJit
from kkljax.observe import filters, passes
from kkljax.observe.compress import Projection, Rows, shifted
from kkljax.observe.features import Filters
from kkljax.observe.lighting import Lighting
from kkljax.observe.pca import Reduction
from kkljax.observe.records import Record, n_channels
from kkljax.signal import Signal, as_intervals
from kkljax.stream import Stream


class ObserverState(NamedTuple):
    """All that an observer remembers of the frames so far."""

    bank: filters.FilterState
    light: filters.FilterState | None


class Spread(NamedTuple):
    """The covariances that `adapt` goes on from."""

    patterns: Float[Array, "r r"]  # of the scores
    components: Float[Array, "k k"]
    total: Float[Array, ""]  # the variance of all scaled features
    pixels: Float[Array, ""]  # that of whole frames, or 0 until `adapt` has seen some


class Observer(eqx.Module):
    """Frames to states, causally: project, correct the lighting, filter, reduce.

    `observer(y)` gives the `(T, k)` states of a recording; `init` and `step` give the same rows
    one frame at a time.

    Attributes:
        burn_in: seconds from the first frame until the states no longer depend on the start.
        rate: the fundamental frequency of the fitted motion, in radians a second.
        status: nonzero if a fit under jit or vmap failed; `check` says why.
    """

    projection: Projection
    lighting: Lighting | None
    bank: Filters
    reduction: Reduction
    spread: Spread
    burn_in: Float[Array, ""]
    rate: Float[Array, ""]
    status: Int[Array, ""]
    frame_shape: tuple[int, ...] | None = eqx.field(static=True)

    @property
    def variance_ratio(self) -> Float[Array, " k"]:
        """Each component's share of the filters' variance."""
        return self.reduction.variance_ratio

    @property
    def separated(self) -> Bool[Array, " k"]:
        """Whether each component's variance exceeds the next one's by 1% or more."""
        return self.reduction.separated

    @property
    def poles(self) -> Inexact[Array, " m"]:
        """The eigenvalues of the filters, in 1/s."""
        return self.bank.poles

    def __call__(self, y: Record) -> Float[Array, "T k"]:
        if isinstance(y, Signal):
            return _observe(self, self.rows(y.rows, y.frame_shape, "y"), y.dt)
        if not isinstance(y, Stream):
            raise TypeError(
                "An observer takes one Signal, since dt travels with the data. Wrap an array as "
                "Signal(values, dt), and call the observer on each recording of a list."
            )
        self._require_frames(n_channels(y), y.frame_shape, "y")
        passes.require_eager()
        (scores,), _ = passes.project([y], [self.projection])
        return _from_scores(self, scores, y.dt)

    def leading(self, k: int) -> "Observer":
        """The same observer with only its first `k` components."""
        spread = self.spread._replace(
            components=jax.device_put(np.asarray(self.spread.components)[:k, :k])
        )
        return dataclasses.replace(self, reduction=self.reduction.leading(k), spread=spread)

    def init(self, frame: Any) -> ObserverState:
        """The state at the first frame, which is a row or a picture."""
        return _init(self, self._row(frame))

    def step(
        self, state: ObserverState, frame: Any, dt: Any
    ) -> tuple[ObserverState, Float[Array, " k"]]:
        """The state and the estimate at the next frame, which came `dt` seconds after the last."""
        if not isinstance(state, ObserverState):
            raise TypeError("state must come from init or step: step(state, frame, dt).")
        return _step(self, state, self._row(frame), as_intervals(dt, 2).reshape(()))

    def estimate(self, state: ObserverState) -> Float[Array, " k"]:
        """The components at a state. After `init`, they are the first row of the batch result."""
        return self.reduction(self.bank.features(state.bank.z))

    def channel_weights(self, component: int) -> Float[np.ndarray, " p"]:
        """The size of a component's response, counted from 0, to an impulse on each channel."""
        readout = np.asarray(self.reduction.components)[component] / np.asarray(
            self.reduction.scale
        )
        response, basis = self.bank.impulse_response(readout), np.asarray(self.projection.basis)
        if self.lighting is not None:
            response, basis = response.real @ np.asarray(self.lighting.mix), basis[:-1]
        on_channels = (response @ basis).real
        return np.sqrt(np.einsum("tp,tp->p", on_channels, on_channels))

    def _row(self, frame: Any) -> Rows:
        frame = as_array(frame, "frame")
        picture = (*frame.shape, 1)[:3] if frame.ndim > 1 and frame.shape[0] > 1 else None
        return self.rows(frame.reshape(1, -1), picture, "frame")

    def rows(self, values: Any, frame_shape: tuple[int, ...] | None, name: str) -> Rows:
        """`values`, ready for the projection, refused unless they are frames like the fitted."""
        self._require_frames(values.shape[1], frame_shape, name)
        require_finite(values, name)
        return shifted(values, self.projection.origin)

    def _require_frames(self, width: int, frame_shape: tuple[int, ...] | None, name: str) -> None:
        if self.status.ndim:
            raise ValueError("This is a batch of observers. Apply it with jax.vmap.")
        p = len(self.projection.origin)
        if width != p or (frame_shape and self.frame_shape and frame_shape != self.frame_shape):
            raise ValueError(
                f"{name} has {frame_shape or width} channels, but the observer was "
                f"fitted on {self.frame_shape or p}. Use the same frame size and region."
            )


@QuickJit
def _observe(observer: Observer, rows: Rows, dt: Array) -> Array:
    return _from_scores(observer, observer.projection(rows), dt)


@jax.jit
def _from_scores(observer: Observer, v: Array, dt: Array) -> Array:
    dt, bank = dt.astype(observer.rate.dtype), observer.bank
    if observer.lighting is not None:
        v = observer.lighting.run(v, dt)
    return bank.run(v, dt, lambda z: observer.reduction(bank.features(z)))[: len(v)]


@jax.jit
def _init(observer: Observer, row: Rows) -> ObserverState:
    v, light = observer.projection(row)[0], None
    if observer.lighting is not None:
        light = filters.start(observer.lighting.pole, v[-1:])
        v = observer.lighting(v, light.z)
    return ObserverState(filters.start(observer.bank.grid, v), light)


@jax.jit
def _step(observer: Observer, state: ObserverState, row: Rows, dt: Array) -> tuple:
    state = advance(observer, state, observer.projection(row)[0], dt)
    return state, observer.estimate(state)


def advance(observer: Observer, state: ObserverState, v: Array, dt: Array) -> ObserverState:
    """The state at the next frame, given its projection `v`."""
    dt = jnp.where(dt > 0, dt, jnp.nan).astype(observer.rate.dtype)

    def step(state: filters.FilterState, v: Array, poles: Array) -> filters.FilterState:
        return filters.step(state, v, poles, filters.hold_weights(poles, dt))

    light = state.light
    if observer.lighting is not None and light is not None:
        light = step(light, v[-1:], observer.lighting.pole)
        v = observer.lighting(v, light.z)
    return ObserverState(step(state.bank, v, observer.bank.grid), light)
