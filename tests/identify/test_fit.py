import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import relative_error

import kkljax as kk
from benchmarks import studies
from kkljax import plots, systems

DT, LINEAR = 1e-3, kk.polynomial_basis(1)
BLOCH = "x1' = -1.4 x2 + 0.6 x3 u1\nx2' = 1.4 x1 - 0.6 x3 u2\nx3' = -0.6 x1 u1 + 0.6 x2 u2"


@pytest.fixture(scope="module")
def s():
    return studies.bloch(0)


def fit(s, x=None, u=None, dt=DT, **options):
    experiments = kk.Experiments(s.x if x is None else x, s.u if u is None else u, dt, **options)
    return kk.fit_control_field(experiments, s.basis)


@pytest.mark.parametrize("offset", [300, 1e6])
def test_an_offset_costs_no_accuracy_in_float32(s, offset):
    g = fit(s, s.x + offset)
    assert g.weights.dtype == np.float32 and s.error(lambda x: g(x + offset)) < 2e-5


def test_coefficients_are_those_of_the_plain_terms(s, rng):
    x = s.x * [1, 2, 3] + [10, -30, 0]
    g, points = fit(s, x), s.points * [1, 2, 3] + [10, -30, 0]
    assert (
        relative_error(np.einsum("pk,ijk->pij", s.basis(points), g.coefficients), g(points)) < 1e-3
    )


@pytest.mark.parametrize("units", [(1e-9, 1e-12, 1), (1e6, 1e3, 1e-3), (1e-6, 1, 1e4)])
def test_units_do_not_matter(s, units):
    a, b, c = units
    g = fit(s, s.x * a, s.u * b, DT * c)
    assert s.error(lambda x: g(x * a) * (b * c / a)) < 1e-4


def test_missing_samples_are_left_out_and_counted(s, rng):
    lost = rng.random(s.x.shape[:3]) < 0.2
    x = s.x.copy()
    x[lost, 1] = np.nan
    g = fit(s, x)
    assert g.n_missing == lost.sum() and s.error(g) < 1e-4
    joint = kk.fit_control_field(kk.Experiments(x, s.u, DT), s.basis, drift_basis=LINEAR)
    assert s.error(joint) < 1e-4


def test_masked_runs_may_hold_anything(s):
    mask = (np.arange(8) < 4) ^ (np.arange(20)[:, None] % 2 == 0)  # one input at each anchor
    x, u = np.where(mask[..., None, None], s.x, np.inf), np.where(mask[..., None], s.u, np.nan)
    assert s.error(kk.fit_control_field(kk.Experiments(x, u, DT, mask=mask), LINEAR)) < 2e-5


def test_runs_of_unequal_length_on_an_epoch_clock(rng):
    def rate(x0, u):  # x' = -x + (1 + x) u is linear along a run
        return u - 1, (u - 1) * x0 + u

    runs, inputs, labels = [], rng.uniform(-1, 0.5, 60), np.arange(60) % 10
    for u, label, start in zip(inputs, labels, 1.7e9 + rng.permutation(60), strict=True):
        times = start + np.r_[0, np.cumsum(rng.uniform(5e-3, 2e-2, rng.integers(1, 25)))]
        a, slope = rate(label / 10, u)
        runs.append(
            kk.Signal.from_times(label / 10 + slope * np.expm1(a * (times - start)) / a, times)
        )
    g = kk.fit_control_field(kk.Experiments.from_runs(runs, inputs, labels.astype(str)), LINEAR)
    np.testing.assert_allclose(g.coefficients, [[[1, 1]]], atol=1e-4)


def test_entries_have_their_own_bases(s):
    table = [[LINEAR.on(2), None], [None, lambda x: x[2]], [LINEAR, kk.legendre_basis(1, (-1, 1))]]
    g = kk.fit_control_field(s.experiments(), table)
    assert (
        s.error(g) < 2e-5 and not g(s.points)[:, 0, 1].any() and not g.std(s.points)[:, 1, 0].any()
    )


def test_the_drift_afterwards_gives_a_model_that_simulates(s):
    control = fit(s)
    with pytest.raises(ValueError, match="no drift"):
        control.dynamics(0, np.ones(3), np.ones(2))
    model = kk.fit_drift(s.experiments(), control, s.basis)
    assert str(model) == BLOCH and np.array_equal(model.coefficients, control.coefficients)
    t = np.linspace(0, 5, 20)
    ours, truth = (
        kk.simulate(f, [0, 0, 1], t, np.c_[np.sin(t), t > 2]).x
        for f in (model.dynamics, systems.bloch)
    )
    np.testing.assert_allclose(ours, truth, atol=1e-3)


def test_a_joint_fit_of_runs_from_rest(rng):
    t, u = 0.01 * np.arange(51), rng.uniform(-1, 1, (1, 20, 1))
    x = (u * -np.expm1(-2 * t))[..., None] + rng.normal(0, 1e-5, (1, 20, 51, 1))  # x' = 2 (u - x)
    model = kk.fit_control_field(
        kk.Experiments(x, u, 0.01), kk.polynomial_basis(0), drift_basis=LINEAR
    )
    np.testing.assert_allclose(model.coefficients.item(), 2, rtol=1e-3)
    np.testing.assert_allclose(model.drift.coefficients.ravel(), [0, -2], atol=2e-3)


def test_runs_far_longer_than_the_plants_time_constant(rng):
    t, u = 0.1 * np.arange(41), rng.uniform(-1, 1, (5, 6, 1))
    x = (u * np.sin(8 * t) / 8)[..., None]
    g = kk.fit_control_field(kk.Experiments(x, u, 0.1), kk.polynomial_basis(0))
    assert g.coefficients.item() == pytest.approx(1, rel=0.1)


