"""A Hodgkin-Huxley neuron's capacitance and its actuator's gain, from the voltage alone."""

import jax
import jax.numpy as jnp
import numpy as np

import kkljax as kk
from kkljax import plots, systems

# Anchors are moments of a spike train, so the hidden gates repeat along with the voltage.
train = kk.simulate(systems.hodgkin_huxley, [-65, 0.32, 0.05, 0.6], np.arange(0, 30, 0.05), [[10]])
cycle = np.asarray(train.x)[200:]
anchors = cycle[np.abs(cycle[:, :1] - np.linspace(-75, 25, 30)).argmin(axis=0)]
u, dt = np.broadcast_to(np.linspace(0, 20, 5)[:, None], (30, 5, 1)), 0.002  # uA/cm^2, ms


def voltage_runs(plant):
    runs = kk.simulate_runs(plant, anchors, u, dt, 21, sensor_noise=1e-3, key=jax.random.key(0))
    return kk.Experiments(runs.x[..., :1], u, dt)


fit = kk.fit_control_field(voltage_runs(systems.hodgkin_huxley), kk.polynomial_basis(0))
print(f"1/C = {fit.coefficients.item():.3f} +- {fit.coefficient_std.item():.3f}, and is truly 1")


def gain(v):
    """A light-gated channel drives less current as the cell depolarises."""
    return 1 / (1 + jnp.exp((v + 20) / 20))


lit = voltage_runs(lambda t, x, u: systems.hodgkin_huxley(t, x, gain(x[0]) * u))
fit = kk.fit_control_field(lit, kk.legendre_basis(5, (-80, 30)))
figure = plots.control_field(fit, lit, states=["voltage (mV)"], inputs=["light"])
v = np.linspace(-77, 27)
figure.axes[0].legend(figure.axes[0].plot(v, gain(v), "k--", linewidth=0.8), ["true"])
figure.savefig("neuron.png")
