"""The alternative readout: a neural network, trained together with the poles."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
lazy import optax

from kkljax.arrays import require_count
from kkljax.calibrate.fit import Found, pose, search, unit_bank
from kkljax.calibrate.labels import Sample, mean
from kkljax.calibrate.observer import Head, StateObserver
from kkljax.calibrate.radial import choose
from kkljax.calibrate.record import Calibration, read_calibration
from kkljax.calibrate.region import Chart, fit_chart, fit_region
from kkljax.calibrate.targets import Targets
from kkljax.linalg import matmul
from kkljax.observe.features import Filters
from kkljax.observe.records import Record
from kkljax.status import Status

type Builder = Callable[[int, int, PRNGKeyArray], Callable[[Array], Array]]

_EPOCHS = 20  # the poles move once in each
_BATCH = 256


def train_state_observer(
    y: Record | Sequence[Record],
    x: Any,
    *,
    u: Any = None,
    periods: Any = None,
    network: Builder | None = None,
    steps: int = 20_000,
    key: PRNGKeyArray | None = None,
) -> StateObserver:
    """`fit_state_observer` with a network as the readout. Adam trains it and moves the poles.

    Args:
        network: `network(n_in, n_out, key)` builds an Equinox module from one vector to another.
            By default it is a perceptron of three layers of 96.
        steps: of Adam, on 256 samples each. The network that is best on held-out data is kept.
        key: varies the first weights and the batches.
    """
    steps = require_count(steps, "steps", _EPOCHS)
    if isinstance(network, eqx.Module) or not (network is None or callable(network)):
        raise TypeError(
            "network must build the module, since the fit sets its sizes: pass "
            "lambda n_in, n_out, key: eqx.nn.MLP(n_in, n_out, 64, 2, key=key)."
        )
    data, key = read_calibration(y, x, u, periods), jax.random.key(0) if key is None else key
    found = search(data)
    bank, heads, status = _train(data, found, key, steps // _EPOCHS, network or _perceptron)
    return data.observer(bank, found.burn_in, heads, status)


def _perceptron(n_in: int, n_out: int, key: PRNGKeyArray) -> eqx.nn.MLP:
    return eqx.nn.MLP(n_in, n_out, 96, 3, jax.nn.silu, key=key)


class Network(eqx.Module):
    """A module on the rows of scaled coordinates. What is no array in it is static."""

    arrays: Any
    scale: Float[Array, " k"]
    rest: Any = eqx.field(static=True)

    def __call__(self, w: Float[Array, "N k"]) -> Float[Array, "N c"]:
        module = eqx.combine(self.arrays, self.rest)
        with jax.default_matmul_precision("highest"):
            return jax.vmap(module)(w * jax.lax.stop_gradient(self.scale)).astype(w.dtype)


@jax.jit(static_argnames="build")
def _train(
    data: Calibration, found: Found, key: PRNGKeyArray, steps: Array, build: Builder
) -> tuple[Filters, Head, Array]:
    start, burn_in, adam = found.bank.poles, found.burn_in, optax.scale_by_adam(b2=0.99)

    def bank_at(logs: Array) -> Filters:
        return unit_bank(start.real * jnp.exp(logs[0]) + 1j * start.imag * jnp.exp(logs[1]))

    def begin(sample: Sample, features: Array) -> tuple[Chart, Targets, Network]:
        problem, chart, targets = pose(sample, features, data.angles, burn_in)
        k, c = len(chart.sizes), problem.targets.shape[1]
        arrays, rest = eqx.partition(build(k, c, key), eqx.is_inexact_array)
        network = Network(arrays, jnp.sqrt(chart.sizes), rest)
        if (shape := jax.eval_shape(network, problem.w).shape[1:]) != (c,):
            raise ValueError(f"The network must give n_out = {c} values, not shape {shape}.")
        return chart, targets, network

    def epoch(index: Array, carry: tuple) -> tuple:
        logs, momenta, before, charts, networks, best = carry
        # Each feature depends on one pole, so two forward passes give every derivative.
        features, linear = jax.vmap(
            lambda tangent: jax.jvp(
                lambda x: data.features(bank_at(x), burn_in), (logs,), (tangent,)
            ),
            out_axes=(None, 0),
        )(jnp.eye(2, dtype=logs.dtype)[..., None] * jnp.ones_like(logs))
        pace = (1 - index / _EPOCHS).astype(logs.dtype)

        def fit(group: tuple) -> tuple:
            sample, old, rows, chart, targets, network = group
            weight, wanted = sample.weight(burn_in), targets.encode(sample.x)
            chart = _nearest(fit_chart(rows, weight), rows, chart(old), weight, chart.sizes)
            w, fitted, judged = chart(rows), weight * ~sample.held_out, weight * sample.held_out
            batches = jax.random.fold_in(key, index + 1)
            network = _descend(network, w, wanted, fitted, steps, 5e-3 * pace**2, batches)

            def loss(w: Array, weight: Array) -> Array:
                return jnp.log(mean((network(w) - wanted) ** 2, weight).sum())

            # The next chart will undo any linear change of the coordinates.
            slope = jax.grad(loss)(w, fitted)
            slope -= matmul(w * fitted[:, None], matmul(w.T, slope)) / fitted.sum()
            return chart, network, loss(w, judged), matmul(slope, chart.axes.T)

        groups = data.samples, before, features, charts, targets, networks
        charts, networks, losses, slopes = jax.lax.map(fit, groups)
        new = losses.sum(), logs, features, charts, networks
        best = choose((new[0] < best[0]) | (index == 0), new, best)
        slope = jnp.sum(slopes * linear, axis=(1, 2)).reshape(2, -1, len(start)).sum(axis=1)
        move, momenta = adam.update(jnp.nan_to_num(slope), momenta)
        return logs - 0.05 * pace * move, momenta, features, charts, networks, best

    logs = jnp.zeros((2, len(start)), burn_in.dtype)
    charts, targets, networks = jax.vmap(begin)(data.samples, found.features)
    carry = found.features, charts, networks
    carry = jax.lax.fori_loop(
        0, _EPOCHS, epoch, (logs, adam.init(logs), *carry, (logs[0, 0], logs, *carry))
    )
    loss, logs, *best = carry[-1]

    def head(sample: Sample, targets: Targets, rows: Array, chart: Chart, network: Network) -> Head:
        weight = sample.weight(burn_in)
        errors = targets.errors(network(chart(rows)), sample, weight, weight * sample.held_out)
        region = fit_region(chart, rows, sample, burn_in)
        return Head(sample.member, chart, network, targets, region, *errors)

    status = jnp.where((data.status == 0) & ~(loss < jnp.inf), Status.NOT_FINITE, data.status)
    return bank_at(logs), jax.vmap(head)(data.samples, targets, *best), status


def _nearest(chart: Chart, rows: Array, old: Array, weight: Array, sizes: Array) -> Chart:
    """`chart`, turned so that its coordinates are nearest to the `old` ones (Procrustes)."""
    overlap = matmul(chart(rows).T * weight / weight.sum(), old)
    left, _, right = jnp.linalg.svd(jnp.nan_to_num(overlap, posinf=0, neginf=0))
    return dataclasses.replace(chart, axes=matmul(chart.axes, matmul(left, right)), sizes=sizes)


def _descend(
    network: Network, w: Array, wanted: Array, weight: Array, steps: Array, rate: Array, key: Array
) -> Network:
    """Adam on batches drawn by weight, at a rate that rises quickly and falls to zero."""
    adam, below = optax.scale_by_adam(), jnp.cumsum(weight / weight.sum())

    def step(index: Array, carry: tuple) -> tuple:
        network, momenta = carry
        luck = jax.random.uniform(jax.random.fold_in(key, index), (_BATCH,), below.dtype)
        rows = jnp.searchsorted(below, luck * below[-1], side="right")
        slope = jax.grad(lambda f: jnp.mean((f(w[rows]) - wanted[rows]) ** 2))(network)
        move, momenta = adam.update(slope, momenta)
        size = rate * jnp.minimum(10 * (index + 1) / steps, 1 - index / steps)
        return jax.tree.map(lambda a, b: a - size.astype(a.dtype) * b, network, move), momenta

    return jax.lax.fori_loop(0, steps, step, (network, adam.init(network)))[0]
