import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import held_out_r2, relative_error, swinging_spot

import kkljax as kk

FRAMES, TRUTH = swinging_spot(400)
Y = kk.Signal(FRAMES, 0.04)
RAMP = np.linspace(0, 1, 400)[:, None]


def quality(y, k=6, truth=TRUTH, **bank):
    """The worst held-out R squared of the true states."""
    observer = kk.fit_observer(y[:280], k, **bank)
    return held_out_r2(observer(y), truth, np.searchsorted(y.times, observer.burn_in)).min()


def test_recovers_position_and_velocity(dtype):
    assert quality(Y) > 0.99
    observer = kk.fit_observer(Y[:280], 6)
    assert observer(Y).dtype == dtype
    assert observer.rate == pytest.approx(2 * np.pi, rel=0.15)
    assert np.all(np.diff(observer.variance_ratio) <= 0) and observer.variance_ratio.sum() <= 1


def test_units_do_not_matter():
    states = np.asarray(kk.fit_observer(Y[:280], 6)(Y))
    for dt in 4e-6, 4e3:
        y = kk.Signal(FRAMES, dt)
        observer = kk.fit_observer(y[:280], 6)
        assert relative_error(observer(y)[:, :3], states[:, :3]) < 1e-3
    for scale in 1e-9, 1e6:
        y = kk.Signal(FRAMES * np.float32(scale), 0.04)
        assert relative_error(kk.fit_observer(y[:280], 6)(y)[:, :3], states[:, :3]) < 1e-3


def test_one_channel_on_a_large_offset(rng):
    assert quality(kk.Signal(1e8 + TRUTH[:, 0] + 0.02 * rng.normal(size=400), 0.04)) > 0.99


def test_uneven_frames(rng):
    kept = np.sort(rng.choice(600, 400, replace=False))
    frames, truth = swinging_spot(600)
    assert quality(kk.Signal.from_times(frames[kept], 0.04 * kept), truth=truth[kept]) > 0.98


def test_chooses_few_components_for_a_simple_plant(rng):
    y = kk.Signal(TRUTH[:, :1] * rng.normal(size=50) + 0.1 * rng.normal(size=(400, 50)), 0.04)
    observer = kk.fit_observer(y)
    assert observer(y).shape == (400, 3) and observer.variance_ratio.shape == (3,)
    assert held_out_r2(observer(y), TRUTH, 50).min() > 0.99


def test_the_start_is_forgotten_after_the_burn_in():
    observer = kk.fit_observer(Y[:280], 6)
    n = int(observer.burn_in / 0.04) + 1
    late, early = observer(Y[107:])[n:], observer(Y)[107 + n :]
    assert np.abs(late - early).max() < 0.02 * np.abs(early).max()


def test_several_recordings_do_not_run_into_each_other():
    parts = [Y[:130], Y[143:250], Y[260:]]
    forward, backward = kk.fit_observer(parts, 4), kk.fit_observer(parts[::-1], 4)
    assert held_out_r2(forward(Y), TRUTH, 60).min() > 0.97
    # What the fit saw, each recording from its own start, is white and of zero mean.
    states = np.vstack([forward(y)[y.times - y.times[0] >= forward.burn_in] for y in parts])
    np.testing.assert_allclose(np.cov(states.T), np.diag(forward.variance_ratio), atol=1e-3)
    np.testing.assert_allclose(states.mean(axis=0), 0, atol=1e-3)
    np.testing.assert_allclose(backward.variance_ratio, forward.variance_ratio, rtol=0.05)


@pytest.mark.parametrize(
    "light",
    [
        lambda v: v * (1 - 0.3 * RAMP),
        lambda v: v * (1 + 0.2 * np.sin(9 * RAMP)),
        lambda v: v + 30 * RAMP,
        lambda v: v * (1 - 0.3 * RAMP * np.linspace(0, 1, v.shape[1])),
    ],
    ids=["dimming", "cloud", "offset", "shadow"],
)
def test_slow_lighting_does_not_take_over(light):
    y = kk.Signal(light(Y.values).round().astype(np.uint8), 0.04)
    assert quality(y, 3) > 0.9
    assert quality(y, 6) > 0.95


@pytest.mark.parametrize("drift", [0, 0.3])
def test_an_oscillation_of_grey_level_survives(rng, drift):
    level = (120 + 10 * TRUTH[:, :1]) * (1 - drift * RAMP)
    assert quality(kk.Signal(level + rng.normal(0, 2, (400, 100)), 0.04), 3) > 0.95


def test_a_slow_weak_part_of_the_plant_is_not_lighting(rng):
    phases = np.arange(400)[:, None] * 2 * np.pi / [60, 6]
    x = np.linspace(0, 1, 300)
    spots = [
        np.exp(-(((x - c - 0.03 * np.sin(p[:, None])) / 0.05) ** 2))
        for c, p in zip((0.25, 0.75), phases.T, strict=True)
    ]
    y = kk.Signal(100 + 12 * spots[0] + 80 * spots[1] + rng.normal(0, 0.5, (400, 300)), 0.04)
    assert quality(y, 16, np.sin(phases)) > 0.98


