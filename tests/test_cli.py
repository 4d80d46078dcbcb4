import os
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import encode, swinging_spot
from matplotlib.image import imread

import kkljax as kk
from kkljax import plots
from kkljax.cli import main


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("in") / "my $clip$.mkv", swinging_spot(200)[0])


def test_writes_what_python_gives(video, tmp_path):
    out = tmp_path / "new/folder"
    command = [sys.executable, "-m", "kkljax", "observe", video, "--out", out]
    cached = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "new/cache")}
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=cached)
    assert abs(float(re.findall(r"Period: (\S+) s", done.stdout)[0]) - 1) < 1e-3
    assert list(tmp_path.glob("new/cache/kkljax/*")) or sys.platform != "linux"
    phase = np.genfromtxt(out / "phase.csv", delimiter=",", names=True)
    assert np.std((phase["phase"] - 2 * np.pi * phase["time"])[phase["burn_in"] == 0]) < 0.02
    assert "200 frames of 32 x 24" in done.stdout and "Fitting" in done.stderr
    observer = kk.fit_observer(y := kk.read_video(video))
    table = np.genfromtxt(out / "states.csv", delimiter=",", names=True)
    states = np.column_stack([table[name] for name in table.dtype.names[1:-1]])
    np.testing.assert_allclose(states, observer(y), atol=1e-4)
    np.testing.assert_allclose(table["time"], y.times)
    np.testing.assert_array_equal(table["burn_in"], y.times < observer.burn_in)
    assert len(pictures := list(out.glob("*.png"))) == 4
    assert all(imread(path)[..., :3].std() > 0.02 for path in pictures)
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


def test_options(video, tmp_path, capsys):
    options = ["--roi=4,6,20,10", "--start=1", "--stop=7", "--fps=1000", "--components=2"]
    assert main(["observe", str(video), "--out", str(tmp_path), *options]) == 0
    assert "150 frames of 20 x 10" in capsys.readouterr().out
    table = np.loadtxt(tmp_path / "states.csv", delimiter=",", skiprows=1)
    assert table.shape == (150, 4)
    np.testing.assert_allclose(table[:, 0], np.arange(25, 175) / 1000)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--roi", "30,0,9,9"], "outside the frame"), (["--stop", "0.2"], "Too few frames")],
)
def test_a_refusal_writes_nothing(video, tmp_path, capsys, options, message):
    assert main(["observe", str(video), "--out", str(tmp_path / "out"), *options]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_late_failure_keeps_earlier_results(video, tmp_path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(plots, "pixel_maps", fail)
    (tmp_path / "states.csv").write_text("earlier")
    assert main(["observe", str(video), "--out", str(tmp_path)]) == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_unusable_folder_is_refused_first(video, tmp_path, capsys):
    (tmp_path / "portrait.png").mkdir()
    for out, message in (video, "is a file"), (tmp_path, "is a folder"):
        assert main(["observe", str(video), "--out", str(out)]) == 1
        error = capsys.readouterr().err
        assert message in error and "Reading" not in error


def test_a_saved_observer_serves_another_video(video, tmp_path, capsys):
    saved, out = str(tmp_path / "observer.npz"), ["--out", str(tmp_path)]
    assert main(["observe", str(video), *out, "--save", str(video)]) == 1
    assert "overwrite" in capsys.readouterr().err
    assert main(["observe", str(video), *out, "--save", saved]) == 0
    assert (tmp_path / "phase.csv").exists()
    wandering = swinging_spot(200)[0][np.random.default_rng(0).permutation(200)]
    other = encode(tmp_path / "other.mkv", wandering)
    assert main(["observe", str(other), *out, "--observer", saved]) == 0
    assert "No rhythm" in capsys.readouterr().out and not (tmp_path / "phase.csv").exists()
    table = np.loadtxt(tmp_path / "states.csv", delimiter=",", skiprows=1)
    expected = kk.fit_observer(kk.read_video(video))(kk.read_video(other))
    np.testing.assert_allclose(table[:, 1:-1], expected, atol=1e-4)
    assert main(["observe", str(other), *out, "--observer", saved, "--roi=0,0,9,9"]) == 1
    assert "same frame size" in capsys.readouterr().err


def test_help_needs_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "kkljax", "observe", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--observer" in done.stdout and not re.search(r"\| +(jax|numpy)\n", done.stderr)


def test_demo(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    summary = capsys.readouterr().out
    assert "simulated" in summary
    x1, x2, x3 = map(float, re.findall(r"-?\d\.\d{3}", summary))
    assert x1 > 0.75 and x2 > 0.95 and x3 > 0.95  # x1 is a spike, which compression blurs
    assert len(kk.read_video(tmp_path / "oregonator.mp4")) == 1500
    assert imread(tmp_path / "oregonator.png").std() > 0.02
