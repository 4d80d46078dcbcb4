"""What every kind of file gives the reader."""

from typing import NamedTuple

import numpy as np

from kkljax.stream import Frames

# A time typed in decimals must still select the frame that it names.
SLACK = 1e-6


class Clip(NamedTuple):
    """The frames of a file that lie in a range of time."""

    skipped: int  # frames before the range
    expected: int  # frames in it, as far as the file tells without decoding
    duration: float  # of the whole file, in seconds
    frames: Frames  # seconds of the file, and the upright picture


def within(times: np.ndarray | float, start: float, stop: float) -> np.ndarray | bool:
    """Whether `start <= time < stop`."""
    return (times >= start - SLACK) & (times < stop - SLACK)


def require_rate(name: str, fps: float | None) -> float:
    """The rate of a file that has no clock of its own."""
    if fps is None:
        raise ValueError(f"{name} has no timestamps. Give its frames per second as fps.")
    return fps
