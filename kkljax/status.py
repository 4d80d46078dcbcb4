"""Failure as data. A kernel cannot raise under a trace, so it returns a status instead."""

import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from kkljax.arrays import is_traced


class Status(enum.IntEnum):
    """The values of a result's `status`. Zero is success."""

    OK = 0
    NOT_FINITE = 1
    CONSTANT = 2
    STILL = 3
    TOO_SHORT = 4
    BAD_RUNS = 5
    INPUTS_COLLINEAR = 6
    INPUTS_UNMATCHED = 7
    INPUTS_FOLLOW_CLOCK = 8
    INPUTS_FOLLOW_STATE = 9
    TOO_FEW_LEVELS = 10
    SOLVER_FAILED = 11
    FEW_LABELS = 12
    NO_RHYTHM = 13
    FEW_CYCLES = 14
    INPUTS_IDLE = 15
    PHASES_MISSED = 16
    INPUTS_FOLLOW_PHASE = 17
    UNSETTLED = 18
    OUT_OF_REACH = 19


_MESSAGES = {
    Status.NOT_FINITE: (
        "the data or the filter states hold NaN or inf. Check that the data are finite and fit "
        "the float type, that dt is positive, and that no pole is unstable (real part >= 0)"
    ),
    Status.CONSTANT: "every column is constant, so there are no components. Pass data that vary",
    Status.STILL: (
        "the scene is still: no motion stands out from noise and slow changes of lighting. "
        "Crop to the moving part (roi), record more frames and cycles, or raise the frame rate. "
        "Put the channels of other signals in like units"
    ),
    Status.TOO_SHORT: (
        "too few frames remain after the burn-in. Record for longer, use faster poles, "
        "or ask for fewer components"
    ),
    Status.BAD_RUNS: (
        "no run has two samples, or the runs or the basis at their states hold NaN or inf. Only "
        "missing states may be NaN, and dt must be positive"
    ),
    Status.INPUTS_COLLINEAR: (
        "the inputs are constant or collinear: {direction} is the same in every run. Add runs "
        "that change it"
    ),
    Status.INPUTS_UNMATCHED: (
        "{direction} never differs between the runs of an anchor, as with one run per anchor, so "
        "its effect cannot be told from the drift. Repeat each anchor with different inputs, or "
        "give drift_basis"
    ),
    Status.INPUTS_FOLLOW_CLOCK: (
        "{direction} is confounded with the clock, so its effect cannot be told from a drift that "
        "changes with time. Randomise the order of the runs, or leave out t0 if the drift is steady"
    ),
    Status.INPUTS_FOLLOW_STATE: (
        "{direction} is set by the state or the clock, as under feedback, so its effect cannot be "
        "told from the drift. Add a perturbation of its own to the input"
    ),
    Status.TOO_FEW_LEVELS: (
        "the runs cannot show curvature in u. Apply three levels of an input or more at each "
        "anchor, with some runs to spare"
    ),
    Status.SOLVER_FAILED: (
        "the solver ran out of steps or met NaN. Check that the solution stays finite; for a stiff "
        "plant pass stiff=True, sample more often or use float64"
    ),
    Status.FEW_LABELS: (
        "under 10 samples have all their states. Label more, or fit outside jit and vmap, where "
        "each state may have samples of its own"
    ),
    Status.NO_RHYTHM: (
        "the signal has no rhythm: nothing in it repeats more than noise and drift would. Record "
        "four cycles or more, of five samples or more, and crop a video to the moving part (roi)"
    ),
    Status.FEW_CYCLES: (
        "too few cycles show the inputs, or what follows them. For each input, record 50 cycles "
        "more than the basis has terms. In each trial, leave three cycles before the first pulse, "
        "for the burn-in, and four after the last"
    ),
    Status.INPUTS_IDLE: (
        "an input is constant, or the inputs are collinear. Pulse or vary each one on its own"
    ),
    Status.PHASES_MISSED: (
        "the pulses miss part of the cycle: an input never varies at {arc}. Space them "
        "irregularly, so that their phases cover all of it"
    ),
    Status.INPUTS_FOLLOW_PHASE: (
        "the input keeps step with the phase, or is too slow to tell one part of the cycle from "
        "another. Use irregular pulses or noise, too weak to lock the rhythm"
    ),
    Status.UNSETTLED: (
        "the phase has not settled from one pulse when the next comes, so the lasting shift is "
        "unknown. Leave more cycles between pulses, and space them irregularly"
    ),
    Status.OUT_OF_REACH: (
        "no weak input within the bounds can hold the rhythm to that period. Ask for a period "
        "nearer the natural one, or widen any bounds"
    ),
}


def explain(
    status: int, direction: str = "some mix of the inputs", arc: str = "some phases"
) -> str:
    """The cause of a failure, and its remedy."""
    return _MESSAGES[Status(status)].format(direction=direction, arc=arc)


def check(result: Any) -> None:
    """Raise `ValueError` if `result` failed, naming the failed draws of a batch and why.

    Call it outside jit and vmap, on anything with a `status`, the states from `lift`, or scores.
    """
    if is_traced(result):
        raise TypeError("check needs values. Return the result from jit or vmap, then check it.")
    if isinstance(result, jax.Array | np.ndarray):
        finite = np.isfinite(np.asarray(result)).all(axis=(-2, -1) if result.ndim > 1 else ())
        status = np.where(finite, Status.OK, Status.NOT_FINITE)
    elif hasattr(result, "status"):
        status = np.asarray(result.status)
    else:
        raise TypeError(f"check takes a result with a status, not {type(result).__name__}.")
    if not status.any():
        return
    if status.ndim == 0:
        raise ValueError(f"The computation failed: {explain(int(status))}.")
    lines = [f"{np.count_nonzero(status)} of {status.size} draws failed."]
    for code in np.unique(status[status != 0]):
        draws = [str(i[0] if len(i) == 1 else i) for i in np.argwhere(status == code).tolist()]
        more = f" and {len(draws) - 20} more" if len(draws) > 20 else ""
        lines.append(f"Draw {', '.join(draws[:20])}{more}: {explain(code)}.")
    raise ValueError("\n".join(lines))


def first_failure(failures: dict[Status, Bool[Array, ""]]) -> Int[Array, ""]:
    """The first status whose condition holds, or OK."""
    status = jnp.int32(Status.OK)
    for code, failed in reversed(failures.items()):
        status = jnp.where(failed, jnp.int32(code), status)
    return status


def nan_unless(ok: Bool[Array, ""], tree: Any) -> Any:
    """Spoil a failed draw, so that it cannot pass for a result."""
    return jax.tree.map(lambda x: jnp.where(ok, x, jnp.nan), tree)
