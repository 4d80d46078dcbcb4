"""The error of g on fresh points, against the plants' own equations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kkljax as kk
from benchmarks import studies
from kkljax import systems

QUADRATIC = kk.polynomial_basis(2)


@pytest.mark.parametrize(
    ("make", "options", "in_float64", "in_float32"),
    [
        (studies.linear, {}, 1e-7, 1e-5),
        (studies.bloch, {}, 5e-9, 2e-5),
        (studies.phase, {}, 4.2e-3, 4.2e-3),
        (studies.rough_drift, {}, 4.4e-3, 4.4e-3),
        (studies.missed_resets, {}, 0.05, 0.05),
        (studies.running_clock, {}, 5e-3, None),
        (studies.noisy_phase, {}, 0.13, None),
        (studies.noisy_bloch, {}, 0.02, None),
        (studies.noisy_bloch, {"drift_basis": QUADRATIC}, 3e-3, 3e-3),
        (studies.noisy_bloch, {"drift_basis": QUADRATIC, "sparse": True}, 4e-4, None),
    ],
)
def test_median_error(make, options, in_float64, in_float32):
    cases = [make(seed) for seed in range(50)]
    for x64, bound in (True, in_float64), (False, in_float32):
        if bound:
            with jax.enable_x64(x64):
                fits = [kk.fit_control_field(s.experiments(), s.basis, **options) for s in cases]
                assert np.median([s.error(g) for s, g in zip(cases, fits, strict=True)]) < bound


def test_the_papers_printed_matrix():
    u = np.array([[[1.0, 2], [2, 4], [3, 8]]])
    with jax.enable_x64():
        x = np.asarray(kk.simulate_runs(systems.linear, [[0, -0.25]], u, 1e-4, 2).x)
    fit = kk.fit_paper_control_field(kk.Experiments(x, u, 1e-4), kk.polynomial_basis(0))
    np.testing.assert_allclose(fit([0, 0]), [[2.0002, 1.0003], [0.6005, 1.0002]], atol=5.1e-5)
    assert np.isnan(fit.coefficient_std).all()


def test_the_papers_estimator_is_of_first_order():
    s = studies.bloch(0)
    fine, coarse = (
        s.error(kk.fit_paper_control_field(kk.Experiments(s.x[:, :, ::k], s.u, k * 1e-3), s.basis))
        for k in (1, 10)
    )
    assert coarse / fine == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize("options", [{}, {"drift_basis": QUADRATIC}])
def test_intervals_cover(options):
    s = studies.bloch(1, n_samples=101)
    points, truth = s.points[:20], s.truth[:20]

    def covered(key):
        x = s.x + 1e-3 * jax.random.normal(key, s.x.shape)
        fit = kk.fit_control_field(kk.Experiments(x, s.u, 1e-3), s.basis, **options)
        low, high = fit.interval(points)
        return jnp.mean((low < truth) & (truth < high))

    keys = jax.random.split(jax.random.key(0), 200)
    assert 0.92 < jax.jit(jax.vmap(covered))(keys).mean() < 0.98


def test_coefficient_intervals_cover_with_few_runs(rng):
    u, truth = np.broadcast_to(np.arange(4.0)[:, None], (3, 4, 1)), np.array([2, -1])
    anchors = np.array([-1.0, 0, 1])[:, None, None]
    slopes = truth[0] * u + truth[1] * u * anchors + rng.normal(0, 0.01, (500, 3, 4, 1))
    x = anchors[..., None] + np.arange(2)[:, None] * 1e-2 * slopes[..., None, :]

    def ends(x):
        fit = kk.fit_control_field(kk.Experiments(x, u, 1e-2), kk.polynomial_basis(1))
        return fit.coefficient_interval()

    low, high = jax.vmap(ends)(x)
    assert 0.92 < np.mean((low < truth) & (truth < high)) < 0.98


def test_a_long_window_with_spikes_and_hidden_gates():
    t, u = np.arange(30, 60.0), np.broadcast_to(np.linspace(-10, 20, 7)[:, None], (30, 7, 1))
    anchors = kk.simulate(systems.hodgkin_huxley, [-65, 0.32, 0.05, 0.6], np.r_[0, t], [[10]]).x[1:]
    voltage = kk.simulate_runs(systems.hodgkin_huxley, anchors, u, 0.02, 501).x[..., :1]
    fit = kk.fit_control_field(kk.Experiments(voltage, u, 0.02), kk.polynomial_basis(0))
    assert fit.coefficients.item() == pytest.approx(1, abs=0.01)


def test_an_ill_determined_basis_is_regularised():
    errors = []
    for seed in range(9):
        rng = np.random.default_rng(seed)
        starts, key = np.sort(rng.uniform(0, 2 * np.pi, (14, 1))), jax.random.key(seed)
        s = studies.phase(seed, starts=starts, sensor_noise=1e-4, key=key)
        default = kk.fit_control_field(s.experiments(), s.basis)
        slopes = np.polyfit(1e-3 * np.arange(11), s.x.reshape(-1, 11).T, 1)[0].reshape(14, 4)
        plain = np.linalg.lstsq(s.basis(starts), np.polyfit(np.arange(4), slopes.T, 1)[0])[0]
        errors.append(
            [s.error(default), s.error(lambda x, c=plain, s=s: (s.basis(x) @ c)[:, None, None])]
        )
    ours, plain = np.median(errors, axis=0)
    assert ours < 0.3 and ours < plain / 3
