import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import held_out_r2

EXAMPLES = Path(__file__).parent.parent / "examples"

CHECKS = {
    "linear": lambda names: names["x"].shape == (1, 3, 11, 2),
    "bloch": lambda names: str(names["model"]).startswith("x1' = -1.4 x2 + 0.6 x3 u1\n"),
    "phase": lambda names: (np.diff(names["spread"][1]) < 0).all(),
    "neuron": lambda names: np.allclose(names["fit"]([[-20]]), 0.5, atol=0.01),
    "from_model": lambda names: np.std(names["states"][350:] - names["x"][0, 350:]) < 0.3,
    "lock": lambda names: np.abs(names["lag"][-200:]).mean() < 0.1 and Path("lock.gif").exists(),
    "hold": lambda names: abs(names["x"][-50:, 0] - 0.6).max() < 0.05 and Path("hold.gif").exists(),
    "manifold": lambda names: all(
        held_out_r2(points[::-1], names["x"][::-1], 0, 0.9).min() > 0.9
        for points in names["coordinates"].values()
    ),
}


@pytest.mark.parametrize("name", CHECKS)
def test_an_example_gives_its_figure(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CHECKS[name](runpy.run_path(str(EXAMPLES / f"{name}.py")))
    assert Path(f"{name}.png").stat().st_size > 10_000
