"""The same scene in the forms that `test_read` does not cover."""

import av
import numpy as np
import pytest
import tifffile
from helpers import encode, relative_error, swinging_spot
from PIL import Image

import kkljax as kk


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "size", "scale"),
    [
        ("odd.webm", "libvpx-vp9", "yuv420p", (23, 31), 1),
        ("odd.mp4", "libx264", "yuv444p", (23, 31), 1),
        ("full range.mp4", "libx264", "yuvj420p", (24, 32), 1),
        ("ten.mp4", "libx264", "yuv420p10le", (24, 32), 1023 / 255),
        ("ten.mov", "prores_ks", "yuv422p10le", (24, 32), 1023 / 255),
        ("sixteen.mkv", "ffv1", "yuv444p16le", (23, 31), 257),
    ],
)
def test_odd_sizes_and_deep_colour(tmp_path, name, codec, pix_fmt, size, scale):
    frames, _ = swinging_spot(12, size, noise=0)
    options = {"crf": "4"} if codec.startswith("lib") else {}
    y = kk.read_video(encode(tmp_path / name, frames, codec, pix_fmt, options=options))
    assert np.abs(y.values / scale - frames.reshape(12, -1)).mean() < 2.5
    np.testing.assert_allclose(y.times, np.arange(12) / 25, atol=1e-9)


def test_hd_colours(tmp_path):
    colour = np.array([200, 60, 30])
    luma = colour @ [0.2126, 0.7152, 0.0722]  # BT.709
    chroma = (colour[[2, 0]] - luma) / [1.8556, 1.5748]
    yuv = np.r_[16 + 219 / 255 * luma, 128 + 224 / 255 * chroma].round().astype(np.uint8)
    with av.open(path := tmp_path / "a.mp4", "w") as container:
        options = {"crf": "0", "colorspace": "bt709"}
        video = container.add_stream("libx264", 25, options, width=16, height=16, pix_fmt="yuv444p")
        frame = av.VideoFrame.from_ndarray(np.tile(yuv[:, None, None], (16, 16)), "yuv444p")
        container.mux(video.encode(frame) + video.encode())
    np.testing.assert_allclose(kk.read_video(path).values[0, :3], colour, atol=2)


def test_gif_of_uneven_delays(tmp_path, rng):
    frames = rng.integers(0, 256, (5, 7, 9, 3), np.uint8)
    first, *rest = map(Image.fromarray, frames)
    first.save(path := tmp_path / "a.gif", append_images=rest, duration=[40, 100, 20, 500, 40])
    y = kk.read_video(path)
    np.testing.assert_array_equal(y.values, frames.reshape(5, -1))
    np.testing.assert_allclose(y.times, [0, 0.04, 0.14, 0.16, 0.66])


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
def test_compressed_sound_first_and_an_uneven_rate(tmp_path, name):
    frames, _ = swinging_spot(12, noise=0)
    ticks = np.array([0, 1, 2, 4, 5, 9, 10, 11, 13, 14, 15, 16])
    with av.open(tmp_path / name, "w") as container:
        sound = container.add_stream("aac", 8000, layout="mono")
        video = container.add_stream("libx264", 25, {"crf": "4"}, width=32, height=24)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 5000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence) + sound.encode())
        for tick, picture in zip(ticks, frames, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts = tick
            container.mux(video.encode(frame))
        container.mux(video.encode())
    y = kk.read_video(tmp_path / name)
    assert np.abs(y.values - frames.reshape(12, -1).astype(int)).mean() < 2.5
    np.testing.assert_allclose(y.times, ticks / 25, atol=1e-9)


def test_pages_of_another_depth_are_refused(tmp_path):
    for dtype in np.uint8, np.uint16:
        tifffile.imwrite(tmp_path / "a.tif", np.ones((6, 8), dtype), append=True)
    with pytest.raises(ValueError, match=r"uint8 to .*uint16"):
        kk.read_video(tmp_path / "a.tif", fps=1)


def test_states_agree_between_forms(tmp_path):
    frames, _ = swinging_spot()
    (folder := tmp_path / "frames").mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{index}.png")
    tifffile.imwrite(tmp_path / "a.tif", frames)
    lying = np.ascontiguousarray(np.rot90(frames, -1, axes=(1, 2)))
    encode(tmp_path / "a.mp4", lying, "libx264", "yuv420p", turn=(90, False), options={"crf": "8"})

    def states(y):
        return np.asarray(kk.fit_observer(y, 2)(y))

    clean = states(kk.Signal(frames, np.full(199, 0.04)))
    for path, fps, loss in (folder, 25, 1e-3), ("a.tif", 25, 1e-3), ("a.mp4", None, 0.05):
        assert relative_error(states(kk.read_video(tmp_path / path, fps=fps)), clean) < loss
