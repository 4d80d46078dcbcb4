"""Fit an observer to recordings, with whatever is not given taken from the data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from kkljax.arrays import AnyArray, as_array, float_type, is_traced, require_count
from kkljax.linalg import matmul
from kkljax.observe import banks, filters
from kkljax.observe.compress import Compressed, Projection, Rows, compress, shifted
from kkljax.observe.features import Filters, orthonormal_filters, spread_poles, tilted
from kkljax.observe.lighting import fit_lighting
from kkljax.observe.observer import Observer
from kkljax.observe.order import MOST_COMPONENTS, choose_order
from kkljax.observe.pca import principal_components
from kkljax.observe.records import Timeline, as_records, join
from kkljax.observe.spectrum import measure_pace, measure_spectrum
from kkljax.observe.stillness import is_still
from kkljax.signal import Signal
from kkljax.status import Status, check, first_failure, nan_unless

_FEWEST_FRAMES = 16
_N_POLES = 6


def fit_observer(
    y: Signal | Sequence[Signal],
    n_components: int | None = None,
    *,
    poles: Any = None,
    B: Any = None,
    key: PRNGKeyArray | None = None,
) -> Observer:
    """Fit a causal map from a signal to states: a bank of linear filters, then PCA.

    Args:
        y: a `Signal`, or a list of recordings of the same plant.
        n_components: how many states. By default, the fewest (3 to 16) that predict later frames
            nearly as well as more would. It must be given under jit and vmap.
        poles: the filters' eigenvalues in 1/s. By default they follow the speed of the signal.
        B: `(len(poles), p)` gains on the channels of `y`. With it the observer is `lift` and
            `pca_reduce` alone, and does nothing about lighting.
        key: varies the bank. Without one, the fit is deterministic.

    Raises:
        ValueError: if nothing moves, or the input is bad. Under a trace the observer gives NaN
            instead and has a nonzero `status`.
    """
    return fit_with_states(y, n_components, poles, B, key)[0]


def fit_with_states(
    y: Any, n_components: int | None, poles: Any = None, B: Any = None, key: Any = None
) -> tuple[Observer, Float[AnyArray, "T k"]]:
    """`fit_observer`, and the states of the fitted frames, which would cost another pass."""
    records = as_records(y)
    p = records[0].rows.shape[1]
    if poles is not None:
        poles = banks.as_poles(poles)
    if B is not None:
        B = as_array(B, "B", complex_ok=True)
        B = banks.as_gains(B, np.zeros(B.shape[:1] or 1, complex) if poles is None else poles, p)
    k = _most_components(records, n_components, poles, B)
    values, timeline = join(records)
    rows = shifted(values, values[0]) if isinstance(values, np.ndarray) else Rows(values, None)
    rows = jax.device_put(rows)
    # The frames are compressed in the background while the rest is compiled.
    frames = compress(rows, float_type(*(x for x in (rows.values, poles, B) if x is not None)))
    brief = (
        poles is None and B is None and len(values) <= 5000 and not is_traced(frames, key, timeline)
    )
    fit = _fit_briefly if brief else _fit_optimised
    observer, states, seen, used = fit(rows, frames, timeline, poles, B, key, k)
    observer = dataclasses.replace(observer, frame_shape=records[0].frame_shape)
    if not is_traced(observer.status):
        check(observer)
    if n_components is None:
        if is_traced(states):
            raise TypeError("n_components sets a shape: give it under jit, vmap and grad.")
        states = np.asarray(states)
        k = choose_order(states, np.asarray(seen), np.asarray(used), timeline, float(observer.rate))
        observer = dataclasses.replace(observer, reduction=observer.reduction.leading(k))
        states = states[:, :k]
    return observer, states


def fit_paper_observer(y: Signal, n_states: int, key: PRNGKeyArray | None = None) -> Observer:
    """Weeks and Tang's recipe: the bank of `paper_bank`, and `n_states` components."""
    p = as_records(y)[0].rows.shape[1]
    poles, B = banks.paper_bank(jax.random.key(0) if key is None else key, n_states, p)
    return fit_observer(y, n_states, poles=poles, B=B)


