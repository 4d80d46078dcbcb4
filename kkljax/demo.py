"""Weeks and Tang's case study, on a simulated video whose true states are known."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from kkljax.observe.fit import fit_observer
from kkljax.outputs import write_states
from kkljax.signal import Signal
from kkljax.simulation import simulate
from kkljax.systems import film_flask, oregonator
from kkljax.video.read import read_video
from kkljax.video.write import write_video

FILES = ["oregonator.mp4", "states.csv", "oregonator.png"]

_FPS, _SECONDS = 25, 60


def run_demo(folder: Path) -> str:
    """Write `FILES` to `folder`, and return a summary."""
    times = np.arange(_FPS * _SECONDS) / _FPS
    # The plant has ten seconds to reach its cycle before the camera starts.
    x = np.asarray(simulate(oregonator, [0.5, 1, 0.2], np.append(0, 10 + times)).x)[1:]
    # The colour is that of the catalyst, x3. The reaction runs down, so its swing fades.
    level = x[:, 2] / x[:, 2].max() * np.exp(-times / 300)
    write_video(folder / FILES[0], film_flask(level, 48, 4.0, np.random.default_rng(0)), _FPS)

    y = read_video(folder / FILES[0])
    observer = fit_observer(y)
    states, burn_in = np.asarray(observer(y)), float(observer.burn_in)

    write_states(folder / FILES[1], states, times, burn_in)
    _draw(x, y, states[times >= burn_in]).savefig(folder / FILES[2])
    split = int(0.7 * len(y))
    design = np.column_stack([states, np.ones(len(y))])
    fitted = slice(np.searchsorted(times, burn_in), split)
    error = design[split:] @ np.linalg.lstsq(design[fitted], x[fitted])[0] - x[split:]
    r2 = 1 - np.mean(error**2, axis=0) / x[split:].var(axis=0)
    return (
        f"This video is simulated: {len(y):,} frames of an Oregonator, with noise and damping.\n"
        f"A linear readout of {states.shape[1]} components, fitted on the first 70%, gives x1, x2 "
        f"and x3 on the rest with R^2 of {', '.join(f'{value:.3f}' for value in r2)}."
    )


def _draw(x: np.ndarray, y: Signal, states: np.ndarray) -> Figure:
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    figure.suptitle("An Oregonator recovered from a simulated video")
    grid = figure.add_gridspec(2, 2, height_ratios=(2.2, 1))
    cycles = [
        (x, "True cycle", ["$x_1$", "$x_2$", "$x_3$"]),
        (states[:, :3], "Recovered from the pixels", [f"component {i}" for i in (1, 2, 3)]),
    ]
    for column, (path, title, labels) in enumerate(cycles):
        space: Any = figure.add_subplot(grid[0, column], projection="3d", title=title)
        space.plot(*path.T, ".-", markersize=2, linewidth=0.5)
        space.set(xlabel=labels[0], ylabel=labels[1], zlabel=labels[2])
        space.set_box_aspect(None, zoom=0.82)
        space.locator_params(nbins=4)
    axes = figure.add_subplot(grid[1, 0], title="True bromide", xlabel="time (s)", ylabel="$x_2$")
    axes.plot(y.times, x[:, 1], linewidth=1)
    axes = figure.add_subplot(grid[1, 1], title="Mean colour", xlabel="time (s)", ylabel="level")
    colours = np.asarray(y.values).reshape(len(y), -1, 3).mean(axis=1)
    for colour, name in zip(colours.T, ("red", "green", "blue"), strict=True):
        axes.plot(y.times, colour, color=f"tab:{name}", linewidth=1)
    return figure
