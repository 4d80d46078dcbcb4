"""From a vector field to its observer: all three states of Rössler's flow from a noisy one."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import kkljax as kk


def rossler(t, x, u):
    return jnp.stack([-x[1] - x[2], x[0] + 0.2 * x[1], 0.2 + x[2] * (x[0] - 5.7)])


rng, times = np.random.default_rng(0), 0.05 * np.arange(1000)
x = np.asarray(kk.simulate(rossler, rng.uniform(-5, 5, (31, 3)) * [1, 1, 0], times).x)
y = [kk.Signal(run[:, 1] + rng.normal(0, 0.5, 1000), 0.05) for run in x]

observer = kk.fit_state_observer(y[1:], x[1:])
states = observer(y[0])  # of a run that it has not seen

figure, axes = plt.subplots(3, sharex=True, figsize=(8, 6), layout="constrained")
axes[1].plot(times, y[0].values, ".", color="0.7", markersize=2, label="measured")
for i, ax in enumerate(axes):
    ax.axvspan(0, observer.burn_in, color="0.94", label="burn-in")
    ax.plot(times, x[0, :, i], "k", label="true")
    ax.plot(times, states[:, i], "C1--", label="estimated")
    ax.set(ylabel=f"x{i + 1}", title=f"Held-out error {observer.error[i]:.2f}")
axes[2].set_xlabel("Time, s")
figure.legend(*axes[1].get_legend_handles_labels(), loc="outside upper center", ncols=4)
figure.savefig("from_model.png")
