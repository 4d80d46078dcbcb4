"""Fit how inputs shift the phase of a rhythm."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from kkljax.arrays import as_array, float_type, is_traced
from kkljax.compiling import QuickJit
from kkljax.identify.bases import Layout, lay_out
from kkljax.identify.field import Field
from kkljax.identify.terms import Frame, evaluate, expected_sizes
from kkljax.linalg import matmul, nonzero
from kkljax.observe.inputs import joined_inputs
from kkljax.observe.records import Record, as_records, require_frames
from kkljax.observe.scene import read_scene
from kkljax.rhythm.cycles import Cycles, from_events, from_phase
from kkljax.rhythm.events import EventPhase, as_trials
from kkljax.rhythm.fit import phase_of, split_at_gaps
from kkljax.rhythm.phase import Phase
from kkljax.rhythm.shifts import CYCLE, fit_shifts
from kkljax.rhythm.verdict import judge
from kkljax.status import check, explain, nan_unless

_MOST_TERMS = 256


class PhaseResponse(Field):
    """The Z of theta' = omega + Z(theta) u, in radians per unit of input and second.

    `response(theta)` takes phases `(..., 1)`, wrapped or not, to `(..., 1, m)`.

    Attributes:
        phase: what gives the theta that it takes.
        period: of the rhythm with no input, in seconds.
        status: nonzero if a fit under jit or vmap failed; `check` says why.
    """

    phase: Phase | EventPhase
    period: Float[Array, ""]
    status: Int[Array, ""]

    def _from_origin(self, x: Any) -> Float[Array, "*points 1"]:
        if (theta := as_array(x, "theta")).shape[-1:] != (1,):
            raise ValueError(
                f"theta must have shape (..., 1), not {theta.shape}. Pass theta[..., None]."
            )
        return super()._from_origin(theta % (2 * np.pi))


def fit_phase_response(y: Any, u: Any, basis: Any) -> PhaseResponse:
    """Fit the lasting shift of a rhythm's phase that an input gives at each phase.

    Args:
        y: a recording as for `fit_phase`, or an array of event times (spikes, beats) in seconds,
            one to a cycle. A list holds several trials.
        u: pulses or a weak continuous input, each sample held until the next. Beside a recording
            it is a `(T, m)` array, and beside events a `Signal` on their clock. A list for a list.
        basis: functions of the phase from 0 to 2 pi, such as `fourier_basis(6)`.

    Raises:
        ValueError: if there is no rhythm, or the input cannot show the whole curve. Under a trace
            the response is NaN instead and has a nonzero `status`.
    """
    phase: Any
    if isinstance(y[0] if isinstance(y, Sequence) and len(y) else y, Record):
        records = as_records(y)
        require_frames(records)
        scene = split_at_gaps(read_scene(records))
        if (inputs := joined_inputs(records, y, u)) is None:
            raise TypeError("u is missing. Give the input at each sample, as a (T, m) array.")
        layout = _layout(basis, inputs.values.shape[1])
        phase = (fitted := phase_of(scene)).phase
        if not is_traced(status := phase.status):
            check(phase)
        cycles = from_phase(fitted, inputs.values, scene.timeline)
        offset = 0 if inputs.removed is None else inputs.removed
    else:
        trials, signals = as_trials(y, u)
        cycles, status, offset = from_events(trials, signals), np.int32(0), 0
        layout = _layout(basis, len(cycles.base))
        phase = EventPhase(jnp.asarray(cycles.length[cycles.timed].mean(), float_type()))
    response, gap = _fit(cycles, offset, status, layout=layout)
    if not is_traced(response.status) and (status := int(response.status)):
        arc = "the phases from {:.2f} to {:.2f} rad".format(*np.asarray(gap))
        raise ValueError(f"The phase response cannot be fitted: {explain(status, arc=arc)}.")
    return dataclasses.replace(response, phase=phase)


def _layout(basis: Any, m: int) -> Layout:
    layout = lay_out(basis, 1, m)
    if (count := m * len(layout.terms)) > _MOST_TERMS:
        raise ValueError(
            f"The basis gives {count:,} coefficients, over the limit of {_MOST_TERMS} for a phase "
            "response. Lower its order."
        )
    return layout


def _fit_cycles(cycles: Cycles, offset: Array, status: Array, layout: Layout) -> tuple[Any, Array]:
    real = cycles.length.dtype
    frame = Frame(jnp.zeros(1, real), jnp.full(1, 2 * np.pi, real))

    def features(theta: Array) -> Array:
        return evaluate(layout.terms, frame, theta[None])

    around = features(jnp.asarray(CYCLE, real))
    # The mean and the first harmonic are left free, so the band shows where they are unknown.
    sizes = expected_sizes(layout.terms)
    sizes = np.where(sizes == 1, 5, sizes) / jnp.sqrt(nonzero(2 * jnp.mean(around**2, axis=1)))
    found = fit_shifts(cycles, features, (layout.allowed[0] * sizes).astype(real))
    # The input's base has shifted the rate.
    rate = found.rate - jnp.sum(matmul(found.weights, around).mean(axis=1) * (cycles.base + offset))
    verdict, gap = judge(*jax.lax.stop_gradient((cycles, found)))
    status = jnp.where(status != 0, status, verdict)
    weights, root, period = nan_unless(status == 0, (found.weights, found.root, 2 * np.pi / rate))
    curve = weights[None], root.reshape(1, *weights.shape, -1), found.dof[None]
    return PhaseResponse(layout.terms, frame, *curve, cast(Phase, None), period, status), gap


_fit = QuickJit(_fit_cycles, "layout")
