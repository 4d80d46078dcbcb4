import jax
import numpy as np
import pytest
from helpers import held_out_r2, swinging_spot
from scipy.stats import spearmanr

import kkljax as kk
from kkljax import plots

FRAMES, TRUTH = swinging_spot(400, (8, 12), noise=8)
Y = kk.Signal(FRAMES, 0.04)
POLES = -np.geomspace(2, 300, 12)[:, None] * np.geomspace(0.5, 2, 16) * np.exp(0.7j)


def error(observer):
    return 1 - held_out_r2(observer(Y), TRUTH, 100).mean()


@pytest.fixture(scope="module")
def comparison():
    return kk.compare_poles(Y, np.vstack([POLES, -POLES[:1]]), 6)


def test_the_score_ranks_states_by_what_they_hold(dtype, rng):
    phase = np.arctan2(*TRUTH.T)[:, None] * [1, 2, 3]
    whole = np.c_[np.sin(phase), np.cos(phase)]
    candidates = whole, whole + 0.3 * rng.normal(size=whole.shape), whole * [1, 0, 1, 0, 1, 0]
    scores = [kk.prediction_score(x, Y) for x in (*candidates, rng.normal(size=whole.shape))]
    assert scores[0] > 0.9 and np.all(np.diff(scores) < -0.03) and scores[-1] < 0
    mixed = whole @ (np.eye(6) + 0.3 * rng.normal(size=(6, 6))) * 1e4 + 7
    assert kk.prediction_score(mixed, Y) == pytest.approx(float(scores[0]), abs=1e-3)
    traced = jax.vmap(lambda x: kk.prediction_score(x, Y))(np.stack([whole, whole * np.nan]))
    np.testing.assert_allclose(traced, [scores[0], -np.inf], atol=1e-4)


def test_scores_track_the_true_error(comparison):
    observers = [kk.fit_observer(Y, 6, poles=poles) for poles in POLES]
    errors = np.array([error(observer) for observer in observers])
    assert spearmanr(comparison.scores[:-1], -errors).statistic > 0.8
    assert error(comparison.observer) == pytest.approx(errors[comparison.best], rel=1e-2)
    alone = kk.prediction_score(observers[3](Y), Y)
    assert comparison.scores[3] == pytest.approx(float(alone), abs=1e-3)


def test_a_bad_draw_comes_last(comparison):
    assert comparison.scores[-1] == -np.inf and np.isfinite(comparison.scores[:-1]).all()
    with pytest.raises(ValueError, match="Draw 12: "):
        kk.check(comparison)
    with pytest.raises(ValueError, match="Draw 12: "):
        kk.check(comparison.scores)


def test_agreement_is_the_mean_squared_canonical_correlation(comparison):
    a, b = (x - x.mean(axis=0) for x in comparison.samples[[0, 11]].astype(float))
    product = np.linalg.lstsq(a, b)[0] @ np.linalg.lstsq(b, a)[0]
    shared = np.trace(product) / 6
    truth = [[1, shared, np.nan], [shared, 1, np.nan], [np.nan] * 3]
    np.testing.assert_allclose(comparison.agreement([0, 11, 12]), truth, atol=1e-6)


def test_the_plot_shows_every_sound_draw(comparison):
    figure = plots.pole_sweep(comparison)
    shown = figure.axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(shown[:, 1], 1 - comparison.scores[:-1])
    figure.draw_without_rendering()


def test_refining_mends_bad_poles():
    start, refined = kk.fit_observer(Y, 6, poles=POLES[-1]), kk.refine_poles(Y, POLES[-1], 6)
    assert (refined.poles.real < 0).all() and error(refined) < error(start) / 2
    assert kk.prediction_score(refined(Y), Y) > kk.prediction_score(start(Y), Y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kk.compare_poles(Y, POLES[0], 3), "Stack the draws"),
        (lambda: kk.compare_poles(Y, -POLES, 3), "poles=-rates"),
        (lambda: kk.refine_poles(Y, POLES[0], 3, steps=0), "at least 1"),
        (lambda: kk.prediction_score(TRUTH[50:], Y), "a row for each frame"),
        (lambda: jax.jit(lambda p: kk.refine_poles(Y, p, 3))(POLES[0]), "on the host"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
