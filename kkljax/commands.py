"""What the `kkljax` command does, once its flags are parsed."""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs

from kkljax.memory import capacity
from kkljax.observe.fit import fit_with_states
from kkljax.observe.observer import Observer
from kkljax.observe.records import FEWEST_FRAMES
from kkljax.observe.scene import read_scene
from kkljax.outputs import PHASE_HEADER, staged, write_phase, write_states
from kkljax.rhythm.fit import phase_of, split_at_gaps
from kkljax.video.read import open_video
lazy from kkljax import plots
lazy from kkljax.demo import FILES, run_demo
lazy from kkljax.storage.archive import load, save

_PICTURES = ["portrait.png", "time_courses.png", "variance.png", "pixels.png"]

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
    saved = arguments.observer and _saved_observer(arguments.observer)
    names = ["states.csv", *_PICTURES, "phase.csv"]
    kept = arguments.save or arguments.out / names[0]
    if arguments.save and kept.resolve() in {
        path.resolve() for path in (arguments.video, *(arguments.out / name for name in names))
    }:
        raise ValueError(f"--save would overwrite {kept}. Give another name, such as observer.npz.")
    with staged(kept.parent, [kept.name]) as shelf, staged(arguments.out, names) as folder:
        _say(f"Reading {arguments.video}")
        options = {name: getattr(arguments, name) for name in ("roi", "start", "stop", "fps")}
        video = open_video(arguments.video, **options, progress=sys.stderr.isatty())
        y = video.load() if video.nbytes < min(_MOST_LOADED, capacity() / 4) else video
        with ThreadPoolExecutor(1) as pool:
            searches = []
            if saved:
                _say(f"Applying {arguments.observer} to {video.expected:,} frames")
                observer, states = saved, np.asarray(saved(y))
                searches.append(pool.submit(_rhythm, y, None))
            else:
                _say(
                    f"Fitting an observer to {video.expected:,} frames"
                    + ", in three passes" * (y is video)
                )
                observer, fitted = fit_with_states(
                    y,
                    arguments.components,
                    # The search for a rhythm compiles while the observer does.
                    also=lambda scene: searches.append(pool.submit(_rhythm, y, scene)),
                )
                states = np.asarray(fitted)
            times, burn_in = np.asarray(y.times), float(observer.burn_in)
            _say("Drawing")
            write_states(folder / "states.csv", states, times, burn_in)
            plots.time_courses(states, times, burn_in).savefig(folder / _PICTURES[1])
            plots.variance_spectrum(observer).savefig(folder / _PICTURES[2])
            plots.pixel_maps(observer).savefig(folder / _PICTURES[3])
            rhythm = searches[0].result()
        if rhythm:
            course = np.asarray(rhythm.theta), np.asarray(rhythm.amplitude), times
            write_phase(folder / "phase.csv", *course, float(rhythm.phase.burn_in))
            portrait = plots.phase_portrait(*course, rhythm.phase.burn_in)
        else:
            draw = plots.portrait if states.shape[1] > 1 else plots.time_courses
            portrait = draw(states, times, burn_in)
        portrait.savefig(folder / _PICTURES[0])
        if arguments.save:
            save(shelf / kept.name, observer)
    if not rhythm:
        _drop_earlier_phase(arguments.out / names.pop())
    height, width = video.frame_shape[:2]
    print(f"{len(y):,} frames of {width} x {height}, from {times[0]:.4g} to {times[-1]:.4g} s")
    where = " in the fitted video" * bool(saved)
    share = np.asarray(observer.variance_ratio).sum()
    print(f"{states.shape[1]} components hold {share:.1%} of the filters' variance{where}")
    print(f"Burn-in: {burn_in:.3g} s ({np.sum(times - times[0] < burn_in):,} frames)")
    if times[-1] - times[0] < burn_in:
        print("The video is shorter than the burn-in, so none of its states has settled")
    period = rhythm and float(rhythm.phase.period)
    print(f"Period: {period:.5g} s ({1 / period:.5g} Hz)" if period else "No rhythm found")
    print(f"Wrote {', '.join(names)} to {arguments.out}")
    if arguments.save:
        print(f"Saved the observer as {arguments.save}")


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


def _rhythm(y: Any, scene: Any) -> Any:
    if len(y) < FEWEST_FRAMES:
        return None
    fitted = phase_of(split_at_gaps(scene or read_scene([y])))
    return None if int(fitted.phase.status) else fitted


def _drop_earlier_phase(path: Path) -> None:
    """The phase of another video must not lie beside these states."""
    if path.is_file():
        with path.open("rb") as file:
            ours = file.readline(100).strip() == PHASE_HEADER.encode()
        if ours:
            path.unlink()


def _say(step: str) -> None:
    print(f"{step} ...", file=sys.stderr, flush=True)
