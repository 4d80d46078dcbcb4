"""Compile the stages of a sweep, and hand its draws to the devices."""

import collections
import itertools
import math
import os
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from kkljax.batching.bits import from_bits, to_bits
from kkljax.batching.stages import Stage, fingerprint, split
from kkljax.memory import capacity, require_room

_RUNNERS: collections.OrderedDict[Hashable, Runner] = collections.OrderedDict()


def runner_for(program: Any) -> Runner:
    """The runner of a closed jaxpr. Those of the last 32 programs are kept."""
    key = fingerprint(program.jaxpr)
    runner = _RUNNERS[key] = _RUNNERS.pop(key) if key in _RUNNERS else Runner(program)
    if len(_RUNNERS) > 32:
        _RUNNERS.popitem(last=False)
    return runner


def width_for(each: Stage, count: int, device: Any) -> int:
    """How many draws go through vmap together: a power of two, so that few sizes are compiled."""
    if any(step.equation.effects for step in each.steps):
        return 1  # the draws that fill up a group would have them too
    # A CPU is quickest while its arrays stay in the cache. An accelerator wants to be full.
    room, most = (2**18, 256) if device.platform == "cpu" else (capacity(device) / 32, 2**14)
    fits = 2 ** int(math.log2(max(room / each.largest, 1)))
    return min(fits, most, 2 ** max(count - 1, 0).bit_length())


class Runner:
    """A program in stages. It holds none of the values that the program closes over."""

    def __init__(self, program: Any) -> None:
        shared, self.each = split(program)
        self.shared = jax.jit(lambda *consts: shared(*consts))
        require_room(shared.largest, "The work that the draws share", "Make it smaller")
        self.draw = [x.aval for x in program.jaxpr.invars]
        self.compiled: dict[Hashable, tuple[Any, int]] = {}

    def fill(
        self,
        results: list[np.ndarray],
        consts: list[Any],
        rows: list[np.ndarray],
        devices: list[Any],
        progress: bool | None,
    ) -> None:
        """Compute a row of `results` from each of `rows`. Threads take draws as they come free."""
        count, on_cpu = len(rows[0]), devices[0].platform == "cpu"
        # One draw cannot keep all cores busy, and a second thread hides an accelerator's transfers.
        threads = max((os.cpu_count() or 1) // len(devices), 1) if on_cpu else 2
        width = width_for(self.each, -(-count // (len(devices) * threads)), devices[0])
        # A call loops over several groups, since on a CPU it must first fault in its memory.
        group_size = width * sum(x[:1].nbytes for x in [*rows, *results])
        depth = int(np.clip(2**23 // (group_size + 1), 1, 32)) if on_cpu else 1
        types = [jax.eval_shape(to_bits, x).dtype for x in self.draw]

        def take(start: int) -> list[np.ndarray]:
            index = np.minimum(start + np.arange(depth * width), count - 1).reshape(depth, width)
            return [x[index].astype(t, copy=False) for x, t in zip(rows, types, strict=True)]

        shared, workers = self.shared(*consts), []
        for device in devices[: -(-count // width)]:
            known = jax.device_put(shared, device)
            if (width, device) not in self.compiled:
                self.compiled[width, device] = self._compile(known, jax.device_put(take(0), device))
            compiled, size = self.compiled[width, device]
            require_room(size, "One step of the sweep", "Make each draw smaller", device)
            fit = capacity(device) / (len(devices) if on_cpu else 1) // (4 * size + 1)
            workers += [(compiled, known)] * int(np.clip(fit, 1, threads))

        jobs, wide = _jobs(count, width, depth, len(workers)), jnp.result_type(float) == np.float64

        def work(compiled: Any, known: list[Any]) -> None:
            with jax.enable_x64(wide):
                for start, groups in iter(jobs.popleft, None):
                    parts = jax.device_get(compiled(known, take(start), np.int32(groups)))
                    done = min(groups * width, count - start)
                    for result, part in zip(results, parts, strict=True):
                        result[start : start + done] = part[:done]
                    bar.update(done)

        hidden = None if progress is None else not progress
        bar = tqdm(desc="Sweeping", total=count, unit="draw", leave=False, disable=hidden)
        with bar, ThreadPoolExecutor(len(workers)) as pool:
            try:
                for job in [pool.submit(work, *worker) for worker in workers]:
                    job.result()
            finally:
                jobs.extendleft([None] * len(workers))  # after an error or an interrupt

    def _compile(self, known: list[Any], rows: list[Any]) -> tuple[Any, int]:
        """The loop over groups of `rows`, and its bytes."""
        depth, width = rows[0].shape[:2]

        def one(known: list[Any], draw: list[Any]) -> list[Any]:
            results = self.each(*known, *map(from_bits, draw, self.draw, strict=True))
            return [jnp.asarray(to_bits(x)) for x in results]

        @jax.jit
        def group(known: list[Any], rows: list[Any], index: Any) -> list[Any]:
            if width == 1:  # without vmap, a cond takes one branch
                return [x[None] for x in one(known, [x[index, 0] for x in rows])]
            return jax.vmap(one, (None, 0))(known, [x[index] for x in rows])

        def loop(known: list[Any], rows: list[Any], groups: Any) -> list[Any]:
            def add(index: Any, results: list[Any]) -> list[Any]:
                parts = zip(results, group(known, rows, index), strict=True)
                return [jax.lax.dynamic_update_slice_in_dim(*x, index * width, 0) for x in parts]

            shapes = group.eval_shape(known, rows, groups)
            empty = [jnp.zeros((depth * width, *x.shape[1:]), x.dtype) for x in shapes]
            return jax.lax.fori_loop(np.int32(0), groups, add, empty)

        compiled = jax.jit(loop, keep_unused=True).lower(known, rows, np.int32(1)).compile()
        used: Any = compiled.memory_analysis()
        return compiled, used.temp_size_in_bytes + used.output_size_in_bytes


def _jobs(count: int, width: int, depth: int, workers: int) -> collections.deque:
    """Each call's first draw and number of groups, then a None for each worker.

    The calls are as few as the workers can share evenly.
    """
    n_groups = -(-count // width)
    n_calls = min(-(-n_groups // (depth * workers)) * workers, n_groups)
    edges = [n_groups * index // n_calls for index in range(n_calls + 1)]
    jobs = [(first * width, last - first) for first, last in itertools.pairwise(edges)]
    return collections.deque([*jobs, *[None] * workers])
