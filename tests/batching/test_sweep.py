import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import compilations, swinging_spot

import kkljax as kk
from kkljax import systems


def assert_same(ours, truth, **tolerance):
    assert jax.tree.structure(ours) == jax.tree.structure(truth)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(truth), strict=True):
        assert isinstance(a, jax.Array) and (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, **tolerance)


@pytest.mark.parametrize("count", [0, 1, 7, 20_001])
def test_it_gives_what_vmap_gives(dtype, rng, count):
    def fn(draw):
        x, n = draw["x"], draw["n"]
        return {"sum": x.sum() * n, "same": n, "fixed": 2.5, "none": None, "z": x[:0] + 1j}

    batch = {"x": rng.normal(size=(count, 3)), "n": np.arange(count)}
    assert_same(kk.sweep(fn, batch), jax.jit(jax.vmap(fn))(batch), rtol=1e-5, atol=1e-2)


def test_keys_go_in_and_out():
    def fn(key):
        return jax.random.fold_in(key, 1), jax.random.normal(key, (2,))

    keys = jax.random.split(jax.random.key(0), 5)
    ours, truth = kk.sweep(fn, keys), jax.vmap(fn)(keys)
    assert (ours[0] == truth[0]).all()
    assert_same(ours[1], truth[1], rtol=1e-6)


def test_a_bad_draw_spoils_only_itself(rng):
    y, B = kk.Signal(swinging_spot(300, (6, 6))[0], 0.04), rng.normal(size=(200, 108))
    poles = -rng.uniform(1, 50, (5, 200))
    poles[1, 0], poles[3, 7] = 1, np.nan

    def fn(poles):
        return kk.pca_reduce(kk.lift(y, poles, B), 2)

    results = kk.sweep(fn, poles)
    for index in 0, 2, 4:
        np.testing.assert_allclose(results.scores[index], fn(poles[index]).scores, atol=0.02)
    with pytest.raises(ValueError, match=r"2 of 5 draws failed.\nDraw 1, 3: "):
        kk.check(results)


def test_a_perturbation_study():
    design = kk.design_experiments(jax.random.key(0), [(-1, 1)] * 2, [(-1, 1)] * 2, 6)
    x = kk.simulate_runs(systems.linear, design.anchors, design.u, 1e-3, 11).x

    def study(key):
        noisy = x + 1e-5 * jax.random.normal(key, x.shape)
        return kk.fit_control_field(kk.Experiments(noisy, design.u, 1e-3), kk.polynomial_basis(0))

    fits = kk.sweep(study, jax.random.split(jax.random.key(1), 200))
    kk.check(fits)
    B = np.asarray(jax.vmap(lambda g: g(jnp.zeros(2)))(fits))
    np.testing.assert_allclose(B.mean(axis=0), [[2, 1], [0.6, 1]], atol=2e-3)
    assert len(np.unique(B[:, 0, 0])) > 150


def test_shared_work_is_done_once():
    calls = []

    def costly(a):
        calls.append(1)
        return a + 1

    @jax.jit
    def inner(a, x):
        return x * jax.pure_callback(costly, a, a).sum()

    shared, batch = jnp.ones(3), np.arange(50_000.0)
    np.testing.assert_allclose(kk.sweep(lambda x: inner(shared, x), batch), 6 * batch)
    assert len(calls) == 1


def test_asking_twice_does_not_compile_twice():
    def ask(weights, batch):
        return kk.sweep(lambda x: jnp.cumsum(jax.nn.relu(x @ weights)), batch)

    ask(np.eye(4), np.ones((3000, 4)))
    with compilations() as compiled:
        again = ask(2 * np.eye(4), np.full((4000, 4), 3.0))
    assert not compiled
    np.testing.assert_allclose(again[-1], [6, 12, 18, 24])


def test_inner_functions_do_not_compile_twice():
    def fn(b):
        matrix = scale * np.eye(3, dtype=np.float32)
        return jax.scipy.sparse.linalg.cg(jax.jit(lambda x: matrix @ x), b)[0]

    for scale, new in (2, True), (2, False), (4, True):
        with compilations() as compiled:
            np.testing.assert_allclose(kk.sweep(fn, np.ones((5, 3))), 1 / scale)
        assert bool(compiled) == new


def test_effects_happen_once_for_each_draw():
    seen = []
    kk.sweep(lambda x: jax.debug.callback(seen.append, x) or x, np.arange(7))
    jax.effects_barrier()
    assert sorted(seen) == list(range(7))


def test_under_a_mesh():
    with jax.set_mesh(jax.make_mesh((1,), ("d",), axis_types=(jax.sharding.AxisType.Auto,))):
        np.testing.assert_allclose(kk.sweep(jnp.square, np.arange(3)), [0, 1, 4])


def test_it_sees_what_the_function_closes_over_now():
    def fn(x):
        return jax.jit(lambda x: x * array.sum())(x) + number

    for array, number in (np.ones(2), 1.0), (np.full(2, 3.0), 1.0), (np.ones(2), 5.0):
        assert kk.sweep(fn, np.ones(3))[0] == array.sum() + number


def test_under_jit_vmap_and_grad():
    def total(scale):
        return kk.sweep(lambda x: jnp.sin(scale * x), np.arange(300.0) / 300).sum()

    x = np.arange(300) / 300
    assert jax.jit(total)(2.0) == pytest.approx(np.sin(2 * x).sum(), rel=1e-5)
    assert jax.grad(total)(2.0) == pytest.approx(np.sum(x * np.cos(2 * x)), rel=1e-4)
    nested = kk.sweep(total, np.array([0, 2.0]))
    np.testing.assert_allclose(nested, [0, np.sin(2 * x).sum()], rtol=1e-5)


def test_the_bar(capsys):
    for progress in None, True:
        kk.sweep(jnp.sin, np.ones(5), progress=progress)
        assert ("/5" in capsys.readouterr().err) == bool(progress)


def test_what_cannot_fit_is_refused():
    with pytest.raises(ValueError, match=r"4,000.0 GB.*Return less"):
        kk.sweep(lambda x: jnp.full(10**6, x), np.ones(10**6))
    with pytest.raises(ValueError, match="Make each draw smaller"):
        kk.sweep(lambda x: jnp.linalg.det(jnp.outer(x, x)), np.ones((2, 10**6)))
    with pytest.raises(ValueError, match="that the draws share"):
        kk.sweep(lambda x: x * jnp.linalg.det(jnp.eye(10**6)), np.ones(2))


@pytest.mark.parametrize("batch", [3.0, [], [1.0, 2.0], (np.ones(2), np.ones(3))])
def test_bad_batches(batch):
    with pytest.raises(ValueError, match="one row for each draw"):
        kk.sweep(jnp.sin, batch)
