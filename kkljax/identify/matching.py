"""Group the intervals of one long record by the states that they pass through."""

import math

import numpy as np
from jaxtyping import Bool, Float, Int


def match_states(
    x: Float[np.ndarray, "T n"], u: Float[np.ndarray, "T m"], dt: Float[np.ndarray, " T-1"]
) -> tuple[Int[np.ndarray, "A R"], Bool[np.ndarray, "A R"], Float[np.ndarray, "A R n"], np.ndarray]:
    """Cells of intervals: the first sample of each, whether it counts, and where its slope holds.

    Last comes the share of the states' variance that is a sensor's noise. A few intervals are
    repeated to fill the cells, and their copies do not count.
    """
    known = np.isfinite(x).all(axis=1)
    first = np.flatnonzero(known[:-1] & known[1:])
    if len(first) < (fewest := 2 * (x.shape[1] + u.shape[1] + 4)):
        raise ValueError(
            f"The record has {len(first)} intervals with both ends known, and a fit needs at least "
            f"{fewest}. Record for longer."
        )
    start, step, held = x[first], x[first + 1] - x[first], u[first] * dt[first, None]
    # A cell must hold a local model of the drift, and visits at different times.
    size = max(8 * (x.shape[1] + 2), math.isqrt(len(first)) // 2)
    cells, used = _cells(start, size)
    noise = np.empty_like(step)
    noise[cells] = _unexplained(step[cells], start[cells], held[cells], dt[first][cells])
    # A slope holds at the midpoint. But noise that moves the state also moves the midpoint, and
    # would pass for drift, so it is taken out. Its share shows in the correlation of neighbours,
    # which is -1/2 for a sensor's noise and 0 for the plant's.
    correlation = np.sum(noise[1:] * noise[:-1], axis=0) / (np.sum(noise**2, axis=0) + 1e-300)
    centres = start + step / 2 - noise * np.clip(0.5 - np.abs(correlation), 0, 0.5)
    cells, used = _cells(centres, size)
    sensor = np.maximum(-correlation, 0) * np.mean(noise**2, axis=0)
    blur = np.asarray(np.sum(sensor / (start.var(axis=0) + sensor + 1e-300)))
    return first[cells], used, centres[cells], blur


def _cells(
    points: Float[np.ndarray, "T n"], size: int
) -> tuple[Int[np.ndarray, "A R"], Bool[np.ndarray, "A R"]]:
    """The leaves of a k-d tree, with from `size` to twice `size` points in each."""
    depth = max(0, int(math.log2(len(points) / size)))
    slots = np.arange(-(-len(points) // 2**depth) * 2**depth)
    member = slots * len(points) // len(slots)
    points = (points / (points.std(axis=0) + 1e-300))[member].T
    cells = slots[None]
    for _ in range(depth):
        inside = points[:, cells]
        along = inside[inside.var(axis=2).argmax(axis=0), np.arange(len(cells))]
        halves = np.argpartition(along, cells.shape[1] // 2, axis=1)
        cells = np.take_along_axis(cells, halves, axis=1).reshape(2 * len(cells), -1)
    return member[cells], (np.diff(member, prepend=-1) > 0)[cells]


def _unexplained(
    step: Float[np.ndarray, "A R n"],
    start: Float[np.ndarray, "A R n"],
    held: Float[np.ndarray, "A R m"],
    dt: Float[np.ndarray, "A R"],
) -> Float[np.ndarray, "A R n"]:
    """What a linear model in each cell leaves of the steps."""
    local = (start - start.mean(axis=1, keepdims=True)) * dt[..., None]
    span = np.linalg.qr(np.concatenate([dt[..., None], local, held], axis=2))[0]
    return step - span @ (span.mT @ step)
