"""Fit an observer to recordings, with whatever is not given taken from the data."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from kkljax.arrays import AnyArray, as_array, is_traced, require_count
from kkljax.compiling import QuickJit
from kkljax.linalg import generic, matmul
from kkljax.observe import banks, filters
from kkljax.observe.compress import Projection, Rows, sample_of
from kkljax.observe.features import Filters, orthonormal_filters, spread_poles, tilted
from kkljax.observe.inputs import fit_inputs, joined_inputs
from kkljax.observe.lighting import fit_lighting
from kkljax.observe.observer import Observer, Spread
from kkljax.observe.order import MOST_COMPONENTS, choose_order
from kkljax.observe.pca import principal_components
from kkljax.observe.records import Record, as_records, expected_frames, n_channels, require_frames
from kkljax.observe.scene import Scene, read_scene
from kkljax.observe.spectrum import measure_pace, measure_spectrum
from kkljax.observe.stillness import is_still
from kkljax.status import Status, check, first_failure, nan_unless

_N_POLES = 6

# What the inputs feed the filters has this spread, as a share of what the frames do.
_INPUT_SIZE = 0.25


def fit_observer(
    y: Record | Sequence[Record],
    n_components: int | None = None,
    *,
    u: Any = None,
    poles: Any = None,
    B: Any = None,
    key: PRNGKeyArray | None = None,
) -> Observer:
    """Fit a causal map from a signal to states: a bank of linear filters, then PCA.

    Args:
        y: a `Signal`, a video from `open_video`, or a list of recordings of the same plant.
        n_components: how many states. By default, the fewest (3 to 16) that predict later frames
            nearly as well as more would. It must be given under jit and vmap.
        u: `(T, m)` inputs, each held until the next sample, or a list like `y`. The observer then
            filters them too, and needs them.
        poles: the filters' eigenvalues in 1/s. By default they follow the speed of the signal.
        B: `(len(poles), p)` gains on the channels of `y`. With it the observer is `lift` and
            `pca_reduce` alone, and does nothing about lighting.
        key: varies the bank. Without one, the fit is deterministic.

    Raises:
        ValueError: if nothing moves, or the input is bad. Under a trace the observer gives NaN
            instead and has a nonzero `status`.
    """
    return fit_with_states(y, n_components, poles, B, key, u)[0]


def fit_with_states(
    y: Any,
    n_components: int | None,
    poles: Any = None,
    B: Any = None,
    key: Any = None,
    u: Any = None,
    also: Callable[[Scene], Any] = lambda _: None,
) -> tuple[Observer, Float[AnyArray, "T k"]]:
    """`fit_observer`, and the states of the fitted frames, which would cost another pass.

    `also` gets the frames as soon as they are compressed.
    """
    records = as_records(y)
    poles, B = as_bank(records, poles, B)
    k = most_components(records, n_components, poles, B)
    brief = poles is None and B is None and expected_frames(records) <= 5000
    fit: Any = _fit_briefly if brief else fit_optimised
    inputs = functools.cache(lambda: joined_inputs(records, y, u))  # a video is counted when read
    scene = read_scene(records, poles, B, lambda like: fit.lower(like, poles, key, inputs(), k=k))
    also(scene)
    fitted = fit(scene, poles, key, inputs(), k=k)
    observer, states = scene.complete(fitted.observer), fitted.states
    if not is_traced(observer.status):
        check(observer)
    if n_components is None:
        if is_traced(states):
            raise TypeError("n_components sets a shape: give it under jit, vmap and grad.")
        states, seen, used = map(np.asarray, (states, fitted.seen, fitted.used))
        k = choose_order(states, seen, used, scene.timeline, float(observer.rate))
        observer, states = observer.leading(k), states[:, :k]
    return observer, states


def fit_paper_observer(y: Record, n_states: int, key: PRNGKeyArray | None = None) -> Observer:
    """Weeks and Tang's recipe: the bank of `paper_bank`, and `n_states` components."""
    p = n_channels(as_records(y)[0])
    poles, B = banks.paper_bank(jax.random.key(0) if key is None else key, n_states, p)
    return fit_observer(y, n_states, poles=poles, B=B)


def as_bank(records: list[Record], poles: Any, B: Any) -> tuple[Any, Any]:
    """Whichever of `poles` and `B` are given, refused unless they suit the frames."""
    if poles is not None:
        poles = banks.as_poles(poles)
    if B is not None:
        B = as_array(B, "B", complex_ok=True)
        rows = np.zeros(B.shape[:1] or 1, complex) if poles is None else poles
        B = banks.as_gains(B, rows, n_channels(records[0]))
    return poles, B


