"""Three runs of a linear plant give its B: Narayanan, Miao and Li's figure 1."""

import numpy as np
from matplotlib.figure import Figure

import kkljax as kk
from kkljax import systems

u, dt = np.array([[[1.0, 2], [2, 4], [3, 8]]]), 1e-3
x = kk.simulate_runs(systems.linear, [[0, -0.25]], u, dt, 11).x
experiments, constant = kk.Experiments(x, u, dt), kk.polynomial_basis(0)
print("The paper's estimator:", kk.fit_paper_control_field(experiments, constant), sep="\n")
print("The whole window:", kk.fit_control_field(experiments, constant), sep="\n")

figure = Figure(figsize=(8, 5), layout="constrained")
states, inputs = figure.subplots(2, 2, sharex=True)
for i in range(2):
    states[i].plot(np.arange(11), x[0, :, :, i].T, ".-", label=["run 0", "run 1", "run 2"])
    states[i].set(ylabel=f"$x_{i + 1}$")
    inputs[i].plot([0, 10], [u[0, :, i]] * 2)
    inputs[i].set(ylabel=f"$u_{i + 1}$", xlabel="time (ms)", ylim=0)
states[0].legend()
figure.savefig("linear.png")
