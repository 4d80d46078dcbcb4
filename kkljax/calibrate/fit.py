"""Fit an observer of physical states, with every setting chosen on held-out data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from kkljax.calibrate import radial
from kkljax.calibrate.labels import Sample
from kkljax.calibrate.observer import Head, StateObserver
from kkljax.calibrate.record import Calibration, read_calibration
from kkljax.calibrate.region import Chart, fit_chart, fit_region
from kkljax.calibrate.targets import Angles, Targets, fit_targets
from kkljax.compiling import QuickJit
from kkljax.observe.features import Filters
from kkljax.observe.records import Record
from kkljax.status import Status

_N_POLES = 10
_TURN = complex(np.exp(-1j * np.radians(68)))

# Each trial's step along the range of speeds, and the span of the sizes of its poles. The first
# five cover the range, two look beside the best of those, and the last widens the best of all.
_TRIALS = np.array([(0, 14), (1, 14), (2, 14), (3, 14), (4, 14), (0.5, 14), (-0.5, 14), (0, 80)])
_COARSE = 5

# A trial's readout has at most this many rows and centres, and the final one this many centres.
_TRIAL_ROWS, _TRIAL_CENTRES, _CENTRES = 8192, 192, 512

# With so few labels, the fold that chose the poles flatters them. The error then takes all five.
_FEW = 2048


def fit_state_observer(
    y: Record | Sequence[Record], x: Any, *, u: Any = None, periods: Any = None
) -> StateObserver:
    """Fit a causal map from a signal to the states `x`: linear filters, then a readout.

    Args:
        y: a `Signal`, a video from `open_video`, or a list of recordings of the same plant.
        x: `(T, n)` true states on the clock of `y`, with NaN where one is missing, or a list.
        u: `(T, m)` inputs, each held until the next sample, or a list.
        periods: for each state its period if it wraps, else 0. By default, angles that wrap in
            radians or degrees are found in the data.

    Raises:
        ValueError: if the input is bad. Under a trace the observer gives NaN instead and has a
            nonzero `status`.
    """
    data = read_calibration(y, x, u, periods)
    # As two programs, the second compiles while the first runs.
    found = search(data)
    heads, status = _finish(found, data.samples, data.angles, data.status)
    return data.observer(found.bank, found.burn_in, heads, status)


class Found(NamedTuple):
    """A bank, and what its trial leaves for a larger readout to start from."""

    bank: Filters
    burn_in: Float[Array, ""]
    features: Float[Array, "groups N n_z"]
    plans: radial.Plan


def unit_bank(poles: Complex[Array, " m"]) -> Filters:
    """Every channel through every pole, each with a gain of one at rest."""
    return Filters(poles, jnp.diag(jnp.tile(jnp.abs(poles), 2)))


@QuickJit
def search(data: Calibration) -> Found:
    """The bank whose small readout errs least on held-out samples."""
    timeline, size = data.timeline, data.samples.rows.shape[1]
    # With few recordings, a filter that remembers much of one would serve as a clock.
    least = jnp.where(data.samples.many_runs.all(), 5, 30) / timeline.duration
    stride = jnp.maximum(0.3 / timeline.interval / least, 2) ** (1 / (_COARSE - 1))
    # The burn-in may take a third of a recording, or of its lively part if the plant comes to rest.
    energy = jnp.sum(data.v**2, axis=1) + 1e-9
    latest = jnp.minimum(timeline.duration, 2 * jnp.average(timeline.age, weights=energy)) / 3
    thinning = max(size // _TRIAL_ROWS, 1)

    @jax.jit  # so that it is traced once
    def attempt(slowest: Array, span: Array) -> tuple[Array, Found]:
        sizes = slowest * span ** np.linspace(0, 1, _N_POLES, dtype=np.float32)
        # The last pole passes the newest sample on as it is.
        bank = unit_bank(-jnp.append(sizes * _TURN, 100 / timeline.interval))
        burn_in = jnp.minimum(2 / (slowest * _TURN.real), latest)
        features = data.features(bank, burn_in)

        def fit(group: tuple[Sample, Array]) -> radial.Round:
            sample, rows = group[0].thinned(thinning), group[1][::thinning]
            problem = pose(sample, rows, data.angles, burn_in)[0]
            # All banks are judged on the same samples.
            problem = problem._replace(judged=sample.weight(latest) * sample.held_out)
            return radial.fit_rounds(problem, radial.first_plan(problem), _TRIAL_CENTRES, 4)[0]

        rounds = jax.lax.map(fit, (data.samples, features))
        # Of banks that are about as good, the quicker settles sooner.
        loss = rounds.loss.mean() - 0.01 * jnp.log(slowest)
        return loss, Found(bank, burn_in, features, rounds.plan)

    def trial(index: Array, best: tuple) -> tuple:
        least_loss, best_place, coarse_place, _ = best
        move, span = jnp.asarray(_TRIALS, least.dtype)[index]
        origin = jnp.where(index == len(_TRIALS) - 1, best_place, coarse_place)
        place = jnp.abs(jnp.where(index < _COARSE, 0, origin) + move)
        loss, found = attempt(least * stride**place, span)
        new = loss, place, jnp.where(index < _COARSE, place, coarse_place), found
        return radial.choose((index == 0) | (loss < least_loss) | jnp.isnan(least_loss), new, best)

    zero, empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, least, least))
    return jax.lax.fori_loop(0, len(_TRIALS), trial, (zero, zero, zero, empty))[3]


def pose(
    sample: Sample, features: Array, angles: Angles, burn_in: Array
) -> tuple[radial.Problem, Chart, Targets]:
    """The regression of a group's states on these features."""
    weight = sample.weight(burn_in)
    chart = fit_chart(features, weight)
    targets = fit_targets(sample, chart.points(features), angles)
    weights = weight, weight * ~sample.held_out, weight * sample.held_out
    problem = radial.Problem(chart(features), chart.sizes, targets.encode(sample.x), *weights)
    return problem, chart, targets


@QuickJit
def _finish(
    found: Found, samples: Sample, angles: Angles, status: Int[Array, ""]
) -> tuple[Head, Int[Array, ""]]:
    def fit(group: tuple[Sample, Array, radial.Plan]) -> Head:
        sample, features, plan = group
        problem, chart, targets = pose(sample, features, angles, found.burn_in)
        if few := len(features) <= _FEW:
            plan = radial.first_plan(problem)  # the trial's has seen the other folds' labels
        plan = plan._replace(need=jnp.repeat(plan.need, len(features) // len(plan.need)))

        def without(fold: Array) -> tuple[radial.Radial, Array]:
            out = problem.weight * (sample.fold == fold)
            part = problem._replace(fitted=problem.weight - out, judged=out)
            best, readout = radial.fit_rounds(part, plan, _CENTRES, 2 + few, 2 - few)
            return readout, best.readout(problem.w) * (sample.fold == fold)[:, None]

        readouts, guesses = jax.lax.map(without, np.array([2, 0, 1, 3, 4] if few else [2]))
        judged = problem.weight if few else problem.judged
        errors = targets.errors(guesses.sum(0), sample, problem.weight, judged)
        readout = jax.tree.map(lambda x: x[0], readouts)
        region = fit_region(chart, features, sample, found.burn_in)
        return Head(sample.member, chart, readout, targets, region, *errors)

    heads = jax.lax.map(fit, (samples, found.features, found.plans))
    sound = jnp.isfinite(heads.error).all() & jnp.isfinite(heads.readout.weights).all()
    return heads, jnp.where((status == 0) & ~sound, Status.NOT_FINITE, status)
