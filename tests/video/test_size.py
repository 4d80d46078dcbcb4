import struct
import zlib

import numpy as np
import pytest
import tifffile
from helpers import encode
from PIL import Image

import kkljax as kk

SIDES = pytest.mark.parametrize("side", [16_000, 60_000])


def assert_refused(path):
    with pytest.raises(ValueError, match=r"limit of 250,000,000 pixels.*scaled down"):
        kk.open_video(path, fps=1, roi=(0, 0, 2, 2)).load()


def enlarge(path, layout, side):
    """Make the headers of a 34 by 18 file declare a square of this side."""
    small, data = struct.pack(layout, 34, 18), path.read_bytes()
    assert small in data
    path.write_bytes(data.replace(small, struct.pack(layout, side, side)))
    return path


@SIDES
@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "layout"),
    [
        ("a.avi", "ffv1", "bgr0", "<II"),
        ("a.mov", "qtrle", "rgb24", ">HH"),
        ("a.mp4", "libx264", "yuv420p", ">HH"),
        ("a.gif", "gif", "rgb8", "<HH"),
    ],
)
def test_containers(tmp_path, side, name, codec, pix_fmt, layout):
    path = encode(tmp_path / name, np.zeros((3, 18, 34, 3), np.uint8), codec, pix_fmt)
    assert_refused(enlarge(path, layout, side))


@SIDES
@pytest.mark.parametrize("page", [0, 1])
def test_tiff(tmp_path, side, page):
    tifffile.imwrite(path := tmp_path / "1.tif", np.zeros((2, 18, 34), np.uint8), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in "ImageWidth", "ImageLength":
            file.pages[page].tags[tag].overwrite(side)
    assert_refused(path)
    if page == 0:
        assert_refused(tmp_path)


@SIDES
@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp"])
def test_folders(tmp_path, side, suffix):
    for name in "12":
        Image.new("RGB", (18, 34) if suffix == "jpg" else (34, 18)).save(
            path := tmp_path / f"{name}.{suffix}"
        )
    data = enlarge(path, {"png": ">II", "jpg": ">HH", "bmp": "<II"}[suffix], side).read_bytes()
    if suffix == "png":
        path.write_bytes(data[:29] + zlib.crc32(data[12:29]).to_bytes(4) + data[33:])
    assert_refused(tmp_path)
    assert_refused(path)


def test_real_sizes_pass(tmp_path):
    Image.new("1", (12_000, 9_000), 1).save(tmp_path / "1.png")
    assert kk.read_video(tmp_path, fps=1, roi=(11_999, 8_999, 1, 1)).values == 255
    frames = np.full((1, 4320, 7680), 7, np.uint8)
    path = encode(tmp_path / "8k.mkv", frames, pix_fmt="gray", source="gray")
    assert kk.read_video(path, roi=(7679, 4319, 1, 1)).values == 7
