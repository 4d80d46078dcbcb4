"""What every kind of file gives the reader."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kkljax.stream import Frames

# A time typed in decimals must still select the frame that it names.
SLACK = 1e-6

TIFF_SUFFIXES = (".tif", ".tiff", ".btf")

# Seven times 8K video, and just under the size at which FFmpeg stops reporting sizes.
MAX_PIXELS = 250_000_000
OVER_LIMIT = f"over the limit of {MAX_PIXELS:,} pixels in a frame"


class Clip(NamedTuple):
    """The frames of a file that lie in a range of time."""

    skipped: int  # frames before the range
    expected: int  # frames in it, as far as the file tells without decoding
    duration: float  # of the whole file, in seconds
    frames: Frames  # seconds of the file, and the upright picture
    files: Sequence[Path] = ()  # of each frame, if it has its own


def within(times: np.ndarray | float, start: float, stop: float) -> np.ndarray | bool:
    """Whether `start <= time < stop`."""
    return (times >= start - SLACK) & (times < stop - SLACK)


def require_rate(name: str, fps: float | None) -> float:
    """The rate of a file that has no clock of its own."""
    if fps is None:
        raise ValueError(f"{name} has no timestamps. Give its frames per second as fps.")
    return fps


def require_size(name: str, *shape: int) -> None:
    """Refuse frames whose header declares too many pixels."""
    if math.prod(shape) > MAX_PIXELS:
        raise ValueError(
            f"{name} declares a size of {' x '.join(map(str, shape))}, {OVER_LIMIT}. Export it "
            "cropped or scaled down; if that size is wrong, the file is damaged, so copy it again."
        )


def require_single(name: str, count: int) -> None:
    """Refuse a file in a folder that is a sequence itself."""
    if count > 1:
        raise ValueError(
            f"{name} holds several pictures, but each file in a folder must hold one. "
            "Pass that file itself, or export one picture to a file."
        )
