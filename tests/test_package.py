import ast
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import kkljax as kk
from kkljax import systems

PACKAGE = Path(kk.__file__).parent
LAYERS = [
    {"arrays", "compiling", "linalg", "memory", "serial", "signal", "status", "stream"},
    {"batching"},
    {"observe", "identify"},
    {"calibrate", "rhythm", "simulation", "systems"},
    {"video", "storage", "plots", "outputs"},
    {"demo"},
    {"commands"},
    {"cli"},
    {"__init__", "__main__"},
]


def test_imports_run_one_way():
    level = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    for path in PACKAGE.rglob("*.py"):
        own = level[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for top, part, *_ in (f"{prefix}{a.name}.".split(".") for a in node.names):
                    assert top != "kkljax" or level[part] <= own, f"{path} imports {part}"
                    assert top != "kkljax" or {part, path.parent.name} != {"observe", "identify"}
                    assert top != "diffrax" or path.name == "simulation.py"


def test_importing_is_light_and_changes_no_setting():
    code = """
import sys, jax
before = dict(jax.config.values)
from kkljax import *
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"diffrax", "optax", "av", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_fit_is_right_when_compiled_as_users_do():
    code = """
import numpy as np, kkljax as kk
rng = np.random.default_rng(0)
x0, u, t = rng.normal(size=(35, 1, 1, 1)), rng.normal(size=(35, 4, 1)), 1e-3 * np.arange(11)
x = x0 * np.exp((2 * u - 1) * t)[..., None]
g = kk.fit_control_field(kk.Experiments(x, u, 1e-3), kk.polynomial_basis(2))
np.testing.assert_allclose(g.coefficients.ravel(), [0, 2, 0], atol=1e-4)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_lowers_for_accelerators(as_on_a_gpu):
    def loss(poles, y, B):
        composed = kk.pca_reduce(kk.lift(y, poles, B), 3).scores
        return composed[0].sum() + kk.fit_observer(y, 3)(y).sum()

    y, poles = kk.Signal(np.ones((64, 50), np.uint8), 0.1), -np.ones((2, 40), np.complex64)
    sweep = jax.jit(jax.vmap(jax.value_and_grad(loss), (0, None, None)))
    assert_lowers(sweep.trace(poles, y, np.ones((40, 50))))


def test_a_study_lowers_for_accelerators(as_on_a_gpu):
    def study(key):
        design = kk.design_experiments(key, [(-1, 1)] * 3, [(0, 1)] * 2, 12)
        x = kk.simulate_runs(systems.bloch, *design[:2], 1e-3, 21, sensor_noise=1e-3, key=key).x
        experiments = kk.Experiments(x, design.u, 1e-3, t0=design.order)
        return kk.fit_control_field(experiments, kk.polynomial_basis(1)).interval(design.anchors)

    assert_lowers(jax.jit(jax.vmap(study)).trace(jax.random.split(jax.random.key(0), 2)))


def test_a_calibration_lowers_for_accelerators(as_on_a_gpu):
    def states(y, x, u):
        return kk.fit_state_observer(y, x, u=u)(y, u)

    x = np.ones((100, 2))
    assert_lowers(jax.jit(states).trace(kk.Signal(x, 0.1), x, x))


def test_a_phase_response_lowers_for_accelerators(as_on_a_gpu):
    def waveform(y, u):
        return kk.entraining_waveform(kk.fit_phase_response(y, u, kk.fourier_basis(1)), 1.0)(0.0)

    assert_lowers(jax.jit(waveform).trace(kk.Signal(np.ones(100), 0.1), np.ones(100)))


def assert_lowers(traced):
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "callback" not in text
    # Reduced precision is the default of both.
    assert not [x for x in re.findall(r"stablehlo.dot_general.*", text) if "HIGHEST" not in x]
