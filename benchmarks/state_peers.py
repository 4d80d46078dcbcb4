"""Other ways to physical states: a reservoir, and an extended Kalman filter that has the model."""

import jax
import jax.numpy as jnp
import numpy as np
from reservoirpy.nodes import Reservoir, Ridge


def fit_reservoir(runs, warmup, leak, radius, gain, bias, ridge):
    """ReservoirPy's echo state network of 400 units, as a function from runs to their states."""

    def inputs(runs):
        held = [np.pad(u[:-1], ((1, 0), (0, 0))) for u in runs.u or []]
        rows = [np.asarray(y.rows, float) for y in runs.y]
        return [np.hstack(pair) for pair in zip(rows, held, strict=True)] if held else rows

    scale = np.concatenate(inputs(runs)).std(axis=0)
    offsets = bias * np.random.default_rng(0).uniform(-1, 1, 400)
    reservoir = Reservoir(400, leak, radius, gain, input_connectivity=1.0, bias=offsets, seed=0)
    readout = Ridge(ridge * sum(len(y) - warmup for y in runs.y))

    def states(runs):
        if reservoir.initialized:
            reservoir.reset()
        return reservoir.run([rows / scale for rows in inputs(runs)], workers=-1)

    readout.fit(states(runs), [np.asarray(x, float) for x in runs.x], warmup=warmup)
    return lambda runs: readout.run(states(runs))


@jax.enable_x64()
def kalman_states(case, disturbance):
    """For the test runs, assuming process noise of this variance a second."""
    dt, starts = float(case.test.y[0].dt), np.array([x[0] for x in case.train.x], float)
    eye, seen = np.eye(starts.shape[1]), case.measured

    def flow(x, u):
        for h in (dt / 2,) * 2:
            slopes = [case.plant(0, x, u)]
            for share in 0.5, 0.5, 1:
                slopes.append(case.plant(0, x + share * h * slopes[-1], u))
            x = x + h / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        return x

    def step(belief, sample):
        (x, P), (y, u) = belief, sample
        gain = P[seen] / (P[seen, seen] + case.noise**2 + 1e-12)
        x, P = x + gain * (y - x[seen]), P - jnp.outer(gain, P[seen])
        ahead, F = flow(x, u), jax.jacfwd(flow)(x, u)
        P = F @ (P + P.T) / 2 @ F.T + disturbance * dt * eye
        return (ahead, P), ahead if case.lead else x

    y = np.array([y.values for y in case.test.y], float)
    u = np.array(case.test.u, float) if case.test.u else np.zeros((*y.shape, 1))
    first = starts.mean(axis=0), np.cov(starts.T)
    return np.asarray(jax.vmap(lambda *run: jax.lax.scan(step, first, run)[1])(y, u))
