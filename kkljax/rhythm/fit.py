"""Fit the phase of a rhythm."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from kkljax.arrays import is_traced
from kkljax.compiling import QuickJit
from kkljax.linalg import matmul, nonzero
from kkljax.observe.compress import Projection
from kkljax.observe.records import FEWEST_FRAMES, Record, Timeline, as_records, require_frames
from kkljax.observe.scene import Scene, read_scene
from kkljax.rhythm.lines import Stretch, measure_lines
from kkljax.rhythm.phase import HARMONICS, Phase, unwrap, wrap
from kkljax.rhythm.search import find_rhythm
from kkljax.rhythm.tuning import tuned_filters
from kkljax.status import Status, check, first_failure, nan_unless

_ORDERS = np.arange(1, 17, dtype=np.float32)

# Of the poles, as a share of the rhythm's rate, unless noise calls for a longer memory.
_DAMPING = 0.35


def fit_phase(y: Record | Sequence[Record]) -> Phase:
    """Fit a causal map from a rhythmic signal to its phase.

    Args:
        y: a `Signal`, a video from `open_video`, or a list of recordings of the same plant. The
            longest should hold four cycles or more, of five samples or more.

    Raises:
        ValueError: if there is no rhythm, or the input is bad. Under a trace the phase is NaN
            instead and has a nonzero `status`.
    """
    records = as_records(y)
    require_frames(records)
    phase = phase_of(split_at_gaps(read_scene(records))).phase
    if not is_traced(phase.status):
        check(phase)
    return phase


class Fitted(NamedTuple):
    """A phase, and what it makes of the fitted frames."""

    phase: Phase
    theta: Float[Array, " T"]
    amplitude: Float[Array, " T"]
    timing: Float[Array, " T"]  # theta with the least noise, from all the harmonics
    swing: Float[Array, " T"]  # the amplitude, likewise


def split_at_gaps(scene: Scene) -> Scene:
    """The scene with each long pause as the start of a recording: its turns cannot be counted."""
    line = scene.timeline
    if is_traced(line):
        return scene
    starts = np.r_[True, np.asarray(line.dt) > max(0.03 * line.duration, 10 * line.interval)]
    if np.diff(np.flatnonzero(np.r_[starts, True])).max() < FEWEST_FRAMES:
        return scene
    record, age = np.cumsum(starts) - 1, np.asarray(line.age)
    age = age - age[starts][record]
    line = dataclasses.replace(line, age=age, record=record, n_records=int(starts.sum()))
    return dataclasses.replace(scene, timeline=line)


def phase_of(scene: Scene) -> Fitted:
    """The phase of recordings that have been read, whether or not they have a rhythm."""
    lengths = np.bincount(scene.timeline.record).tolist()
    longest = int(np.argmax(lengths))
    fit = _fit_briefly if sum(lengths) <= 5000 else _fit
    fitted = fit(scene, first=sum(lengths[:longest]), length=lengths[longest])
    return fitted._replace(phase=dataclasses.replace(fitted.phase, frame_shape=scene.frame_shape))


def _fit_scene(scene: Scene, first: int, length: int) -> Fitted:
    scene = jax.lax.stop_gradient(scene)
    gains = scene.gains()
    x = scene.frames.scores[:, :-1] * gains
    timeline, longest = scene.timeline.astype(x.dtype), slice(first, first + length)
    stretch, rate, found = find_rhythm(x[longest], jnp.asarray(timeline.age)[longest])
    shapes, lines, noise = _waveform(stretch)
    # Noise in the fundamental, or else in both harmonics, must not slip a cycle.
    clarity = jnp.clip(0.25**2 / jnp.minimum(noise[0], noise[1:].max()), 0.06, 1)
    damping = jnp.clip(8 / (rate * timeline.duration), _DAMPING * clarity, _DAMPING)
    steps = jnp.diff(stretch.theta)
    detuning = jnp.clip(steps.std() / steps.mean(), 0.05, 0.15)
    bank = tuned_filters(lines, noise, detuning, damping, rate, jnp.asarray(timeline.interval))

    # Harmonics change with the swing, so they count only where the fundamental is noisy.
    error = noise * clarity / _ORDERS[:HARMONICS] ** 2
    needed = jnp.clip(error[0] / 0.05**2 - 1, 0, 1)
    trust = jnp.where(_ORDERS[:HARMONICS] == 1, 1 / (error + 1e-9), needed / (error + 0.05**2))
    trust /= trust.sum()
    mix = shapes.conj() / nonzero(jnp.sum(jnp.abs(shapes) ** 2, axis=1, keepdims=True))
    mix = jnp.concatenate([mix.real, mix.imag])
    sizes = 2 * jnp.linalg.norm(shapes / nonzero(gains), axis=1)
    status = first_failure(
        {Status.NOT_FINITE: ~jnp.isfinite(x).all(), Status.NO_RHYTHM: ~found | ~(rate > 0)}
    )
    origin, basis = scene.frames.projection.origin, scene.frames.projection.basis
    front = Projection(origin, matmul(mix * gains, basis[:-1])), None, None, bank
    burn_in, period = 4.4 / (damping * rate), 2 * np.pi / rate
    phase = Phase(*front, burn_in, status, None, period, 0 * rate, trust, jnp.sum(trust * sizes))

    def read(z: Array) -> Array:
        def both(trust: Array) -> Array:
            each = dataclasses.replace(phase, trust=trust / trust.sum())
            return jnp.stack([each.read(features), each.swing(features)], axis=1)

        features = bank.features(z)
        return jax.vmap(both, out_axes=1)(jnp.stack([trust, 1 / (error + 1e-9)]))

    dt = jnp.asarray(timeline.dt)
    (angle, keen), (swing, keen_swing) = bank.run(matmul(x, mix.T), dt, read)[: len(x)].T
    theta = unwrap(angle, timeline.filmed, period)
    weight = timeline.settled(burn_in) * (swing / nonzero(swing.max())) ** 2
    ahead, reach = _slope(timeline, theta - rate * timeline.age, weight)
    # The search has seen the burn-in too, which is much of a short recording.
    rate += ahead * reach / (reach + (4 * period) ** 2)
    growth, _ = _slope(timeline, jnp.log(nonzero(swing)), weight)
    period, decay, size = nan_unless(status == 0, (2 * np.pi / rate, -growth, phase.size))
    finer = wrap(keen - angle)
    timing = theta + finer - jnp.sum(finer * weight) / nonzero(weight.sum())
    phase = dataclasses.replace(phase, period=period, decay=decay, size=size)
    return Fitted(phase, theta, swing, timing, keen_swing)


_fit = QuickJit(_fit_scene, "first", "length")
_fit_briefly = QuickJit(_fit_scene, "first", "length", level=0)


def _waveform(stretch: Stretch) -> tuple[Complex[Array, "K r"], Array, Array]:
    """The first harmonics' patterns and, in the channel of each, the other lines and the noise."""
    n, cycles = len(stretch.x), stretch.cycles
    # A harmonic that sampling folds onto a lower one cannot be told from it.
    bins = stretch.bins(np.append(np.float32(0), _ORDERS))
    apart = ~jnp.tril(jnp.abs(bins[:, None] - bins) < 1.5, -1).any(axis=1) & (bins < n / 2 - 0.5)
    sampled = apart[1:] & (max(2, n // 6) >= _ORDERS) | (_ORDERS == 1)
    lines = measure_lines(stretch, jnp.asarray(_ORDERS, stretch.x.dtype), sampled)
    # Phase zero is where the fundamental peaks in its strongest channel.
    lead = jnp.angle(lines.coefficients[0, lines.energy[0].argmax()])
    every = lines.coefficients * jnp.exp(-1j * lead * _ORDERS[:, None])
    floor = lines.floor[:HARMONICS] / (2 * n)  # the variance of each coefficient
    power = jnp.abs(every[:HARMONICS]) ** 2
    shapes = every[:HARMONICS] * (power / (power + 4 * floor)) ** 2
    strength = nonzero(jnp.sum(jnp.abs(shapes) ** 2, axis=1))
    both = jnp.concatenate([every[::-1].conj(), 0 * every[:1], every])
    sizes = jnp.abs(matmul(shapes.conj(), both.T)) / strength[:, None]
    noise = cycles * jnp.sum(jnp.abs(shapes) ** 2 * floor, axis=1) / strength**2
    absent = ~shapes.any(axis=1) | ~(noise < 1e3)
    return shapes, jnp.minimum(sizes, 30), jnp.where(absent, 1e3, noise)


def _slope(timeline: Timeline, values: Array, weight: Array) -> tuple[Array, Array]:
    """The rate of change that the recordings share, and the square of the time that shows it."""
    both = timeline.centred(jnp.stack([timeline.age, values], axis=1), weight[:, None])
    spread, joint = matmul(both[:, 0] * weight, both)
    return joint / nonzero(spread), 12 * spread / nonzero(weight.sum())