def test_motion_that_never_repeats(rng):
    x = np.convolve(rng.normal(size=3039), np.hanning(40), "valid")
    spot = np.exp(-((np.linspace(-4, 4, 100) - x[:, None] / x.std()) ** 2))
    y = kk.Signal(100 + 80 * spot + rng.normal(size=spot.shape), 0.04)
    observer = kk.fit_observer(y[:2100], 16)
    position, velocity = held_out_r2(observer(y), np.c_[x, np.gradient(x)], 500)
    assert position > 0.97 and velocity > 0.7


def test_slow_given_poles_report_their_whole_burn_in():
    assert kk.fit_observer(Y, 2, poles=[-0.1, -1, -10]).burn_in == pytest.approx(40)


def test_whole_frames_of_millions_of_values(rng):
    frames, truth = swinging_spot(100, (12, 16), noise=0)
    y = kk.Signal(frames.repeat(51, axis=1).repeat(51, axis=2), 0.04)
    assert held_out_r2(kk.fit_observer(y, 6)(y), truth, 35).min() > 0.98


def test_given_poles_and_gains_are_lift_and_pca(rng):
    poles, B = -rng.uniform(1, 50, 40), rng.normal(size=(40, Y.values.shape[1]))
    observer = kk.fit_observer(Y, 3, poles=poles, B=B)
    z = kk.lift(Y, poles, B)
    truth = kk.pca_reduce(z[Y.times >= observer.burn_in], 3)
    assert relative_error(observer(Y), np.asarray(truth(z))) < 1e-3
    np.testing.assert_allclose(observer.variance_ratio, truth.variance_ratio, rtol=1e-3)


def test_partly_given_banks_and_keys(rng):
    assert quality(Y, poles=-np.geomspace(2, 20, 40) * (1 + 1j)) > 0.98
    assert quality(Y, B=rng.normal(size=(40, Y.values.shape[1]))) > 0.98
    first, again, other = (kk.fit_observer(Y[:280], 6, key=jax.random.key(i)) for i in (0, 0, 1))
    np.testing.assert_array_equal(first(Y), again(Y))
    assert not np.allclose(first.poles, other.poles)


def test_the_papers_recipe():
    frames, truth = swinging_spot(453, (10, 10))
    observer = kk.fit_paper_observer(y := kk.Signal(frames, 0.075), 3)
    assert observer.poles.shape == (1200,) and observer(y).shape == (453, 3)
    assert held_out_r2(observer(y), truth, 60)[0] > 0.9


def test_jit_vmap_and_grad(rng):
    y, poles = Y[:280], -rng.uniform(2, 20, (3, 30))
    jitted = jax.jit(lambda y: kk.fit_observer(y, 6)(y))(y)
    assert relative_error(jitted, np.asarray(kk.fit_observer(y, 6)(y))) < 1e-3
    with pytest.raises(TypeError, match="n_components"):
        jax.jit(kk.fit_observer)(y)

    def states(poles):
        observer = kk.fit_observer(y, 3, poles=poles)
        return observer(y), observer

    poles[1, 0] = 1
    batch, observers = jax.jit(jax.vmap(states))(poles)
    assert relative_error(batch[2], np.asarray(states(poles[2])[0])) < 1e-3
    assert np.isnan(batch[1]).all()
    with pytest.raises(ValueError, match="Draw 1: "):
        kk.check(observers)

    with jax.enable_x64():
        share = jax.jit(lambda scale: states(scale * poles[0])[1].variance_ratio[0])
        slope = (share(1 + 1e-6) - share(1 - 1e-6)) / 2e-6
        assert float(jax.grad(share)(jnp.float64(1))) == pytest.approx(float(slope), rel=1e-4)


@pytest.mark.parametrize(
    ("y", "arguments", "message"),
    [
        (FRAMES, {}, "must be a Signal"),
        ([], {}, "must be a Signal"),
        ([Y, kk.Signal(TRUTH, 1)], {}, "different numbers of channels"),
        (Y[:5], {}, "Too few frames"),
        (Y[:30], {"n_components": 30}, "more than the data hold"),
        (Y[:60], {"n_components": 55}, "too few frames remain"),
        (Y, {"n_components": 3, "poles": [-1, -2]}, "more than the data hold"),
        (Y, {"poles": [1.0, 2.0]}, "poles=-rates"),
        (kk.Signal(TRUTH, 1), {"poles": -np.ones(5), "B": np.ones((2, 5))}, "transposed"),
        (kk.Signal(np.where(RAMP > 0.5, np.nan, 1), 1), {}, "NaN or inf, first in row 200"),
    ],
)
def test_bad_input(y, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kk.fit_observer(y, **arguments)


def test_velocity_of_the_real_pendulum(data):
    y = kk.read_video(data / "video/pendulum_red_apple.mp4")
    region = y.values.reshape(-1, *y.frame_shape)[:, 135:245, 40:520].astype(np.int16)
    apple = np.sum(region[..., 0] - region[..., 1] > 50, axis=1)
    velocity = np.gradient(apple @ np.arange(480) / apple.sum(axis=1), y.times)
    observer = kk.fit_observer(y[: int(0.7 * len(y))], 16)
    assert held_out_r2(observer(y), velocity, np.searchsorted(y.times, observer.burn_in)) > 0.98
