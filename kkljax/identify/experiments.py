"""Perturbation runs, grouped by the state that they start from."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Real

from kkljax.arrays import AnyArray, as_array, float_type, is_traced, require_finite
from kkljax.identify.matching import match_states
from kkljax.signal import Signal

_MOST_PADDED = 2**28


class Experiments(eqx.Module):
    """Short runs of a plant. Those of one anchor start from about the same state.

    Args:
        x: states `(anchors, runs, samples, n)`. NaN marks a missing sample.
        u: inputs `(anchors, runs, m)`, each held from its run's first sample to its last.
        dt: seconds between samples: a scalar, `(samples - 1,)` or `(anchors, runs, samples - 1)`.
        t0: `(anchors, runs)` clock times of the first samples, if the drift may change with time.
        mask: `(anchors, runs)` or `(anchors, runs, samples)`, False for what to leave out.
    """

    # x is kept as origin + start + path, so that float32 rounds away none of its changes.
    origin: Float[AnyArray, " n"]
    start: Float[AnyArray, "#A #R n"]
    path: Real[AnyArray, "A R S n"]
    u: Real[AnyArray, "A R m"]
    dt: Float[AnyArray, "*intervals"]
    t0: Float[AnyArray, "A R"] | None  # from the earliest run
    mask: Bool[AnyArray, "A R #S"] | None
    centres: Float[AnyArray, "A R n"] | None  # of a record: where each slope holds, less origin
    blur: Float[AnyArray, ""]  # of a record: the share of the states' variance that is noise
    whole: bool = eqx.field(static=True)  # whether each run is known to have all samples or none

    def __init__(self, x: Any, u: Any, dt: Any, *, t0: Any = None, mask: Any = None) -> None:
        x, u = as_array(x, "x"), as_array(u, "u")
        if x.ndim != 4 or x.size == 0 or x.shape[2] < 2:
            raise ValueError(
                f"x must have shape (anchors, runs, samples, n) with two samples or more, not "
                f"{x.shape}. Keep the axes of length 1; for runs of unequal length or one long "
                "record, use Experiments.from_runs or Experiments.from_record."
            )
        runs, intervals = x.shape[:2], x.shape[2] - 1
        if u.ndim != 3 or u.shape[:2] != runs or u.size == 0:
            raise ValueError(
                f"u must have shape (anchors, runs, m) = ({runs[0]}, {runs[1]}, m), not {u.shape}. "
                "It is held over each run. Broadcast inputs that all anchors share."
            )
        if dt is None:
            raise TypeError("dt is missing. Give the seconds between samples.")
        dt = _shaped(dt, "dt", (), (intervals,), (*runs, intervals))
        t0 = None if t0 is None else _shaped(t0, "t0", runs)
        if mask is not None:
            mask = _shaped(mask, "mask", runs, x.shape[:3]).reshape(*runs, -1)
            if mask.dtype != bool:
                raise TypeError(f"mask must hold booleans, True for what to use, not {mask.dtype}.")
        self.whole, self.blur = False, np.zeros(())
        if not is_traced(x, mask):
            present = _present(np.asarray(x), mask)
            self.whole = bool((present == present[..., :1]).all())
            _check_runs(present, u, dt, t0)
        if t0 is not None and not is_traced(t0):
            if t0.dtype == np.float32 and np.nanmax(np.abs(t0)) > 2**24:
                raise ValueError(
                    "t0 is so large that float32 has rounded its seconds away. Pass it as a NumPy "
                    "float64 array, or count from the first run."
                )
            t0 = np.asarray(t0, float)
            t0 = t0 - np.nanmin(t0)
        self.origin, self.start, self.path = _split(x)
        self.u, self.dt, self.t0, self.mask, self.centres = u, dt, t0, mask, None

    @classmethod
    def from_runs(
        cls, runs: Sequence[Signal], u: Any, anchors: Any, *, clock: bool = True
    ) -> Experiments:
        """Experiments from runs of any lengths, each a Signal with its own timestamps.

        Args:
            runs: the states of each run. Its input is applied at its first timestamp.
            u: `(len(runs), m)`, the input held over each.
            anchors: a label for each run. Runs from the same state have the same label.
            clock: whether the runs' first timestamps are on one clock, and so serve as `t0`.
        """
        if not isinstance(runs, Sequence) or not all(isinstance(run, Signal) for run in runs):
            raise TypeError("runs must be a list of Signals, as from Signal.from_times(x, times).")
        widths = sorted({run.rows.shape[1] for run in runs})
        if len(widths) != 1:
            raise ValueError(f"The runs must have one number of states, not {widths}.")
        u, anchors = _input_rows(u, "run", len(runs)), np.asarray(anchors)
        if anchors.shape[:1] != (len(runs),):
            raise ValueError(f"anchors must have a label for each of the {len(runs)} runs.")
        _, anchor, counts = np.unique(anchors, axis=0, return_inverse=True, return_counts=True)
        shape = len(counts), counts.max(), max(2, *map(len, runs))
        if math.prod(shape) * widths[0] > _MOST_PADDED:
            raise ValueError(
                f"Padded to the longest run and the busiest anchor, these runs have shape {shape}, "
                f"over the limit of {_MOST_PADDED:,} values. Shorten the longest runs."
            )
        x, mask = np.zeros((*shape, widths[0])), np.zeros(shape, bool)
        held, t0 = np.zeros((*shape[:2], u.shape[1])), np.full(shape[:2], np.nan)
        dt, filled = np.ones((*shape[:2], shape[2] - 1)), np.zeros_like(counts)
        for run, value, a in zip(runs, u, anchor.ravel(), strict=True):
            r, filled[a] = filled[a], filled[a] + 1
            x[a, r, : len(run)], mask[a, r, : len(run)] = run.rows, True
            held[a, r], t0[a, r], dt[a, r, : len(run) - 1] = value, run.start, run.dt
        return cls(
            x, held, dt, t0=t0 if clock and np.nanmax(t0) > np.nanmin(t0) else None, mask=mask
        )

    @classmethod
    def from_record(cls, x: Signal, u: Any) -> Experiments:
        """Experiments from one long Signal of states and its inputs `(T, m)`.

        Each interval is a run, with `u[k]` held from sample k to k + 1. Those that pass through
        nearby states share an anchor.
        """
        if not isinstance(x, Signal):
            raise TypeError("x must be a Signal of states, as in Signal(states, dt).")
        if is_traced(x, u):
            raise TypeError("from_record chooses shapes from values. Call it outside jit and vmap.")
        states, u = np.asarray(x.rows, float), _input_rows(u, "sample", len(x))
        if np.isinf(states).any():
            raise ValueError("x holds inf. Mark missing samples with NaN.")
        dt = np.broadcast_to(np.asarray(x.dt, float), len(x) - 1)
        first, used, centres, blur = match_states(states, u, dt)
        pairs, t0 = states[first[..., None] + [0, 1]], np.asarray(x.times)[first]
        self = cls(pairs, u[first], dt[first, None], t0=t0, mask=used)
        found = centres - self.origin, blur
        return eqx.tree_at(lambda e: (e.centres, e.blur), self, found, is_leaf=lambda x: x is None)

    @property
    def x(self) -> Float[AnyArray, "A R S n"]:
        """The states."""
        xp: Any = jnp if is_traced(self) else np
        return xp.asarray(self.origin, float) + self.start[:, :, None] + self.path

    @property
    def anchors(self) -> Float[np.ndarray, "A n"]:
        """The mean first sample of each anchor that has one."""
        first = np.asarray(self.origin, float) + self.start + np.asarray(self.path)[:, :, 0]
        known = np.isfinite(first).all(axis=-1, keepdims=True)
        known &= True if self.mask is None else np.asarray(self.mask)[..., :1]
        some = known.any(axis=(1, 2))
        return np.mean(first[some], axis=1, where=known[some])

    @property
    def n_missing(self) -> Int[AnyArray, ""]:
        """How many samples are NaN, among those that the mask keeps."""
        xp: Any = jnp if is_traced(self) else np
        lost = xp.isnan(self.path[:, :, :1] if self.whole and self.mask is None else self.path)
        count = xp.sum(lost.any(axis=-1) & (True if self.mask is None else self.mask))
        return count * (self.path.shape[2] // lost.shape[2])


def _shaped(value: Any, name: str, *shapes: tuple[int, ...]) -> AnyArray:
    value = as_array(value, name)
    if value.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"For this x, {name} must have shape {wanted}, not {value.shape}.")
    return value


def _input_rows(u: Any, what: str, count: int) -> Float[np.ndarray, "count m"]:
    u = np.asarray(as_array(u, "u"), float)
    if u.shape[:1] != (count,) or u.ndim > 2:
        raise ValueError(f"u must have shape ({count}, m), a row for each {what}, not {u.shape}.")
    require_finite(u, "u")
    return u.reshape(count, -1)


def _present(x: np.ndarray, mask: AnyArray | None) -> Bool[np.ndarray, "A R #S"]:
    """Which samples can be used."""
    present = np.ones((*x.shape[:2], 1), bool) if mask is None else np.asarray(mask)
    if np.isfinite(x).all():
        return present
    if (bad := np.argwhere(np.isinf(x).any(axis=-1) & present)).size:
        raise ValueError(
            f"x holds inf, first at anchor {bad[0, 0]}, run {bad[0, 1]}. Mark bad samples with NaN."
        )
    return present & np.isfinite(x).all(axis=-1)


def _check_runs(present: np.ndarray, u: AnyArray, dt: AnyArray, t0: AnyArray | None) -> None:
    """Refuse bad inputs and times, except in runs that are left out."""
    used = present.any(axis=-1)
    if not used.any():
        raise ValueError(
            "Every sample is masked out or has a NaN. mask is True for the samples to use; leave "
            "a state that is never measured out of x."
        )
    for name, value in ("u", u), ("t0", t0):
        if value is not None and not is_traced(value) and not np.isfinite(np.asarray(value)).all():
            bad = np.argwhere(
                ~np.isfinite(np.asarray(value)).reshape(*used.shape, -1).all(axis=-1) & used
            )
            if bad.size:
                raise ValueError(
                    f"{name} holds NaN or inf, first at anchor {bad[0, 0]}, run {bad[0, 1]}. "
                    "Fill it in, or leave that run out with mask."
                )
    if not is_traced(dt):
        steps = np.asarray(dt)
        if steps.ndim == 3:  # only intervals that lead to a sample matter
            ahead = np.logical_or.accumulate(present[..., ::-1], axis=-1)[..., ::-1]
            steps = np.where(ahead[..., -steps.shape[2] :], steps, 1)
        if not ((steps > 0) & (steps < np.inf)).all():
            raise ValueError("Times must increase, so dt must be positive and finite.")


def _split(x: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The origin, starts and paths. They are differenced here only if JAX would round `x`."""
    real, n = float_type(x), x.shape[-1]
    if is_traced(x) or x.dtype == real:
        return np.zeros(n, real), np.zeros((1, 1, n), real), x
    x = np.asarray(x, float)
    start = x[:, :, 0]
    if not np.isfinite(start).all():
        first = np.isfinite(x).argmax(axis=2, keepdims=True)
        start = np.take_along_axis(x, first, axis=2)[:, :, 0]
    known = np.isfinite(start)
    origin = np.ma.median(np.ma.array(start, mask=~known)[:, 0], axis=0).filled(0).astype(real)
    start = np.where(known, start, origin)
    path = np.subtract(x, start[:, :, None], out=np.empty(x.shape, real), casting="unsafe")
    return origin, (start - origin).astype(real), path
