"""Find the fundamental of a recording: follow its strongest line, then look below that."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from kkljax.identify.regression import norms, span, surprise
from kkljax.linalg import matmul, nonzero
from kkljax.rhythm.lines import Stretch, measure_lines

FEWEST_CYCLES = 2.5

_PEAKS = 3
_MOST_SAMPLES = 4096

# A line below the strongest doubles the cycle if it has this share of that one's energy. Longer
# cycles need more.
_FAINTEST = 4e-3


def _hypotheses() -> tuple[np.ndarray, np.ndarray]:
    """For a line that is harmonic 1 to 6: the orders to fit, and which only that would explain."""
    orders, telling = np.zeros((2, 6, 18), np.float32)
    for k in range(1, 7):
        between = [j for j in range(1, 2 * k) if j % k]
        orders[k - 1, : 8 + len(between)] = [*range(1, 9), *(j / k for j in between)]
        telling[k - 1, 8 : 8 + len(between)] = [j == 1 or k <= 3 for j in between]
    return orders, telling > 0


def find_rhythm(
    x: Float[Array, "T r"], age: Float[Array, " T"]
) -> tuple[Stretch, Float[Array, ""], Bool[Array, ""]]:
    """A lively stretch with its phase, the phase's rate in rad/s, and whether there is a rhythm."""
    n, (orders, telling) = len(x), _hypotheses()
    progress = age / age[-1]
    even = jnp.linspace(0, 1, n, dtype=x.dtype)
    trend = jnp.stack([(2 * even - 1) ** degree for degree in range(3)])
    resampled = jax.vmap(jnp.interp, (None, None, 1))(even, progress, x)
    taper = jnp.sin(np.pi * (jnp.arange(n, dtype=x.dtype) + 0.5) / n) ** 2
    padded = 2 ** math.ceil(math.log2(2 * n))
    spectrum = jnp.fft.rfft(span(trend, norms(trend)).split(resampled)[1] * taper, padded).T

    def follow(peak: Array) -> tuple[Stretch, Array]:
        turned, size = _follow(spectrum, peak, n)
        theta = 2 * np.pi * peak / padded * (n - 1) * progress + jnp.interp(progress, even, turned)
        count = min(n, _MOST_SAMPLES)
        stride = jnp.clip(padded / peak / 32, 1, n // count).astype(int)
        first = jnp.clip(size.argmax() - stride * count // 2, 0, n - 1 - stride * (count - 1))
        rows = first + stride * jnp.arange(count)
        weight = jnp.sqrt(size * taper)
        centred = age - jnp.average(age, weights=weight)
        rate = jnp.sum(weight * centred * theta) / jnp.sum(weight * centred**2)
        return Stretch(x[rows], theta[rows] - theta[first]), rate

    def weigh(peak: Array) -> tuple[Stretch, Array, Array]:
        stretch, rate = follow(peak)
        rows = np.arange(1, 7, dtype=np.float32), orders, telling
        energy = jax.lax.map(lambda row: _test(stretch, *row), rows)
        k = 6 - jnp.argmax(energy[::-1] > 0)
        return stretch._replace(theta=stretch.theta / k), rate / k, energy.max()

    stretches, rates, energy = jax.lax.map(weigh, _peaks(spectrum, padded / n))
    # The strongest line of a spike may be too high a harmonic for the hypotheses.
    ratio = rates[energy.argmax()] / rates
    divides = (jnp.abs(ratio - jnp.round(ratio)) < 0.03 * ratio) & (energy > 0.1 * energy.max())
    best = jnp.argmax(divides * (jnp.round(ratio) + energy / nonzero(2 * energy.max())))
    return *jax.tree.map(lambda a: a[best], (stretches, rates)), energy.max() > 0


def _peaks(spectrum: Complex[Array, "F r"], per_cycle: float) -> Float[Array, " peaks"]:
    """The fractional bins of the lines that stand out most, and of the lowest that stands out."""
    power = spectrum.real**2 + spectrum.imag**2
    bins = np.arange(len(power))
    low, high = bins // 2, np.minimum(2 * bins + 1, len(bins))
    logs = jnp.log(power + 1e-12 * power.max() + 1e-30)
    mean = logs.mean(axis=0)
    sums = jnp.cumsum(jnp.pad(logs - mean, ((1, 0), (0, 0))), axis=0)
    around = jnp.exp(mean + (sums[high] - sums[low]) / (high - low)[:, None].astype(power.dtype))
    score = jnp.sum(power * jnp.minimum(power / (30 * around), 1) ** 4, axis=1)
    total = power.sum(axis=1)
    summit = jnp.pad((total[1:-1] >= total[2:]) & (total[1:-1] > total[:-2]), 1)
    score *= summit & (bins >= FEWEST_CYCLES * per_cycle)

    def take(left: Array, index: Array) -> tuple[Array, Array]:
        best = jnp.where(index < _PEAKS, left.argmax(), jnp.argmax(score > 0.1 * score.max()))
        best = jnp.clip(best, 2, len(bins) - 2)
        before, at, after = jnp.log(jax.lax.dynamic_slice_in_dim(total, best - 1, 3) + 1e-30)
        shift = jnp.clip((after - before) / nonzero(4 * at - 2 * before - 2 * after), -1, 1)
        return left * (jnp.abs(bins - best) > 0.3 * best), best + shift

    return jax.lax.scan(take, score, jnp.arange(_PEAKS + 1))[1]


def _follow(spectrum: Complex[Array, "F r"], peak: Array, n: int) -> tuple[Array, Array]:
    """At each of `n` even samples, how far a line has turned beyond its frequency, and its size."""
    padded, centre = 2 * (len(spectrum) - 1), jnp.round(peak).astype(int)
    line = matmul(spectrum, spectrum[centre].conj()) * (np.arange(len(spectrum)) > peak / 2)
    line = jnp.roll(jnp.pad(line, (0, padded - len(line))), -centre)
    offsets = np.fft.fftfreq(padded, 1 / padded).astype(np.float32)
    band = jnp.exp(-0.5 * (offsets / (_band(peak * n / padded) * peak)) ** 2)
    wide = jnp.fft.ifft(line * (offsets < peak / 2) / nonzero(jnp.abs(line).max()))[:n]
    beyond = 2 * np.pi * (peak - centre) / padded * jnp.arange(n)

    def improve(_: int, found: tuple[Array, Array]) -> tuple[Array, Array]:
        slow = jnp.fft.ifft(jnp.fft.fft(wide * jnp.exp(-1j * found[0]), padded) * band)[:n]
        slow /= nonzero(jnp.abs(slow).max())
        steps = jnp.angle(slow[1:] * slow[:-1].conj())
        return found[0] + jnp.cumsum(jnp.pad(steps, (1, 0))), jnp.abs(slow) + 1e-12

    turned, size = jax.lax.fori_loop(0, 2, improve, (beyond, beyond))
    return turned - beyond, size


def _band(cycles: Array) -> Array:
    """The share of its frequency within which a line is followed. A few cycles show no wander."""
    return jnp.clip(cycles / 100, 0.04, 0.12)


def _test(stretch: Stretch, k: Array, orders: Array, telling: Array) -> Float[Array, ""]:
    """The energy of the followed line if it can be harmonic `k` of a rhythm, and otherwise 0."""
    (n, r), cycles = stretch.x.shape, stretch.cycles
    affordable = (orders <= max(2, n // 10)) & (orders * cycles >= FEWEST_CYCLES)
    # Sampling folds high harmonics down, where they look like a longer cycle. That reading wins
    # only if this cycle would have under four samples.
    needed = (k > 1) & ((k - 1) * n < 4 * cycles)
    lines = measure_lines(stretch, orders, affordable & ~(needed & (2 * orders * cycles > n)))
    folded = jnp.abs(stretch.bins(orders)[:, None] - stretch.bins(np.arange(2.0, 33))) < 1.5
    least = jnp.where(folded.any(axis=1) & ~needed, 1, _FAINTEST * (k - 1) ** 2)
    # The phase has followed any noise in its band, which so adds to the line.
    free = 1 + jnp.where(np.arange(len(orders)) == 0, 2 * _band(cycles) * cycles, 0)[:, None]
    ratio = lines.energy / lines.floor / free
    odds = jnp.where(telling, jnp.where(needed, 1e2, 1e4), 3e3 * jnp.maximum(cycles, 1))
    chance = jnp.sqrt(2 * jnp.log(r * odds))[:, None] - 0.6
    clear = (surprise(ratio, 2 * free, lines.dof[:, None]) > chance) & (ratio > 4)
    energy = jnp.sum(lines.energy * clear, axis=1)
    longer = jnp.any(telling & (energy > least * energy[0]))
    return energy[0] * ((k == 1) | longer) * (cycles >= FEWEST_CYCLES * k)
