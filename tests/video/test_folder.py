import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import swinging_spot
from PIL import Image, ImageOps

import kkljax as kk


@pytest.fixture
def frames(rng):
    return rng.integers(0, 256, (12, 7, 9, 3), np.uint8)


def save(folder, names, frames):
    for name, frame in zip(names, frames, strict=False):
        Image.fromarray(frame).save(folder / name)
    return folder


def pictures(folder, **arguments):
    y = kk.read_video(folder, fps=10, **arguments)
    return y.values.reshape(len(y), *y.frame_shape)


def test_order_clock_and_clutter(tmp_path, frames):
    (folder := tmp_path / "été 100%d").mkdir()
    suffixes = ["PNG", "bmp", "Tif"]
    save(folder, [f"cam2 vidéo_{n + 1}_v3.{suffixes[n % 3]}" for n in range(12)], frames)
    for name in ".DS_Store", "._0001.png", "Thumbs.db", "notes 1.txt":
        (folder / name).write_text("clutter")
    (folder / "13.png").mkdir()
    np.testing.assert_array_equal(pictures(folder), frames)
    video = kk.open_video(folder, fps=10, roi=(2, 1, 5, 3), start=0.3, stop=1.1)
    np.testing.assert_array_equal(list(video), frames[3:11, 1:4, 2:7])
    np.testing.assert_allclose(video.times, np.arange(3, 11) / 10)
    with pytest.raises(ValueError, match="fps"):
        kk.read_video(folder)
    with pytest.raises(ValueError, match="no frames"):
        pictures(folder, start=2)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
@pytest.mark.parametrize("mode", ["L", "P", "RGBA"])
def test_grey_palette_and_alpha(tmp_path, frames, suffix, mode):
    image = Image.fromarray(np.dstack([frames[0], frames[1, ..., 0]]))
    image = image if mode == "RGBA" else image.convert("RGB").convert(mode)
    image.save(tmp_path / f"1.{suffix}")
    truth = np.atleast_3d(image.convert("L" if mode == "L" else "RGB"))
    np.testing.assert_array_equal(pictures(tmp_path)[0], truth, strict=True)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bits(tmp_path, rng, channels):
    frame = rng.integers(0, 2**16, (7, 9, channels), np.uint16)
    (tmp_path / "1.png").write_bytes(imagecodecs.png_encode(frame))
    kept = frame[..., : 3 if channels > 2 else 1]
    tifffile.imwrite(tmp_path / "2.tif", kept.squeeze(), byteorder=">")
    np.testing.assert_array_equal(pictures(tmp_path), np.stack([kept, kept]), strict=True)


@pytest.mark.parametrize("suffix", ["JPG", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(tmp_path, suffix, orientation):
    rows, columns = np.indices((24, 32))
    image = Image.fromarray(np.uint8(np.dstack([8 * rows, 6 * columns, 0 * rows + 99])))
    exif = image.getexif()
    exif[274] = orientation
    (folder := tmp_path / "100%d").mkdir()
    settings = {"quality": 98, "subsampling": 0} if suffix == "JPG" else {}
    image.save(folder / f"1.{suffix}", exif=exif, **settings)
    np.testing.assert_allclose(pictures(folder)[0], ImageOps.exif_transpose(image), atol=4)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("", "holds no PNG"),
        ("1.png 2.png mask.png", "mask.png has no number"),
        ("left1.png right2.png left3.png", "more than one series"),
        ("c1_t1.png c2_t1.png c1_t2.png c2_t2.png", "series.*c1_t1.png and c2_t2.png"),
        ("1.png 01.png 2.png", "01.png and 1.png.*same number"),
        ("1.png 1.jpg", "same number"),
        ("1.png 2.png 4.png", "gap.*2.png.*4.png"),
        ("0.png 10.png 20.png", "renumber"),
        (f"1.png {10**30}.png", "gap"),
    ],
)
def test_names_that_give_no_clock(tmp_path, frames, names, message):
    with pytest.raises((ValueError, OSError), match=message):
        pictures(save(tmp_path, names.split(), frames))


def test_a_part_after_a_gap_keeps_its_times(tmp_path, frames):
    y = kk.read_video(save(tmp_path, ["5.png", "8.png", "9.png"], frames), fps=10, start=0.1)
    np.testing.assert_array_equal(y.values, frames[1:3].reshape(2, -1))
    np.testing.assert_allclose(y.times, [0.3, 0.4])


@pytest.mark.parametrize("odd", [np.zeros((7, 8), np.uint8), np.zeros((7, 9), np.uint16)])
def test_pictures_must_be_alike(tmp_path, frames, odd):
    with pytest.raises(ValueError, match=r"change from.*2\.png"):
        pictures(save(tmp_path, ["1.png", "2.png"], [frames[0, ..., 0], odd]))


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp"])
@pytest.mark.parametrize("share", [0, 0.01, 0.8])
def test_a_damaged_picture_is_named(tmp_path, suffix, share):
    save(tmp_path, [f"1.{suffix}", f"2.{suffix}"], swinging_spot(2, (64, 64), noise=10)[0])
    path = tmp_path / f"2.{suffix}"
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"2\.{suffix}.*cut off"):
        pictures(tmp_path)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_file_of_several_pictures(tmp_path, frames, suffix):
    first, *rest = map(Image.fromarray, frames)
    first.save(tmp_path / f"1.{suffix}", save_all=True, append_images=rest)
    with pytest.raises(ValueError, match="several pictures"):
        pictures(tmp_path)
