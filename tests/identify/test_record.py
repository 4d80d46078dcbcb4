import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import relative_error

import kkljax as kk
from benchmarks import studies

T = 0.01 * np.arange(20_000)
SINES = sum(np.sin(w * T + w) for w in (0.7, 1.9, 3.3, 7.1))[:, None]
WHITE = np.random.default_rng(0).uniform(-2, 2, (len(T), 1))


def plant(t, x, u):
    return jnp.stack([x[1], (1 - x[0] ** 2) * x[1] - x[0] + (1 + x[0] / 2) * u[0]])


def record(u, **noise):
    return np.array(kk.simulate(plant, [1, 0], T, u, key=jax.random.key(0), **noise).x)


def error(x, u, **options):
    experiments = kk.Experiments.from_record(kk.Signal(x, 0.01), u)
    g, points = kk.fit_control_field(experiments, kk.polynomial_basis(1), **options), x[::40]
    return relative_error(g(points)[..., 0], np.c_[0 * points[:, 0], 1 + points[:, 0] / 2])


@pytest.mark.parametrize("u", [SINES, WHITE], ids=["smooth", "white"])
@pytest.mark.parametrize(
    ("noise", "bound"), [({}, 1e-3), ({"sensor_noise": 1e-3}, 0.01), ({"process_noise": 2}, 0.06)]
)
def test_the_drift_cancels(u, noise, bound):
    assert error(record(u, **noise), u) < bound


def test_a_joint_fit_with_gaps():
    x = record(SINES)
    x[1001:1040] = x[7::40, 0] = np.nan
    assert error(x, SINES, drift_basis=kk.polynomial_basis(3)) < 1e-3


def test_pure_feedback_is_refused():
    x = np.array(kk.simulate(lambda t, x, u: plant(t, x, -0.3 * jnp.sin(x[1:])), [1, 0], T).x)
    for options in {}, {"drift_basis": kk.polynomial_basis(3)}:
        with pytest.raises(ValueError, match="u1 is set by the state"):
            error(x, -0.3 * np.sin(x[:, 1:]), **options)


def test_the_mass_of_a_real_stage(data):
    fit = kk.fit_control_field(
        studies.stage(data / "records/emps_train.mat"), kk.polynomial_basis(0)
    )
    assert 1 / fit.coefficients.item() == pytest.approx(95.1, rel=0.02)


@pytest.mark.parametrize(
    ("x", "u", "message"),
    [
        (T, SINES, "must be a Signal"),
        (kk.Signal(T, 1), SINES[1:], "a row for each sample"),
        (kk.Signal(T, 1), SINES * np.nan, "u holds NaN"),
        (kk.Signal(T[:5], 1), SINES[:5], "Record for longer"),
    ],
)
def test_bad_input(x, u, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kk.Experiments.from_record(x, u)


def test_pure_feedback_is_refused_under_sensor_noise(rng):
    x = kk.simulate(lambda t, x, u: plant(t, x, -0.5 * x[:1] - 0.3 * x[1:]), [1, 0], T).x
    with pytest.raises(ValueError, match="u1 is set by the state"):
        error(np.asarray(x) + rng.normal(0, 3e-3, x.shape), np.asarray(x) @ [[-0.5], [-0.3]])
