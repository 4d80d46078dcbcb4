import wave

import av
import numpy as np
import pytest
import tifffile
from helpers import encode, swinging_spot

import kkljax as kk

H264 = {"codec": "libx264", "pix_fmt": "yuv420p"}
FINE = {"options": {"g": "12", "qmax": "4"}}
LOSSY = {
    "a.mp4": H264 | {"container": {"movflags": "faststart"}},
    "a.mov": H264,
    "a.mkv": H264,
    "a.ts": H264,
    "h264.avi": H264,
    "a.avi": {"codec": "mpeg4", "pix_fmt": "yuv420p"},
    "jpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "a.webm": {"codec": "libvpx-vp9", "pix_fmt": "yuv420p", "options": {"g": "12", "crf": "4"}},
}


@pytest.fixture
def frames(rng):
    return rng.integers(0, 256, (12, 7, 9, 3), np.uint8)


def pictures(y):
    return y.values.reshape(len(y), *y.frame_shape)


def test_rows_are_the_frames(tmp_path, frames):
    y = kk.read_video(encode(tmp_path / "vidéo 1: 100%d.mkv", frames))
    assert y.values.dtype == np.uint8
    np.testing.assert_array_equal(y.values, frames.reshape(12, -1))
    np.testing.assert_allclose(y.dt, 0.04)


def test_region_and_range(tmp_path, frames):
    y = kk.read_video(encode(tmp_path / "a.mkv", frames), roi=(2, 1, 5, 3), start=0.12, stop=0.28)
    np.testing.assert_array_equal(pictures(y), frames[3:7, 1:4, 2:7])
    np.testing.assert_allclose(y.times, [0.12, 0.16, 0.2, 0.24])


def test_fps_replaces_the_clock_but_not_the_range(tmp_path, frames):
    y = kk.read_video(encode(tmp_path / "a.mkv", frames), start=0.2, fps=1000)
    np.testing.assert_array_equal(pictures(y), frames[5:])
    np.testing.assert_allclose(y.times, np.arange(5, 12) / 1000)


@pytest.mark.parametrize("name", LOSSY)
def test_containers_and_their_ranges(tmp_path, name):
    frames, _ = swinging_spot(60, noise=0)
    path = encode(tmp_path / name, frames, **FINE | LOSSY[name])
    whole = kk.read_video(path)
    assert np.abs(pictures(whole) - frames.astype(int)).mean() < 4
    np.testing.assert_allclose(whole.times, np.arange(60) / 25, atol=1e-9)
    for first, last in (0, 7), (13, 30), (23, 60), (26, 27):
        part = kk.read_video(path, start=first / 25, stop=last / 25)
        np.testing.assert_array_equal(part.values, whole.values[first:last])
        np.testing.assert_allclose(part.times, whole.times[first:last], atol=1e-9)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirror", [False, True])
