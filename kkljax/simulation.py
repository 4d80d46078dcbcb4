"""Trajectories of a plant, by diffrax: one run, or a whole perturbation study."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
lazy import diffrax
lazy import optimistix

from kkljax.arrays import as_array, float_type, is_traced, require_count, require_finite
from kkljax.serial import any_draw
from kkljax.signal import as_intervals
from kkljax.status import Status, first_failure

Plant = Callable[[Float[Array, ""], Float[Array, " n"], Float[Array, " m"]], Float[Array, " n"]]

_MOST_STEPS = 2**17  # between two samples


class Trajectory(NamedTuple):
    """States at each sample. A run is NaN from where its solver failed, and has a `status`."""

    x: Float[Array, "*runs T n"]
    status: Int[Array, " *runs"]


def simulate(
    plant: Plant,
    x0: Any,
    times: Any,
    u: Any = None,
    *,
    t0: Any = 0.0,
    process_noise: Any = 0.0,
    sensor_noise: Any = 0.0,
    key: PRNGKeyArray | None = None,
    stiff: bool = False,
    tolerance: float | None = None,
) -> Trajectory:
    """Solve x' = plant(t, x, u) from `x0` at `times[0]`.

    Leading axes of `x0`, `u` and `t0` broadcast against each other, and give a run each.

    Args:
        plant: a JAX function of the time, one state `(n,)` and one input `(m,)`.
        x0: `(..., n)`.
        times: `(T,)` seconds.
        u: `(..., T, m)`, with `u[k]` held from sample k to k + 1, or `(..., 1, m)` throughout.
        t0: what the plant's clock adds to `times`.
        process_noise: the standard deviation of a Gaussian term in x', drawn for each interval.
        sensor_noise: that of each sample. Either is a scalar or `(n,)`, and needs `key`.
        stiff: whether to use an implicit solver (Kvaerno5) rather than Tsit5.
        tolerance: of each step, relative; by default 1e-10, or in float32 1e-6 (stiff: 2e-5).
    """
    x0, times, t0 = as_array(x0, "x0"), as_array(times, "times"), as_array(t0, "t0")
    if x0.ndim == 0 or times.ndim != 1 or len(times) == 0:
        raise ValueError(
            f"x0 must have shape (..., n) and times (T,), not {x0.shape} and {times.shape}."
        )
    u = np.zeros((1, 0)) if u is None else as_array(u, "u")
    if u.ndim < 2 or u.shape[-2] not in (1, len(times)):
        raise ValueError(
            f"u must have shape (..., {len(times)}, m), or (..., 1, m) to hold it throughout, "
            f"not {u.shape}."
        )
    try:
        np.broadcast_shapes(x0.shape[:-1], u.shape[:-2], t0.shape)
    except ValueError:
        raise ValueError(
            f"The runs of x0, u and t0 do not broadcast: {x0.shape[:-1]}, {u.shape[:-2]} and "
            f"{t0.shape}."
        ) from None
    for name, value in ("x0", x0), ("u", u), ("t0", t0):
        require_finite(value, name)
    process, sensor = (_level(level, x0.shape[-1], key) for level in (process_noise, sensor_noise))
    real = float_type(x0)
    if tolerance is not None and not 0 < tolerance < 1:
        raise ValueError(f"tolerance must lie between 0 and 1, such as 1e-8, not {tolerance}.")
    tolerance = tolerance or (1e-10 if real == np.float64 else 2e-5 if stiff else 1e-6)
    dt = as_intervals(times[1:] - times[:-1], len(times))
    arrays = [a.astype(real) for a in (x0, times[:-1], dt, u, t0)]
    return _simulate(plant, arrays, process, sensor, key, bool(stiff), tolerance)


def simulate_runs(
    plant: Plant, anchors: Any, u: Any, dt: Any, n_samples: int, **options: Any
) -> Trajectory:
    """A perturbation study, whose `x` is the `(anchors, runs, samples, n)` of `Experiments`.

    Args:
        anchors: the starts, `(anchors, n)`, or `(anchors, runs, n)` if resets miss.
        u: `(anchors, runs, m)`, or `(runs, m)` for all anchors alike, held over each run.
        dt: seconds between samples.
        options: those of `simulate`. `t0` is `(anchors, runs)`.
    """
    anchors, u = as_array(anchors, "anchors"), as_array(u, "u")
    if anchors.ndim not in (2, 3) or u.ndim not in (2, 3):
        raise ValueError(
            "anchors must have shape (anchors, n) or (anchors, runs, n), and u (runs, m) or "
            f"(anchors, runs, m), not {anchors.shape} and {u.shape}."
        )
    if np.ndim(dt):
        raise ValueError("dt must be a scalar. For uneven samples, give their times to simulate.")
    times = as_intervals(dt, 2) * np.arange(require_count(n_samples, "n_samples"))
    starts = anchors[:, None] if anchors.ndim == 2 else anchors
    return simulate(plant, starts, times, u[..., None, :], **options)


def _level(noise: Any, n: int, key: PRNGKeyArray | None) -> Any:
    noise = as_array(noise, "A noise level")
    if noise.shape not in ((), (n,)) or not (is_traced(noise) or np.all(np.asarray(noise) >= 0)):
        raise ValueError(f"A noise level must be a scalar or ({n},), and not negative.")
    if not is_traced(noise) and not np.any(noise):
        return None
    if key is None:
        raise TypeError("Noise needs a key, such as key=jax.random.key(0).")
    return noise


@eqx.filter_jit
def _simulate(
    plant: Plant,
    arrays: list[Any],
    process: Array | None,
    sensor: Array | None,
    key: Any,
    stiff: bool,
    tolerance: float,
) -> Trajectory:
    x0, starts, dt, u, t0 = arrays
    runs, n = jnp.broadcast_shapes(x0.shape[:-1], u.shape[:-2], t0.shape), x0.shape[-1]
    x0, u, t0 = (
        jnp.broadcast_to(a, (*runs, *tail)).reshape(int(np.prod(runs)), *tail)
        for a, tail in ((x0, (n,)), (u, u.shape[-2:]), (t0, ()))
    )
    rate = jax.eval_shape(lambda *a: jnp.asarray(plant(*a)), t0[0], x0[0], u[0, 0])
    if rate.shape != (n,):
        raise ValueError(f"plant(t, x, u) must have the shape of x, ({n},), not {rate.shape}.")
    advance = _stepper(plant, stiff, tolerance)

    def draw(level: Array | None, stream: Any, shape: tuple[int, ...]) -> Array:
        if level is None:
            return jnp.zeros(shape, x0.dtype)
        unit = jax.random.normal(jax.random.fold_in(key, stream), shape, x0.dtype)
        return unit * level.astype(x0.dtype)

    def interval(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        held = u[:, jnp.minimum(k, u.shape[1] - 1)]
        state = advance(t0 + starts[k], dt[k], *state, held, draw(process, k + 1, x0.shape))
        return state, state[0]

    first = x0, jnp.zeros((len(x0), 1), x0.dtype)
    later = jax.lax.scan(interval, first, jnp.arange(len(dt)))[1] if len(dt) else x0[None][:0]
    x = jnp.concatenate([x0[None], later]).swapaxes(0, 1)
    status = first_failure({Status.SOLVER_FAILED: ~jnp.isfinite(x[:, -1]).all(axis=1)})
    return Trajectory((x + draw(sensor, 0, x.shape)).reshape(*runs, -1, n), status.reshape(runs))


def _stepper(plant: Plant, stiff: bool, tolerance: float) -> Callable:
    """A function that takes each run's state, and its size so far, over one interval or to NaN."""
    # diffrax's own root finder asks more than the float type can give.
    slack = max(100 * tolerance, 1e-7)
    loose: Any = optimistix.Chord(rtol=slack, atol=slack)
    solver = diffrax.Kvaerno5(root_finder=loose) if stiff else diffrax.Tsit5()

    # Each interval has its own clock from 0 to 1, since float32 cannot count a stiff plant's steps
    # on a long one. It also puts every change of input, and every sample, at the end of a step.
    def change(s: Any, t: Array, dt: Array, x: Array, u: Array, push: Array) -> Array:
        return dt * (jnp.asarray(plant(t + s * dt, x, u), x.dtype) + push)

    changes = jax.vmap(change, (None, 0, None, 0, 0, 0))

    @functools.partial(jax.vmap, in_axes=(0, None, 0, 0, 0, 0))
    def adaptive(t: Array, dt: Array, x: Array, unit: Array, u: Array, push: Array) -> Array:
        alive, limits = jnp.isfinite(x).all(), jnp.finfo(x.dtype)

        def rate(s: Any, x: Array, _: Any) -> Array:
            value = change(s, t, dt, x * unit, u, push) / unit
            # diffrax retries a step that gives NaN, but not one that overflows.
            return jnp.where(alive, jnp.where(abs(value) < limits.max / 1e3, value, jnp.nan), 0)

        # A step too small to move the clock ends a run that blows up, before it holds up the rest.
        control = diffrax.PIDController(
            tolerance, tolerance / 100, dtmin=float(limits.eps) ** 2, force_dtmin=False
        )
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(rate), solver, 0.0, 1.0, 1.0, jnp.where(alive, x / unit, 0),
            stepsize_controller=control, max_steps=_MOST_STEPS, throw=False,
        )  # fmt: skip
        solved = alive & (solution.result == diffrax.RESULTS.successful)
        return jnp.where(solved, solution.ys[0] * unit, jnp.nan)

    def one_step(t: Array, dt: Array, x: Array, unit: Array, u: Array, push: Array) -> tuple:
        # diffrax's own loop over the stages is ten times as slow under vmap.
        table: Any = diffrax.Tsit5.tableau
        slopes = [changes(0.0, t, dt, x, u, push)]

        def mixed(weights: np.ndarray) -> Any:
            return sum(w * k for w, k in zip(weights.tolist(), slopes, strict=True))

        for s, row in zip(table.c.tolist(), table.a_lower, strict=True):
            slopes.append(changes(s, t, dt, jax.lax.optimization_barrier(x + mixed(row)), u, push))
        after, error = x + mixed(table.b_sol), mixed(table.b_error)
        return after, jnp.all(abs(error) <= tolerance * (0.01 * unit + abs(x)))

    def advance(t: Array, dt: Array, x: Array, size: Array, u: Array, push: Array) -> tuple:
        # Errors of a state near zero are judged beside the run's size, if that is under 1.
        reach = jnp.maximum(abs(x), abs(changes(0.618, t, dt, x, u, push)))
        size = jax.lax.stop_gradient(jnp.maximum(size, reach.max(axis=1, keepdims=True)))
        runs = t, dt, x, jnp.where((size > 0) & (size < 1), size, 1), u, push
        if stiff:
            return adaptive(*runs), size
        # Closely sampled runs need one step each, which is far quicker without a controller. The
        # trial has no derivative, as that of a failed step may be NaN.
        hard = any_draw(~one_step(*jax.lax.stop_gradient(runs))[1])
        return jax.lax.cond(hard, adaptive, lambda *runs: one_step(*runs)[0], *runs), size

    return advance
