"""Filmed oscillators whose phase response is known, and real neurons."""

import functools
import itertools
import zipfile
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.signal import butter, hilbert, sosfiltfilt

import kkljax as kk
from kkljax import systems

GRID = np.linspace(0, 2 * np.pi, 200, endpoint=False)


class Study(NamedTuple):
    y: kk.Signal
    u: np.ndarray
    theta: np.ndarray  # the true phase, or NaN where it is not known
    curve: np.ndarray  # the true response on GRID

    def grid(self, theta):
        """GRID in terms of an estimated phase, whose zero is its own."""
        late = slice(len(theta) // 50, None)
        return GRID + np.angle(np.nanmean(np.exp(1j * (np.asarray(theta) - self.theta))[late]))

    def error(self, curve):
        return float(np.linalg.norm(np.ravel(curve) - self.curve) / np.linalg.norm(self.curve))

    def judge(self, response):
        """The relative error of a response, and the same size of its standard error."""
        grid = self.grid(response.phase(self.y))[:, None]
        return self.error(response(grid)), self.error(self.curve + response.std(grid).ravel())


def pulses(rng, n_samples, starts, heights=(-1, 1), width=1):
    u, starts = np.zeros(n_samples), starts[starts < n_samples - width].astype(int)
    u[starts[:, None] + np.arange(width)] = rng.choice(heights, (len(starts), 1))
    return u


def stuart_landau(u, dt, rng, shear=1.0, pull=1.0, wander=0.0, jitter=0.0):
    """The complex state of z' = (pull (1 - |z|²)(1 + i shear) + 2 pi i) z + u, by Runge-Kutta."""
    drift = gaussian_filter1d(rng.normal(size=len(u)), 12 / dt)
    rates = 2j * np.pi * (1 + wander * drift / drift.std())
    kicks = jitter * dt**0.5 * (rng.normal(size=(len(u), 2)) @ [1, 1j])
    z, path, h = 1 + 0j, [], dt / 2
    for push, rate, kick in zip(u.tolist(), rates.tolist(), kicks.tolist(), strict=True):
        path.append(z)
        for _ in range(2):
            slope, mean = 0, 0
            for reach, weight in (0, 1), (0.5, 2), (0.5, 2), (1, 1):
                at = z + reach * h * slope
                slope = (pull * (1 - abs(at) ** 2) * (1 + 1j * shear) + rate) * at + push
                mean += weight / 6 * slope
            z += h * mean
        z += kick
    return np.array(path)


def stuart_landau_study(
    seed, size=0.1, gaps=(3, 5), noise=4.0, heights=(-1, 1), u=None, film=systems.film_spot, **plant
):
    """x1 in 10 x 10 x 3 noisy bytes, and 120 one-frame pulses that move it by `size`."""
    rng, dt, n_samples = np.random.default_rng(seed), 1 / 24.3, 12_000
    if u is None:
        starts = (4 + np.cumsum(rng.uniform(*gaps, int(960 / sum(gaps))))) / dt
        u = size / dt * pulses(rng, n_samples, starts, heights)
    z, shear = stuart_landau(u, dt, rng, **plant), plant.get("shear", 1.0)
    y = kk.Signal(film(0.5 + 0.4 * z.real, 10, noise, rng), dt)
    theta = np.unwrap(np.angle(z)) - shear * np.log(abs(z))
    return Study(y, u, theta, -np.sin(GRID) - shear * np.cos(GRID))


@functools.cache
def oregonator_cycle():
    """The period, the states on GRID and the response to light there, from the adjoint equation."""
    scale, q = np.array([3.6e-2, 1.2e-4, 1]), 2.4e-4

    def rate(t, x):
        a, b, c = x
        return np.array([q * b - a * b + a * (1 - a), c - q * b - a * b, a - c]) / scale

    def jacobian(t, x):
        a, b, _ = x
        return np.array([[1 - 2 * a - b, q - a, 0], [-b, -q - a, 1], [1, 0, -1]]) / scale[:, None]

    def rising(t, x):
        return x[0] - 0.3

    def backward(t, _):
        return -jacobian(t, run.sol(first + (t - first) % period)).T

    rising.direction = 1
    exact = {"method": "Radau", "rtol": 1e-8, "atol": 1e-12, "dense_output": True}
    run = solve_ivp(rate, (0, 25), [0.5, 1, 0.2], jac=jacobian, events=rising, **exact)
    first, period = run.t_events[0][-2], np.diff(run.t_events[0])[-1]
    ends = first + 2 * period, first
    adjoint = solve_ivp(lambda t, z: backward(t, z) @ z, ends, [1, 1, 1], jac=backward, **exact)
    times = first + period * GRID / (2 * np.pi)
    x, z = run.sol(times), adjoint.sol(times)
    speed = np.median(np.sum(z * np.array([rate(0, state) for state in x.T]).T, axis=0))
    return period, x.T, z[1] / scale[1] * 2 * np.pi / period / speed


def film_oregonator(x, rng):
    return systems.film_flask(x[:, 2] / 0.36, 10, 4.0, rng)


def oregonator_study(seed, size=3e-4):
    """The catalyst's colour at 10 frames a second, and 120 flashes of light."""
    rng, dt, n_samples = np.random.default_rng(seed), 0.1, 28_000
    period, cycle, curve = oregonator_cycle()
    starts = period * (3 + np.cumsum(rng.uniform(2.5, 3.5, 120))) / dt
    u, times = pulses(rng, n_samples, starts, [size]), dt * np.arange(n_samples)
    x = np.asarray(kk.simulate(systems.oregonator, cycle[0], times, u[:, None], stiff=True).x)
    theta = np.where(np.arange(n_samples) < starts[0], 2 * np.pi * times / period, np.nan)
    # Later, the phase is known where the slow catalyst falls through its value at half a cycle.
    level = x[:, 2] - cycle[len(GRID) // 2, 2]
    falls = np.flatnonzero((level[:-1] > 0) & (level[1:] <= 0))
    theta[falls] = np.pi - 2 * np.pi * dt / period * level[falls] / -np.diff(level)[falls]
    return Study(kk.Signal(film_oregonator(x, rng), dt), u, theta, curve)


def neuron(folder, cell):
    """The spikes and the current in pA of each trial, and the authors' curve in rad/(pA s)."""
    spikes, currents = [], []
    with zipfile.ZipFile(folder / f"spikes_cell_{cell + 1}.zip") as archive:
        for name in sorted(n for n in archive.namelist() if "spk_" in n):
            spikes.append(np.loadtxt(archive.open(name), ndmin=1))
            middles = np.arange(2.5e-4, spikes[-1][-1] + 1e-3, 5e-4)
            hertz = float(name.removesuffix(".txt").split("_")[-1])
            currents.append(kk.Signal(20 * np.sin(2 * np.pi * hertz * middles), 5e-4))
    return spikes, currents, 2 * np.pi * np.loadtxt(folder / "measured_iprc.txt")[cell]


def neuron_error(folder, cell):
    spikes, currents, curve = neuron(folder, cell)
    response = kk.fit_phase_response(spikes, currents, kk.fourier_basis(6))
    ours = response((np.arange(50)[:, None] + 0.5) * np.pi / 25).ravel()
    return float(np.linalg.norm(ours - curve) / np.linalg.norm(curve))


def oregonator_loop(response, zero, rng, detuning=0.05, start=0.0, cycles=16, most=1e-3):
    """The true phase's error at each cycle while feedback locks it to a slower reference."""
    (period, cycle, _), dt = oregonator_cycle(), 0.1
    period, phase, x = period * (1 + detuning), response.phase, cycle[:1]
    law, state = kk.phase_feedback(response, period, (0, most)), phase.init(film_oregonator(x, rng))
    belief, u, errors = None, np.zeros(1), []
    for k in range(1, int((cycles + 4) * period / dt)):
        before = x[0, 2] - cycle[len(GRID) // 2, 2]
        x = np.asarray(kk.simulate(systems.oregonator, x[0], [0, dt], u[None], stiff=True).x)[1:]
        state, theta = phase.step(state, film_oregonator(x, rng), dt)
        reference = start + 2 * np.pi * k * dt / period
        if k * dt > 4 * period:
            belief, u = law.step(belief or law.init(theta), theta, reference + zero, dt)
            if before > 0 >= (after := x[0, 2] - cycle[len(GRID) // 2, 2]):
                passed = 2 * np.pi * dt / period * after / (after - before)
                errors.append(np.angle(np.exp(1j * (np.pi + passed - reference))))
    return np.array(errors)


def locks(waveform, period, cycles=120):
    """Whether the Oregonator follows each of a batch of inputs, given at 74 times in a period."""
    cycle, n = oregonator_cycle()[1], waveform.shape[-1]
    u = np.tile(waveform, cycles)[..., None]
    times = period / n * np.arange(cycles * n)
    x = np.asarray(kk.simulate(systems.oregonator, cycle[0], times, u, stiff=True).x)[..., 2]
    late = x.reshape(-1, cycles, n)[:, cycles // 2 :]
    return (np.ptp(late, axis=1).max(axis=1) < 0.02) & (np.ptp(late, axis=(1, 2)) > 0.1)


def least_powers(response, detuning=0.05):
    """The default waveform's power, and the least of a raised sine; inf if it does not lock."""
    period = oregonator_cycle()[0] * (1 + detuning)
    waveform = kk.entraining_waveform(response, period, (0, np.inf))
    middles = (np.arange(74) + 0.5) / 74
    ours = np.asarray(waveform(period * middles))[:, 0]
    sines = np.geomspace(0.3, 1.3, 16)[:, None] * ours.max() * (1 + np.cos(2 * np.pi * middles)) / 2
    trials = np.vstack([ours, sines])
    powers = np.where(locks(trials, period), np.mean(trials**2, axis=1), np.inf)
    return powers[0], powers[1:].min()


def stuart_landau_loop(study, response, rng, pace=1.0, period=1.05, start=0.0):
    """The errors of the true angle, and the inputs, as feedback steers a plant of this pace."""
    dt, z, u, log = float(study.y.dt), 1 + 0j, 0.0, []
    phase, law = response.phase, kk.phase_feedback(response, period, (-1, 1))
    zero, belief = study.grid(phase(study.y))[0], None

    def film(z):
        return systems.film_spot(np.array([0.5 + 0.4 * z.real]), 10, 4.0, rng)[0]

    state = phase.init(film(z))
    for k in range(1, int(20 / dt)):
        for _ in range(50):
            z = z * np.exp(dt / 50 * ((1 - abs(z) ** 2) * (1 + 1j) + 2j * np.pi * pace))
            z += dt / 50 * u
        state, theta = phase.step(state, film(z), dt)
        if k * dt > 3:
            reference = start + 2 * np.pi * k * dt / period
            belief, (u,) = law.step(belief or law.init(theta), theta, reference + zero, dt)
            log.append((np.angle(z * np.exp(-1j * reference)), u := float(u)))
    return np.transpose(log)


def hilbert_response(study, order):
    """The usual method on GRID: the Hilbert phase of the mean pixel, before and after each pulse.

    It gets the colour, the pass band and the wait after a pulse that give it the least error.
    """
    y, at, curves = study.y, np.flatnonzero(study.u), []
    means = y.values.reshape(len(y), -1, 3).mean(axis=1)
    samples = 2 * np.pi / np.nanmedian(np.diff(study.theta))
    for level, band in itertools.product([means.mean(axis=1), *means.T], (1.3, 1.6, 2)):
        passed = butter(2, np.array([1 / band, band]) * 2 / samples, "bandpass", output="sos")
        theta = np.unwrap(np.angle(hilbert(sosfiltfilt(passed, level))))
        steps = np.arange(len(theta))
        lead = theta - (rate := np.polyfit(steps, theta, 1)[0]) * steps
        smooth = uniform_filter1d(lead, round(samples))
        for wait in 1, 1.5, 2:
            before = smooth[at - round(samples)]
            shifts = smooth[np.minimum(at + round(wait * samples), len(y) - 1)] - before
            basis = kk.fourier_basis(order)
            terms = np.asarray(basis((before + rate * (at + 0.5))[:, None] % (2 * np.pi)))
            weights = np.linalg.lstsq(terms * study.u[at, None] * y.dt, shifts)[0]
            curves.append(np.asarray(basis(study.grid(theta)[:, None])) @ weights)
    return min(curves, key=study.error)
