"""Rhythms that are known only by one event in each cycle."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from kkljax.arrays import as_array, is_traced, require_finite
from kkljax.signal import Signal


class EventPhase(eqx.Module):
    """A phase that is a multiple of 2 pi at each event. `period` is their mean interval."""

    period: Float[Array, ""]

    def __call__(self, events: Any, times: Any) -> Float[np.ndarray, "*T"]:
        """The phase at `times`: even between `events`, and at the mean rate beyond them."""
        events, times = as_events(events, "events"), np.asarray(as_array(times, "times"), float)
        beyond = (times - np.clip(times, events[0], events[-1])) / float(self.period)
        return 2 * np.pi * (np.interp(times, events, np.arange(len(events))) + beyond)


def as_events(events: Any, name: str) -> Float[np.ndarray, " N"]:
    """Times in seconds, refused unless they increase."""
    events = np.asarray(as_array(events, name), float)
    if events.ndim != 1:
        raise ValueError(
            f"{name} must be a vector of event times, not of shape {events.shape}. Wrap a "
            "recording as Signal(values, dt)."
        )
    require_finite(events, name)
    if (bad := np.flatnonzero(np.diff(events) <= 0)).size:
        raise ValueError(
            f"{name} must hold event times that increase, but entry {bad[0] + 1} does not. Sort "
            "them and drop repeats; give each trial its own array."
        )
    return events


def as_trials(y: Any, u: Any) -> tuple[list[np.ndarray], list[Signal]]:
    """Events and their inputs, for one trial or several."""
    trials, inputs = ([y], [u]) if isinstance(u, Signal) else (y, u)
    if not isinstance(inputs, Sequence) or not all(isinstance(x, Signal) for x in inputs):
        raise TypeError(
            "Either y is a Signal and u an array on its clock, or y holds event times and u is a "
            "Signal, since dt travels with the data. For several trials, give two lists."
        )
    if is_traced(trials, inputs):
        raise TypeError("Events choose shapes from values. Fit them outside jit and vmap.")
    if len(trials) != len(inputs) or len({x.rows.shape[1] for x in inputs}) != 1:
        raise ValueError(
            f"There are {len(trials)} trials of events and {len(inputs)} of u. Give each trial "
            "one Signal, all with the same inputs."
        )
    for signal in inputs:
        require_finite(signal.rows, "u")
        if len(signal) < 2:
            raise ValueError("u has one sample. Give the input over the whole of its trial.")
    names = ["y"] if len(trials) == 1 else [f"y[{index}]" for index in range(len(trials))]
    return list(map(as_events, trials, names, strict=True)), list(inputs)
