"""Simulated perturbation studies, in float64. Each function gives one for a seed."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.io
import scipy.signal

import kkljax as kk
from kkljax import systems

DT = 1e-3
BLOCH_INPUTS = np.array([(k, 0.0) for k in range(4)] + [(0, k) for k in range(4)])
PHASES = np.linspace(0, 2 * np.pi, 35, endpoint=False)[:, None]


class Study(NamedTuple):
    x: np.ndarray
    u: np.ndarray
    t0: np.ndarray | None
    basis: kk.Basis
    points: np.ndarray  # fresh states
    truth: np.ndarray  # g there

    def experiments(self):
        return kk.Experiments(self.x, self.u, DT, t0=self.t0)

    def error(self, g: Callable):
        return np.linalg.norm(g(self.points) - self.truth) / np.linalg.norm(self.truth)


def study(plant, starts, u, basis, points, n_samples=11, t0=None, **options):
    with jax.enable_x64():
        clock = 0.0 if t0 is None else t0
        x = np.asarray(kk.simulate_runs(plant, starts, u, DT, n_samples, t0=clock, **options).x)
        truth = np.asarray(control_field(plant, points, np.zeros(u.shape[-1])))
    return Study(x, np.broadcast_to(u, (*x.shape[:2], u.shape[-1])), t0, basis, points, truth)


@jax.jit(static_argnums=0)
def control_field(plant, points, u):
    return jax.vmap(jax.jacfwd(plant, 2), (None, 0, None))(0.0, points, u)


def sphere(rng, count):
    x = rng.normal(size=(count, 3))
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def circle(rng):
    return rng.uniform(0, 2 * np.pi, (500, 1))


def linear(seed):
    u = np.array([[1.0, 2], [2, 4], [3, 8]])
    points = np.random.default_rng(seed).normal(size=(5, 2))
    return study(systems.linear, np.array([[0, -0.25]]), u, kk.polynomial_basis(0), points)


def bloch(seed, n_anchors=20, **options):
    rng, basis = np.random.default_rng(seed), kk.polynomial_basis(2)
    anchors = sphere(rng, n_anchors)
    return study(systems.bloch, anchors, BLOCH_INPUTS, basis, sphere(rng, 500), **options)


def noisy_bloch(seed):
    return bloch(seed, n_samples=101, sensor_noise=1e-3, key=jax.random.key(seed))


def phase(seed, u=None, starts=PHASES, plant=systems.phase_model, **options):
    u = np.arange(4.0)[:, None] if u is None else u
    points = circle(np.random.default_rng([seed, 1]))
    return study(plant, starts, u, kk.fourier_basis(6), points, **options)


def shaken(t, x, u):
    return systems.phase_model(t, x, u[:1]) + u[1]


def noisy_phase(seed):
    rng, u = np.random.default_rng(seed), np.linspace(0, 3, 25)[:, None]
    both = np.stack(np.broadcast_arrays(u, rng.uniform(-1, 1, (35, 25, 11))), axis=-1)
    with jax.enable_x64():
        x = np.asarray(kk.simulate(shaken, PHASES[:, None], DT * np.arange(11), both).x)
    return phase(seed, u)._replace(x=x)


def rough(t, x, u):
    return 2 + jnp.sin(9 * x) + systems.phase_model(t, x, u)


def rough_drift(seed, miss=0.0):
    starts = PHASES[:, None] + miss * np.random.default_rng(seed).normal(size=(35, 4, 1))
    u = -np.sin(9 * PHASES)[:, None] + np.array([[0], [0.3], [-0.3], [0.6]])
    return phase(seed, u, starts, rough)


def missed_resets(seed):
    return rough_drift(seed, 0.02)


def running_clock(seed):
    return phase(seed, t0=np.random.default_rng(seed).permutation(140).reshape(35, 4) * 1.0)


def stage(path):
    """The EMPS record: velocity from the position under a 100 Hz low-pass, and the force."""
    record = scipy.io.loadmat(path)
    position = scipy.signal.filtfilt(*scipy.signal.butter(4, 100, fs=1000), record["qm"].ravel())
    velocity = kk.Signal(np.gradient(position, DT), DT)
    return kk.Experiments.from_record(velocity, record["vir"] * record["gtau"])
