"""Exactly two coordinates for a filmed pendulum, with no labels. It needs scikit-learn."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import KernelPCA
from sklearn.manifold import Isomap

import kkljax as kk
from kkljax import systems


def pendulum(t, x, u):
    return jnp.stack([x[1], -9.81 * jnp.sin(x[0]) - 0.05 * x[1]])


x = np.asarray(kk.simulate(pendulum, [0.8, 0], 0.04 * np.arange(1500)).x)
y = kk.Signal(systems.film_spot(0.5 + x[:, 0] / 4, 16, 2, np.random.default_rng(0)), 0.04)

observer = kk.fit_observer(y, 8)
settled = y.times >= observer.burn_in
components, x = np.asarray(observer(y))[settled], x[settled]

gamma = 0.05 / components.var(axis=0).sum()
coordinates = {
    "Isomap": Isomap(n_neighbors=25, n_components=2).fit_transform(components),
    "KernelPCA": KernelPCA(2, kernel="rbf", gamma=gamma).fit_transform(components),
}

figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for ax, (name, points) in zip(axes, {"True state": x, **coordinates}.items(), strict=True):
    dots = ax.scatter(*points.T, c=x[:, 1], s=4, cmap="coolwarm")
    ax.set(title=name, xticks=[], yticks=[])
figure.colorbar(dots, label="True angular velocity, rad/s")
figure.savefig("manifold.png")