def most_components(records: list[Record], wanted: Any, poles: Any, B: Any) -> int:
    """The number of components to fit, refused if the shapes cannot give it."""
    require_frames(records)
    frames = expected_frames(records)
    width = np.inf if B is None else 2 * len(B)
    if poles is not None:
        width = len(poles) * (2 if jnp.iscomplexobj(poles) else 1)
    if wanted is None:
        return int(min(MOST_COMPONENTS, frames // 4, width))
    if (k := require_count(wanted, "n_components")) > min(frames - 1, width):
        limit = f"{frames} frames" if frames <= k else f"{width} filter states"
        raise ValueError(f"n_components={k} is more than the data hold in {limit}. Ask for fewer.")
    return k


class Fitted(NamedTuple):
    observer: Observer  # without its projection, which a jitted function would copy
    states: Float[Array, "T k"]
    seen: Float[Array, "T r"]  # the scores that the states should predict
    used: Bool[Array, " T"]


def fit_scene(
    scene: Scene, poles: Array | None, key: PRNGKeyArray | None, u: Rows | None, k: int
) -> Fitted:
    """The kernel of `fit_observer`. Its cost does not depend on the size of the frames."""
    frames, timeline, B = scene.frames, scene.timeline, scene.B
    real = frames.scores.dtype
    timeline = timeline.astype(real)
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
    used = timeline.settled(burn_in)

    if B is None:
        lighting, seen = fit_lighting(frames, timeline, used, rate, pace.slowest)
        v = seen
        if not default:
            # A Gaussian B is the same in any orthonormal basis, so it can act on the scores.
            gains = banks.random_gains(jax.random.key(0) if key is None else key, len(poles), r)
            gains = gains.astype(real)
            lighting = dataclasses.replace(lighting, mix=matmul(gains, lighting.mix))
            v = matmul(seen, gains.T)
    else:
        lighting, v, seen = None, jnp.asarray(scene.driven), frames.scores[:, :-1]

    inputs = held = None
    if u is not None:
        m = u.values.shape[1]
        gains = jnp.eye(m, dtype=real) if default else generic(len(poles), m, real)
        size = jnp.sqrt(jnp.var(v, axis=0).sum() / jnp.sum(gains**2))
        inputs, held = fit_inputs(u, timeline, _INPUT_SIZE * size * gains)

    # A long recording is fitted on as many rows as one piece of it has.
    dt, (count, length) = jnp.asarray(timeline.dt), bank.pieces(v)
    rows = sample_of(length, length // count) if B is None and count > 1 else slice(None)
    z = bank.run(v, dt, lambda z: z[rows], held)
    fitted = jnp.pad(used, (0, count * length - len(v))).reshape(count, length)[:, rows].ravel()
    bank = tilted(bank, z, fitted) if default else bank
    features = bank.features(z)
    # The default bank is narrow enough for a full SVD.
    found = principal_components(features, k, fitted, standardise=not default, iterate=not default)
    status = first_failure(
        {
            Status.NOT_FINITE: found.status == Status.NOT_FINITE,
            Status.STILL: is_still(scene.probes, frames, spectrum)
            | (found.status == Status.CONSTANT),
            Status.TOO_SHORT: fitted.sum() <= k,
        }
    )
    ratio, components = nan_unless(status == 0, (found.variance_ratio, found.components))
    reduction = dataclasses.replace(
        found, scores=found.scores[:0], variance_ratio=ratio, components=components
    )
    states = reduction(features)
    if count > 1:
        states = bank.run(v, dt, lambda z: reduction(bank.features(z)), held)[: len(v)]
    scores = frames.scores[:, :-1]
    variance = jnp.sum(found.scores**2, axis=0) / fitted.sum()
    patterns, total = matmul(scores.T, scores) / len(scores), variance.sum() / ratio.sum()
    spread = Spread(patterns, jnp.diag(variance), total, jnp.zeros((), real))
    observer = Observer(
        cast(Projection, None),
        inputs,
        lighting,
        bank,
        burn_in,
        status,
        None,
        reduction,
        spread,
        rate,
    )
    return Fitted(observer, states, seen, used)


fit_optimised = jax.jit(fit_scene, static_argnames="k")

# The default fit to a few thousand frames runs in milliseconds, even if it is not optimised.
_fit_briefly = QuickJit(fit_scene, "k", level=0)
