"""Invariants on seeded random cases. All cases share their shapes, and so their compiled code."""

import numpy as np
import pytest
from helpers import relative_error, swinging_spot

import kkljax as kk

pytestmark = pytest.mark.parametrize("seed", range(12))


def bank(rng):
    poles = -(10 ** rng.uniform(-2, 2, 7)) * np.exp(1j * rng.uniform(0, 1.4, 7))
    return poles, rng.normal(size=(7, 3)), 10 ** rng.uniform(-3, 0, 49)


def test_lift_is_linear_and_causal(seed, dtype):
    rng = np.random.default_rng(seed)
    (a, b), (one, two), setting = rng.normal(size=2), rng.normal(size=(2, 50, 3)), bank(rng)
    first, second = (np.asarray(kk.lift(y, *setting)) for y in (one, two))
    mixed = kk.lift(a * one + b * two, *setting)
    assert relative_error(mixed, a * first + b * second) < 300 * np.finfo(dtype).eps
    k = rng.integers(1, 50)
    spliced = np.asarray(kk.lift(np.r_[one[:k], two[k:]], *setting))
    assert np.array_equal(spliced[:k], first[:k]) and not np.array_equal(spliced[k], first[k])


def test_lift_follows_a_change_of_units(seed, dtype):
    rng = np.random.default_rng(seed)
    (poles, B, dt), y, (time, size) = (
        bank(rng),
        rng.normal(size=(50, 3)),
        10 ** rng.uniform(-6, 6, 2),
    )
    scaled = np.asarray(kk.lift(size * y, poles / time, B, time * dt), float) / (size * time)
    assert relative_error(kk.lift(y, poles, B, dt), scaled) < 300 * np.finfo(dtype).eps


def test_an_observer_is_free_of_units_and_streams_as_it_batches(seed):
    rng = np.random.default_rng(seed)
    frames = swinging_spot(120, (4, 6), seed=seed)[0].astype(np.float32)
    dt, (time, size) = rng.uniform(0.03, 0.05, 119), 10 ** rng.uniform(-4, 4, 2)
    y, other = kk.Signal(frames, dt), kk.Signal(np.float32(size) * frames, time * dt)
    observer = kk.fit_observer(y, 3)
    states, scaled = np.asarray(observer(y)), np.asarray(kk.fit_observer(other, 3)(other), float)
    assert relative_error(states, scaled @ np.linalg.lstsq(scaled, states)[0]) < 0.01
    state, rows = observer.init(frames[0]), []
    for frame, step in zip(frames[1:], dt, strict=True):
        state, row = observer.step(state, frame, step)
        rows.append(row)
    assert relative_error(rows, states[1:]) < 1e-4


def test_g_depends_on_no_drift_and_follows_units(seed, dtype):
    rng = np.random.default_rng(seed)
    anchors, u, G = rng.normal(size=(9, 1, 2)), rng.normal(size=(9, 4, 1)), rng.normal(size=(3, 2))
    time, size, force = 10 ** rng.uniform(-4, 4, 3)
    g = G[0] + anchors @ G[1:]
    drift = 10 ** rng.uniform(-1, 2) * rng.normal(size=(9, 1, 2))
    x = anchors[:, :, None] + (drift + g * u)[:, :, None] * 1e-3 * np.arange(5)[:, None]
    fit = kk.fit_control_field(
        kk.Experiments(size * x, force * u, time * 1e-3), kk.polynomial_basis(1)
    )
    found = np.asarray(fit(size * anchors), float)[..., 0] * force * time / size
    assert relative_error(found, g) < 1e4 * np.finfo(dtype).eps