def test_a_sparse_fit_finds_the_terms():
    s = studies.noisy_bloch(3)
    model = kk.fit_control_field(s.experiments(), s.basis, drift_basis=s.basis, sparse=True)
    assert np.count_nonzero(model.coefficients) == 4 and model.equations(digits=2) == BLOCH


def test_equations_show_terms_in_any_units(s):
    text = fit(s, u=s.u * [1, 1e6]).equations(list("xyz"), ["a", "b"])
    assert text == "x' = f1 + 0.6 z a\ny' = f2 - 6e-07 z b\nz' = f3 - 0.6 x a + 6e-07 y b"


def test_the_plot_shows_the_fit_and_the_anchors(s):
    axes = plots.control_field(fit(s), s.experiments(), 2, at=[0.6, 0, 0], states=list("$y_")).axes[
        0
    ]
    line, anchors = (line.get_xydata().astype(float) for line in axes.lines[:2])
    np.testing.assert_allclose(line[:, 1], 0.6 * line[:, 0], atol=1e-3)
    np.testing.assert_allclose(anchors, s.x[:, 0, 0, 2:] * [1, 0.6], atol=1e-4)
    axes.figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda u: u[..., :1] * [1, 2] + [0, 1], "collinear: u1 - 0.5 u2 is the same"),
        (lambda u: u * [1, 0] + 0.3, "constant or collinear: u2 is the same"),
        (lambda u: u * [1, 0] + np.arange(20)[:, None, None] * [0, 1], "u2 never differs.*anchor"),
    ],
)
def test_inputs_that_cannot_identify(s, change, message):
    with pytest.raises(ValueError, match=message):
        fit(s, u=change(s.u))


def test_one_run_per_anchor_needs_a_drift_basis(s):
    experiments = kk.Experiments(s.x.reshape(160, 1, 11, 3), s.u.reshape(160, 1, 2), DT)
    with pytest.raises(ValueError, match="one run per anchor"):
        kk.fit_control_field(experiments, LINEAR)
    assert s.error(kk.fit_control_field(experiments, LINEAR, drift_basis=LINEAR)) < 2e-5


@pytest.mark.parametrize("pause", [4, 5000])
def test_inputs_in_step_with_the_clock(pause):
    s = studies.phase(0)._replace(t0=pause * np.arange(35.0)[:, None] + np.arange(4))
    with pytest.raises(ValueError, match=r"u1 is confounded with the clock.*Randomise"):
        kk.fit_control_field(s.experiments(), s.basis)


def test_a_bad_draw_spoils_only_itself(s):
    u = np.stack([s.u, s.u[..., [0, 0]], s.u * np.nan, s.u])
    x = np.stack([s.x] * 4)
    x[3, 0, 0, 5] = np.inf
    fits = jax.jit(jax.vmap(lambda x, u: fit(s, x, u)))(x, u)
    assert fits.status.tolist() == [0, kk.Status.INPUTS_COLLINEAR, *[kk.Status.BAD_RUNS] * 2]
    values = jax.vmap(lambda g: g(s.points))(fits)
    assert relative_error(values[0], s.truth) < 1e-3 and np.isnan(values[1:]).all()
    with pytest.raises(ValueError, match="Draw 1: the inputs are constant or collinear"):
        kk.check(fits)
    with pytest.raises(ValueError, match="batch"):
        fits(s.points)


def test_the_gradient_is_that_of_least_squares(rng):
    u = np.array([[[0.0], [1], [2], [5]]])
    x = np.arange(2)[:, None] * (3 * u + rng.normal(0, 0.01, u.shape))[:, :, None]

    def gain(x):
        return kk.fit_control_field(
            kk.Experiments(x, u, 1), kk.polynomial_basis(0)
        ).coefficients.sum()

    np.testing.assert_allclose(jax.grad(gain)(x)[0, :, 1], (u[0] - 2) / 14, atol=1e-3)


def test_affinity():
    def saturating(t, x, u):
        return systems.phase_model(t, x, 5 * jnp.tanh(u / 5))

    noise = {"sensor_noise": 1e-6, "key": jax.random.key(0)}
    for plant, affine in (systems.phase_model, True), (saturating, False):
        for s in studies.phase(0, plant=plant), studies.phase(0, plant=plant, **noise):
            assert kk.affinity_test(s.experiments(), s.basis).affine == affine
    s = studies.phase(0, np.c_[[0.0, 1, 0, 1]])
    with pytest.raises(ValueError, match="three levels"):
        kk.affinity_test(s.experiments(), s.basis)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"x": s.x[0]}, "x must have shape"),
        (lambda s: {"x": s.x[:, :, :1]}, "two samples"),
        (lambda s: {"x": s.x * np.nan}, "Every sample"),
        (lambda s: {"x": s.x + np.inf}, "x holds inf"),
        (lambda s: {"u": s.u[0]}, "u must have shape"),
        (lambda s: {"u": s.u * np.nan}, "u holds NaN"),
        (lambda s: {"dt": None}, "dt is missing"),
        (lambda s: {"dt": -1}, "must increase"),
        (lambda s: {"dt": np.ones(11)}, "dt must have shape"),
        (lambda s: {"t0": np.ones(20)}, "t0 must have shape"),
        (lambda s: {"t0": np.float32(1.7e9 + np.arange(160).reshape(20, 8))}, "float64"),
        (lambda s: {"mask": np.ones((20, 8))}, "booleans"),
    ],
)
def test_bad_experiments(s, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(s, **change(s))
