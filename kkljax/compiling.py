"""jit for kernels that most programs call once, and that take longer to compile than to run."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from kkljax.arrays import under_trace
from kkljax.serial import on_cpu


class QuickJit:
    """`jax.jit`, with LLVM at this `level` on a CPU. Keyword arguments are static."""

    def __init__(self, kernel: Callable[..., Any], *static: str, level: int = 1) -> None:
        flags = {"xla_backend_optimization_level": level}
        self._plain = jax.jit(kernel, static_argnames=static)
        self._quick = jax.jit(kernel, static_argnames=static, compiler_options=flags)

    def __call__(self, *arrays: Any, **static: Any) -> Any:
        return self._jitted()(*arrays, **static)

    def lower(self, *arrays: Any, **static: Any) -> Any:
        """Do the part of compiling that needs Python, for arrays or for their shapes."""
        return self._jitted().lower(*arrays, **static)

    def beside(self, meanwhile: Callable[[Any], Any], *arrays: Any, **static: Any) -> Any:
        """Call it on JAX arrays in a thread, while `meanwhile` gets the shapes of its result."""
        if under_trace():
            return self(*arrays, **static)
        lowered = self.lower(*arrays, **static)
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(lambda: lowered.compile()(*arrays))
            meanwhile(lowered.out_info)
            return result.result()

    def _jitted(self) -> Any:
        # JAX takes compiler options only outside any other transformation.
        return self._quick if on_cpu() and not under_trace() else self._plain
