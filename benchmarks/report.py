"""Clocks and tables."""

import contextlib
import importlib
import os
import statistics
import time
from pathlib import Path

import jax

_TABLES = []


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


@contextlib.contextmanager
def compile_clock():
    """A list of the seconds that JAX spends lowering and compiling."""
    spent = []

    def listen(event, seconds, **_):
        if event.endswith(("backend_compile_duration", "to_mlir_module_duration")):
            spent.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield spent
    jax.monitoring.unregister_event_duration_listener(listen)


def run_part(name):
    """The tables of one benchmark."""
    importlib.import_module(f"benchmarks.{name}").run()
    return _TABLES


def table(title, header, rows):
    _TABLES.append({"title": title, "header": header, "rows": (kept := [])})
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        kept.append(row)
        print(f"| {' | '.join(map(_text, row))} |", flush=True)


def _text(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"


def recording(name):
    """The path of a real recording, or None with a note."""
    path = Path(os.environ.get("KKLJAX_DATA", "."), name)
    if not path.exists():
        print(f"\nSkipped {name}: KKLJAX_DATA does not lead to it.")
        return None
    return path
