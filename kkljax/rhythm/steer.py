"""Inputs that set the pace of a rhythm: a waveform to repeat, and a feedback law.

Averaged over a cycle, an input changes the rate by the mean of `Z u`. For a given change, the one
of least power is a multiple of Z, clipped to the bounds.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from kkljax.arrays import as_array, is_traced
from kkljax.linalg import nonzero
from kkljax.rhythm.phase import wrap
from kkljax.rhythm.response import PhaseResponse
from kkljax.rhythm.shifts import CYCLE
from kkljax.status import Status, explain

# The changes of rate that are tabled, as shares of the natural one, were there no bounds.
_DEMANDS = np.sinh(np.linspace(-1, 1, 257, dtype=np.float32) * 9) / 100

# Per cycle: how fast an error is removed, the phase is corrected, and the detuning is learned.
_STIFFNESS, _TRUST, _LEARNING = 1.5, 1.0, 0.35


class Effort(eqx.Module):
    """The least-power input for each change of the mean rate."""

    curve: Float[Array, "G m"]  # Z on CYCLE
    bounds: Float[Array, "2 m"]
    gains: Float[Array, " D"]
    changes: Float[Array, " D"]  # in rad/s, which each gain achieves
    natural: Float[Array, ""]  # the rate with no input

    def response(self, theta: Float[Array, "*T"]) -> Float[Array, "*T m"]:
        """Z, from its table."""
        place = theta % (2 * np.pi) / (2 * CYCLE[0]) - 0.5
        index = jnp.floor(place).astype(jnp.int32)
        before, after = (self.curve[(index + i) % len(CYCLE)] for i in (0, 1))
        return before + (place - index)[..., None] * (after - before)

    def input(self, change: Array, z: Float[Array, "*T m"]) -> Float[Array, "*T m"]:
        """The input where the response is `z`."""
        gain = jnp.interp(change, self.changes, self.gains)
        return jnp.clip(gain * z, self.bounds[0], self.bounds[1])


class Waveform(eqx.Module):
    """A periodic input. `waveform(t)` takes seconds `(...)` to inputs `(..., m)`.

    Attributes:
        period: in seconds.
        power: its mean square, summed over the inputs.
        status: nonzero if, under jit or vmap, the bounds cannot reach the period.
    """

    effort: Effort
    change: Float[Array, ""]
    period: Float[Array, ""]
    power: Float[Array, ""]
    status: Int[Array, ""]

    def __call__(self, t: Any) -> Float[Array, "*T m"]:
        t = as_array(t, "t")
        return _play(self, t % (self.period if is_traced(t, self) else float(self.period)))


class FeedbackState(NamedTuple):
    """What a feedback law believes of the plant."""

    angle: Float[Array, ""]  # its phase at the next frame, with the shifts that filters yet hide
    detuning: Float[Array, ""]  # its rate beyond the fitted one, in rad/s


class Feedback(eqx.Module):
    """A law that brings a phase to a reference, and holds it there though the plant is detuned."""

    effort: Effort
    rate: Float[Array, ""]  # of the reference
    status: Int[Array, ""]

    def init(self, theta: Any) -> FeedbackState:
        """The state at a first measured phase."""
        return _init(self, _angle(theta, "theta"))

    def step(
        self, state: FeedbackState, theta: Any, reference: Any, dt: Any
    ) -> tuple[FeedbackState, Float[Array, " m"]]:
        """The next state and the input to hold for `dt` seconds, given the two phases now."""
        return _step(self, state, _angle(theta, "theta"), _angle(reference, "reference"), dt)


def entraining_waveform(
    response: PhaseResponse, period: Any, bounds: Any = None, *, margin: Any = 0.25
) -> Waveform:
    """The input of least power that locks a rhythm to `period` seconds, with no measurement.

    Args:
        bounds: `(low, high)` for all inputs, or one such pair for each. Either may be infinite.
        margin: the share of the detuning that it could bridge besides. With none, the least error
            in the response breaks the lock.

    Raises:
        ValueError: if the bounds cannot reach that period.
    """
    if not is_traced(margin) and not margin >= 0:
        raise ValueError(f"margin must be zero or more, such as 0.25, not {margin}.")
    return _reached(_waveform(_effort(response, bounds), _seconds(period), margin))


def phase_feedback(response: PhaseResponse, period: Any = None, bounds: Any = None) -> Feedback:
    """A law that tracks a reference phase of about this `period`, by default the natural one.

    `bounds` and the refusals are those of `entraining_waveform`.
    """
    effort = _effort(response, bounds)
    return _reached(_feedback(effort, response.period if period is None else _seconds(period)))


def _effort(response: PhaseResponse, bounds: Any) -> Effort:
    if not isinstance(response, PhaseResponse):
        raise TypeError("The response must come first, as fit_phase_response gives it.")
    m, pairs = response.weights.shape[-2], (-np.inf, np.inf) if bounds is None else bounds
    pairs = as_array(pairs, "bounds")
    ordered = pairs.shape in ((2,), (m, 2)) and (is_traced(pairs) or (np.diff(pairs) > 0).all())
    if not ordered:
        raise ValueError(
            f"bounds must be (low, high) with low < high, or such a pair for each of the {m} "
            f"inputs, not {bounds}."
        )
    return _tabled(response(CYCLE[:, None])[:, 0], pairs, response.period)


@jax.jit
def _tabled(curve: Array, pairs: Array, period: Array) -> Effort:
    bounds = jnp.broadcast_to(pairs, (curve.shape[1], 2)).T.astype(curve.dtype)
    natural = 2 * np.pi / period
    gains = _DEMANDS * natural / nonzero(jnp.sum(curve**2) / len(curve))
    inputs = jnp.clip(gains[:, None, None] * curve, bounds[0], bounds[1])
    changes = jax.lax.cummax(jnp.sum(inputs * curve, axis=(1, 2)) / len(curve))
    return Effort(curve, bounds, gains, changes, natural)


def _status(effort: Effort, change: Array) -> Int[Array, ""]:
    reached = (effort.changes[0] <= change) & (change <= effort.changes[-1])
    return jnp.where(reached, 0, Status.OUT_OF_REACH).astype(jnp.int32)


def _reached(result: Any) -> Any:
    if not is_traced(result.status) and int(result.status):
        rates = np.asarray(result.effort.changes)[[-1, 0]] + float(result.effort.natural)
        least, most = 2 * np.pi / np.maximum(rates, 1e-30)
        span = f"periods from {least:.4g} s" + f" to {most:.4g} s" * bool(rates[1] > 0)
        raise ValueError(f"{explain(result.status).capitalize()}. These bounds give {span}.")
    return result


def _seconds(period: Any) -> Any:
    period = as_array(period, "period")
    if period.ndim or not (is_traced(period) or 0 < period < np.inf):
        raise ValueError(f"period must be one positive number of seconds, not {period}.")
    return period


def _angle(theta: Any, name: str) -> Any:
    theta = as_array(theta, name)
    if theta.ndim:
        raise ValueError(f"{name} must be one phase in radians, not of shape {theta.shape}.")
    # On the host, so that a long run's float64 keeps its digits.
    return theta % (2 * np.pi) if isinstance(theta, np.ndarray) else theta


@jax.jit
def _waveform(effort: Effort, period: Array, margin: Array) -> Waveform:
    period = period.astype(effort.natural.dtype)
    needed = 2 * np.pi / period - effort.natural
    # A lock needs phases at which the input does too much, and others where it does too little.
    u = effort.input(needed, effort.curve)
    lagged = jnp.fft.irfft(jnp.sum(jnp.fft.rfft(effort.curve.T) * jnp.fft.rfft(u.T).conj(), 0))
    weakest = jnp.min(lagged / len(u) * jnp.sign(needed)) / nonzero(jnp.abs(needed))
    change = needed * (1 + jnp.minimum(margin, (1 - weakest) / nonzero(1 + weakest)))
    status = _status(effort, needed)
    change = jnp.where(status == 0, change, jnp.nan)
    power = jnp.sum(effort.input(change, effort.curve) ** 2) / len(u)
    return Waveform(effort, change, period, power, status)


@jax.jit
def _play(waveform: Waveform, t: Array) -> Array:
    effort = waveform.effort
    return effort.input(waveform.change, effort.response(2 * np.pi * t / waveform.period))


@jax.jit
def _feedback(effort: Effort, period: Array) -> Feedback:
    rate = 2 * np.pi / period.astype(effort.natural.dtype)
    status = _status(effort, rate - effort.natural)
    return Feedback(effort, jnp.where(status == 0, rate, jnp.nan), status)


@jax.jit
def _init(law: Feedback, theta: Array) -> FeedbackState:
    return FeedbackState(wrap(theta).astype(law.rate.dtype), 0 * law.rate)


@jax.jit
def _step(law: Feedback, state: FeedbackState, theta: Array, reference: Array, dt: Array) -> tuple:
    effort, real = law.effort, law.rate.dtype
    theta, reference, dt = (jnp.asarray(x, real) for x in (theta, reference, dt))
    often = effort.natural / (2 * np.pi)
    surprise = jnp.nan_to_num(wrap(theta - state.angle)) * dt * often  # NaN is a lost frame
    angle = state.angle + _TRUST * surprise
    detuning = state.detuning + _LEARNING * often * surprise
    natural = effort.natural + detuning
    needed = law.rate - natural
    # An input of one sign may move the phase one way only. Then it goes the long way round.
    back, ahead = (
        jnp.clip(x, 0, often) for x in (needed - effort.changes[0], effort.changes[-1] - needed)
    )
    bias = 0.8 * np.pi * (ahead - back) / nonzero(ahead + back)
    error = wrap(reference - angle - bias) + bias
    z = effort.response(angle + natural * dt / 2)
    u = effort.input(needed + _STIFFNESS * often * error, z)
    return FeedbackState(wrap(angle + (natural + jnp.sum(z * u)) * dt), detuning), u
