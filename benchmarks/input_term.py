"""The other way to use inputs: z' = A z + B y + (dT/dx) g(x) u, with T and g from data."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

import kkljax as kk
from benchmarks.calibrations import simulated


@jax.enable_x64()
def term_states(case, rate):
    """For the test runs, with four poles near `rate`. T and g get noise-free runs of their own."""
    rng, dt, visited = np.random.default_rng(0), float(case.test.y[0].dt), np.vstack(case.train.x)
    poles, size = -rate * np.array([0.7, 1, 1.4, 2]), np.abs(visited).max(axis=0).astype(float)
    anchors, levels = visited[rng.choice(len(visited), 200)].astype(float), np.c_[[-1.0, 0, 1]]
    pushed = kk.simulate_runs(case.plant, anchors, levels, 1e-3, 11).x
    g = kk.fit_control_field(
        kk.Experiments(pushed, np.tile(levels, (200, 1, 1)), 1e-3), kk.polynomial_basis(5)
    )

    # T is what the filters settle to without an input. The free runs start beyond the forced ones.
    settled, starts = int(5 / rate / dt), 1.5 * size * rng.uniform(-1, 1, (600, 2))
    x = simulated(case.plant, starts, dt, settled + 50, np.zeros((1, 1)))
    z = jax.vmap(lambda y: kk.lift(y, poles, np.ones((4, 1)), dt))(x[..., case.measured])
    x, z = x[:, settled:].reshape(-1, 2), np.asarray(z)[:, settled:].reshape(-1, 4)
    near = np.all(np.abs(x) < 1.1 * size, axis=1)
    powers = [p for p in itertools.product(range(8), repeat=2) if sum(p) < 8]

    def terms(x):
        return jnp.stack([(x[0] / size[0]) ** i * (x[1] / size[1]) ** j for i, j in powers])

    design = np.asarray(jax.vmap(terms)(x[near]))
    coefficients = np.linalg.lstsq(design, z[near], rcond=1e-6)[0]
    # T is inverted by least squares, weighted by what the sensor's noise and T's own miss do to z.
    noise = case.noise**2 * dt / -(poles[:, None] + poles)
    weight = np.linalg.inv(noise + np.cov((design @ coefficients - z[near]).T))

    def T(x):
        return terms(x) @ coefficients

    def step(state, sample):
        (z, x), (before, y, u) = state, sample
        J = jax.jacfwd(T)(x)
        z = np.exp(poles * dt) * z + np.expm1(poles * dt) / poles * (
            (before + y) / 2 + J @ g(x) @ u
        )
        for _ in range(2):
            x = jnp.clip(
                x + jnp.linalg.solve(J.T @ weight @ J, J.T @ weight @ (z - T(x))), -size, size
            )
        return (z, x), x

    def run(y, u):
        x = jnp.zeros(2).at[case.measured].set(y[0])
        return jnp.vstack([x, jax.lax.scan(step, (T(x), x), (y[:-1], y[1:], u[:-1]))[1]])

    y = np.array([y.values for y in case.test.y], float)
    return np.asarray(jax.vmap(run)(y, np.array(case.test.u, float)))
