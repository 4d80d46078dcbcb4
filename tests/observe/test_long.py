"""Videos that stay in their file, and recordings that are filtered in pieces."""

import jax
import numpy as np
import pytest
from helpers import encode, held_out_r2, relative_error, swinging_spot

import kkljax as kk
from kkljax import cli, commands

FRAMES, TRUTH = swinging_spot(300)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("long") / "spot.mkv", FRAMES)


@pytest.mark.parametrize("given", [False, True], ids=["default", "poles and B"])
def test_a_lazy_video_gives_the_states_of_a_loaded_one(path, rng, given):
    bank = {"poles": -rng.uniform(2, 20, 12), "B": rng.normal(size=(12, FRAMES[0].size))}
    bank = bank if given else {}
    lazy, loaded = kk.open_video(path), kk.read_video(path)
    observer, truth = kk.fit_observer(lazy, 3, **bank), kk.fit_observer(loaded, 3, **bank)(loaded)
    assert observer.frame_shape == (24, 32, 3)
    for y in lazy, loaded:
        assert relative_error(observer(y), np.asarray(truth)) < 1e-3


def test_lazy_and_loaded_recordings_mix(path):
    parts = [kk.open_video(path, stop=5), kk.read_video(path, start=5.5)]
    states = kk.fit_observer(parts, 6)(kk.open_video(path))
    assert held_out_r2(states, TRUTH, 60).min() > 0.99


def test_the_command_reads_a_large_video_in_passes(path, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(commands, "_MOST_LOADED", 0)
    monkeypatch.setattr("kkljax.stream.Stream.load", None)
    assert cli.main(["observe", str(path), "--out", str(tmp_path), "--components=3"]) == 0
    assert "three passes" in capsys.readouterr().err
    table = np.loadtxt(tmp_path / "states.csv", delimiter=",", skiprows=1)
    y = kk.Signal(FRAMES, 0.04)
    assert relative_error(table[:, 1:4], np.asarray(kk.fit_observer(y, 3)(y))) < 1e-3


def test_a_file_that_changes_is_refused(tmp_path):
    video = kk.open_video(encode(tmp_path / "a.mkv", FRAMES[:50]))
    assert len(video) == 50
    encode(tmp_path / "a.mkv", FRAMES[:40])
    with pytest.raises(OSError, match="changed between two passes"):
        list(video)


def test_a_file_is_not_read_under_a_trace(path):
    with pytest.raises(TypeError, match="compare_poles"):
        kk.sweep(lambda p: kk.fit_observer(kk.open_video(path), 2, poles=p), -np.ones((2, 4)))


def test_pieces_give_the_states_of_single_steps(rng):
    times = np.cumsum(rng.uniform(0.03, 0.05, 30_001))
    truth = np.c_[np.sin(3 * times), np.cos(3 * times)]
    values = truth[:, :1] * rng.normal(size=40) + 0.1 * rng.normal(size=(len(times), 40))
    y = kk.Signal.from_times(values.astype(np.float32), times)
    observer = kk.fit_observer(y, 4)
    assert observer.bank.pieces(np.empty((len(y), 32)))[0] > 1
    first = observer.init(y.values[0])
    stepped = jax.lax.scan(lambda s, x: observer.step(s, *x), first, (y.values[1:], y.dt))[1]
    assert relative_error(observer(y)[1:], np.asarray(stepped)) < 1e-4
    assert held_out_r2(observer(y), truth, 200).min() > 0.99
