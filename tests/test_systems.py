import numpy as np
import pytest
from scipy.integrate import solve_ivp

from kkljax import systems
from kkljax.simulation import simulate


def test_the_oregonators_period(dtype):
    t = np.arange(0, 60, 0.005)
    x3 = np.asarray(simulate(systems.oregonator, np.array([0.5, 1, 0.2]), t))[:, 2]
    rises = t[1:][(x3[:-1] < 0.15) & (x3[1:] >= 0.15)]
    assert np.diff(rises[1:]).mean() == pytest.approx(7.3774, abs=2e-3)


@pytest.mark.parametrize(
    ("field", "x0"),
    [(systems.pendulum, [2, 0]), (systems.van_der_pol, [1, 0]), (systems.lorenz, [1, 1, 20])],
)
def test_simulation_agrees_with_scipy(field, x0):
    t = np.linspace(0, 1, 11)
    truth = solve_ivp(lambda _, x: field(x), (0, 1), x0, t_eval=t, rtol=1e-7, atol=1e-9).y.T
    np.testing.assert_allclose(simulate(field, np.array(x0), t), truth, atol=1e-3)
