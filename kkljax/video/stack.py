"""Multi-page TIFF, of which FFmpeg would read only the first page."""

from collections.abc import Generator
from pathlib import Path

import numpy as np
import tifffile

from kkljax.stream import Picture
from kkljax.video.clip import Clip, require_rate, within


def open_stack(path: Path, start: float, stop: float, fps: float | None) -> Clip:
    """The pages from `start` to `stop`, on a clock of `fps` pages a second."""
    try:
        with tifffile.TiffFile(path) as file:
            # A page names where the next one lies; in a whole file the last names none.
            file.filehandle.seek(file.pages.next_page_offset or 0)
            if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
                raise ValueError("its list of pages ends early")
            page, count = file.pages.first, len(file.pages)
            series = file.series[0]
            # ImageJ stores a large stack behind a single page, and a reader must use the series.
            whole = series.asarray(out="memmap") if series.is_truncated else None
            count = count if whole is None else len(whole)
            if count < (file.imagej_metadata or {}).get("images", 0):
                raise ValueError("it has fewer pictures than it lists")
            frame_axes = [n for n in series.shape[: series.ndim - page.ndim] if n > 1]
    except Exception as error:  # tifffile raises whatever its parsing of bad bytes does
        raise _damaged(path, error) from error
    if len(frame_axes) > 1:
        raise ValueError(
            f"{path} has axes {series.axes} of shape {series.shape}, so its pages are not one "
            "sequence in time. Save a single channel and slice."
        )
    rate = require_rate(str(path), fps)
    kept = np.flatnonzero(within(np.arange(count) / rate, start, stop))

    def frames() -> Generator[tuple[float, Picture]]:
        with tifffile.TiffFile(path) as file:
            for index in kept.tolist():
                try:
                    values = file.pages[index].asarray() if whole is None else whole[index]
                except Exception as error:
                    raise _damaged(path, error) from error
                yield index / rate, _picture(values, page)

    return Clip(int(kept[0]) if kept.size else 0, kept.size, count / rate, frames)


def _picture(values: np.ndarray, page: tifffile.TiffPage) -> Picture:
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        return (page.colormap.T >> 8).astype(np.uint8)[values]
    values = (
        np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values[..., None]
    )
    return values[..., : 3 if values.shape[-1] > 2 else 1]


def _damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(
        f"{path} cannot be read as a TIFF stack: {error}. "
        "If it is cut off or damaged, copy or export it again."
    )
