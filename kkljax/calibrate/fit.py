"""Fit an observer of physical states, with every setting chosen on held-out data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from kkljax.arrays import is_traced
from kkljax.calibrate import radial
from kkljax.calibrate.labels import FEWEST_LABELS, Labels, Sample, as_labels, draw
from kkljax.calibrate.observer import Head, StateObserver
from kkljax.calibrate.region import Chart, fit_chart, fit_region
from kkljax.calibrate.targets import Targets, as_periods, fit_targets, likely_periods
from kkljax.compiling import QuickJit
from kkljax.linalg import nonzero
from kkljax.observe.compress import N_PATTERNS, Projection, Rows
from kkljax.observe.features import Filters
from kkljax.observe.inputs import fit_inputs, joined_inputs
from kkljax.observe.records import Record, Timeline, as_records, require_frames
from kkljax.observe.scene import Scene, read_scene
from kkljax.status import Status, check, first_failure

_N_POLES = 10
_TURN = complex(np.exp(-1j * np.radians(68)))
_SPAN, _WIDE_SPAN = 14, 80  # of the sizes of the poles
_COARSE = 5  # trials across all speeds, before two near the best and one with the wide span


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
    return calibrated(y, x, u, periods)[0]


class Calibration(NamedTuple):
    """What drives the filters, and the labelled samples of each group of states."""

    v: Float[Array, "T r"]
    held: Float[Array, "T m"] | None
    dt: Float[Array, "*intervals"]
    timeline: Timeline
    samples: Sample
    members: Bool[Array, "groups n"]
    periods: Float[Array, " n"]
    sure: Bool[Array, " n"]  # whether those periods are more than a guess

    def features(self, bank: Filters) -> Float[Array, "groups N n_z"]:
        """Those at the samples.

        An even clock is far quicker, so the filters may run on from one recording into the next.
        What they carried over decays in closed form, and is taken out.
        """
        rows, record = self.samples.rows.ravel(), jnp.asarray(self.timeline.record)
        firsts = jnp.searchsorted(record, jnp.arange(self.timeline.n_records))
        z = bank.sample(self.v, self.dt, jnp.concatenate([rows, firsts]), self.held)
        carried = z[len(rows) :] - bank.at_rest(self.v[firsts], self.held)
        decay = jnp.exp(bank.grid * self.samples.age.reshape(-1, 1, 1))
        features = bank.features(z[: len(rows)] - decay * carried[record[rows]])
        return features.reshape(*self.samples.rows.shape, -1)


def calibrated(y: Any, x: Any, u: Any, periods: Any) -> tuple[StateObserver, Calibration]:
    """`fit_state_observer`, and the data that it was fitted to."""
    records = as_records(y)
    require_frames(records)
    scene = read_scene(records)
    (labels, size), u = as_labels(records, y, x), joined_inputs(records, y, u)
    periods = as_periods(periods, labels.x.shape[1])
    dt = records[0].dt
    if len(records) > 1 and (
        is_traced(scene.timeline) or any(r.dt.ndim or r.dt != dt for r in records)
    ):
        dt = scene.timeline.dt
    observer, data = _fit(scene, dt, labels, u, periods, size=size)
    if not is_traced(observer.status):
        check(observer)
    return observer, data


def unit_bank(poles: Complex[Array, " m"]) -> Filters:
    """Every channel through every pole, each with a gain of one at rest."""
    return Filters(poles, jnp.diag(jnp.tile(jnp.abs(poles), 2)))


def fit_kernel(
    scene: Scene, dt: Array, labels: Labels, u: Rows | None, periods: Array | None, size: int
) -> tuple[StateObserver, Calibration]:
    """The kernel of `fit_state_observer`. Its cost does not depend on the size of the frames."""
    v = scene.frames.scores[:, :-1]
    real, variance = v.dtype, v.var(axis=0)
    timeline, x = scene.timeline.astype(real), labels.x.astype(real)
    # A few channels may each have a unit of their own. Patterns share one.
    few = len(scene.frames.projection.origin) <= N_PATTERNS
    gains = 1 / nonzero(jnp.sqrt(variance if few else jnp.full_like(variance, variance.max())))
    inputs = held = None
    if u is not None:
        inputs, held = fit_inputs(u, timeline, jnp.eye(u.values.shape[1], dtype=real))
    samples = jax.vmap(lambda member: draw(x, member, timeline, size))(labels.members)
    angles = likely_periods(x, timeline) if periods is None else (periods.astype(real), periods > 0)
    data = Calibration(
        v * gains, held, dt.astype(real), timeline, samples, jnp.asarray(labels.members), *angles
    )

    bank, burn_in, features, plans = _search(data)
    heads = jax.lax.map(
        lambda group: _finish(data, burn_in, *group),
        (data.members, samples, features, plans),
    )
    status = first_failure(
        {
            Status.FEW_LABELS: samples.counts.sum(axis=1).min() < FEWEST_LABELS,
            Status.NOT_FINITE: ~jnp.isfinite(heads.error).all() | ~jnp.isfinite(features).all(),
            Status.CONSTANT: (v == v[0]).all() & (held is None),
        }
    )
    origin, basis = scene.frames.projection.origin, scene.frames.projection.basis
    projection = Projection(origin, gains[:, None] * basis[:-1])
    return StateObserver(
        projection, inputs, None, bank, burn_in, status, scene.frame_shape, heads
    ), data


_fit = QuickJit(fit_kernel, "size")


def _search(data: Calibration) -> tuple:
    """The bank whose small readout errs least, its burn-in, its features and the readout's plan."""
    timeline, size = data.timeline, data.samples.rows.shape[1]
    # With few recordings, a filter that outlasts the start would serve as a clock.
    least = (5 if timeline.n_records >= 5 else 20) / timeline.duration
    stride = jnp.maximum(0.3 / timeline.interval / least, 2) ** (1 / (_COARSE - 1))
    some = slice(None, None, max(size // 8192, 1))

    def attempt(slowest: Array, span: Array) -> tuple:
        sizes = slowest * span ** np.linspace(0, 1, _N_POLES, dtype=np.float32)
        # The last pole passes the newest sample on as it is.
        bank = unit_bank(-jnp.append(sizes * _TURN, 100 / timeline.interval))
        burn_in = jnp.minimum(2 / (slowest * _TURN.real), timeline.duration / 3)
        features = data.features(bank)

        def fit(group: tuple) -> radial.Round:
            sample, rows = jax.tree.map(lambda x: x[some], group)
            # All banks are judged on the same samples.
            problem = pose(data, sample, rows, burn_in, timeline.duration / _JUDGE)[0]
            return radial.fit_rounds(problem, radial.first_plan(problem), min(size // 4, _M0), _R0)[
                0
            ]

        found = jax.lax.map(fit, (data.samples, features))
        # Of banks that are about as good, the quicker settles sooner.
        loss = found.loss.mean() - 0.01 * jnp.log(slowest)
        return loss, (bank, burn_in, features, found.plan)

    def trial(index: Array, best: tuple) -> tuple:
        moves = np.array([*range(_COARSE), 0.5, -0.5, 0], np.float32)
        place = jnp.where(index < _COARSE, 0, jnp.where(index == _COARSE + 1, best[2], best[1]))
        place = jnp.abs(place + jnp.asarray(moves)[index] * jnp.where(place == 0, 1, 1))
        span = jnp.where(index == len(moves) - 1, _WIDE_SPAN, _SPAN).astype(least.dtype)
        loss, result = attempt(least * stride**place, span)
        if DEBUG:
            jax.debug.print("{} {} {}", least * stride**place, span, jnp.exp(loss))
        better = (loss < best[0]) | (index == 0) | jnp.isnan(best[0])
        new = loss, place, jnp.where(index < _COARSE, place, best[2]), result
        return jax.tree.map(lambda a, b: jnp.where(better, a, b), new, best)

    loss, result = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, least, least))
    return jax.lax.fori_loop(0, _COARSE + 3, trial, (loss, loss, loss, result))[3]


DEBUG = False
_M0 = 192
_R0 = 4
_M1 = 512
_R1 = 2
_R2 = 2
_JUDGE = 3


def pose(
    data: Calibration, sample: Sample, features: Array, burn_in: Array, judged_from: Array
) -> tuple[radial.Problem, Chart, Targets]:
    """The regression of a group's states on these features."""
    weight = sample.weight(burn_in)
    chart = fit_chart(features, weight)
    targets = fit_targets(sample, chart.points(features), data.periods, data.sure)
    weights = weight, weight * ~sample.held_out, sample.weight(judged_from) * sample.held_out
    problem = radial.Problem(chart(features), chart.sizes, targets.encode(sample.x), *weights)
    return problem, chart, targets


def _finish(
    data: Calibration,
    burn_in: Array,
    member: Array,
    sample: Sample,
    features: Array,
    plan: radial.Plan,
) -> Head:
    problem, chart, targets = pose(data, sample, features, burn_in, burn_in)
    size = len(features)
    plan = plan._replace(need=jnp.repeat(plan.need, size // len(plan.need)))
    found, readout = radial.fit_rounds(problem, plan, min(size // 4, _M1), _R1, _R2)
    guess = found.readout(problem.w)
    errors = (targets.error(x, sample, problem.judged) for x in (guess, 0 * guess))
    return Head(
        member,
        chart,
        readout,
        targets,
        fit_region(chart.points(features), sample, burn_in),
        *errors,
    )
