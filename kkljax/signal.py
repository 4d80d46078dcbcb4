"""Samples together with their clock."""

import datetime
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

from kkljax.arrays import AnyArray, as_array, is_traced, on_host

_SECOND = np.timedelta64(1, "s")


class Signal(eqx.Module):
    """`T` samples of `p` channels, and the seconds between them.

    Args:
        values: `(T, p)`, `(T,)`, or pictures `(T, height, width, channels)`, which are
            flattened row by row. An array is not copied unless JAX could not take it as it is.
            Lists and pandas tables work too.
        dt: one interval for an even clock, or the `T - 1` intervals of an uneven one,
            in seconds or as timedeltas.
        start: the time of the first sample. It only labels `times`.
        frame_shape: `(height, width, channels)` of a row, for plots.

    `signal[a:b]` is the Signal of those samples, and `len(signal)` is `T`.
    """

    values: Real[AnyArray, "T *p"]
    dt: Float[AnyArray, "*intervals"]
    start: Float[AnyArray, ""]
    frame_shape: tuple[int, ...] | None = eqx.field(static=True)

    def __init__(
        self, values: Any, dt: Any, *, start: Any = 0.0, frame_shape: tuple[int, ...] | None = None
    ) -> None:
        values = as_array(values, "values")
        if values.size == 0:
            raise ValueError(f"values is empty, with shape {values.shape}. Pass some samples.")
        if values.ndim == 4:
            values, frame_shape = values.reshape(len(values), -1), values.shape[1:]
        if values.ndim not in (1, 2):
            raise ValueError(
                f"values must have shape (T, p), (T,) or (T, height, width, channels), not "
                f"{values.shape}. Add a last axis to grey frames; make one Signal per recording."
            )
        if frame_shape and np.prod(frame_shape) != values.size // len(values):
            raise ValueError(f"frame_shape {frame_shape} does not fit rows of {values.shape[1:]}.")
        self.values = values
        self.dt = as_intervals(dt, len(values))
        self.start = _seconds(_clock(start, "start", dates=True))
        self.frame_shape = tuple(frame_shape) if frame_shape else None

    @classmethod
    def from_times(cls, values: Any, times: Any) -> Signal:
        """A Signal from one timestamp per sample, in seconds or as timedeltas or dates.

        Dates count from 1970 in UTC. Neither they nor epoch times lose accuracy in `dt`.
        """
        values, times = as_array(values, "values"), _clock(times, "times", dates=True)
        if times.ndim != 1 or times.shape != values.shape[:1] or times.size == 0:
            raise ValueError(
                f"times has shape {times.shape} but values has shape {values.shape}. "
                "Pass one time for each sample."
            )
        if not is_traced(times) and times.dtype.kind != "m":
            times = np.asarray(times, np.float64)
        return cls(values, times[1:] - times[:-1], start=times[0])

    @property
    def rows(self) -> Real[AnyArray, "T p"]:
        """`values` with its channel axis, even if there is only one channel."""
        return self.values if self.values.ndim == 2 else self.values[:, None]

    @property
    def times(self) -> Float[AnyArray, " T"]:
        """The time of each sample, in seconds."""
        xp: Any = jnp if is_traced(self.dt, self.start) else np
        dt = xp.asarray(self.dt, float)
        elapsed = dt * xp.arange(len(self)) if dt.ndim == 0 else xp.pad(xp.cumsum(dt), (1, 0))
        return xp.asarray(self.start) + elapsed

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, samples: slice) -> Signal:
        if not isinstance(samples, slice) or (samples.step or 1) < 0:
            raise TypeError("A Signal takes a forward slice, as in y[:100]. Index y.values.")
        first, last, stride = samples.indices(len(self))
        kept = len(range(first, last, stride))
        if kept == 0:
            raise ValueError(f"That slice keeps none of the Signal's {len(self)} samples.")
        if self.dt.ndim == 0:
            dt = self.dt * stride
        else:
            dt = self.dt[first : first + (kept - 1) * stride].reshape(kept - 1, stride).sum(1)
        start = self.times[first]
        return Signal(self.values[samples], dt, start=start, frame_shape=self.frame_shape)


def as_intervals(dt: Any, n_samples: int) -> Float[AnyArray, "*intervals"]:
    """`dt` as a positive scalar, or as one positive interval between each pair of samples."""
    if dt is None:
        raise TypeError(
            "dt is missing. Give the seconds between samples, as in Signal(values, dt), "
            "or use Signal.from_times(values, times)."
        )
    dt = _seconds(_clock(dt, "dt"))
    if dt.shape not in ((), (n_samples - 1,)):
        raise ValueError(
            f"dt must be a scalar or have shape ({n_samples - 1},) for {n_samples} samples, not "
            f"{dt.shape}. For timestamps, use Signal.from_times(values, times)."
        )
    if not is_traced(dt):
        steps = np.atleast_1d(dt)
        bad = np.flatnonzero(~((steps > 0) & np.isfinite(steps)))
        if bad.size:
            raise ValueError(
                f"Times must increase, so dt must be positive and finite, but it is "
                f"{steps[bad[0]]:g} after sample {bad[0]}. Sort the samples and drop repeats; "
                "keep large timestamps in float64."
            )
    return dt if jnp.issubdtype(dt.dtype, jnp.floating) else dt.astype(float)


def _clock(x: Any, name: str, *, dates: bool = False) -> AnyArray:
    """Numbers as they are; timedeltas and dates as timedelta64, whose differences are exact."""
    if not is_traced(x) and not isinstance(x, jax.Array):
        x = on_host(x, name)
        if x.dtype == object:
            x = np.array([_unboxed(item) for item in x.flat]).reshape(x.shape)
        if x.dtype.kind == "M" and dates:
            x = x - np.datetime64(0, "s")
        if x.dtype.kind == "m":
            return x
    return as_array(x, name)


def _unboxed(item: Any) -> Any:
    if hasattr(item, "to_numpy"):  # pandas keeps nanoseconds, which Python's types lack
        return item.to_numpy()
    if isinstance(item, datetime.timedelta):
        return np.timedelta64(item)
    if isinstance(item, datetime.datetime) and item.tzinfo:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(item) if isinstance(item, datetime.date) else item


def _seconds(clock: AnyArray) -> AnyArray:
    return np.asarray(np.asarray(clock) / _SECOND) if clock.dtype.kind == "m" else clock
