import math
import re
import runpy
from pathlib import Path

import pytest
from helpers import encode, relative_error, swinging_spot

import kkljax as kk

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def beside_a_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("demo").mkdir()
    encode(Path("demo/oregonator.mp4"), swinging_spot(200)[0], "libx264", "yuv420p")


def run_page(page):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)), names)
    return names


@pytest.mark.parametrize(
    "page", ["README.md", "docs/observing.md", "docs/sweeps.md", "docs/saving.md"]
)
def test_the_code_on_a_page_runs(page):
    assert len(run_page(page)["states"]) == 200


def test_the_code_on_calibrating_runs():
    names = run_page("docs/calibrating.md")
    assert relative_error(names["states"][150:], names["x"][0, 150:]) < 0.05
    assert names["familiar"]


def test_the_code_on_control_runs():
    names = run_page("docs/control.md")
    assert abs(names["theta"] - names["reference"] - 2 * math.pi * 0.04 / 1.05) < 0.1


def test_the_reference_has_every_name():
    page = (ROOT / "docs/reference.md").read_text()
    assert [name for name in kk.__all__ if f"`{name}`" not in page] == []


def test_the_example_runs(monkeypatch):
    monkeypatch.setattr("sys.argv", ["portrait.py", "demo/oregonator.mp4", "a.png"])
    runpy.run_path(str(ROOT / "examples/portrait.py"))
    assert Path("a.png").stat().st_size > 10_000


def test_the_code_on_identifying_runs(capsys):
    page = (ROOT / "docs/identifying.md").read_text()
    run_page("docs/identifying.md")
    assert re.findall(r"```text\n(.*?)```", page, re.S)[0] in capsys.readouterr().out


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r".*pytest\n", (ROOT / "README.md").read_text())
    assert command in (ROOT / ".ci/run").read_text()