def _most_components(records: list[Signal], wanted: Any, poles: Any, B: Any) -> int:
    """The number of components to fit, refused if the shapes cannot give it."""
    if (longest := max(map(len, records))) < _FEWEST_FRAMES:
        raise ValueError(
            f"Too few frames: a fit needs a recording of at least {_FEWEST_FRAMES}, and the "
            f"longest has {longest}. Record for longer, ideally five cycles or more."
        )
    frames = sum(map(len, records))
    width = np.inf if B is None else 2 * len(B)
    if poles is not None:
        width = len(poles) * (2 if jnp.iscomplexobj(poles) else 1)
    if wanted is None:
        return int(min(MOST_COMPONENTS, frames // 4, width))
    if (k := require_count(wanted, "n_components")) > min(frames - 1, width):
        limit = f"{frames} frames" if frames <= k else f"{width} filter states"
        raise ValueError(f"n_components={k} is more than the data hold in {limit}. Ask for fewer.")
    return k


def _fit(
    rows: Rows,
    frames: Compressed,
    timeline: Timeline,
    poles: Array | None,
    B: Array | None,
    key: PRNGKeyArray | None,
    k: int,
) -> tuple[Observer, Array, Array, Array]:
    """The observer, its states, the scores that they should predict, and the rows fitted."""
    real = frames.scores.dtype
    timeline = jax.tree.map(lambda x: x.astype(real) if x.dtype.kind == "f" else x, timeline)
    r = frames.scores.shape[1] - 1
    spectrum = measure_spectrum(jax.lax.stop_gradient(frames), timeline)
    pace = measure_pace(spectrum, timeline)
    rate = pace.fundamental

    default = poles is None and B is None
    if poles is None:
        poles = spread_poles(max(_N_POLES, -(-k // r)) if B is None else len(B), pace.poles, key)
        burn_in = 10 / rate
    else:
        burn_in = (4 / jnp.min(-poles.real)).astype(real)
    poles = filters.as_precision(poles, real)
    bank = orthonormal_filters(poles) if default else Filters(poles, None)
    used = timeline.age >= jnp.minimum(burn_in, timeline.duration / 2)

    if B is None:
        projection = frames.projection
        lighting, seen = fit_lighting(frames, timeline, used, rate, pace.slowest)
        v = seen
        if not default:
            # A Gaussian B is the same in any orthonormal basis, so it can act on the scores.
            gains = banks.random_gains(jax.random.key(0) if key is None else key, len(poles), r)
            gains = gains.astype(real)
            lighting = dataclasses.replace(lighting, mix=matmul(gains, lighting.mix))
            v = matmul(seen, gains.T)
    else:
        projection = Projection(frames.projection.origin, filters.as_precision(B, real))
        lighting, v, seen = None, projection(rows), frames.scores[:, :-1]

    z = bank.run(v, jnp.asarray(timeline.dt))
    bank = tilted(bank, z, used) if default else bank
    features = bank.features(z)
    # The default bank is narrow enough for a full SVD.
    found = principal_components(features, k, used, standardise=not default, iterate=not default)
    status = first_failure(
        {
            Status.NOT_FINITE: found.status == Status.NOT_FINITE,
            Status.STILL: is_still(rows, frames, spectrum) | (found.status == Status.CONSTANT),
            Status.TOO_SHORT: used.sum() <= k,
        }
    )
    ratio, components = nan_unless(status == 0, (found.variance_ratio, found.components))
    reduction = dataclasses.replace(
        found, scores=found.scores[:0], variance_ratio=ratio, components=components
    )
    observer = Observer(projection, lighting, bank, reduction, burn_in, rate, status, None)
    return observer, reduction(features), seen, used


_fit_optimised = jax.jit(_fit, static_argnames="k")

# The default fit to a few thousand frames runs in milliseconds and compiles in seconds, half of
# them spent optimising. JAX allows this option only outside any other transformation.
_fit_briefly = jax.jit(
    _fit, static_argnames="k", compiler_options={"xla_backend_optimization_level": 0}
)
