"""A spin's control field in two bases: Narayanan, Miao and Li's figure 2."""

import numpy as np
from matplotlib.figure import Figure

import kkljax as kk
from kkljax import systems

points = np.random.default_rng(0).normal(size=(220, 3))
anchors, fresh = np.split(points / np.linalg.norm(points, axis=1, keepdims=True), [20])
u = np.broadcast_to([(k, 0) for k in range(4)] + [(0, k) for k in range(4)], (20, 8, 2))
experiments = kk.Experiments(kk.simulate_runs(systems.bloch, anchors, u, 1e-3, 11).x, u, 1e-3)

quadratic = kk.fit_control_field(experiments, kk.polynomial_basis(2))
waves = kk.fit_control_field(experiments, kk.fourier_basis(5))
model = kk.fit_drift(experiments, quadratic, kk.polynomial_basis(1))
print(model)

figure = Figure(figsize=(10, 4), layout="constrained")
left, right = figure.subplots(1, 2)
left.plot([-1, 1], [-0.6, 0.6], "k", linewidth=0.8, label="true")
left.plot(fresh[:, 2], quadratic(fresh)[:, 0, 0], "o", fillstyle="none", label="quadratic basis")
left.plot(fresh[:, 2], waves(fresh)[:, 0, 0], ".", markersize=3, label="Fourier basis")
left.set(xlabel="$x_3$", ylabel="$g_{11}$", title="At 200 new states")
left.legend()

t = np.linspace(0, 10, 201)
pulse = np.column_stack([2 * np.sin(t), t > 4])
right.plot(t, kk.simulate(systems.bloch, fresh[0], t, pulse).x, color="0.8", linewidth=4)
right.plot(t, kk.simulate(model.dynamics, fresh[0], t, pulse).x, label=["$x_1$", "$x_2$", "$x_3$"])
right.set(xlabel="time (s)", title="The fitted model under a new input (grey: true)")
right.legend()
figure.savefig("bloch.png")
