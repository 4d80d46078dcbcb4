"""The `kkljax` command."""

import argparse
import gc
import importlib.metadata
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kkljax.memory import capacity
from kkljax.observe.fit import fit_with_states
from kkljax.outputs import staged, write_states
from kkljax.video.read import open_video
lazy from kkljax import plots
lazy from kkljax.demo import FILES, run_demo

_FILES = ["states.csv", "portrait.png", "time_courses.png", "variance.png", "pixels.png"]

# Frames held in memory are decoded once, not three times. With more, the command would pass 2 GiB.
_MOST_LOADED = 1.15 * 2**30


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
    except (ValueError, OSError) as error:
        print(f"kkljax: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("kkljax: interrupted", file=sys.stderr)
        return 130
    return 0


def run() -> None:
    """Run the command as a process."""
    # It makes little garbage, and searching for it takes a tenth of its time, mostly at exit.
    gc.disable()
    status = main()
    gc.freeze()
    sys.exit(status)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kkljax", description="States from video, without a model.")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("kkljax"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    about = "turn a video into states"
    observe = commands.add_parser("observe", help=about, description=about)
    observe.set_defaults(run=_observe)
    add = observe.add_argument
    add("video", type=Path, metavar="VIDEO", help="a video file or a TIFF stack")
    add("--out", type=Path, required=True, metavar="DIR", help=f"gets {', '.join(_FILES)}")
    add("--roi", type=_roi, metavar="X,Y,W,H", help="a region, in pixels from the top left")
    add("--start", type=float, metavar="S", help="the first time to read, in seconds of the file")
    add("--stop", type=float, metavar="S", help="the time to stop before")
    add("--fps", type=float, help="the true frame rate of a stack or a slowed clip")
    add("--components", type=int, metavar="K", help="how many states (default: from the data)")

    about = "film a simulated chemical oscillator and recover its cycle"
    demo = commands.add_parser("demo", help=about, description=about)
    demo.set_defaults(run=_demo)
    demo.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")
    return parser


def _roi(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r" *-?\d+( *, *-?\d+){3} *", text):
        raise argparse.ArgumentTypeError(f"give four whole numbers, X,Y,W,H, not {text!r}")
    return tuple(map(int, text.split(",")))


def _observe(arguments: argparse.Namespace) -> None:
    with staged(arguments.out, _FILES) as folder:
        _say(f"Reading {arguments.video}")
        options = {name: getattr(arguments, name) for name in ("roi", "start", "stop", "fps")}
        video = open_video(arguments.video, **options, progress=sys.stderr.isatty())
        y = video.load() if video.nbytes < min(_MOST_LOADED, capacity() / 4) else video
        _say(
            f"Fitting an observer to {video.expected:,} frames" + ", in three passes" * (y is video)
        )
        observer, fitted = fit_with_states(y, arguments.components)
        states, times, burn_in = np.asarray(fitted), np.asarray(y.times), float(observer.burn_in)
        _say("Drawing")
        write_states(folder / "states.csv", states, times, burn_in)
        figures = (
            (plots.portrait if states.shape[1] > 1 else plots.time_courses)(states, times, burn_in),
            plots.time_courses(states, times, burn_in),
            plots.variance_spectrum(observer),
            plots.pixel_maps(observer),
        )
        for name, figure in zip(_FILES[1:], figures, strict=True):
            figure.savefig(folder / name)
    height, width = video.frame_shape[:2]
    print(f"{len(y):,} frames of {width} x {height}, from {times[0]:.4g} to {times[-1]:.4g} s")
    share = np.asarray(observer.variance_ratio).sum()
    print(f"{states.shape[1]} components hold {share:.1%} of the filters' variance")
    print(f"Burn-in: {burn_in:.3g} s ({np.sum(times - times[0] < burn_in):,} frames)")
    print(f"Wrote {', '.join(_FILES)} to {arguments.out}")


def _demo(arguments: argparse.Namespace) -> None:
    with staged(arguments.out, FILES) as folder:
        _say("Simulating, filming and observing an Oregonator")
        summary = run_demo(folder)
    print(f"{summary}\nWrote {', '.join(FILES)} to {arguments.out}")


def _say(step: str) -> None:
    print(f"{step} ...", file=sys.stderr, flush=True)
