import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from helpers import relative_error
from jax.test_util import check_grads

import kkljax as kk

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-11}
REAL = -np.geomspace(0.05, 500, 7)
COMPLEX = REAL * np.exp(-1j * np.linspace(0, 1.4, 7))


def real_form(poles, B):
    """The real system whose states are the real parts, then the imaginary parts."""
    if not np.iscomplexobj(poles):
        return np.diag(poles), B
    a, b = np.diag(poles.real), np.diag(poles.imag)
    return np.block([[a, -b], [b, a]]), np.vstack([B.real, B.imag])


def lsim(y, poles, B, dt, hold="linear", z0=None):
    A, B = real_form(poles, B)
    z0 = -np.linalg.solve(A, B @ y[0]) if z0 is None else z0
    system = A, B, np.eye(len(A)), np.zeros_like(B)
    return scipy.signal.lsim(system, y, dt * np.arange(len(y)), z0, interp=hold == "linear")[2]


@pytest.mark.parametrize("poles", [REAL, COMPLEX], ids=["real", "complex"])
@pytest.mark.parametrize("hold", ["linear", "constant"])
@pytest.mark.parametrize("steady", [True, False])
def test_agrees_with_lsim(dtype, rng, poles, hold, steady):
    y, B = rng.normal(size=(600, 3)), rng.normal(size=(7, 3))
    z0 = None if steady else rng.normal(size=len(real_form(poles, B)[0]))
    z = kk.lift(y, poles, B, 0.05, hold=hold, z0=z0)
    assert z.dtype == dtype
    truth = lsim(y, poles, B, 0.05, hold, z0)
    for column, true_column in zip(z.T, truth.T, strict=True):
        assert np.linalg.norm(column - true_column) <= TOLERANCE[dtype] * np.linalg.norm(
            true_column
        )


@pytest.mark.parametrize("hold", ["linear", "constant"])
def test_uneven_times_agree_with_lsim_on_a_finer_grid(dtype, rng, hold):
    ticks = np.cumsum([0, *rng.integers(1, 9, 99)])
    y, B, grid = rng.normal(size=100), rng.normal(size=(7, 1)), np.arange(ticks[-1] + 1)
    held = y[np.searchsorted(ticks, grid, "right") - 1]
    fine = np.interp(grid, ticks, y) if hold == "linear" else held
    z = kk.lift(kk.Signal.from_times(y, 1.8e9 + ticks / 64), COMPLEX, B, hold=hold)
    assert (
        relative_error(z, lsim(fine[:, None], COMPLEX, B, 1 / 64, hold)[ticks]) < TOLERANCE[dtype]
    )


@pytest.mark.parametrize(("n_samples", "p", "poles"), [(10_000, 1, REAL), (10_007, 3, COMPLEX)])
@pytest.mark.parametrize("hold", ["linear", "constant"])
@pytest.mark.parametrize("even", [True, False])
def test_long_signals(dtype, rng, n_samples, p, poles, hold, even):
    y, B = rng.normal(size=(n_samples, p)), rng.normal(size=(7, p))
    z0 = rng.normal(size=len(real_form(poles, B)[0])) if even else None
    z = kk.lift(y, poles, B, 0.002 if even else np.full(n_samples - 1, 0.002), hold=hold, z0=z0)
    truth = lsim(y, poles, B, 0.002, hold, z0)
    assert np.all(
        np.linalg.norm(z - truth, axis=0) <= TOLERANCE[dtype] * np.linalg.norm(truth, axis=0)
    )


@pytest.mark.parametrize("even", [True, False])
def test_the_scan_of_accelerators(as_on_a_gpu, dtype, rng, even):
    y, B = rng.normal(size=(1201, 3)), rng.normal(size=(7, 3))
    poles, hold, z0 = (REAL, "linear", None) if even else (COMPLEX, "constant", rng.normal(size=14))
    z = kk.lift(y, poles, B, 0.02 if even else np.full(1200, 0.02), hold=hold, z0=z0)
    truth = lsim(y, poles, B, 0.02, hold, z0)
    assert max(map(relative_error, z.T, truth.T, strict=True)) < TOLERANCE[dtype]


