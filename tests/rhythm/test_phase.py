import jax
import numpy as np
import pytest
from helpers import compilations
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

import kkljax as kk
from kkljax import systems

T, DT = 600, 0.02
K = np.arange(T)


def small_object(x, y, rng):
    rows, columns = np.indices((24, 32))
    near = (columns - x[:, None, None]) ** 2 + (rows - y[:, None, None]) ** 2
    frames = 60 + 150 * np.exp(-near / 2.5) + rng.normal(0, 3, near.shape)
    return frames.round().astype(np.uint8)[..., None]


WAVES = {
    "sine": lambda a, rng: 1e3 + np.cos(a),
    "weak fundamental": lambda a, rng: 0.2 * np.cos(a) + np.cos(2 * a + 1) + rng.normal(0, 0.03, T),
    "spikes": lambda a, rng: np.exp(8 * (np.cos(a) - 1)) + rng.normal(0, 0.02, T),
    "swing": lambda a, rng: small_object(16 + 12 * np.cos(a), 12 - 4 * np.cos(a) ** 2, rng),
    "orbit": lambda a, rng: small_object(16 + 9 * np.cos(a), 12 + 9 * np.sin(a), rng),
    "drifting camera": lambda a, rng: small_object(12 + 8 * np.cos(a) + K / 200, 9 + K / 400, rng),
}


@pytest.mark.parametrize("samples", [150, 31.7, 5.3, 5])
@pytest.mark.parametrize("name", WAVES)
def test_the_fundamental_is_found_and_advances_evenly(name, samples, rng):
    angle = 2 * np.pi * K / samples + 1
    phase = kk.fit_phase(y := kk.Signal(WAVES[name](angle, rng), DT))
    assert abs(phase.period / (samples * DT) - 1) < 0.005
    # Coarse samples fold an object's harmonics onto the fundamental, and a drift turns them.
    most = 0.2 if name == "drifting camera" and samples < 6 else 0.1
    assert np.std((phase(y) - angle)[y.times > phase.burn_in]) < most


def test_a_damped_cosine_in_closed_form(dtype):
    angle, size = 2 * np.pi * K / 40 + 1, 3 * np.exp(-0.1 * DT * K)
    phase = kk.fit_phase(y := kk.Signal(size * np.cos(angle), DT))
    np.testing.assert_allclose([phase.period, phase.decay], [0.8, 0.1], rtol=0.01)
    np.testing.assert_allclose(phase.amplitude(y)[120:], size[120:], rtol=0.03)
    assert phase(y).dtype == dtype and np.abs(np.sin((phase(y) - angle) / 2)[120:]).max() < 0.01


def test_a_detuned_rhythm_is_not_delayed():
    phase = kk.fit_phase(kk.Signal(np.cos(2 * np.pi * K / 40), DT))
    for samples in 38, 42:
        angle = 2 * np.pi * K / samples
        assert abs(np.mean(np.sin(phase(kk.Signal(np.cos(angle), DT)) - angle)[120:])) < 0.03


def test_a_missing_fundamental_and_a_wandering_frequency(rng):
    angle = 2 * np.pi * K / 25 + 2 * np.sin(K / 120)
    y = kk.Signal(np.cos(2 * angle) + 0.7 * np.cos(3 * angle + 1) + rng.normal(0, 0.05, T), DT)
    assert np.std((kk.fit_phase(y)(y) - angle)[60:]) < 0.1


def test_steps_give_the_batch_result_across_dropped_frames(rng):
    times = np.cumsum(DT * rng.choice([1, 1, 1, 1, 2], T))
    frames = WAVES["swing"](2 * np.pi * times, rng)
    phase = kk.fit_phase(y := kk.Signal.from_times(frames, times))
    state, theta = phase.init(frames[0]), np.asarray(phase(y))
    assert phase.estimate(state) == theta[0] and np.std((theta - 2 * np.pi * times)[100:]) < 0.05
    for k in range(1, T):
        state, now = phase.step(state, frames[k], y.dt[k - 1])
        assert abs(now - theta[k]) < 1e-3
    np.testing.assert_allclose(phase.amplitude(state), phase.amplitude(y)[-1], rtol=1e-4)


