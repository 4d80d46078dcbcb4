import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from helpers import held_out_r2, relative_error

import kkljax as kk
from kkljax.observe.features import Filters


@pytest.fixture(scope="module")
def forced():
    rng = np.random.default_rng(0)
    u = 50 + rng.uniform(-1, 1, (1200, 1))
    plant = [[0, 1], [-4, -1]], [[0], [8]], np.eye(2), np.zeros((2, 1))
    x = scipy.signal.lsim(plant, u - 50, 0.05 * np.arange(1200), interp=False)[2]
    frames = x[:, :1] * rng.normal(size=5) + 0.02 * rng.normal(size=(1200, 5))
    return kk.Signal(frames, 0.05), x, u


@pytest.mark.parametrize("bank", [{}, {"poles": -np.geomspace(1, 30, 40)}], ids=["default", "own"])
def test_inputs_reveal_a_velocity_that_they_drive(forced, bank):
    y, x, u = forced
    observer = kk.fit_observer(y, 16, u=u, **bank)
    batch = np.asarray(observer(y, u))
    # The best that any linear filter of y alone can do.
    lags = np.hstack([np.roll(y.values, lag, axis=0) for lag in range(20)])
    assert 1 - held_out_r2(batch, x, 100)[1] < 0.2 * (1 - held_out_r2(lags, x, 100)[1])

    state = observer.init(y.values[0])
    for k in range(1, 30):
        state, estimate = observer.step(state, y.values[k], 0.05, u[k - 1])
    assert relative_error(estimate, batch[29]) < 1e-3
    if not bank:
        later = kk.adapt(observer, state, y.values[30:40], 0.05, 100.0, u[29:39])[2]
        assert relative_error(later, batch[30:40]) < 1e-3
        assert observer.channel_weights(0).shape == (5,)


def test_long_inputs_keep_their_hold_from_piece_to_piece(rng):
    poles, v, held = np.array([-1.0, -20.0]), *rng.normal(size=(2, 17_000, 1))
    bank, wide = Filters(jnp.asarray(poles), jnp.eye(2)), np.tile(v, 130)
    assert bank.pieces(wide)[0] > 1
    rows = np.array([0, 1, 5666, 5667, 5668, 16_999])
    z = bank.sample(*map(jnp.asarray, (wide, 0.01, rows, held)))
    system = np.diag(poles), np.ones((2, 1)), np.eye(2), np.zeros((2, 1))
    truth = scipy.signal.lsim(system, held, 0.01 * np.arange(17_000), interp=False)[2]
    assert relative_error(z[..., -1], truth[rows]) < 1e-5


def test_an_observer_without_inputs_refuses_them(forced):
    y, _, u = forced
    with pytest.raises(ValueError, match="same clock"):
        kk.fit_observer(y, 16, u=u[1:])
    with pytest.raises(ValueError, match="without inputs"):
        kk.fit_observer(y, 16)(y, u)
