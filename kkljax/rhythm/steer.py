"""Inputs that set the pace of a rhythm: a waveform to repeat, and a feedback law.

Averaged over a cycle, an input changes the rate by the mean of `Z u`. For a given change, the one
of least power is a multiple of Z, clipped to the bounds.
"""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from kkljax.arrays import as_array, is_traced
from kkljax.linalg import nonzero
from kkljax.rhythm.phase import Phase, wrap
from kkljax.rhythm.response import PhaseResponse
from kkljax.rhythm.shifts import CYCLE
from kkljax.signal import as_intervals
from kkljax.status import Status, explain

# The changes of rate that are tabled, as shares of the natural one, were there no bounds.
_DEMANDS = np.sinh(np.linspace(-1, 1, 257, dtype=np.float32) * 9) / 100

# Rates per cycle: of removing an error, of trimming what stands, of correcting the believed phase,
# and of learning the detuning.
_STIFFNESS, _TRIM, _TRUST, _LEARNING = 1.6, 0.2, 2.0, 0.5

# The most radians a cycle that it makes up, since Z holds only for weak inputs.
_MOST = 0.7

# No input changes the rate by more than this share, or it could stop the rhythm.
_STRONGEST = 0.8

# The filters follow a shift much as a second-order lag with this pole, in units of their memory.
_FILTER = -2.9 + 4.3j


class Effort(eqx.Module):
    """The least-power input for each change of the mean rate."""

    curve: Float[Array, "G m"]  # Z on CYCLE
    bounds: Float[Array, "2 m"]
    gains: Float[Array, " D"]
    changes: Float[Array, " D"]  # in rad/s, which each gain achieves
    natural: Float[Array, ""]  # the rate with no input

    def input(self, gain: Array, z: Float[Array, "*T m"]) -> Float[Array, "*T m"]:
        """The input where the response is `z`."""
        most = _STRONGEST * self.natural / nonzero(jnp.sum(z**2, axis=-1, keepdims=True))
        return jnp.clip(jnp.clip(gain, -most, most) * z, self.bounds[0], self.bounds[1])

    def gain(self, change: Array) -> Array:
        """The multiple of Z that changes the mean rate by so much."""
        return jnp.interp(change, self.changes, self.gains)

    def speeds(self, u: Float[Array, "*D G m"]) -> Float[Array, "*D G"]:
        """The rate at each phase of CYCLE under these inputs."""
        return jnp.maximum(self.natural + jnp.sum(u * self.curve, axis=-1), 1e-3 * self.natural)


def _around(table: Float[Array, "G m"], turns: Float[Array, "*T"]) -> Float[Array, "*T m"]:
    """A function of the phase, from its values on CYCLE."""
    place = turns % 1 * len(table) - 0.5
    index = jnp.floor(place).astype(jnp.int32)
    before, after = (table[(index + i) % len(table)] for i in (0, 1))
    return before + (place - index)[..., None] * (after - before)


class Waveform(eqx.Module):
    """A periodic input. `waveform(t)` takes seconds `(...)` to inputs `(..., m)`.

    Attributes:
        period: in seconds.
        power: its mean square, summed over the inputs.
        status: nonzero if, under jit or vmap, the bounds cannot reach the period.
    """

    samples: Float[Array, "G m"]  # even in time
    period: Float[Array, ""]
    power: Float[Array, ""]
    status: Int[Array, ""]

    def __call__(self, t: Any) -> Float[Array, "*T m"]:
        t = as_array(t, "t")
        return _play(self, t % (self.period if is_traced(t, self) else float(self.period)))


class FeedbackState(NamedTuple):
    """What a feedback law believes of the plant."""

    angle: Float[Array, ""]  # its phase at the next frame
    detuning: Float[Array, ""]  # its rate beyond the fitted one, in rad/s
    hidden: Complex[Array, ""]  # its real part is what the filters have yet to show of the shifts
    trim: Float[Array, ""]  # added to the reference, so that no error stands


class Feedback(eqx.Module):
    """A law that brings a phase to a reference, and holds it there though the plant is detuned."""

    effort: Effort
    rate: Float[Array, ""]  # of the reference
    memory: Float[Array, ""]  # of the filters that measure the phase, in seconds
    status: Int[Array, ""]

    def init(self, theta: Any) -> FeedbackState:
        """The state at a first measured phase."""
        return _init(self, _angle(theta, "theta"))

    def step(
        self, state: FeedbackState, theta: Any, reference: Any, dt: Any
    ) -> tuple[FeedbackState, Float[Array, " m"]]:
        """The next state and the input to hold for `dt` seconds, given the two phases now."""
        dt = as_intervals(dt, 2).reshape(())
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
    effort = _effort(response, bounds)
    return _reached(_waveform(effort, _seconds(period), margin), effort, margin)


def phase_feedback(response: PhaseResponse, period: Any = None, bounds: Any = None) -> Feedback:
    """A law that tracks a reference phase of about this `period`, by default the natural one.

    `bounds` and the refusals are those of `entraining_waveform`.
    """
    effort = _effort(response, bounds)
    period = response.period if period is None else _seconds(period)
    memory = response.phase.burn_in if isinstance(response.phase, Phase) else response.period
    return _reached(_feedback(effort, period, memory), effort)


