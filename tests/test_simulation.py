import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import kkljax as kk
from kkljax import systems


def decay(t, x, u):
    return u - x


def test_it_agrees_with_scipy(dtype):
    t, u = np.linspace(0, 1, 11), np.array([1.0, -2])
    for plant, x0 in (systems.lorenz, [1, 1, 20]), (systems.bloch, [0, 0, 1]):
        truth = solve_ivp(plant, (0, 1), x0, t_eval=t, args=(u,), rtol=1e-11, atol=1e-12).y.T
        x = kk.simulate(plant, x0, t, [u]).x
        assert x.dtype == dtype
        np.testing.assert_allclose(x, truth, atol=1e-3 if dtype is np.float32 else 1e-7)


def test_each_input_is_held_until_the_next_sample(rng):
    t, u, x = np.cumsum(rng.uniform(0.1, 1, 9)), rng.normal(size=(9, 1)), [np.ones(1)]
    for dt, held in zip(np.diff(t), u, strict=False):
        x.append(held + (x[-1] - held) * np.exp(-dt))
    np.testing.assert_allclose(kk.simulate(decay, [1], t, u).x, x, atol=1e-5)


def test_each_run_has_its_own_clock():
    t0 = np.array([[0.0, 5], [10, 20]])
    x = kk.simulate_runs(systems.phase_model, [[0], [1]], np.zeros((2, 1)), 0.5, 3, t0=t0).x
    np.testing.assert_allclose(x[:, :, -1, 0], np.c_[[0, 1]] + 0.1 * t0 + 0.05, rtol=1e-5)


def test_the_noise_has_the_stated_size():
    noise = {"process_noise": [2, 0], "sensor_noise": [0, 0.3], "key": jax.random.key(0)}
    x = kk.simulate(lambda t, x, u: 0 * x, np.zeros((4000, 2)), 0.1 * np.arange(26), **noise).x
    np.testing.assert_allclose(x[:, -1].std(axis=0), [2 * 0.1 * 5, 0.3], rtol=0.05)
    assert not x[:, 0, 0].any()


def test_a_run_that_blows_up_fails_alone():
    runs = kk.simulate(lambda t, x, u: x**2, [[-1], [2], [0.1]], np.linspace(0, 1, 4))
    assert runs.status.tolist() == [0, kk.Status.SOLVER_FAILED, 0]
    np.testing.assert_allclose(runs.x[:, -1, 0], [-0.5, np.nan, 1 / 9], rtol=1e-4)
    assert runs.x[1, 1, 0] == pytest.approx(6, rel=1e-4)
    with pytest.raises(ValueError, match="Draw 1: the solver"):
        kk.check(runs)


def test_a_very_stiff_plant(dtype):
    rate = 1e5 if dtype is np.float32 else 1e9
    x = kk.simulate(lambda t, x, u: rate * (jnp.cos(t) - x), [0], [0, 1, 2], stiff=True).x
    np.testing.assert_allclose(x[1:, 0], np.cos([1, 2]) + np.sin([1, 2]) / rate, atol=2e-5)


def test_its_gradient():
    slope = jax.grad(lambda u: kk.simulate(decay, [0.0], [0, 0.5, 1], u.reshape(1, 1)).x[-1, 0])
    assert slope(jnp.array(2.0)) == pytest.approx(1 - np.exp(-1), rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"times": [0, 2, 1]}, "must increase"),
        ({"u": np.ones((2, 1))}, "u must have shape"),
        ({"u": np.ones((3, 1, 1)), "x0": np.ones((2, 1))}, "do not broadcast"),
        ({"x0": [np.nan]}, "x0 holds NaN"),
        ({"sensor_noise": 1}, "needs a key"),
        ({"tolerance": 0}, "between 0 and 1"),
        ({"u": np.ones((1, 2))}, "shape of x"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kk.simulate(decay, **{"x0": [1], "times": [0, 1, 2], "u": [[1]], **change})


def test_a_tiny_amplitude_costs_no_accuracy():
    t = np.linspace(0, 10, 3)
    x = kk.simulate(lambda t, x, u: jnp.stack([x[1], -x[0]]), [1e-9, 0], t).x
    np.testing.assert_allclose(1e9 * x[:, 0], np.cos(t), atol=1e-4)
