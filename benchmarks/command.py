"""The whole command against scripts, each in a new process, so with imports and compiling."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.machine import gibibytes
from benchmarks.report import recording, table

UNCACHED = {"JAX_ENABLE_COMPILATION_CACHE": "false"}


def run():
    if not (video := recording("video/pendulum_red_apple.mp4")):
        return
    script = Path(__file__).with_name("script_pca.py")
    with tempfile.TemporaryDirectory() as out:
        command = ["-m", "kkljax", "observe", video, "--out", out, "--components", "16"]
        jobs = {
            "kkljax observe": (command, UNCACHED),
            "A second run": (command, {"JAX_COMPILATION_CACHE_DIR": out}),
            "Decode, then randomized PCA": ([script, video, "16"], {}),
            "Decode alone": ([script, video], {}),
            "kkljax --help": (["-m", "kkljax", "--help"], {}),
        }
        # The first run of each warms the disk cache and the machine's memory.
        runs = {name: [measure(*job) for _ in range(4)][1:] for name, job in jobs.items()}
    seconds = {name: statistics.median(s for s, _ in results) for name, results in runs.items()}
    rows = [(n, s, s / seconds["kkljax observe"], runs[n][-1][1]) for n, s in seconds.items()]
    table("The command on the pendulum video", ["", "s", "times kkljax", "peak GiB"], rows)


def measure(arguments, settings):
    """Seconds and peak GiB of one Python process."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=quiet, stderr=quiet, env=os.environ | settings
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return time.perf_counter() - start, gibibytes(usage)
