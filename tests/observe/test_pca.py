import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import relative_error
from jax.test_util import check_grads
from sklearn.decomposition import PCA

import kkljax as kk
from kkljax.linalg import _iterate


def spectrum(rng, shape, sizes, noise):
    left, right = (np.linalg.qr(rng.normal(size=(n, len(sizes))))[0] for n in shape)
    return (left * sizes) @ right.T + noise * rng.normal(size=shape) / max(shape) ** 0.5


@pytest.mark.parametrize(
    ("shape", "sizes", "noise", "k"),
    [
        ((453, 1200), [1, 0.5, 0.2], 0.01, 3),
        ((453, 1200), [1, 0.5], 0.01, 3),  # the last component is in the noise floor
        ((453, 1200), [1], 0.001, 3),
        ((2000, 100), np.geomspace(1, 1e-3, 10), 1e-3, 8),
        ((300, 300), [1], 10, 5),
        ((30, 6), [1, 0.3], 0.1, 6),
    ],
)
def test_agrees_with_scikit_learn(dtype, rng, shape, sizes, noise, k):
    z = (spectrum(rng, shape, sizes, noise) * rng.uniform(1, 100, shape[1]) + 1).astype(dtype)
    standard = (z - z.mean(0, float)) / z.std(0, float, ddof=1)
    truth = PCA(k, svd_solver="full").fit(standard)  # its sign rule is ours
    result = kk.pca_reduce(z, k)
    tolerance = 1e-2 if dtype is np.float32 else 1e-6
    for scores, true_scores in zip(result.scores.T, truth.transform(standard).T, strict=True):
        assert relative_error(scores, true_scores) < tolerance
    np.testing.assert_allclose(result.variance_ratio, truth.explained_variance_ratio_, rtol=1e-3)
    assert relative_error(result(z), np.asarray(result.scores)) < 1e-4
    assert result.status == 0


def test_long_rows_do_not_fall_back_to_a_full_svd(rng):
    a = np.sign(rng.normal(size=(40, 3)) * [1, 0.5, 0.2] @ rng.normal(size=(3, 400_000)))
    *_, trusted = jax.jit(_iterate, static_argnums=1)(a, 2)
    assert trusted


def circles(n_columns=60):
    """Two pairs of components, the two of each pair of exactly equal variance."""
    t, phase = (np.arange(n) * 2 * np.pi / n for n in (200, n_columns))
    return np.cos(t[:, None] + phase) + 0.5 * np.cos(3 * t[:, None] + 2 * phase)


def test_ties_are_reported_and_all_found():
    result = kk.pca_reduce(circles(), 3)
    np.testing.assert_allclose(result.variance_ratio, [0.4, 0.4, 0.1], rtol=1e-4)
    np.testing.assert_array_equal(result.separated, [False, True, False])
    kk.check(result)
    gradient = jax.grad(lambda z: jnp.sum(kk.pca_reduce(z, 2).scores[:9] ** 2))(circles())
    assert np.isfinite(gradient).all() and gradient.any()


def test_constant_columns_and_large_offsets(rng):
    z = spectrum(rng, (100, 40), [1, 0.5], 0.01)
    padded = kk.pca_reduce(np.c_[z + 1e6, np.full(100, 0.1)], 2)
    assert relative_error(padded.scores, np.asarray(kk.pca_reduce(z, 2).scores)) < 1e-4
    assert relative_error(padded(np.c_[z + 1e6, np.zeros(100)]), np.asarray(padded.scores)) < 1e-4


@pytest.mark.parametrize("shape", [(12, 5), (60, 50)])
def test_gradients(rng, shape):
    with jax.enable_x64():
        z = jnp.asarray(spectrum(rng, shape, [1, 0.5, 0.2], 0.05))
        check_grads(lambda z: kk.pca_reduce(z, 2).scores, (z,), 1, eps=1e-6, rtol=1e-3)
        check_grads(lambda z: kk.pca_reduce(z, 2).variance_ratio, (z,), 1, eps=1e-6)


def test_a_bad_draw_spoils_only_itself(rng):
    z = np.stack([spectrum(rng, (80, 50), [1, 0.5], 0.01)] * 3)
    z[0, 3, 3], z[2] = np.inf, 1
    results = jax.jit(jax.vmap(lambda z: kk.pca_reduce(z, 2)))(z)
    assert relative_error(results.scores[1], np.asarray(kk.pca_reduce(z[1], 2).scores)) < 1e-4
    assert np.isnan(results.scores[::2]).all()
    with pytest.raises(ValueError, match=r"Draw 0: .*NaN or inf.*\nDraw 2: .*constant"):
        kk.check(results)


@pytest.mark.parametrize(
    ("z", "k", "message"),
    [
        (np.eye(4), 4, "more than the data hold"),
        (np.eye(4), 0, "at least 1"),
        (np.eye(4), 1.5, "whole number"),
        (np.ones((1, 4)), 1, "Too few frames"),
        (np.ones((5, 4)), 1, "constant"),
        (np.diag([1, np.nan, 1]), 1, "NaN or inf, first in row 1"),
        (np.ones(5), 1, "shape"),
    ],
)
def test_bad_input(z, k, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kk.pca_reduce(z, k)
