import jax
import numpy as np
import pytest

import kkljax as kk


def test_epoch_times_keep_their_differences():
    y = kk.Signal.from_times(np.zeros(4), 1.8e9 + np.array([0, 0.01, 0.03, 0.04]))
    np.testing.assert_allclose(jax.jit(lambda y: y.dt)(y), [0.01, 0.02, 0.01], rtol=1e-4)


@pytest.mark.parametrize("dt", [0.5, np.linspace(0.1, 1, 9)])
def test_a_slice_keeps_its_clock(dt):
    y = kk.Signal(np.arange(10), dt)
    np.testing.assert_array_equal(y[2:9:3].values, [2, 5, 8])
    np.testing.assert_allclose(y[2:9:3].times, y.times[2:9:3])


def test_pictures_are_flattened(rng):
    frames = rng.random((5, 2, 3, 4))
    y = kk.Signal(frames, 1)
    assert y.frame_shape == (2, 3, 4)
    np.testing.assert_array_equal(y.values, frames.reshape(5, 24))


@pytest.mark.parametrize("times", [[0, 1, 1], [0, 2, 1], [0, np.nan, 2], np.uint8([0, 2, 1])])
def test_times_must_increase(times):
    with pytest.raises(ValueError, match="must increase"):
        kk.Signal.from_times(np.zeros(3), times)


@pytest.mark.parametrize(
    ("values", "dt", "message"),
    [
        (np.zeros(3), None, "dt is missing"),
        (np.zeros(3), 0, "positive"),
        (np.zeros(3), np.ones(3), "from_times"),
        (np.zeros((3, 2, 2)), 1, "shape"),
        (np.zeros((0, 2)), 1, "empty"),
        (np.zeros(3, complex), 1, "real numbers"),
        (["a", "b"], 1, "real numbers"),
    ],
)
def test_bad_signals(values, dt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kk.Signal(values, dt)
