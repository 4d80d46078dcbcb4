"""Multi-page TIFF, of which FFmpeg would read only the first page."""

import contextlib
import math
from collections.abc import Generator
from pathlib import Path

import numpy as np
import tifffile

from kkljax.stream import Picture
from kkljax.video.clip import Clip, require_rate, require_single, require_size, within


def open_stack(path: Path, start: float, stop: float, fps: float | None) -> Clip:
    """The pages from `start` to `stop`, on a clock of `fps` pages a second."""
    with _open(path) as file:
        page = _page(path, file, 0)
        with _parsing(path):
            # A page names where the next one lies; in a whole file the last names none.
            file.filehandle.seek(file.pages.next_page_offset or 0)
            if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
                raise ValueError("its list of pages ends early")
            count, series = len(file.pages), file.series[0]
            # ImageJ stores a large stack behind a single page, and a reader must use the series.
            whole = series.asarray(out="memmap") if series.is_truncated else None
            count = count if whole is None else len(whole)
            if count < (file.imagej_metadata or {}).get("images", 0):
                raise ValueError("it has fewer pictures than it lists")
            frame_axes = [n for n in series.shape[: series.ndim - page.ndim] if n > 1]
    if len(frame_axes) > 1:
        raise ValueError(
            f"{path} has axes {series.axes} of shape {series.shape}, so its pages are not one "
            "sequence in time. Save a single channel and slice."
        )
    rate = require_rate(str(path), fps)
    kept = np.flatnonzero(within(np.arange(count) / rate, start, stop))

    def frames() -> Generator[tuple[float, Picture]]:
        with _open(path) as file:
            for index in kept.tolist():
                own = _page(path, file, index) if whole is None else page
                with _parsing(path):
                    picture = _picture(own.asarray() if whole is None else whole[index], own)
                yield index / rate, picture

    return Clip(int(kept[0]) if kept.size else 0, kept.size, count / rate, frames)


def read_page(path: Path) -> Picture:
    """The upright picture of a TIFF file that holds one."""
    with _open(path) as file:
        page = _page(path, file, 0)
        with _parsing(path):
            picture, count = _picture(page.asarray(), page), len(file.pages)
    require_single(str(path), count)
    return picture


def _open(path: Path) -> tifffile.TiffFile:
    with _parsing(path):
        return tifffile.TiffFile(path)


def _page(path: Path, file: tifffile.TiffFile, index: int) -> tifffile.TiffPage:
    """The header of a page, refused if its picture is too large."""
    with _parsing(path):
        page = file.pages[index].aspage()
    # Channels beyond RGBA, and tiles larger than the picture, take memory as pixels do.
    layers = page.imagedepth * math.ceil(page.samplesperpixel / 4)
    require_size(str(path), page.imagewidth, page.imagelength * layers)
    require_size(str(path), page.tilewidth, page.tilelength)
    return page


def _picture(values: np.ndarray, page: tifffile.TiffPage) -> Picture:
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        values = (page.colormap.T >> 8).astype(np.uint8)[values]
    elif "S" in page.axes:
        values = np.moveaxis(values, page.axes.index("S"), -1)
    else:
        values = values[..., None]
    # Orientations 5 to 8 are 1 to 4 after a transposition.
    turn = int(page.tags.valueof("Orientation", 1))
    values = values.swapaxes(0, 1) if turn > 4 else values
    values = values[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]
    return values[..., : 3 if values.shape[-1] > 2 else 1]


@contextlib.contextmanager
def _parsing(path: Path) -> Generator[None]:
    try:
        yield
    except Exception as error:  # tifffile raises whatever its parsing of bad bytes does
        raise ValueError(
            f"{path} cannot be read as a TIFF stack: {error}. "
            "If it is cut off or damaged, copy or export it again."
        ) from error