@pytest.mark.parametrize("n_samples", [400, 100_000])
def test_a_slow_pole_on_an_offset(n_samples):
    t = np.arange(n_samples) * 1e-3
    y = (128 + 20 * np.sin(t)).astype(np.float32)[:, None]
    poles, B = np.array([-1e-2]), np.ones((1, 1))
    z, truth = kk.lift(y, poles, B, 1e-3)[:, 0], lsim(y.astype(float), poles, B, 1e-3)
    # As close as float32 can hold the answer, though each step changes it by less than that.
    assert np.abs(z - truth).max() <= 2 * np.spacing(np.float32(truth.max()))


def test_converges_to_the_sylvester_solution(dtype, rng):
    F, H = np.array([[0, 1], [-4, 0.0]]), rng.normal(size=(3, 2))
    poles, B = -np.array([1, 2 + 1j, 5 + 3j]), rng.normal(size=(3, 3))
    A, G = real_form(poles, B)
    T = scipy.linalg.solve_sylvester(-A, F, G @ H)

    def error(dt):
        t = np.arange(0, 30, dt)
        x = np.c_[np.cos(2 * t), -2 * np.sin(2 * t)]
        return relative_error(kk.lift(x @ H.T, poles, B, dt)[t > 20], x[t > 20] @ T.T)

    assert error(0.002) < 1e-5
    assert error(0.04) / error(0.02) == pytest.approx(4, rel=0.02)  # the hold is second order


def test_is_causal_and_takes_bytes(rng):
    y, B = rng.integers(0, 256, (50, 4), np.uint8), rng.normal(size=(7, 4))
    z = kk.lift(y, REAL, B, 0.1)
    assert relative_error(z, lsim(y.astype(float), REAL, B, 0.1)) < 1e-5
    y[30:] = 0
    np.testing.assert_array_equal(kk.lift(y, REAL, B, 0.1)[:30], z[:30])


@pytest.mark.parametrize("poles", [REAL, COMPLEX], ids=["real", "complex"])
def test_gradients(rng, poles):
    with jax.enable_x64():
        inputs = rng.normal(size=(20, 2)), poles, rng.normal(size=(7, 2)), rng.uniform(0.1, 1, 19)
        check_grads(kk.lift, jax.tree.map(jnp.asarray, inputs), 1, eps=1e-6)


def test_a_bad_draw_spoils_only_itself(rng):
    y, B = kk.Signal(rng.normal(size=(30, 2)), 0.1), rng.normal(size=(7, 2))
    z = jax.jit(jax.vmap(lambda poles: kk.lift(y, poles, B)))(np.stack([REAL, -REAL, 2 * REAL]))
    np.testing.assert_allclose(z[2], kk.lift(y, 2 * REAL, B), rtol=1e-5, atol=1e-6)
    assert np.isnan(z[1]).all()
    with pytest.raises(ValueError, match=r"1 of 3 draws failed.\nDraw 1: .*unstable"):
        kk.check(z)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"poles": -REAL}, "poles=-rates"),
        ({"poles": 0 * REAL}, "unstable"),
        ({"poles": np.diag(REAL)}, "vector"),
        ({"dt": None}, "dt is missing"),
        ({"B": np.ones((2, 7))}, "transposed"),
        ({"B": np.full((7, 2), np.inf)}, "B holds NaN or inf"),
        ({"y": np.array([[0, 0], [0, np.nan]])}, "y holds NaN or inf, first in row 1"),
        ({"y": kk.Signal(np.ones((5, 2)), 1)}, "twice"),
        ({"hold": "cubic"}, "hold"),
        ({"z0": np.ones(3)}, "z0"),
    ],
)
def test_bad_input(change, message):
    good = {"y": np.ones((5, 2)), "poles": REAL, "B": np.ones((7, 2)), "dt": 0.1}
    with pytest.raises((ValueError, TypeError), match=message):
        kk.lift(**good | change)


def test_banks():
    poles, B = kk.random_bank(jax.random.key(0), 500, 3, rate=8.0)
    assert B.shape == (500, 3)
    assert 2 <= np.abs(poles).min() < 2.1 and 15 < np.abs(poles).max() <= 16
    assert np.abs(np.angle(-poles, deg=True)).max() == pytest.approx(60, abs=1)
    poles, B = kk.paper_bank(jax.random.key(0), 3, 300)
    assert B.shape == (1200, 300)
    assert -50 <= poles.min() < -49 and -2 < poles.max() <= -1
    with pytest.raises(ValueError, match="roi"):
        kk.paper_bank(jax.random.key(0), 3, 360 * 640 * 3)
