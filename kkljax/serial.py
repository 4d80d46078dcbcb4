"""Rules for vmap where batching would cost time: arrays that leave the cache, and branches."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax

# Below this many values for each draw, batching spares more overhead than it costs.
_SMALL = 2**15


def on_cpu() -> bool:
    """Whether kernels are traced for a CPU, where loops are cheap and the cache is what counts."""
    return jax.default_backend() == "cpu"


def one_at_a_time(kernel: Callable[..., Any], size: float = math.inf) -> Callable[..., Any]:
    """`kernel`, which vmap on a CPU runs draw by draw unless its arrays' `size` is small."""
    if size < _SMALL or not on_cpu():
        return kernel
    looped = jax.custom_jvp(jax.custom_batching.sequential_vmap(kernel))
    # custom_vmap has no reverse derivative of its own.
    looped.defjvp(functools.partial(jax.jvp, kernel))
    return looped


@jax.custom_batching.custom_vmap
def any_draw(flag: jax.Array) -> jax.Array:
    """`flag`, or under vmap whether any draw has it. A cond on that still skips a branch."""
    return flag


@any_draw.def_vmap
def _over_draws(size: int, batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return any_draw(flags.any()), False
