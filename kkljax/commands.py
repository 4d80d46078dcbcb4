"""What the `kkljax` command does, once its flags are parsed."""

import argparse
import contextlib
import functools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs

from kkljax.memory import capacity
from kkljax.observe.fit import fit_with_states
from kkljax.observe.observer import Observer
from kkljax.observe.records import Record, require_frames
from kkljax.observe.scene import Scene, read_scene
from kkljax.outputs import PHASE_HEADER, staged, write_phase, write_states
from kkljax.rhythm.fit import Fitted, phase_of, split_at_gaps
from kkljax.stream import Stream
from kkljax.video.read import open_video
lazy from kkljax import plots
lazy from kkljax.demo import FILES, run_demo
lazy from kkljax.storage.archive import load, save

_PICTURES = ["portrait.png", "time_courses.png", "variance.png", "pixels.png"]
_FILES = ["states.csv", *_PICTURES, "phase.csv"]

# Frames held in memory are decoded once, not three times. With more, the command would pass 2 GiB.
_MOST_LOADED = 1.15 * 2**30


def keep_compiled_code() -> None:
    """Have JAX keep what it compiles for the next run, unless it has been told where to."""
    if jax.config.jax_compilation_cache_dir is None:
        folder = platformdirs.user_cache_path("kkljax")
        home = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        if home.is_dir() and os.access(home, os.W_OK | os.X_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def observe(arguments: argparse.Namespace) -> None:
    """Write the states of a video, their pictures and, if it has a rhythm, its phase."""
    saved, out = arguments.observer and _saved_observer(arguments.observer), arguments.out
    taken = {path.resolve() for path in (arguments.video, *(out / name for name in _FILES))}
    if (kept := arguments.save) and kept.resolve() in taken:
        raise ValueError(f"--save would overwrite {kept}. Give another name, such as observer.npz.")
    shelf = staged(kept.parent, [kept.name]) if kept else contextlib.nullcontext(out)
    with shelf as beside, staged(out, _FILES) as folder, ThreadPoolExecutor(1) as pool:
        y = _read(arguments)
        searches: list[Callable[[], Fitted | None]] = []

        def begin_search(scene: Scene) -> None:
            # It compiles while the observer does, unless the video leaves no memory to spare.
            search = functools.partial(_rhythm, scene)
            searches.append(search if isinstance(y, Stream) else pool.submit(search).result)

        states: Any
        if saved:
            _say(f"Applying {arguments.observer}")
            observer, states = saved, saved(y)
            begin_search(read_scene([y]))
        else:
            _say("Fitting an observer" + ", in three passes" * isinstance(y, Stream))
            observer, states = fit_with_states(y, arguments.components, also=begin_search)
        _say("Drawing")
        rhythm = _write(folder, observer, np.asarray(states), np.asarray(y.times), searches[0])
        if kept:
            save(beside / kept.name, observer)
    if not rhythm:
        _drop_earlier_phase(out / _FILES[-1])
    _summarise(y, observer, rhythm, " in the fitted video" * bool(saved))
    print(f"Wrote {', '.join(_FILES if rhythm else _FILES[:-1])} to {out}")
    if kept:
        print(f"Saved the observer as {kept}")


def demo(arguments: argparse.Namespace) -> None:
    """Write the demo's video, states and figure."""
    with staged(arguments.out, FILES) as folder:
        _say("Simulating, filming and observing an Oregonator")
        summary = run_demo(folder)
    print(f"{summary}\nWrote {', '.join(FILES)} to {arguments.out}")


def _saved_observer(path: Path) -> Observer:
    observer = load(path)
    if not isinstance(observer, Observer) or observer.frame_shape is None:
        raise ValueError(
            f"{path} holds no observer of a video. Save one with --save, or from fit_observer."
        )
    return observer


def _read(arguments: argparse.Namespace) -> Record:
    _say(f"Reading {arguments.video}")
    options = {name: getattr(arguments, name) for name in ("roi", "start", "stop", "fps")}
    video = open_video(arguments.video, **options, progress=sys.stderr.isatty())
    require_frames([video])
    return video.load() if video.nbytes < min(_MOST_LOADED, capacity() / 4) else video


def _rhythm(scene: Scene) -> Fitted | None:
    fitted = phase_of(split_at_gaps(scene))
    return None if int(fitted.phase.status) else fitted


def _write(
    folder: Path, observer: Observer, states: np.ndarray, times: np.ndarray, search: Callable
) -> Fitted | None:
    """Write the files, those that need the rhythm last, and return that."""
    table, loop, courses, variance, pixels, phases = (folder / name for name in _FILES)
    burn_in = float(observer.burn_in)
    write_states(table, states, times, burn_in)
    plots.time_courses(states, times, burn_in).savefig(courses)
    plots.variance_spectrum(observer).savefig(variance)
    plots.pixel_maps(observer).savefig(pixels)
    if rhythm := search():
        course = np.asarray(rhythm.theta), np.asarray(rhythm.amplitude), times
        write_phase(phases, *course, float(rhythm.phase.burn_in))
        plots.phase_portrait(*course, rhythm.phase.burn_in).savefig(loop)
    else:
        draw = plots.portrait if states.shape[1] > 1 else plots.time_courses
        draw(states, times, burn_in).savefig(loop)
    return rhythm


def _summarise(y: Any, observer: Observer, rhythm: Fitted | None, where: str) -> None:
    (height, width, _), times, burn_in = y.frame_shape, y.times, float(observer.burn_in)
    print(f"{len(y):,} frames of {width} x {height}, from {times[0]:.4g} to {times[-1]:.4g} s")
    shares = np.asarray(observer.variance_ratio)
    print(f"{len(shares)} components hold {shares.sum():.1%} of the filters' variance{where}")
    print(f"Burn-in: {burn_in:.3g} s ({np.sum(times - times[0] < burn_in):,} frames)")
    if times[-1] - times[0] < burn_in:
        print("The video is shorter than the burn-in, so none of its states has settled")
    period = rhythm and float(rhythm.phase.period)
    print(f"Period: {period:.5g} s ({1 / period:.5g} Hz)" if period else "No rhythm found")


def _drop_earlier_phase(path: Path) -> None:
    """The phase of another video must not lie beside these states."""
    if path.is_file():
        with path.open("rb") as file:
            ours = file.readline(100).strip() == PHASE_HEADER.encode()
        if ours:
            path.unlink()


def _say(step: str) -> None:
    print(f"{step} ...", file=sys.stderr, flush=True)
