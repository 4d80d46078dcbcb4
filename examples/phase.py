"""A phase response, and its error under process noise: Narayanan, Miao and Li's figures 3 and 4."""

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import kkljax as kk
from kkljax import systems

anchors, basis = np.linspace(0, 2 * np.pi, 35, endpoint=False)[:, None], kk.fourier_basis(6)


def study(n_runs, **noise):
    u = jnp.broadcast_to(jnp.linspace(0, 3, n_runs)[:, None], (35, n_runs, 1))
    x = kk.simulate_runs(systems.phase_model, anchors, u, 1e-3, 11, **noise).x
    return kk.Experiments(x, u, 1e-3)


clean = kk.fit_control_field(study(4), basis)


def errors(key):
    """Of the coefficients, as runs are added to one noisy study."""
    noisy = study(100, process_noise=3**-0.5, key=key)  # the variance of the paper's U[-1, 1]

    def error(count):
        # The first `count` of an order that spreads over all the inputs.
        mask = jnp.broadcast_to(jnp.arange(100) * 61 % 100 < count, (35, 100))
        fit = kk.fit_control_field(kk.Experiments(noisy.x, noisy.u, 1e-3, mask=mask), basis)
        return jnp.linalg.norm(fit.coefficients - clean.coefficients)

    return jax.lax.map(error, counts)


counts = np.array([4, 8, 16, 32, 64, 100])
spread = np.percentile(
    jax.jit(jax.vmap(errors))(jax.random.split(jax.random.key(0), 40)), [10, 50, 90], 0
)

figure = Figure(figsize=(10, 4), layout="constrained")
left, right = figure.subplots(1, 2)
theta = np.linspace(0, 2 * np.pi, 300)[:, None]
left.plot(theta, systems.phase_response(theta), color="0.8", linewidth=4, label="true")
left.plot(theta, clean(theta)[:, 0], label="Fourier order 6")
left.plot(anchors, clean(anchors)[:, 0], "k.", label="anchors")
left.set(xlabel="phase (rad)", ylabel="phase response", title="Without noise")
left.legend()
right.loglog(counts, spread[1], "o-", label="median of 40 studies")
right.fill_between(counts, spread[0], spread[2], alpha=0.25, label="10th to 90th percentile")
right.set(xlabel="runs per anchor", ylabel="error of the coefficients", title="With process noise")
right.set_xticks(counts, map(str, counts))
right.set_xticks([], minor=True)
right.legend()
figure.savefig("phase.png")
