"""Users' arrays on their way to a kernel: types, shapes and the checks that need values."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

# Data stays on the host until a kernel needs it: a video is not copied, and float64 is not
# rounded before it has been differenced.
type AnyArray = jax.Array | np.ndarray

with jax.core.eval_context():
    _EAGER = get_opaque_trace_state()


def is_traced(*trees: Any) -> bool:
    """Whether any value is hidden by jit, vmap or grad, and so cannot be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def under_trace() -> bool:
    """Whether a transformation is under way. jit traces even what is computed from constants."""
    return get_opaque_trace_state() != _EAGER


def as_array(x: Any, name: str, *, complex_ok: bool = False) -> AnyArray:
    """`x` as a numeric array that JAX accepts, copied only if it has to be."""
    if isinstance(x, list | tuple) and is_traced(x):
        x = jnp.asarray(x)
    if not isinstance(x, jax.Array):
        x = on_host(x, name)
        # JAX would wrap these round to 32 bits.
        if x.dtype.kind in "iu" and x.itemsize == 8 and x.size and not _fits_int32(x):
            x = x.astype(float)
    numeric = jnp.issubdtype(x.dtype, jnp.number) or x.dtype == bool
    if not numeric or x.dtype.kind == "m" or (x.dtype.kind == "c" and not complex_ok):
        wanted = "numbers" if complex_ok else "real numbers"
        raise TypeError(
            f"{name} must hold {wanted}, not {x.dtype}. Convert it first; of a table, pass only "
            "the numeric columns."
        )
    return x


def on_host(x: Any, name: str) -> np.ndarray:
    """`x` as a NumPy array in native byte order, with NaN for a table's missing entries."""
    if isinstance(x, np.ma.MaskedArray) and np.ma.is_masked(x):
        raise ValueError(f"{name} has masked entries. Fill them or drop those samples.")
    try:
        values = np.asarray(x)
    except ValueError as error:
        raise ValueError(f"{name} has rows of unequal length. Give all the same shape.") from error
    dated = getattr(getattr(x, "dtype", None), "kind", None) == "M"
    if values.dtype == object and hasattr(x, "isna") and not dated:
        # pandas boxes nullable and mixed columns; from a list, NumPy finds their common type.
        values = np.array(np.where(x.isna(), np.nan, values).tolist())
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _fits_int32(x: np.ndarray) -> bool:
    return int(x.min()) >= -(2**31) and int(x.max()) < 2**31


def float_type(*arrays: AnyArray) -> np.dtype:
    """The real type to compute in: the widest float given, else JAX's default."""
    given = [jnp.finfo(x.dtype).dtype for x in arrays if jnp.issubdtype(x.dtype, jnp.inexact)]
    wide = not given or np.dtype("float64") in given
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array on a 64-byte boundary, which JAX on a CPU reads without a copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def loses_digits(x: AnyArray) -> bool:
    """Whether JAX would round `x` on taking it, so that an offset must be removed first."""
    return isinstance(x, np.ndarray) and x.itemsize > float_type(x).itemsize


def require_finite(x: AnyArray, name: str) -> None:
    """Refuse NaN and inf, naming the first row that has one."""
    if is_traced(x) or not jnp.issubdtype(x.dtype, jnp.inexact) or x.size == 0:
        return
    x = np.atleast_1d(x)
    # A sum finds them without a mask the size of a video.
    with np.errstate(all="ignore"):
        suspects = np.flatnonzero(~np.isfinite(x.sum(axis=tuple(range(1, x.ndim)))))
    for row in suspects:
        if not np.isfinite(x[row]).all():
            raise ValueError(
                f"{name} holds NaN or inf, first in row {row}. "
                "Every value must be finite: fill those entries or drop them."
            )


def require_count(value: Any, name: str, least: int = 1) -> int:
    """A whole number that fixes a shape."""
    if is_traced(value):
        raise TypeError(f"{name} sets a shape, so it cannot be traced. Make it static under jit.")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)
