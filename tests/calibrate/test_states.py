import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.signal
from helpers import compilations, encode, relative_error

import kkljax as kk
from benchmarks import calibrations

DT = 0.05


def forced_runs(seed, count=10, gain=1.0):
    """A forced linear oscillator. y is a curved, noisy view of its position.

    The third state is a constant of each run that has no bearing on y.
    """
    rng, t = np.random.default_rng(seed), DT * np.arange(400)
    plant = [[0, 1], [-4, -0.4]], [[0], [3]], np.eye(2), np.zeros((2, 1))
    u = gain * np.repeat(rng.uniform(-1, 1, (count, 100)), 4, axis=1)
    x = np.array([scipy.signal.lsim(plant, v, t, rng.normal(0, 0.5, 2), False)[2] for v in u])
    y = 100 + np.sinh(x[..., 0]) + 0.005 * rng.normal(size=u.shape)
    x = np.dstack([x, np.repeat(rng.normal(size=(count, 1)), 400, axis=1)])
    return [kk.Signal(row, DT) for row in y], list(x), list(u)


@pytest.fixture(scope="module")
def observer():
    y, x, u = forced_runs(0)
    return kk.fit_state_observer(y, x, u=u)


def unseen_error(observer):
    """On new runs, wherever they swing no further than the calibration's did."""
    y, x, u = forced_runs(1)
    misses = np.array([observer(*run) for run in zip(y, u, strict=True)]) - x
    within = np.abs(np.array(x)[:, 100:, 0]).max(axis=1) < np.abs(np.array(X)[:, 140:, 0]).max()
    assert within.sum() >= 4
    return np.sqrt(np.mean(misses[within, 140:] ** 2, axis=(0, 1)))


def test_it_finds_a_hidden_state_and_knows_its_error(observer):
    error = unseen_error(observer)
    assert np.all(error[:2] < 0.03 * observer.spread[:2])
    assert np.all(np.abs(np.log(error / observer.error)) < np.log(3))
    assert observer.error[2] > 0.5 * observer.spread[2]
    assert not observer.periods.any()


def test_steps_give_the_batch_and_see_only_earlier_inputs(observer):
    (y,), _, (u,) = forced_runs(2, 1)
    state, batch = observer.init(y.values[0]), np.asarray(observer(y, u))
    rows = [observer.estimate(state)]
    for frame, held in zip(y.values[1:], u, strict=False):
        state, estimate = observer.step(state, frame, DT, held)
        rows.append(estimate)
    assert relative_error(np.array(rows)[:, :2], batch[:, :2]) < 1e-3
    for first in 0, 200:
        changed = np.asarray(observer(y, u + (np.arange(400) >= first)))
        np.testing.assert_array_equal(changed[: first + 1], batch[: first + 1])
        assert changed[first + 1, 1] != batch[first + 1, 1]


def test_it_flags_data_beyond_the_calibration(observer):
    def share(gain):
        y, _, u = forced_runs(3, 4, gain)
        return np.mean([observer.outside(*run)[140:] for run in zip(y, u, strict=True)])

    assert share(0.8) < 0.02
    assert share(4) > 0.8
    assert observer.outside(observer.init(120.0))
    # Each alone is usual, but the two do not agree.
    assert observer.outside(Y[0], -U[0])[140:].mean() > 0.8


def test_a_switch_is_no_angle():
    x = [np.c_[a[:, :2], 6.0 * (a[:, 0] > 0)] for a in X]
    assert not kk.fit_state_observer(Y, x, u=U).periods.any()


def test_new_values_compile_nothing_and_units_do_not_matter(observer):
    y, x, u = forced_runs(0)
    with compilations() as seen:
        y = [kk.Signal(1e3 * each.values, 1e-3 * DT) for each in y]
        other = kk.fit_state_observer(y, [1e-4 * a for a in x], u=[50 * a + 7 for a in u])
    assert not seen
    np.testing.assert_allclose(other.error[:2], 1e-4 * observer.error[:2], rtol=0.5)


def test_a_network_of_ones_own_trains_with_the_poles(observer):
    def network(n_in, n_out, key):
        return eqx.nn.MLP(n_in, n_out, 32, 1, jax.nn.tanh, key=key)

    y, x, u = forced_runs(0)
    x = [a * [1, 1, 0] for a in x]
    trained = kk.train_state_observer(y, x, u=u, network=network, steps=4000)
    assert np.all(unseen_error(trained)[:2] < 0.05 * trained.spread[:2])
    start = kk.fit_state_observer(y, x, u=u).poles
    assert np.abs(trained.poles / start - 1).max() > 0.05
    with pytest.raises(TypeError, match="must build"):
        kk.train_state_observer(y, x, network=network(2, 2, jax.random.key(0)))


