"""The flags of the `kkljax` command."""

import argparse
import gc
import importlib.metadata
import re
import sys
from collections.abc import Sequence
from pathlib import Path

# JAX takes a second to import, which --help and a bad flag must not wait for.
lazy from kkljax import commands


def main(argv: Sequence[str] | None = None, *, cache: bool = False) -> int:
    """Run the command line, and return its exit status. `cache` keeps compiled code on disk."""
    arguments = _parser().parse_args(argv)
    try:
        if cache:
            commands.keep_compiled_code()
        getattr(commands, arguments.command)(arguments)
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
    status = main(cache=True)
    gc.freeze()
    sys.exit(status)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kkljax", description="States from video, without a model.")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("kkljax"))
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    about = "turn a video into states"
    observe = choices.add_parser("observe", help=about, description=about)
    add = observe.add_argument
    add("video", type=Path, metavar="VIDEO", help="a video, a TIFF stack or a folder of images")
    add(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="gets the states, the phase and plots",
    )
    add("--roi", type=_roi, metavar="X,Y,W,H", help="a region, in pixels from the top left")
    add("--start", type=float, metavar="S", help="the first time to read, in seconds of the file")
    add("--stop", type=float, metavar="S", help="the time to stop before")
    add("--fps", type=float, help="the true frame rate of a stack or a slowed clip")
    add("--save", type=Path, metavar="FILE", help="save the observer, as .npz")
    add = observe.add_mutually_exclusive_group().add_argument
    add("--observer", type=Path, metavar="FILE", help="apply a saved observer instead of fitting")
    add("--components", type=int, metavar="K", help="how many states (default: from the data)")

    about = "film a simulated chemical oscillator and recover its cycle"
    demo = choices.add_parser("demo", help=about, description=about)
    demo.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")
    return parser


def _roi(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r" *-?\d+( *, *-?\d+){3} *", text):
        raise argparse.ArgumentTypeError(f"give four whole numbers, X,Y,W,H, not {text!r}")
    return tuple(map(int, text.split(",")))
