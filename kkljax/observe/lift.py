"""Pass a signal through a bank of stable linear filters."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from kkljax.arrays import as_array, float_type, require_finite
from kkljax.observe import filters
from kkljax.observe.banks import as_gains, as_poles
from kkljax.observe.scan import run_filters
from kkljax.signal import Signal
from kkljax.stream import Stream


def lift(
    y: Any,
    poles: Any,
    B: Any,
    dt: Any = None,
    *,
    hold: filters.Hold = "linear",
    z0: Any = None,
) -> Float[Array, "T n_z"]:
    """Solve z' = diag(poles) z + B y exactly between the samples of `y`.

    Args:
        y: a `Signal`, or an array `(T, p)` or `(T,)` together with `dt`.
        poles: `(n,)` eigenvalues in 1/s with negative real parts. With a complex dtype each
            stands for a conjugate pair.
        B: `(n, p)`. It may be complex if the poles are.
        dt: seconds between samples, a scalar or `(T - 1,)`. Only for a bare array.
        hold: whether `y` is `"linear"` or `"constant"` from one sample to the next.
        z0: the first row of the result. By default, the steady state of the first sample.

    Returns:
        `(T, n)` for real poles; `(T, 2n)`, real parts then imaginary, for complex ones. Row `k`
        depends on `y[:k + 1]` alone. Under a trace, an unstable pole or a `dt` that is not
        positive makes every row NaN.
    """
    if isinstance(y, Signal) and dt is not None:
        raise TypeError("dt is given twice: a Signal carries its own. Leave out the argument.")
    if isinstance(y, Stream):
        raise TypeError("lift needs the frames in memory. Pass video.load(), or use fit_observer.")
    if hold not in ("linear", "constant"):
        raise ValueError(f'hold must be "linear" or "constant", not {hold!r}.')
    y = y if isinstance(y, Signal) else Signal(y, dt)
    rows = y.rows
    require_finite(rows, "y")
    poles = as_poles(poles)
    B = as_gains(B, poles, rows.shape[1])
    if z0 is not None:
        z0 = as_array(z0, "z0")
        width = len(poles) * (2 if jnp.iscomplexobj(poles) else 1)
        if z0.shape != (width,):
            raise ValueError(
                f"z0 must have shape ({width},), like a row of the result, not {z0.shape}."
            )
        require_finite(z0, "z0")
    return _lift(rows, poles, B, y.dt, z0, hold)


@functools.partial(jax.jit, static_argnames="hold")
def _lift(
    y: Array, poles: Array, B: Array, dt: Array, z0: Array | None, hold: filters.Hold
) -> Array:
    real = float_type(y, poles, B)
    poles = filters.as_precision(poles, real)
    poles = jnp.where(filters.is_stable(poles, dt), poles, jnp.nan)
    if z0 is not None:
        z0 = z0.astype(real)
        z0 = jax.lax.complex(*jnp.split(z0, 2)) if jnp.iscomplexobj(poles) else z0
        z0 = z0 + 0 * poles  # a bad draw's NaN reaches the first row too
    B = filters.as_precision(B, real)
    return filters.as_real(run_filters(poles, y.astype(real), dt.astype(real), hold, z0, B))