def test_several_recordings_and_channels_in_their_own_units(rng):
    angles = [2 * np.pi * K[:n] / 20 + n for n in (90, 130)]
    ys = [kk.Signal(np.c_[1e-3 * np.cos(a), rng.normal(0, 50, len(a))], DT) for a in angles]
    phase = kk.fit_phase(ys)
    for y, angle in zip(ys, angles, strict=True):
        assert np.abs(np.sin((phase(y) - angle) / 2)[45:]).max() < 0.03


def test_a_long_pause_and_an_unrelated_line_leave_the_period_alone(rng):
    times = 0.05 * K + 30.3 * (K >= 400)
    assert (
        abs(kk.fit_phase(kk.Signal.from_times(np.sin(2 * np.pi * times), times)).period - 1) < 1e-3
    )
    values = 1.4 * np.sin(np.pi * K / 10) + 0.1 * np.sin(np.pi * K / 41) + rng.normal(0, 0.05, T)
    assert abs(kk.fit_phase(kk.Signal(values, 0.05)).period - 1) < 1e-3


def test_uneven_heartbeats(rng):
    for _ in range(20):
        beats = np.interp(K, np.cumsum(rng.normal(40, 1.2, 18)) - 60, np.arange(18)) % 1
        waves = [(0.3, 0.015, 1), (0.6, 0.05, 0.3), (0.12, 0.03, 0.15)]
        values = sum(size * np.exp(-(((beats - at) / width) ** 2) / 2) for at, width, size in waves)
        assert abs(kk.fit_phase(kk.Signal(values + rng.normal(0, 0.01, T), DT)).period - 0.8) < 0.03


def lorenz(rng):
    return kk.simulate(systems.lorenz, rng.normal(0, 5, 3), 0.1 * K).x[:, 0]


NO_RHYTHM = {
    "constant": lambda rng: np.ones(T),
    "noise": lambda rng: rng.normal(size=T),
    "walk": lambda rng: np.cumsum(rng.normal(size=T)),
    "red": lambda rng: lfilter([1], [1, -0.9], rng.normal(size=T)),
    "smooth": lambda rng: gaussian_filter1d(rng.normal(size=T), 5),
    "decay": lambda rng: np.exp(-K / rng.uniform(30, 300)),
    "chaos": lorenz,
    "still": lambda rng: small_object(9 + 0 * K, 9 + 0 * K, rng),
}


@pytest.mark.parametrize("name", NO_RHYTHM)
def test_no_rhythm_is_refused(name, rng):
    for _ in range(5):
        with pytest.raises(ValueError, match="no rhythm"):
            kk.fit_phase(kk.Signal(NO_RHYTHM[name](rng), DT))


def test_a_bad_draw_spoils_only_itself(rng):
    fit = jax.jit(jax.vmap(lambda values: kk.fit_phase(kk.Signal(values, DT))))
    phases = fit(np.stack([np.cos(2 * np.pi * K / 30), rng.normal(size=T)]))
    np.testing.assert_array_equal(phases.status, [0, kk.Status.NO_RHYTHM])
    np.testing.assert_allclose(phases.period, [0.6, np.nan], rtol=1e-3)


def test_new_values_compile_nothing():
    kk.fit_phase(y := kk.Signal(np.cos(K / 3), DT))(y)
    with compilations() as seen:
        kk.fit_phase(y := kk.Signal(np.cos(K / 7), 3 * DT))(y)
    assert not seen


@pytest.mark.parametrize(
    ("name", "period"), [("pendulum_red_apple.mp4", 2.078), ("cardiomyocyte_beating.avi", 1.61)]
)
def test_real_videos(data, name, period):
    assert abs(kk.fit_phase(kk.read_video(data / "video" / name)).period / period - 1) < 0.01
