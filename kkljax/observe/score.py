"""How good states are, without the true ones: how well they predict frames still to come."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.arrays import as_array, require_finite
from kkljax.linalg import matmul, nonzero, whitening
from kkljax.observe.compress import sample_of
from kkljax.observe.lighting import fit_lighting
from kkljax.observe.records import as_records, require_frames
from kkljax.observe.scene import Scene, read_scene
from kkljax.observe.spectrum import measure_pace, measure_spectrum

_LEADS = np.geomspace(0.1, 2, 4, dtype=np.float32)  # in radians of the motion
_FOLDS = 4


def prediction_score(states: Any, y: Any) -> Float[Array, ""]:
    """The share of later frames that `states` predict on held-out stretches: 1 at best.

    It ranks observers of one recording, and can be differentiated. Under a trace, NaN scores -inf.

    Args:
        states: `(T, k)`, a row for each frame that depends on no later frame. For several
            recordings, their rows end to end.
        y: the recording, or a list of them.
    """
    states, records = as_array(states, "states"), as_records(y)
    require_frames(records)
    scene = read_scene(records)
    if states.ndim != 2 or len(states) != len(scene.frames.scores) or states.size == 0:
        raise ValueError(
            f"states must have shape ({len(scene.frames.scores)}, k), a row for each frame, not "
            f"{states.shape}. Keep the burn-in: the score leaves it out."
        )
    require_finite(states, "states")
    return score_in(scene, states)


@jax.jit
def score_in(scene: Scene, states: Float[Array, "T k"]) -> Float[Array, ""]:
    """The kernel of `prediction_score`."""
    now, counts, later = jax.lax.stop_gradient(_targets(scene))
    # Equal stretches of the rows that count.
    fold = (jnp.cumsum(counts) - 1) * _FOLDS // jnp.maximum(counts.sum(), 1)
    held = (fold == np.arange(_FOLDS)[:, None]) & counts

    def centred(x: Array) -> Array:
        return (x - jnp.mean(x, axis=0, where=counts[:, None])) * counts[:, None]

    x, later = centred(states[now].astype(later.dtype)), centred(later)
    x /= jnp.sqrt(nonzero(jnp.sum(x**2, axis=0)))
    x = jnp.c_[x, counts * counts.sum(dtype=x.dtype) ** -0.5]

    def predictor(held: Array) -> Array:
        """Columns that weigh the other stretches' rows into a prediction of this one's."""
        white = whitening(matmul(x.T * ~held, x), 1e-5)
        return matmul(matmul(white.T, white), x.T * ~held)

    readouts = matmul(jax.vmap(predictor)(held).reshape(-1, len(x)), later)
    spread = (held.T[:, :, None] * x[:, None]).reshape(len(x), -1)
    error = jnp.sum((later - matmul(spread, readouts)) ** 2, axis=0)
    # A geometric mean, so that halving a small error counts as much as halving a large one.
    variance = jnp.sum(later**2, axis=0)
    logs = jnp.log(error / nonzero(variance) + 1e-6)
    score = 1 - jnp.exp(jnp.sum(variance * logs) / nonzero(variance.sum()))
    return jnp.where(jnp.isnan(score), -jnp.inf, score)


def _targets(scene: Scene) -> tuple[Array, Bool[Array, " N"], Float[Array, "N c"]]:
    """Rows to predict from, whether each counts, and the scores of the frames that follow it."""
    frames, timeline = scene.frames, scene.timeline.astype(scene.frames.scores.dtype)
    pace = measure_pace(measure_spectrum(frames, timeline), timeline)
    used = timeline.settled(10 / pace.fundamental)
    seen = fit_lighting(frames, timeline, used, pace.fundamental, pace.slowest)[1]
    now, record = jnp.asarray(sample_of(len(seen))), jnp.asarray(timeline.record)
    ahead = now[:, None] + jnp.ceil(_LEADS / pace.fundamental / timeline.interval).astype(int)
    counts = used[now] & (record.at[ahead[:, -1]].get(mode="fill", fill_value=-1) == record[now])
    later = seen.at[ahead].get(mode="clip").reshape(len(now), -1)
    return now, counts, later / nonzero(jnp.abs(later).max())
