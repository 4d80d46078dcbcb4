"""The hardware: what it is, what it can do at best, and how much of its memory a job took."""

import functools
import importlib.metadata
import multiprocessing
import os
import platform
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import cpuinfo
import jax
import jax.numpy as jnp

from benchmarks.report import steady
from kkljax.linalg import matmul
from kkljax.memory import capacity


def processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def isolated(function, *arguments):
    """Call it in a new process, where nothing is compiled and the peak memory is its own."""
    with processes(1) as pool:
        return pool.submit(function, *arguments).result()


def gibibytes(usage):
    return usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


def peak():
    """The most GiB that this process has held on the host and on its devices."""
    stats = [device.memory_stats() or {} for device in jax.local_devices()]
    held = sum(each.get("peak_bytes_in_use", 0) for each in stats)
    return gibibytes(resource.getrusage(resource.RUSAGE_SELF)) + held / 2**30


def describe():
    cpu, libraries = (
        cpuinfo.get_cpu_info(),
        ["jax", "numpy", "scipy", "scikit-learn", "pysindy", "reservoirpy"],
    )
    return {
        "Processor": f"{cpu.get('brand_raw')}, family {cpu.get('family')}",
        "Cores": os.cpu_count(),
        "Memory, GiB": capacity() / 2**30,
        "JAX devices": f"{jax.local_device_count()} x {jax.devices()[0].device_kind}",
        "Float32 products, GFLOP/s": flop_rate() / 1e9,
        "Reading memory, GB/s": read_rate(2**29) / 1e9,
        "Python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in libraries},
    }


def flop_rate():
    a = jnp.ones((2048, 2048))
    return 2 * 2048**3 / steady(functools.partial(jax.jit(matmul), a, a))


def read_rate(size):
    """Bytes a second through an array of this size, which may fit in a cache."""
    a, turns = jnp.ones((size // 4096, 1024)), max(1, 2**28 // size)
    loop = jax.jit(lambda a, x: jax.lax.fori_loop(0, turns, lambda _, x: x - (a @ x)[:1].sum(), x))
    return turns * a.nbytes / steady(functools.partial(loop, a, jnp.zeros(1024)))


def floor(flops, size, passes):
    """Seconds for this arithmetic or for these passes over `size` bytes, whichever is longer."""
    return max(flops / flop_rate(), passes * size / read_rate(size))
