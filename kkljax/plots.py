"""Pictures of observers, control fields and rhythms. Each is a new matplotlib Figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.figure import Figure

from kkljax.identify.bases import labels
from kkljax.identify.experiments import Experiments
from kkljax.identify.field import ControlField
from kkljax.observe.observer import Observer
from kkljax.observe.search import Comparison
from kkljax.rhythm.response import PhaseResponse

_MOST_PANELS = 8


def portrait(states: Any, times: Any, burn_in: float = 0.0) -> Figure:
    """The path of the first three components (or two), coloured by time, after the burn-in."""
    states, times, settled = _checked(states, times, burn_in)
    if states.shape[1] < 2:
        raise ValueError("A portrait needs two components or more. Plot the time courses instead.")
    figure = Figure(figsize=(6.4, 5.2), layout="constrained")
    path = states[settled, :3].T
    axes: Any = figure.add_subplot(projection="3d" if len(path) == 3 else None)
    axes.plot(*path, color="0.6", linewidth=0.4)
    dots = axes.scatter(*path, c=times[settled], s=5, linewidths=0)
    axes.set(**{f"{name}label": f"component {i + 1}" for i, name in enumerate("xyz"[: len(path)])})
    axes.locator_params(nbins=4)
    figure.colorbar(dots, label="time (s)", shrink=0.6, pad=0.1)
    return figure


def phase_portrait(theta: Any, amplitude: Any, times: Any, burn_in: float = 0.0) -> Figure:
    """A rhythm as a loop: its phase is the angle, and its amplitude the radius."""
    loop = np.asarray(amplitude) * [np.cos(theta), np.sin(theta)]
    figure = portrait(loop.T, times, burn_in)
    figure.axes[0].set(xlabel="amplitude cos(phase)", ylabel="amplitude sin(phase)")
    figure.axes[0].set_aspect(1, "datalim")
    return figure


def time_courses(states: Any, times: Any, burn_in: float = 0.0) -> Figure:
    """Up to eight components against time, with the burn-in shaded."""
    states, times, _ = _checked(states, times, burn_in)
    count = min(states.shape[1], _MOST_PANELS)
    height = 1 + 0.9 * count
    figure = Figure(figsize=(8, height))
    margins = {"left": 0.13, "right": 0.98, "bottom": 0.55 / height, "top": 1 - 0.45 / height}
    panels = figure.subplots(count, sharex=True, squeeze=False, gridspec_kw=margins)[:, 0]
    for index, axes in enumerate(panels):
        axes.plot(times, states[:, index], linewidth=0.8)
        axes.axvspan(times[0], times[0] + float(burn_in), color="0.88", label="burn-in")
        axes.set_ylabel(str(index + 1))
        axes.margins(x=0)
        axes.yaxis.set_label_coords(-0.075, 0.5)
        axes.locator_params(axis="y", nbins=2)
    if burn_in:
        figure.legend(handles=panels[0].patches, loc="upper right", frameon=False)
    panels[-1].set_xlabel("time (s)")
    figure.supylabel("component", fontsize="medium")
    return figure


def variance_spectrum(fit: Any) -> Figure:
    """The share of variance in each component of an observer or of a `pca_reduce` result."""
    ratio = np.asarray(fit.variance_ratio)
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.add_subplot()
    axes.semilogy(np.arange(1, len(ratio) + 1), ratio, "o-")
    axes.set(xlabel="component", ylabel="share of variance", title=f"{ratio.sum():.1%} in all")
    axes.locator_params(axis="x", integer=True)
    return figure


def pixel_maps(observer: Observer) -> Figure:
    """The mean frame, and how strongly each of up to eight components draws on each pixel."""
    if observer.frame_shape is None:
        raise ValueError(
            "This observer does not know the shape of a frame. Fit it on a Signal from "
            "read_video, or on one made from pictures (T, height, width, channels)."
        )
    height, width = observer.frame_shape[:2]
    count = min(len(observer.variance_ratio), _MOST_PANELS)
    columns = min(3, count + 1)
    rows = -(-(count + 1) // columns)
    size = 3 * columns + 0.8, rows * (0.3 + 3 * np.clip(height / width, 0.2, 1.2))
    figure = Figure(figsize=size, layout="constrained")
    channels = np.ones(observer.frame_shape[2], np.float32)
    mean = np.asarray(observer.projection.origin).reshape(height, width, -1) @ channels
    axes = figure.add_subplot(rows, columns, 1, title="mean frame", xticks=[], yticks=[])
    axes.imshow(mean, "gray", interpolation_stage="data")
    for index in range(count):
        weight = np.sqrt(observer.channel_weights(index).reshape(height, width, -1) ** 2 @ channels)
        title = f"component {index + 1}"
        axes = figure.add_subplot(rows, columns, index + 2, title=title, xticks=[], yticks=[])
        weight /= weight.max() or 1
        image = axes.imshow(weight, "magma", vmin=0, vmax=1, interpolation_stage="data")
    figure.colorbar(image, ax=figure.axes, label="relative weight", shrink=0.6)
    return figure


def pole_sweep(comparison: Comparison) -> Figure:
    """Each draw's error against the speed of its poles, and how far the draws' states agree."""
    sound = np.flatnonzero(np.isfinite(comparison.scores))
    speed = np.exp(np.log(np.abs(comparison.poles[sound])).mean(axis=1))
    error, best = 1 - comparison.scores[sound], comparison.scores[sound].argmax()
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.scatter(speed, error, s=12, linewidths=0)
    left.plot(speed[best], error[best], "*", color="C3", ms=12, label=f"draw {sound[best]}")
    left.set(
        xscale="log", yscale="log", title=f"{len(sound):,} of {len(comparison.scores):,} draws"
    )
    left.set(xlabel="geometric mean of |poles| (1/s)", ylabel="prediction error (1 - score)")
    left.legend()
    ranks = np.linspace(0, len(sound) - 1, min(len(sound), 64)).astype(int)
    shared = comparison.agreement(sound[np.argsort(error)[ranks]])
    image = right.imshow(shared, vmax=1, extent=(0.5, len(sound) + 0.5, len(sound) + 0.5, 0.5))
    right.set(xlabel="rank by score", ylabel="rank by score", title="agreement between draws")
    right.locator_params(integer=True)
    figure.colorbar(image, label="mean squared canonical correlation")
    return figure


def control_field(
    fit: ControlField,
    experiments: Experiments,
    coordinate: int = 0,
    *,
    at: Any = None,
    states: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
) -> Figure:
    """Each entry of g along one coordinate with its 95% band, and at each anchor with its bar.

    The other coordinates are held at the state `at`, by default the most central anchor. Anchors
    lie off the line where g depends on those too.
    """
    anchors = experiments.anchors
    n, m = fit.weights.shape[:2]
    if not 0 <= coordinate < n:
        raise ValueError(f"coordinate must be from 0 to {n - 1}, not {coordinate}.")
    values, (low, high) = np.asarray(fit(anchors)), map(np.asarray, fit.interval(anchors))
    distance = np.sum(((anchors - anchors.mean(axis=0)) / (anchors.std(axis=0) + 1e-300)) ** 2, 1)
    line = np.tile(anchors[distance.argmin()] if at is None else np.asarray(at, float), (200, 1))
    places = anchors[:, coordinate]
    margin = 0.02 * np.ptp(places) or 0.5
    line[:, coordinate] = along = np.linspace(places.min() - margin, places.max() + margin, 200)
    curve, band = np.asarray(fit(line)), np.asarray(fit.interval(line))

    states, inputs = labels(states, n, "x"), labels(inputs, m, "u")
    figure = Figure(figsize=(2.4 + 3.4 * m, 1.6 + 2 * n), layout="constrained")
    panels = figure.subplots(n, m, sharex=True, sharey="row", squeeze=False)
    for (i, j), axes in np.ndenumerate(panels):
        axes.plot(along, curve[:, i, j], label="fit")
        axes.fill_between(along, *band[:, :, i, j], alpha=0.25, linewidth=0, label="95% band")
        reach = (high - low)[:, i, j] / 2
        axes.errorbar(places, values[:, i, j], reach, fmt=".", color="0.2", label="at the anchors")
        axes.set_ylabel(f"g: {inputs[j]} on {states[i]}", parse_math=False)
        if i == n - 1:
            axes.set_xlabel(states[coordinate], parse_math=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def phase_response(response: PhaseResponse, inputs: Sequence[str] | None = None) -> Figure:
    """The response to each input over one cycle, with its 95% band."""
    theta = np.linspace(0, 2 * np.pi, 300)
    curves, bands = (
        np.asarray(response(theta[:, None])),
        np.asarray(response.interval(theta[:, None])),
    )
    inputs = labels(inputs, curves.shape[-1], "u")
    figure = Figure(figsize=(6.4, 1.2 + 2.4 * len(inputs)), layout="constrained")
    for j, axes in enumerate(figure.subplots(len(inputs), sharex=True, squeeze=False)[:, 0]):
        axes.axhline(0, color="0.8", linewidth=0.8)
        axes.plot(theta, curves[:, 0, j], label="fit")
        axes.fill_between(theta, *bands[:, :, 0, j], alpha=0.25, linewidth=0, label="95% band")
        axes.set_ylabel(f"rad/s per unit of {inputs[j]}", parse_math=False)
    axes.set(xlabel="phase (rad)", xlim=(0, 2 * np.pi))
    axes.legend()
    return figure


def _checked(
    states: Any, times: Any, burn_in: float
) -> tuple[Float[np.ndarray, "T k"], Float[np.ndarray, " T"], Bool[np.ndarray, " T"]]:
    states, times = np.asarray(states), np.asarray(times)
    if states.ndim != 2 or times.shape != states.shape[:1]:
        raise ValueError(
            f"states must have shape (T, k) and times (T,), not {states.shape} and {times.shape}. "
            "Pass observer(y) and y.times."
        )
    return states, times, times - times[0] >= float(burn_in)
