import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import eval_legendre
from sklearn.preprocessing import PolynomialFeatures

import kkljax as kk


def test_polynomials_are_scikit_learns(rng, dtype):
    x, peer = rng.normal(size=(9, 3)), PolynomialFeatures(3)
    np.testing.assert_allclose(kk.polynomial_basis(3)(x), peer.fit_transform(x), rtol=1e-5)
    assert kk.polynomial_basis(3).names(list("abc")) == list(
        peer.get_feature_names_out(list("abc"))
    )


def test_fourier_terms_take_one_coordinate_at_a_time(rng):
    x = rng.normal(size=(2, 4, 2))
    waves = [f(k * np.pi * x[..., i]) for i in (0, 1) for k in (1, 2) for f in (np.cos, np.sin)]
    truth = np.stack([np.ones((2, 4)), *waves], axis=-1)
    np.testing.assert_allclose(kk.fourier_basis(2, period=2)(x), truth, atol=1e-5)
    assert kk.fourier_basis(2).names(["a"]) == ["1", "cos(a)", "sin(a)", "cos(2 a)", "sin(2 a)"]


def test_legendre_terms_are_scipys(rng):
    x, basis = rng.uniform([0, 10], [2, 20], (9, 2)), kk.legendre_basis(4, [(0, 2), (10, 20)])
    column = basis(x)[:, basis.names(2).index("P3(x1) P1(x2)")]
    truth = eval_legendre(3, x[:, 0] - 1) * eval_legendre(1, x[:, 1] / 5 - 3)
    np.testing.assert_allclose(column, truth, atol=1e-5)
    assert len(basis.names(2)) == 15


def test_bases_compose():
    line, wave = kk.polynomial_basis(1), kk.fourier_basis(1)
    assert (line.on(1) + wave.on(0)).names(3) == ["1", "x2", "cos(x1)", "sin(x1)"]
    assert (line * line).names(2) == kk.polynomial_basis(2).names(2)
    mixed = line.on(2) * kk.as_basis(jnp.sign, ["sign"]).on(0) + (lambda x: x[0] * x[1])
    assert mixed.names(3) == ["sign", "x3 sign", "phi[0]"]
    np.testing.assert_allclose(mixed([-2, 3, 5]), [-1, -5, -6])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kk.polynomial_basis(-1), "at least 0"),
        (lambda: kk.polynomial_basis(2.5), "whole number"),
        (lambda: kk.polynomial_basis(30).names(30), "over the limit"),
        (lambda: kk.fourier_basis(2, period=0), "positive"),
        (lambda: kk.legendre_basis(2, (1, 0)), "low < high"),
        (lambda: kk.legendre_basis(2, [(0, 1)] * 2).names(3), "2 pairs"),
        (lambda: kk.polynomial_basis(1).on(3).names(3), "only 3"),
        (lambda: kk.as_basis(np.sin).names(1), "jax.numpy"),
        (lambda: kk.as_basis(3), "callable"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
