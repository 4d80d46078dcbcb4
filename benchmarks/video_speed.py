"""Whole frames: the first fit, a draw at each resolution, and live steps."""

import functools

import numpy as np

import kkljax as kk
from benchmarks import machine
from benchmarks.report import compile_clock, once, steady, table
from kkljax.arrays import aligned_empty

T, DT = 453, 0.04


def run():
    rows = [machine.isolated(first_fit, way) for way in (ours, theirs)]
    # Two products with 33 patterns, in two passes over the frames.
    size = T * 360 * 640 * 3
    rows.append(("The floor", "", "", machine.isolated(machine.floor, 4 * 33 * size, size, 2), ""))
    rows = [(name, s, s and s / rows[0][1], *rest) for name, s, *rest in rows]
    header = ["", "first call, s", "times kkljax", "compiling, s", "later calls, s", "peak GiB"]
    table("453 frames of 360 x 640 x 3: fit and states", header, rows)
    header = ["frames", "a draw, ms", "step, ms", "its floor, ms", "adapt, ms a frame"]
    sizes = (10, 10), (90, 160), (360, 640)
    table("After the fit", header, [machine.isolated(afterwards, *size) for size in sizes])


def film(n_frames, height, width):
    """A spot that swings before a textured wall, under sensor noise."""
    rng = np.random.default_rng(0)
    wall, grain = rng.integers(60, 120, (height, width, 3)), rng.normal(0, 2, 4 * height * width)
    wall, grain = np.float32(wall), np.float32(grain)
    tint = np.float32(np.exp(-(np.linspace(-4, 4, height) ** 2))[:, None, None] * [110, 30, -50])
    for index in range(n_frames):
        across = np.exp(-((np.linspace(-6, 6, width) - 3 * np.sin(index / 8)) ** 2))
        noise = grain[rng.integers(height * width) :][: wall.size].reshape(wall.shape)
        yield (wall + tint * np.float32(across)[:, None] + noise).astype(np.uint8)


def frames_of(n_frames, height, width):
    frames = aligned_empty((n_frames, height, width, 3), np.dtype("uint8"))
    for row, frame in zip(frames, film(n_frames, height, width), strict=True):
        row[:] = frame
    return frames


def ours():
    def states(frames):
        y = kk.Signal(frames, DT)
        return kk.fit_observer(y, 16)(y)

    return "fit_observer(y, 16)(y)", states


def theirs():
    from sklearn.decomposition import PCA

    pca = PCA(16, svd_solver="randomized", copy=False, random_state=0)
    return "Randomized PCA", lambda frames: pca.fit_transform(np.float32(frames).reshape(T, -1))


def first_fit(way):
    name, function = way()
    call = functools.partial(function, frames_of(T, 360, 640))
    with compile_clock() as compiling:
        first = once(call)
    return name, first, sum(compiling) or "", min(once(call), once(call)), machine.peak()


def afterwards(height, width):
    frames = frames_of(T, height, width)
    y, poles = kk.Signal(frames, DT), -np.random.default_rng(0).uniform(1, 50, (404, 200))
    few, many = (steady(lambda n=n: kk.compare_poles(y, poles[:n], 3)) for n in (4, 404))
    observer = kk.fit_observer(y, 16)
    state, size = observer.init(frames[0]), observer.projection.basis.nbytes
    step = steady(lambda: observer.step(state, frames[1], DT))
    adapt = steady(lambda: kk.adapt(observer, state, frames[1:26], DT, 60.0)) / 25
    times = (many - few) / 400, step, machine.floor(size / 2, size, 1), adapt
    return f"{height} x {width} x 3", *(1e3 * seconds for seconds in times)
