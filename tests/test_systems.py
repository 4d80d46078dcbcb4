import numpy as np
import pytest

import kkljax as kk
from kkljax import systems


@pytest.mark.parametrize("stiff", [False, True])
def test_the_oregonators_period(dtype, stiff):
    t = np.arange(0, 40, 0.005)
    x3 = np.asarray(kk.simulate(systems.oregonator, [0.5, 1, 0.2], t, stiff=stiff).x)[:, 2]
    rises = t[1:][(x3[:-1] < 0.15) & (x3[1:] >= 0.15)]
    assert np.diff(rises[1:]).mean() == pytest.approx(7.3774, abs=2e-3)


def test_the_neuron_rests_and_fires_at_the_known_rate():
    t, currents = np.arange(0, 100, 0.02), np.array([0.0, 10]).reshape(2, 1, 1)
    rest, v = kk.simulate(systems.hodgkin_huxley, [-65, 0.32, 0.05, 0.6], t, currents).x[..., 0]
    spikes = t[1:][(v[:-1] < 0) & (v[1:] >= 0)]
    assert rest[-1] == pytest.approx(-65, abs=0.05)
    assert np.diff(spikes[1:]).mean() == pytest.approx(14.64, abs=0.05)
