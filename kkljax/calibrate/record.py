"""Calibration runs, reduced to what a fit needs of them whatever its poles."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from kkljax.arrays import is_traced
from kkljax.calibrate.labels import FEWEST_LABELS, Labels, Sample, as_labels, draw
from kkljax.calibrate.observer import Head, StateObserver
from kkljax.calibrate.targets import Angles, as_periods, find_angles
from kkljax.compiling import QuickJit
from kkljax.linalg import nonzero, scatter
from kkljax.observe.compress import Projection, Rows
from kkljax.observe.features import Filters
from kkljax.observe.inputs import fit_inputs, joined_inputs
from kkljax.observe.records import Timeline, as_records, require_frames
from kkljax.observe.scene import Scene, read_scene
from kkljax.status import Status, check, first_failure


class Calibration(eqx.Module):
    """What drives the filters, and the labelled samples of each group of states."""

    projection: Projection
    inputs: Projection | None
    v: Float[Array, "T r"]
    held: Float[Array, "T m"] | None
    dt: Float[Array, "*intervals"]  # one number if all recordings share an even clock
    timeline: Timeline
    samples: Sample  # stacked
    angles: Angles
    status: Int[Array, ""]
    frame_shape: tuple[int, ...] | None = eqx.field(static=True)

    def features(self, bank: Filters, burn_in: Array) -> Float[Array, "groups N n_z"]:
        """Those of a bank at the samples.

        With few recordings, a readout could take the filters' transient for the plant's own, so
        each sample gets a start of its own, `burn_in` or more before it. The filters run only once,
        across all recordings. What they carry over a start decays in closed form, and is taken out.
        """
        rows = self.samples.rows.ravel()
        record, age = jnp.asarray(self.timeline.record), jnp.asarray(self.timeline.age)
        firsts = jnp.searchsorted(record, jnp.arange(self.timeline.n_records))[record[rows]]
        spare = jnp.maximum(1 - burn_in / nonzero(age[rows]), 0) * (rows - firsts)
        spare *= ~self.samples.many_runs.all()
        starts = firsts + (spare * jnp.abs(scatter(rows))).astype(firsts.dtype)
        z, then = jnp.split(bank.sample(self.v, self.dt, jnp.append(rows, starts), self.held), 2)
        decay = jnp.exp(bank.grid * (age[rows] - age[starts])[:, None, None])
        z -= decay * (then - bank.at_rest(self.v[starts], self.held))
        return bank.features(z).reshape(*self.samples.rows.shape, -1)

    def observer(self, bank: Filters, burn_in: Array, heads: Head, status: Array) -> StateObserver:
        """The observer of such recordings, refused if its fit failed."""
        front = self.projection, self.inputs, None, bank, burn_in
        observer = StateObserver(*front, status, self.frame_shape, heads)
        if not is_traced(status):
            check(observer)
        return observer


def read_calibration(y: Any, x: Any, u: Any, periods: Any) -> Calibration:
    """The arguments of a fit, refused unless they agree."""
    records = as_records(y)
    require_frames(records)
    scene = read_scene(records)  # first, since a video is counted as it is read
    (labels, size), u = as_labels(records, y, x), joined_inputs(records, y, u)
    dt = records[0].dt
    if len(records) > 1 and (
        is_traced([r.dt for r in records]) or any(r.dt.ndim or r.dt != dt for r in records)
    ):
        dt = scene.timeline.dt
    data = _reduce(scene, dt, labels, u, as_periods(periods, labels.x.shape[1]), size=size)
    if not is_traced(data.status):
        check(data)
    return data


def _reduced(
    scene: Scene, dt: Array, labels: Labels, u: Rows | None, periods: Array | None, size: int
) -> Calibration:
    v, origin = scene.frames.scores[:, :-1], scene.frames.projection.origin
    real, gains = v.dtype, scene.gains()
    timeline, x = scene.timeline.astype(real), jnp.asarray(labels.x, real)
    projection = Projection(origin, gains[:, None] * scene.frames.projection.basis[:-1])
    inputs = held = None
    if u is not None:
        inputs, held = fit_inputs(u, timeline, jnp.eye(u.values.shape[1], dtype=real))
    samples = jax.vmap(lambda member: draw(x, member, timeline, size))(labels.members)
    status = first_failure(
        {
            Status.FEW_LABELS: samples.counts.sum(axis=1).min() < FEWEST_LABELS,
            Status.NOT_FINITE: ~jnp.isfinite(gains).all(),
            Status.CONSTANT: ~gains.any() & (held is None),
        }
    )
    drive, angles = (v * gains, held, dt.astype(real)), find_angles(x, timeline, periods)
    return Calibration(
        projection, inputs, *drive, timeline, samples, angles, status, scene.frame_shape
    )


_reduce = QuickJit(_reduced, "size")