def test_pictures_are_upright(tmp_path, frames, degrees, mirror):
    path = encode(tmp_path / "a.mov", frames, "png", "rgb24", turn=(degrees, mirror))
    upright = np.rot90(frames, degrees // 90, axes=(1, 2))[:, :, :: -1 if mirror else 1]
    np.testing.assert_array_equal(pictures(kk.read_video(path)), upright)
    np.testing.assert_array_equal(
        pictures(kk.read_video(path, roi=(1, 2, 3, 4))), upright[:, 2:6, 1:4]
    )


@pytest.mark.parametrize(
    ("layout", "bits", "channels"),
    [("gray", 8, ()), ("gray10le", 10, ()), ("gray16le", 16, ()), ("gbrp10le", 10, (3,))],
)
def test_depth_is_the_files_own(tmp_path, rng, layout, bits, channels):
    frames = rng.integers(0, 2**bits, (4, 6, 8, *channels), np.uint8 if bits == 8 else np.uint16)
    y = kk.read_video(encode(tmp_path / "a.mkv", frames, pix_fmt=layout, source=layout))
    assert y.values.dtype == frames.dtype
    np.testing.assert_array_equal(y.values, frames.reshape(4, -1))


def test_alpha_is_dropped(tmp_path, rng):
    frames = rng.integers(0, 256, (4, 6, 8, 4), np.uint8)
    y = kk.read_video(encode(tmp_path / "a.mkv", frames, pix_fmt="bgra", source="rgba"))
    np.testing.assert_array_equal(pictures(y), frames[..., :3])


def test_uneven_and_repeated_timestamps(tmp_path, frames):
    path = encode(tmp_path / "a.mkv", frames[:7], stamps=[0, 40, 100, 100, 180, 220, 220])
    np.testing.assert_allclose(kk.read_video(path).times, [0, 0.04, 0.1, 0.14, 0.18, 0.22, 0.26])


def test_a_bare_stream_needs_fps(tmp_path):
    path = encode(tmp_path / "a.h264", swinging_spot(20)[0], **H264)
    with pytest.raises(ValueError, match="fps"):
        kk.read_video(path)
    np.testing.assert_allclose(kk.read_video(path, fps=10, start=1).times, np.arange(10, 20) / 10)


@pytest.mark.parametrize(
    "settings", [{}, {"imagej": True}, {"imagej": True, "truncate": True}, {"compression": "lzw"}]
)
def test_tiff_stack(tmp_path, rng, settings):
    frames = rng.integers(0, 2**16, (9, 6, 8), np.uint16)
    tifffile.imwrite(path := tmp_path / "a.tif", frames, **settings)
    y = kk.read_video(path, fps=10, start=0.2)
    np.testing.assert_array_equal(y.values, frames[2:].reshape(7, -1))
    with pytest.raises(ValueError, match="fps"):
        kk.read_video(path)
    path.write_bytes(path.read_bytes()[:800])
    with pytest.raises(ValueError, match="cut off"):
        kk.read_video(path, fps=10)


def test_colour_tiff(tmp_path, frames):
    tifffile.imwrite(tmp_path / "a.tif", frames)
    np.testing.assert_array_equal(pictures(kk.read_video(tmp_path / "a.tif", fps=1)), frames)


def test_real_forms(data):
    phone = kk.read_video(data / "forms/android_variable_frame_rate.mp4")
    np.testing.assert_allclose(
        phone.times, [0, 0.325, 0.359, 0.392, 0.425, 0.459, 0.492], atol=1e-3
    )
    stack = kk.read_video(data / "forms/microscopy_16bit_big_endian.tif", fps=5)
    assert (len(stack), stack.values.min(), stack.values.max()) == (5, 477, 576)
    gif = kk.read_video(data / "forms/palette_variable_durations.gif")
    assert (len(gif), gif.frame_shape[2]) == (42, 3)
    assert len(kk.read_video(data / "video/cardiomyocyte_beating.avi")) == 146


@pytest.mark.parametrize("name", [name for name in LOSSY if name != "a.ts"])
@pytest.mark.parametrize("share", [0.6, 0.9])
def test_a_cut_off_file_is_refused(tmp_path, name, share):
    path = encode(tmp_path / name, swinging_spot(100, (48, 64), noise=10)[0], **FINE | LOSSY[name])
    whole = kk.read_video(path, stop=0.4)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="cut off"):
        kk.read_video(path)
    if name != "a.mov":  # its index came last
        np.testing.assert_array_equal(kk.read_video(path, stop=0.4).values, whole.values)


def test_longer_sound_is_not_a_cut(tmp_path, frames):
    with av.open(tmp_path / "a.mkv", "w") as container:
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        video = container.add_stream("ffv1", 25, width=9, height=7, pix_fmt="bgr0")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24000), np.int16), "s16", "mono")
        silence.sample_rate = 8000
        container.mux(sound.encode(silence) + sound.encode())
        for frame in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
    np.testing.assert_array_equal(pictures(kk.read_video(tmp_path / "a.mkv")), frames)


def test_files_that_are_not_videos(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        kk.read_video(tmp_path / "none.mp4")
    with pytest.raises(FileNotFoundError, match="folder"):
        kk.read_video(tmp_path)
    (tmp_path / "empty.mp4").touch()
    for name in "notes.txt", "notes.mp4":
        (tmp_path / name).write_text("Not a video.\n" * 500)
    with wave.open(str(tmp_path / "sound.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a video"):
            kk.read_video(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"roi": (5, 0, 5, 2)}, "outside the frame"),
        ({"roi": (-1, 0, 2, 2)}, "outside the frame"),
        ({"roi": (0, 0, 0, 2)}, "empty"),
        ({"roi": (0.5, 0, 2, 2)}, "whole numbers"),
        ({"start": 9}, "no frames"),
        ({"start": 0.3, "stop": 0.1}, "before stop"),
        ({"start": np.nan}, "before stop"),
        ({"fps": 0}, "fps"),
    ],
)
def test_bad_arguments(tmp_path, frames, arguments, message):
    with pytest.raises(ValueError, match=message):
        kk.read_video(encode(tmp_path / "a.mkv", frames), **arguments)


def test_a_video_larger_than_memory_is_refused(tmp_path, frames, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 1000}))
    with pytest.raises(ValueError, match="Use open_video"):
        kk.read_video(encode(tmp_path / "a.mkv", frames))
