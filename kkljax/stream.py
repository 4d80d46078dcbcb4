"""Frames that stay in their file until they are needed."""

import contextlib
from collections.abc import Callable, Generator, Iterator

import numpy as np
from jaxtyping import Float, Real

from kkljax.arrays import aligned_empty
from kkljax.memory import require_room
from kkljax.signal import Signal

Picture = Real[np.ndarray, "height width channels"]
Frames = Callable[[], Generator[tuple[float, Picture]]]


class Stream:
    """A video that is decoded anew for each pass, as `open_video` gives it.

    Iterating gives its pictures. `fit_observer` and observers take it in place of a `Signal`.

    Attributes:
        frame_shape: `(height, width, channels)`.
        dtype: that of the pixels.
        expected: how many frames the file lists. `len` gives the true number.
    """

    def __init__(
        self, frames: Frames, expected: int, clock: Callable[[list[float]], np.ndarray]
    ) -> None:
        with contextlib.closing(frames()) as reading:
            first = next(reading)[1]
        self.frame_shape, self.dtype = first.shape, first.dtype.newbyteorder("=")
        self.expected = max(expected, 1)
        self._frames, self._clock = frames, clock
        self._times: np.ndarray | None = None

    def __iter__(self) -> Iterator[Picture]:
        stamps: list[float] = []
        for time, picture in self._frames():
            if self._times is not None and len(stamps) == len(self._times):
                raise _changed()
            stamps.append(time)
            yield picture
        times = self._clock(stamps)
        if self._times is not None and not np.array_equal(times, self._times):
            raise _changed()
        self._times = times

    @property
    def times(self) -> Float[np.ndarray, " T"]:
        """The time of each frame, in seconds. It takes a pass, unless one has been made."""
        if self._times is None:
            for _ in self:
                pass
        return np.asarray(self._times)

    @property
    def dt(self) -> Float[np.ndarray, " T-1"]:
        """The seconds between frames."""
        return np.diff(self.times)

    @property
    def nbytes(self) -> int:
        """What `load` would take."""
        return self.expected * int(np.prod(self.frame_shape)) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.times)

    def load(self) -> Signal:
        """All frames, in memory."""
        what = f"{self.expected:,} frames of shape {self.frame_shape}"
        require_room(self.nbytes, what, "Use open_video, or read less with roi, start and stop")
        frames = aligned_empty((self.expected, *self.frame_shape), self.dtype)
        for index, picture in enumerate(self):
            if index == len(frames):  # one packet may hold several frames
                full, frames = frames, aligned_empty((2 * index, *self.frame_shape), self.dtype)
                frames[:index] = full
            frames[index] = picture
        return Signal.from_times(frames[: len(self)], self.times)


def _changed() -> OSError:
    return OSError("The video changed between two passes. Let its recording finish, and reopen it.")
