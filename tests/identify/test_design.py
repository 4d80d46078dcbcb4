import jax
import numpy as np
import pytest

import kkljax as kk

KEY = jax.random.key(0)


@pytest.mark.parametrize(("m", "n_runs"), [(1, 2), (2, 4), (3, 8), (5, 8)])
def test_inputs_are_orthogonal_and_at_their_bounds(m, n_runs):
    u = np.asarray(kk.design_experiments(KEY, (0, 1), [(1, 5)] * m, 3, n_runs).u)
    assert set(u.ravel()) == {1, 5}
    np.testing.assert_allclose((u - 3).mT @ (u - 3), [4 * n_runs * np.eye(m)] * 3)


@pytest.mark.parametrize(("m", "n_runs"), [(2, 3), (4, 5), (4, 7), (2, None)])
def test_any_number_of_runs_is_well_conditioned(m, n_runs):
    u = np.asarray(kk.design_experiments(KEY, (0, 1), [(0, 1)] * m, 3, n_runs).u)
    assert (
        np.linalg.cond(u - u.mean(axis=1, keepdims=True)).max() < 3 and 0 <= u.min() < u.max() <= 1
    )


@pytest.mark.parametrize("m", [1, 2, 4])
def test_the_default_runs_can_show_curvature(m):
    u = np.asarray(kk.design_experiments(KEY, (0, 1), [(0, 1)] * m, 3).u)
    assert all(len(set(levels)) == 4 for levels in u[0].T)


def test_anchors_fill_the_box_and_the_order_is_a_shuffle():
    design = kk.design_experiments(KEY, [(0, 4), (10, 14)], (0, 1), 64)
    counts = np.histogram2d(*design.anchors.T, 4, [(0, 4), (10, 14)])[0]
    assert counts.min() >= 2 and (counts.sum(axis=0) == 16).all()
    assert design.order[tuple(design.schedule.T)].tolist() == list(range(256))
    assert abs(np.corrcoef(design.order.ravel(), np.arange(256))[0, 1]) < 0.2


def test_too_few_runs():
    with pytest.raises(ValueError, match="at least 3 runs"):
        kk.design_experiments(KEY, (0, 1), [(0, 1)] * 2, 5, 2)
