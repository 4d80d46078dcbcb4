"""Factorisations that a CPU takes one matrix at a time, even in a stack or under vmap.

jax 0.10 shares a stack among its pool of threads and waits for them from inside that pool. With few
cores, two such calls in one program can then wait for ever.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from kkljax.serial import one_at_a_time


def _serial(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arrays: Any, **options: Any) -> Any:
        kernel = one_at_a_time(lambda *matrices: function(*matrices, **options))
        for _ in range(arrays[0].ndim - 2):
            kernel = jax.vmap(kernel)
        return kernel(*arrays)

    return call


cholesky = _serial(functools.partial(jnp.linalg.cholesky, symmetrize_input=False))
eigh = _serial(jnp.linalg.eigh)
lstsq = _serial(lambda a, b: jnp.linalg.lstsq(a, b)[0])
qr = _serial(jnp.linalg.qr)
solve = _serial(jnp.linalg.solve)
solve_triangular = _serial(jax.scipy.linalg.solve_triangular)
svd = _serial(jnp.linalg.svd)
