import jax
import numpy as np
import pytest
from helpers import swinging_spot

import kkljax as kk

FRAMES = (swinging_spot(150)[0] * np.linspace(1, 0.8, 150)[:, None, None, None]).astype(np.uint8)
Y = kk.Signal(FRAMES, np.random.default_rng(1).uniform(0.035, 0.045, 149))
POLES = -np.geomspace(3, 30, 12)
BANKS = {
    "default": {},
    "poles": {"poles": POLES * (1 + 1j)},
    "gains": {"poles": POLES, "B": np.random.default_rng(1).normal(size=(12, FRAMES[0].size))},
}


@pytest.mark.parametrize("bank", BANKS)
def test_steps_give_the_batch_result(dtype, bank):
    observer = kk.fit_observer(Y, 3, **BANKS[bank])
    state = observer.init(FRAMES[0])
    estimates = [observer.estimate(state)]
    for frame, dt in zip(Y.values[1:], Y.dt, strict=True):
        observer.step(state, frame, 1.0)  # a state can be used twice
        state, estimate = observer.step(state, frame, dt)
        estimates.append(estimate)
    batch = observer(Y)
    tolerance = (1e-4 if dtype is np.float32 else 1e-10) * np.abs(batch).max()
    np.testing.assert_allclose(estimates, batch, atol=tolerance)


def test_steps_in_a_scan_on_one_channel():
    y = kk.Signal(np.sin(np.arange(200, dtype=np.float32) / 3), 0.1)
    observer = kk.fit_observer(y, 2)
    first = observer.init(y.values[0])
    _, estimates = jax.lax.scan(lambda s, frame: observer.step(s, frame, 0.1), first, y.values[1:])
    np.testing.assert_allclose(estimates, observer(y)[1:], atol=1e-4)


def test_weights_lie_on_the_moving_pixels():
    rows = kk.fit_observer(Y, 3).channel_weights(0).reshape(FRAMES.shape[1:]).mean(axis=(1, 2))
    assert rows[12] > 3 * rows[0]


@pytest.mark.parametrize("bank", BANKS)
def test_weights_are_the_size_of_the_impulse_response(bank):
    observer = kk.fit_observer(Y, 3, **BANKS[bank])
    pixels, sizes = np.arange(0, FRAMES[0].size, 97), []
    for pixel in pixels:
        values = np.tile(observer.projection.origin, (1000, 1))
        values[1, pixel] += 100
        response = observer(kk.Signal(values, 0.002))[:, 1]
        sizes.append(np.linalg.norm(response - response[0]))
    assert np.corrcoef(sizes, observer.channel_weights(1)[pixels])[0, 1] > 0.95


def test_bad_frames():
    observer = kk.fit_observer(Y, 3)
    state = observer.init(FRAMES[0])
    for frame, dt, message in [
        (FRAMES[0, 1:], 0.1, "same frame size"),
        (FRAMES[0].swapaxes(0, 1), 0.1, "same frame size"),
        (FRAMES[0] * np.nan, 0.1, "NaN"),
        (FRAMES[0], 0.0, "positive"),
        (FRAMES[0], None, "dt is missing"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            observer.step(state, frame, dt)
    with pytest.raises(TypeError, match="Signal"):
        observer(FRAMES)
