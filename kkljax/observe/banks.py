"""Filter banks: the poles and the gains B of z' = diag(poles) z + B y."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, PRNGKeyArray

from kkljax.arrays import AnyArray, as_array, is_traced, require_count, require_finite


class Bank(NamedTuple):
    """Poles and gains, in the order that `lift(y, *bank)` takes them."""

    poles: Inexact[Array, " n"]
    B: Float[Array, "n p"]


def random_bank(key: PRNGKeyArray, n_poles: int, n_channels: int, rate: Any) -> Bank:
    """Draw complex poles for a signal that moves at about `rate` radians a second.

    Their sizes are log-uniform from `rate / 4` to `2 * rate`, and their angles from the negative
    real axis uniform up to 60 degrees. B is Gaussian.
    """
    rate = as_array(rate, "rate")
    if rate.ndim or not (is_traced(rate) or 0 < rate < np.inf):
        raise ValueError(f"rate must be one positive number, in radians a second, not {rate}.")
    for_poles, for_gains = jax.random.split(key)
    size, angle = jax.random.uniform(for_poles, (2, require_count(n_poles, "n_poles")))
    poles = -rate / 4 * 8**size * jnp.exp(-1j * np.pi / 3 * angle)
    return Bank(poles, random_gains(for_gains, n_poles, n_channels))


def paper_bank(key: PRNGKeyArray, n_states: int, n_channels: int) -> Bank:
    """Draw Weeks and Tang's bank: `(n_states + 1) * n_channels` poles uniform in [-50, -1].

    The paper leaves B's distribution open. It is Gaussian here, since a B with a mean of its
    own gives every filter nearly the same input.
    """
    n_poles = (require_count(n_states, "n_states") + 1) * require_count(n_channels, "n_channels")
    if n_poles * n_channels > 2**30:
        raise ValueError(
            f"The paper's B for {n_channels:,} channels takes {4e-9 * n_poles * n_channels:,.0f} "
            "GB, over the limit of 4 GB. Crop to a small roi, or use fit_observer's defaults."
        )
    for_poles, for_gains = jax.random.split(key)
    poles = jax.random.uniform(for_poles, (n_poles,), minval=-50, maxval=-1)
    return Bank(poles, random_gains(for_gains, n_poles, n_channels))


def random_gains(key: PRNGKeyArray, n_poles: int, n_channels: int) -> Float[Array, "n p"]:
    """A Gaussian B whose rows have about unit length."""
    shape = n_poles, require_count(n_channels, "n_channels")
    return jax.random.normal(key, shape) / n_channels**0.5


def as_poles(poles: Any) -> Inexact[AnyArray, " n"]:
    """`poles` as a vector, refused unless they are stable."""
    poles = as_array(poles, "poles", complex_ok=True)
    if poles.ndim != 1 or poles.size == 0:
        raise ValueError(f"poles must be a vector of eigenvalues, not of shape {poles.shape}.")
    require_finite(poles, "poles")
    if not is_traced(poles) and (unstable := np.asarray(poles)[np.asarray(poles).real >= 0]).size:
        raise ValueError(
            f"Poles must have a negative real part, but {unstable.size} of {poles.size} are "
            f"unstable, such as {unstable[0]:g}. They are eigenvalues in 1/s: for positive decay "
            "rates, as in the paper, pass poles=-rates."
        )
    return poles


def as_gains(B: Any, poles: AnyArray, n_channels: int) -> Inexact[AnyArray, "n p"]:
    """`B` as a matrix, refused unless it takes `n_channels` to these poles."""
    B = as_array(B, "B", complex_ok=jnp.iscomplexobj(poles))
    wanted = len(poles), n_channels
    if B.shape != wanted:
        hint = "It looks transposed: pass B.T." if B.shape == wanted[::-1] else ""
        raise ValueError(
            f"B must have shape (poles, channels) = {wanted}, not {B.shape}. "
            + (hint or "Give it a row for each pole and a column for each channel of y.")
        )
    require_finite(B, "B")
    return B
