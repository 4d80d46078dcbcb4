"""Arrays on their way through NumPy, which cannot hold JAX's keys."""

from typing import Any

import jax


def _is_key(x: Any) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def like(shape: tuple[int, ...], x: Any) -> jax.ShapeDtypeStruct:
    """An array of this shape, in the type that JAX gives `x`."""
    dtype = x.dtype if _is_key(x) else jax.dtypes.canonicalize_dtype(x.dtype.newbyteorder("="))
    return jax.ShapeDtypeStruct(shape, dtype, weak_type=getattr(x, "weak_type", False))


def to_bits(x: Any) -> Any:
    """`x` in a type that NumPy has."""
    return jax.random.key_data(x) if hasattr(x, "dtype") and _is_key(x) else x


def from_bits(x: Any, original: Any) -> Any:
    """The inverse of `to_bits`, for something of the type of `original`."""
    return jax.random.wrap_key_data(x, dtype=original.dtype) if _is_key(original) else x
