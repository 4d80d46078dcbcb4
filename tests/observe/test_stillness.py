import jax
import numpy as np
import pytest
from helpers import encode, swinging_spot

import kkljax as kk

SCENE = swinging_spot(1, (48, 64), noise=0)[0]
TIME = np.arange(200)[:, None, None, None]


def film(light, rng, noise=3):
    return (light + rng.normal(0, noise, (200, *SCENE.shape[1:]))).round().astype(np.uint8)


@pytest.mark.parametrize("shape", [(20, 300), (453, 300), (3000, 1), (300, 20)])
def test_noise_is_still(shape):
    for seed in range(10):
        y = kk.Signal(np.random.default_rng(seed).normal(128, 2, shape), 0.075)
        with pytest.raises(ValueError, match="still"):
            kk.fit_observer(y, 3)


@pytest.mark.parametrize("noise", [0, 3])
@pytest.mark.parametrize(
    "light", [SCENE, SCENE * (1 - TIME / 700), SCENE + TIME / 10, SCENE * (1 + (TIME > 80) / 5)]
)
def test_a_scene_is_still_whatever_its_lighting(rng, light, noise):
    with pytest.raises(ValueError, match="still"):
        kk.fit_observer(kk.Signal(light + rng.normal(0, noise, (200, 48, 64, 3)), 0.04))


def test_the_papers_recipe_refuses_it_too(rng):
    with pytest.raises(ValueError, match="still"):
        kk.fit_paper_observer(kk.Signal(rng.normal(128, 2, (453, 300)), 0.075), 3)


def test_under_jit_it_is_a_status(rng):
    observer = jax.jit(lambda y: kk.fit_observer(y, 3))(kk.Signal(rng.normal(size=(99, 4)), 1.0))
    assert observer.status == kk.Status.STILL and np.isnan(observer.variance_ratio).all()


@pytest.mark.parametrize("noise", [2, 5, 12])
@pytest.mark.parametrize("options", [{}, {"g": "25"}, {"crf": "15"}])
def test_compressed_noise_is_still(tmp_path, rng, noise, options):
    path = encode(
        tmp_path / "a.mp4", film(SCENE, rng, noise), "libx264", "yuv420p", options=options
    )
    with pytest.raises(ValueError, match="still"):
        kk.fit_observer(kk.read_video(path))


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_a_compressed_real_scene_is_still(data, tmp_path, rng, codec):
    y = kk.read_video(data / "video/pendulum_red_apple.mp4", stop=0.01)
    scene = y.values.reshape(y.frame_shape)[::2, ::2]
    frames = (scene + 2 * rng.standard_normal((300, 180, 320, 1), np.float32)).clip(0, 255)
    path = encode(tmp_path / "a.mp4", frames.astype(np.uint8), codec, "yuv420p")
    with pytest.raises(ValueError, match="still"):
        kk.fit_observer(kk.read_video(path))


def test_a_short_clip_is_motion():
    assert kk.fit_observer(kk.Signal(swinging_spot(96)[0][::4], 1.0)).status == 0


def test_a_rhythm_fainter_than_the_noise_is_motion(rng):
    frames = film(SCENE + 2 * np.sin(TIME / 2) * rng.choice([-1, 1], SCENE.shape), rng, 5)
    assert kk.fit_observer(kk.Signal(frames, 1.0)).rate == pytest.approx(0.5, rel=0.15)


def test_a_small_wandering_object_is_motion(rng):
    frames = film(SCENE, rng)
    walk = np.cumsum(rng.normal(0, 1, (200, 2)), axis=0).astype(int) % 44
    for frame, (x, y) in zip(frames, walk, strict=True):
        frame[y : y + 3, x : x + 3] = 255
    assert kk.fit_observer(kk.Signal(frames, 1.0)).status == 0
