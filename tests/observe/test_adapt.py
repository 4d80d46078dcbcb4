import numpy as np
import pytest
from helpers import held_out_r2, relative_error, swinging_spot

import kkljax as kk

SPOT, TRUTH = swinging_spot(1600, (12, 16))
# The spot swings in the left half of the picture, and from frame 600 on in the right half.
BEFORE, AFTER = (np.concatenate(x, axis=2) for x in ([SPOT, 0 * SPOT + 80], [0 * SPOT + 80, SPOT]))
NOISE = np.random.default_rng(1).integers(0, 4, BEFORE.shape, np.uint8)
STEADY, MOVED = BEFORE + NOISE, np.concatenate([BEFORE[:600], AFTER[600:]]) + NOISE


@pytest.fixture(scope="module")
def observer():
    return kk.fit_observer(kk.Signal(STEADY[:300], 0.04), 6)


def follow(observer, frames, size=20, memory=10.0):
    state, estimates, components = observer.init(frames[0]), [], []
    for block in np.split(frames, len(frames) // size):
        observer, state, new = kk.adapt(observer, state, block, 0.04, memory)
        estimates.append(new)
        components.append(observer.reduction.components)
    return observer, np.concatenate(estimates), np.array(components)


def test_a_steady_scene_keeps_its_states(observer):
    fixed, followed = observer(kk.Signal(STEADY, 0.04)), follow(observer, STEADY)[1]
    for ours, truth in zip(followed[100:, :4].T, np.asarray(fixed)[100:, :4].T, strict=True):
        assert relative_error(ours, truth) < 0.15


def test_it_follows_a_scene_that_changes(observer):
    adapted, estimates, components = follow(observer, MOVED)
    assert held_out_r2(observer(kk.Signal(MOVED, 0.04))[1200:], TRUTH[1200:], 0).min() < 0.9
    assert held_out_r2(estimates[1200:1400], TRUTH[1200:1400], 0).min() > 0.98
    # No component flips. The weak ones make room for what is new, and the strong turn slowly.
    overlap = np.sum(components[1:] * components[:-1], axis=2).min(axis=0)
    assert overlap.min() > 0 and overlap[:2].min() > 0.9
    for rows in components[-1], np.asarray(adapted.projection.basis[:4]):
        np.testing.assert_allclose(rows @ rows.T, np.eye(len(rows)), atol=0.02)


def test_a_blackout_does_not_push_out_the_scene(observer):
    frames = STEADY.copy()
    frames[300:312] = 0
    clean, later = (follow(observer, x, memory=20.0)[1][500:700, :2] for x in (STEADY, frames))
    assert relative_error(later, clean) < 0.3


def test_without_forgetting_it_gives_the_states_of_step(observer):
    estimates = follow(observer, MOVED[:20], size=1, memory=np.inf)[1]
    assert relative_error(estimates, np.asarray(observer(kk.Signal(MOVED[:20], 0.04)))) < 1e-2


def test_it_converges_to_the_pca_of_the_new_states(dtype, rng):
    t, mixes = 0.04 * np.arange(6000)[:, None], rng.normal(size=(2, 2, 5))
    first, second = (np.sin(t * [3, 7]) * [1, 0.5] @ mix for mix in mixes)
    poles, B = -np.geomspace(2, 20, 12), rng.normal(size=(12, 5))
    observer = kk.fit_observer(kk.Signal(first[:500], 0.04), 2, poles=poles, B=B)
    found = follow(observer, second, 50, 20.0)[2][-1]
    z = np.asarray(kk.lift(second, poles, B, 0.04))[100:] / np.asarray(observer.reduction.scale)
    truth = np.linalg.svd(z - z.mean(axis=0), full_matrices=False)[2][:2]
    assert np.linalg.svd(found @ truth.T)[1].min() > 0.99


@pytest.mark.parametrize(
    ("frames", "dt", "memory", "message"),
    [
        (STEADY[:5], 0.04, 0, "memory must be"),
        (STEADY[:0], 0.04, 1, "empty"),
        (STEADY[:5, 1:], 0.04, 1, "same frame size"),
        (STEADY[:5] * np.nan, 0.04, 1, "NaN"),
        (STEADY[:5], np.ones(4), 1, "dt must be a scalar, or the 5"),
    ],
)
def test_bad_input(observer, frames, dt, memory, message):
    with pytest.raises(ValueError, match=message):
        kk.adapt(observer, observer.init(STEADY[0]), frames, dt, memory)