def _effort(response: PhaseResponse, bounds: Any) -> Effort:
    if not isinstance(response, PhaseResponse):
        raise TypeError("The response must come first, as fit_phase_response gives it.")
    m, pairs = response.weights.shape[-2], (-np.inf, np.inf) if bounds is None else bounds
    if not is_traced(pairs) and None in np.ravel(pairs).tolist():
        raise ValueError("bounds holds None. For no bound, give -np.inf or np.inf.")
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
    gains = natural * _DEMANDS / nonzero(jnp.sum(curve**2) / len(curve))
    effort = Effort(curve, bounds, gains, gains, natural)
    speeds = effort.speeds(effort.input(gains[:, None, None], curve))
    changes = jax.lax.cummax(1 / jnp.mean(1 / speeds, axis=1) - natural)
    return dataclasses.replace(effort, changes=changes)


def _status(effort: Effort, change: Array) -> Int[Array, ""]:
    reached = (effort.changes[0] <= change) & (change <= effort.changes[-1])
    return jnp.where(reached, 0, Status.OUT_OF_REACH).astype(jnp.int32)


def _reached(result: Any, effort: Effort, margin: Any = 0) -> Any:
    if not is_traced(result.status) and int(result.status):
        rates = np.asarray(effort.changes)[[-1, 0]] / (1 + margin) + float(effort.natural)
        least, most = 2 * np.pi / np.maximum(rates, 1e-30)
        span = f"periods from {least:.4g} s" + f" to {most:.4g} s" * bool(rates[1] > 0)
        raise ValueError(f"The design failed: {explain(result.status)}. These give {span}.")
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
    u = effort.input(effort.gain(needed), effort.curve)
    # A lock needs lags at which the input does too much, and others at which it does too little.
    spectrum = jnp.sum(jnp.fft.rfft(effort.curve.T) * jnp.fft.rfft(u.T).conj(), axis=0)
    lagged = jnp.fft.irfft(spectrum) * jnp.sign(needed)
    weakest = jnp.maximum(lagged.min() / nonzero(lagged.max()), 0)
    more = 1 + jnp.minimum(margin, (1 - weakest) / (1 + weakest))
    # The phase lingers where the input holds it back.
    spent = 1 / effort.speeds(u)
    turns = jnp.interp(
        CYCLE / (2 * np.pi), (jnp.cumsum(spent) - spent / 2) / spent.sum(), CYCLE / (2 * np.pi)
    )
    samples = _around(effort.input(effort.gain(more * needed), effort.curve), turns)
    status = _status(effort, more * needed)
    samples = jnp.where(status == 0, samples, jnp.nan)
    return Waveform(samples, period, jnp.sum(samples**2) / len(samples), status)


@jax.jit
def _play(waveform: Waveform, t: Array) -> Array:
    return _around(waveform.samples, t / waveform.period)


@jax.jit
def _feedback(effort: Effort, period: Array, memory: Array) -> Feedback:
    rate = 2 * np.pi / period.astype(effort.natural.dtype)
    status = _status(effort, rate - effort.natural)
    return Feedback(effort, jnp.where(status == 0, rate, jnp.nan), memory, status)


@jax.jit
def _init(law: Feedback, theta: Array) -> FeedbackState:
    return FeedbackState(
        jnp.nan_to_num(wrap(theta)).astype(law.rate.dtype),
        0 * law.rate,
        0j * law.rate,
        0 * law.rate,
    )


@jax.jit
def _step(law: Feedback, state: FeedbackState, theta: Array, reference: Array, dt: Array) -> tuple:
    effort, real = law.effort, law.rate.dtype
    theta, reference, dt = (jnp.asarray(x, real) for x in (theta, reference, dt))
    often = jnp.minimum(effort.natural / (2 * np.pi), 2 / law.memory)
    surprise = wrap(theta + state.hidden.real - state.angle)
    surprise = jnp.nan_to_num(surprise) * dt * often  # NaN is a lost frame
    angle = state.angle + _TRUST * surprise
    detuning = state.detuning + _LEARNING * often * surprise
    natural = effort.natural + detuning
    needed = law.rate - natural
    # An input of one sign may move the phase one way only. Then it goes the long way round.
    back, ahead = (
        jnp.clip(x, 0, often) for x in (needed - effort.changes[0], effort.changes[-1] - needed)
    )
    bias = 0.8 * np.pi * (ahead - back) / nonzero(ahead + back)
    error = jnp.nan_to_num(wrap(reference + state.trim - angle - bias) + bias)
    miss = jnp.nan_to_num(wrap(reference - theta))
    trim = state.trim + _TRIM * often * dt * miss * (jnp.abs(miss) < 0.2)
    z = _around(effort.curve, (angle + natural * dt / 2) / (2 * np.pi))
    u = effort.input(effort.gain(needed + often * jnp.clip(_STIFFNESS * error, -_MOST, _MOST)), z)
    shift = jnp.sum(z * u) * dt
    hidden = (state.hidden + shift * _FILTER / _FILTER.imag / 1j) * jnp.exp(
        _FILTER * dt / law.memory
    )
    return FeedbackState(
        wrap(angle + natural * dt + shift), detuning, hidden, jnp.clip(trim, -0.2, 0.2)
    ), u
