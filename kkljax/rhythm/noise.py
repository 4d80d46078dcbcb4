"""Make the noise of cycles independent and of one size, given the residual of an earlier fit."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.linalg import matmul, nonzero

_LAGS = np.arange(9, dtype=np.int32)  # in cycles, over which the noise may be correlated
_WILD = 4  # times the noise


def whitened(
    x: Float[Array, "C N"],
    residual: Float[Array, " N"],
    used: Bool[Array, " N"],
    first: Bool[Array, " N"],
    pushed: Float[Array, " N"],
    probing: Bool[Array, ""],
) -> Float[Array, "C N"]:
    """`x` less what the cycles before foretell of it. A wandering frequency so cancels.

    Args:
        first: whether a cycle begins a recording.
        pushed: the energy of each cycle's input, with which the noise may grow.
        probing: whether to favour the quiet cycles, which show a slow echo, or else to give wild
            ones less weight.
    """
    index = jnp.arange(len(used))
    since = index - jax.lax.cummax(jnp.where(~used, index + 1, jnp.where(first, index, 0)))
    # In short trials few cycles have a long past, and those would be fitted as if all were alike.
    order = jnp.sum(jnp.sum(since >= _LAGS[1:, None], axis=1) >= 0.7 * used.sum())
    windows = jnp.stack([jnp.roll(residual, lag) for lag in _LAGS])
    windows /= nonzero(jnp.abs(residual).max())
    each = jax.lax.map(lambda lags: _predictor(windows, since >= lags, lags), jnp.asarray(_LAGS))
    taps = (each / each[order, 0])[jnp.clip(since, 0, order)].T * used

    def filtered(x: Array) -> Array:
        return jnp.asarray(sum(tap * jnp.roll(x, lag, axis=-1) for lag, tap in enumerate(taps)))

    miss = filtered(residual) ** 2
    miss /= nonzero(jnp.mean(miss, where=used))
    # What the model misses of a pulse lies in its own cycle and the next few.
    near = jnp.asarray(sum(jnp.roll(pushed, lag) * 0.3 ** max(lag - 1, 0) for lag in range(3)))
    near = (near / nonzero(jnp.mean(near, where=used)) - 1) * used
    share = jnp.clip(jnp.sum(near * miss) / nonzero(jnp.sum(near**2)), 0, 0.97)
    variance = jnp.where(probing, 1 + share * near, jnp.maximum(1, miss / _WILD**2))
    return filtered(x) * jax.lax.rsqrt(variance)


def _predictor(windows: Float[Array, "L N"], whole: Bool[Array, " N"], lags: Array) -> Array:
    """The taps that leave a noise of size 1, by an autoregression of order `lags`."""
    windows = windows * whole * (lags >= _LAGS)[:, None]
    gram, eye = matmul(windows, windows.T) / nonzero(whole.sum()), np.eye(len(_LAGS), dtype=bool)
    least = 1e-5 * nonzero(gram[0, 0])
    fresh = 1 / jnp.linalg.inv(gram + least * eye)[0, 0]
    # The ridge stands for ten cycles of independent noise.
    taps = jnp.linalg.inv(gram + (least + fresh * 10 / (10 + whole.sum())) * eye)[0]
    return taps * jax.lax.rsqrt(taps[0])
