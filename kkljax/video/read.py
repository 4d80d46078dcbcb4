"""A video file as a Signal, or as a Stream."""

import math
import numbers
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from kkljax.signal import Signal
from kkljax.stream import Picture, Stream
from kkljax.video.clip import TIFF_SUFFIXES, Clip
lazy from kkljax.video.container import open_container
lazy from kkljax.video.folder import open_folder
lazy from kkljax.video.stack import open_stack


def read_video(
    path: str | os.PathLike[str],
    *,
    roi: tuple[int, int, int, int] | None = None,
    start: float | None = None,
    stop: float | None = None,
    fps: float | None = None,
    progress: bool = False,
) -> Signal:
    """Read a video, a TIFF stack or a folder of numbered images, one row per decoded frame.

    A row is the upright picture, flattened row by row, with RGB last (one channel for grey), in
    the file's own integer depth.

    Args:
        path: the file, whose own timestamps are the clock, or the folder.
        roi: `(x, y, width, height)` in pixels from the top left of the upright picture.
        start, stop: keep the frames with `start <= time < stop`, in seconds of the file.
        fps: the true frames per second of a stack, a folder or a slowed clip. It replaces the
            timestamps.
        progress: whether to show a progress bar on standard error.
    """
    return open_video(path, roi=roi, start=start, stop=stop, fps=fps, progress=progress).load()


def open_video(
    path: str | os.PathLike[str],
    *,
    roi: tuple[int, int, int, int] | None = None,
    start: float | None = None,
    stop: float | None = None,
    fps: float | None = None,
    progress: bool = False,
) -> Stream:
    """The frames of `read_video`, left in the file. A fit reads them three times."""
    path = Path(path).absolute()
    start = 0.0 if start is None else _number(start, "start")
    stop = math.inf if stop is None else _number(stop, "stop")
    if not 0 <= start < stop:
        raise ValueError(f"start must be 0 or more and before stop, not {start:g} and {stop:g}.")
    if fps is not None and not 0 < (fps := _number(fps, "fps")) < math.inf:
        raise ValueError(f"fps must be a positive number of frames per second, not {fps:g}.")
    # A frame may be stamped just before zero.
    clip = _open(path, start or -math.inf, stop, fps)

    def frames() -> Generator[tuple[float, Picture]]:
        first, hidden = None, not progress
        with tqdm(
            clip.frames(), "Reading", clip.expected, False, unit="frame", disable=hidden
        ) as bar:
            for index, (time, picture) in enumerate(bar):
                form = f"shape {picture.shape} and depth {picture.dtype.name}"
                if first is None:
                    first, region = form, _region(roi, picture.shape)
                if form != first:
                    file = f", in {clip.files[index].name}" if clip.files else ""
                    raise ValueError(
                        f"The pictures in {path} change from {first} to {form} at {time:.3f} s"
                        f"{file}. Export them all alike, or choose one part with start or stop."
                    )
                yield time, picture[region]
        if first is None:
            raise ValueError(
                f"{path} has no frames from {start:g} to {stop:g} s; it lasts "
                f"{clip.duration:.3f} s. Choose start and stop inside it."
            )

    def clock(times: list[float]) -> np.ndarray:
        return (
            _increasing(times, path)
            if fps is None
            else (clip.skipped + np.arange(len(times))) / fps
        )

    return Stream(frames, clip.expected, clock)


def _number(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) and np.asarray(value).dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number, not {value!r}.")
    return float(value)


def _open(path: Path, start: float, stop: float, fps: float | None) -> Clip:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the path of the video.")
    if path.is_dir():
        return open_folder(path, start, stop, fps)
    if path.suffix.lower() in TIFF_SUFFIXES:
        return open_stack(path, start, stop, fps)
    return open_container(path, start, stop, fps)


def _region(roi: Any, shape: tuple[int, ...]) -> tuple[slice, slice]:
    if roi is None:
        return slice(None), slice(None)
    if np.shape(roi) != (4,) or np.asarray(roi).dtype.kind not in "iu":
        raise ValueError(f"roi must be four whole numbers (x, y, width, height), not {roi!r}.")
    x, y, width, height = map(int, roi)
    if not (0 <= x < x + width <= shape[1] and 0 <= y < y + height <= shape[0]):
        raise ValueError(
            f"The region roi={x, y, width, height} is empty or outside the frame, which is "
            f"{shape[1]} wide and {shape[0]} high. Give (x, y, width, height) from the top left."
        )
    return slice(y, y + height), slice(x, x + width)


def _increasing(stamps: list[float], path: Path) -> Float[np.ndarray, " T"]:
    """Frames that share a timestamp are spread evenly up to the next one."""
    if (back := np.flatnonzero(np.diff(stamps) < 0)).size:
        raise ValueError(
            f"The times in {path} do not increase after {stamps[back[0]]:.3f} s. If its frames "
            "are evenly spaced, give their rate as fps."
        )
    times, first = np.unique(stamps, return_index=True)
    if len(times) == len(stamps):
        return times
    if len(times) == 1:
        raise ValueError(f"All frames of {path} have one timestamp. Give their rate as fps.")
    typical = np.median(np.diff(times) / np.diff(first))
    end = times[-1] + typical * (len(stamps) - first[-1])
    return np.interp(np.arange(len(stamps)), [*first, len(stamps)], [*times, end])
