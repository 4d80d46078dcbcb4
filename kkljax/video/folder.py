"""A folder of numbered images, one for each frame."""

import re
from collections.abc import Generator
from pathlib import Path

import numpy as np

from kkljax.stream import Picture
from kkljax.video.clip import TIFF_SUFFIXES, Clip, require_rate, within
lazy from kkljax.video.container import read_still
lazy from kkljax.video.stack import read_page

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", *TIFF_SUFFIXES)
_NUMBER = re.compile(r"\d+")


def open_folder(path: Path, start: float, stop: float, fps: float | None) -> Clip:
    """The images from `start` to `stop`, on a clock of `fps` numbers a second."""
    numbered = _numbered(path, _images(path))
    rate, numbers = require_rate(str(path), fps), sorted(numbered)
    # Time follows the numbers, so a part after a gap is still on the camera's clock.
    ticks = np.array([number - numbers[0] for number in numbers], float)
    kept = within(ticks / rate, start, stop)
    files = [numbered[numbers[index]] for index in np.flatnonzero(kept)]
    duration, ticks = (ticks[-1] + 1) / rate, ticks[kept]
    if (gaps := np.flatnonzero(np.diff(ticks) > 1)).size:
        at = gaps[0]
        raise ValueError(
            f"The numbering in {path} has a gap: pictures are missing between {files[at].name} "
            f"at {ticks[at] / rate:.3f} s and {files[at + 1].name} at {ticks[at + 1] / rate:.3f} "
            "s. Restore them, or choose one part with start or stop. If the pictures are evenly "
            "spaced in time as they are, renumber them in steps of one."
        )

    def frames() -> Generator[tuple[float, Picture]]:
        for tick, file in zip(ticks, files, strict=True):
            read = read_page if file.suffix.lower() in TIFF_SUFFIXES else read_still
            yield tick / rate, read(file)

    return Clip(int(ticks[0]) if files else 0, len(files), duration, frames, files)


def _images(path: Path) -> list[Path]:
    files = [
        file
        for file in sorted(path.iterdir())
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".") and not file.is_dir()
    ]
    if not files:
        raise FileNotFoundError(
            f"The folder {path} holds no PNG, JPEG, TIFF or BMP images. Pass the folder that "
            "holds the numbered images themselves, or a video file."
        )
    return files


def _numbered(path: Path, files: list[Path]) -> dict[int, Path]:
    """The files by the one number in which their names differ."""
    fields = [[int(digits) for digits in _NUMBER.findall(file.stem)] for file in files]
    for file, numbers in zip(files, fields, strict=True):
        if not numbers:
            raise ValueError(
                f"{file} has no number in its name, so its place in the order is unknown. "
                "Number it, or move it out of the folder."
            )
    series = {_NUMBER.sub("0", file.stem).casefold(): file for file in files}
    if len(series) > 1:
        raise _several_series(path, *list(series.values())[:2])
    table = np.array(fields, object)  # a number may be too long for int64
    differs = table != table[0]
    varying = np.flatnonzero(differs.any(axis=0))
    if len(varying) > 1:
        raise _several_series(path, files[0], files[differs.sum(axis=1).argmax()])
    numbered: dict[int, Path] = {}
    for file, number in zip(files, table[:, max(varying, default=-1)], strict=True):
        if numbered.setdefault(number, file) != file:
            raise ValueError(
                f"{numbered[number].name} and {file.name} in {path} have the same number. "
                "Move the duplicates to a folder of their own."
            )
    return numbered


def _several_series(path: Path, one: Path, other: Path) -> ValueError:
    return ValueError(
        f"{path} holds more than one series: names such as {one.name} and {other.name} differ in "
        "more than one frame number. Give each series its own folder, or rename the pictures so "
        "that only the frame number differs."
    )