def test_sparse_angles_from_a_video_in_float64(rng, tmp_path):
    t = 0.04 * np.arange(900)
    angle, speed = 4 * t + 1.5 * np.sin(0.9 * t), 4 + 1.35 * np.cos(0.9 * t)
    rows, columns = np.indices((12, 12)) - 5.5
    away = columns + 1j * rows - 3.5 * np.exp(1j * angle)[:, None, None]
    frames = (
        60 + 150 * np.exp(-(abs(away) ** 2) / 8)[..., None] + rng.normal(0, 2, (900, 12, 12, 3))
    )
    frames = frames.round().astype(np.uint8)
    # Radians and degrees that wrap, and a speed that happens to span nearly a turn.
    x = np.c_[(angle + np.pi) % (2 * np.pi) - np.pi, np.degrees(angle) % 360, 2.3 * (speed - 4)]
    labels = np.full((600, 3), np.nan)
    for states in [0, 1], [2]:
        known = np.ix_(rng.choice(600, 250, replace=False), states)
        labels[known] = x[known]
    with jax.enable_x64():
        video = kk.open_video(encode(tmp_path / "a.mkv", frames[:600]))
        observer = kk.fit_state_observer(video, labels)
        states = np.asarray(observer(kk.Signal(frames, 0.04)))
        np.testing.assert_allclose(observer.periods, [2 * np.pi, 360, 0])
    assert states.dtype == np.float64
    miss = (states - x)[600:] / [2 * np.pi, 360, 6]
    assert np.all(np.sqrt(np.mean((miss - miss.round()) ** 2, axis=0)) < [0.002, 0.002, 0.05])
    assert np.all((states[:, :2] >= [-np.pi, 0]) & (states[:, :2] <= [np.pi, 360]))


def test_a_bad_draw_under_vmap_spoils_only_itself():
    t = np.arange(250) * 0.1
    x = np.stack([np.c_[np.cos(t)]] * 3)
    x[1, 5:] = np.nan
    ys = np.stack([np.sin(t), np.sin(t), 0 * t])

    def fit(y, x):
        observer = kk.fit_state_observer(kk.Signal(y, 0.1), x, periods=[0])
        return observer, observer(kk.Signal(y, 0.1))

    observers, states = jax.jit(jax.vmap(fit))(ys, x)
    assert observers.status.tolist() == [0, kk.Status.FEW_LABELS, kk.Status.CONSTANT]
    assert relative_error(states[0, 100:], x[0, 100:]) < 1e-2
    assert np.isnan(states[1:]).all() and np.isnan(observers.error[1:]).all()


def test_the_real_pendulum_from_its_arm_alone(data):
    case = calibrations.qube_case(data / "records/qube_free_swing.zip")
    observer = kk.fit_state_observer(case.train.y, case.train.x)
    assert observer.periods[0] == pytest.approx(2 * np.pi)
    assert case.error([observer(case.test.y[0])]) < 0.03


Y, X, U = forced_runs(0)
SPARSE = [np.where(np.arange(400)[:, None] < 200 * np.array([1, 0, 1]), x, np.nan) for x in X]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[:9]}, "list of 10 recordings"),
        ({"x": [*X[:9], X[9][:-1]]}, r"x\[9\] has shape \(399, 3\).*400 samples"),
        ({"x": [*X[:9], X[9][:, :2]]}, "columns"),
        ({"x": Y}, "bare array"),
        ({"x": SPARSE}, "State 1 is known at 0 samples"),
        ({"x": [np.inf * x for x in X]}, "holds inf"),
        ({"u": [u[::2] for u in U]}, "same clock"),
        ({"u": [np.nan * u for u in U]}, "u holds NaN"),
        ({"periods": [6.28]}, "each of the 3 states"),
        ({"y": [y.values for y in Y]}, "must be a Signal"),
    ],
)
def test_bad_calibrations(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kk.fit_state_observer(**{"y": Y, "x": X, "u": U, **arguments})


def test_bad_inputs_to_an_observer(observer):
    with pytest.raises(ValueError, match="u is missing"):
        observer(Y[0])
    with pytest.raises(ValueError, match="u is missing"):
        observer.step(observer.init(0.0), 0.0, DT)
    with pytest.raises(ValueError, match="2 inputs"):
        observer(Y[0], np.ones((400, 2)))
