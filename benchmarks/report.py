"""Clocks and tables."""

import os
import statistics
import time
from pathlib import Path

import jax


def once(function):
    """Seconds for one call, waiting for JAX to finish."""
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def steady(function, seconds=1.0):
    """The median seconds of a warm call."""
    time.sleep(0.3)  # the threads of whatever ran before spin for a while
    count = max(3, int(seconds / min(once(function), once(function))))
    return statistics.median(once(function) for _ in range(count))


def table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def recording(name):
    """The path of a real recording, or None with a note."""
    path = Path(os.environ.get("KKLJAX_DATA", "."), name)
    if not path.exists():
        print(f"\nSkipped {name}: KKLJAX_DATA does not lead to it.")
        return None
    return path
