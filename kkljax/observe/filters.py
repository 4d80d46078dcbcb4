"""The exact step of z' = poles * z + v, shared by batch and live use."""

import math
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact

Hold = Literal["linear", "constant"]


class FilterState(NamedTuple):
    """A bank of filters at one sample.

    A slow pole changes z by less than float32 resolves, so changes collect apart from it.
    """

    base: Inexact[Array, " n"]
    change: Inexact[Array, " n"]
    v: Inexact[Array, " n"]  # the input at this sample

    @property
    def z(self) -> Inexact[Array, " n"]:
        return self.base + self.change


def hold_weights(
    poles: Inexact[Array, " n"], dt: Float[Array, ""], hold: Hold = "linear"
) -> tuple[Array, Array]:
    """The responses after `dt` to a unit step and to a unit ramp: dt * phi1 and dt * phi2."""
    x = poles * dt
    small = jnp.abs(x) < 0.5
    # Each branch sees only safe arguments, or its NaN would leak into the gradient.
    near, far = jnp.where(small, x, 0), jnp.where(small, -1, x)
    series = jnp.zeros_like(x)
    for order in range(9 if jnp.finfo(x.dtype).bits == 32 else 15, 1, -1):
        series = series * near + 1 / math.factorial(order)
    phi1 = jnp.where(small, 1 + near * series, (jnp.exp(far) - 1) / far)
    phi2 = jnp.where(small, series, (phi1 - 1) / far)
    return dt * phi1, dt * phi2 * (hold == "linear")


def start(poles: Inexact[Array, " n"], v: Array, z0: Array | None = None) -> FilterState:
    """Filters at `z0`, or at rest under the input `v`."""
    z = -v / poles if z0 is None else z0
    return FilterState(z, jnp.zeros_like(z), v)


def step(
    state: FilterState, v: Array, poles: Array, weights: tuple[Array, Array], settle: bool = True
) -> FilterState:
    """Advance to the sample whose input is `v`.

    To `settle` is to move into the base all of the change that it can hold: Kahan's summation.
    """
    slope = poles * state.z + state.v
    change = state.change + (weights[0] * slope + weights[1] * (v - state.v))
    if not settle:
        return FilterState(state.base, change, v)
    z = state.base + change
    return FilterState(z, change - (z - state.base), v)


def as_real(z: Inexact[Array, "*batch n"]) -> Float[Array, "*batch n_z"]:
    """All real parts, then all imaginary parts if there are any."""
    return jnp.concatenate([z.real, z.imag], axis=-1) if jnp.iscomplexobj(z) else z


def as_precision(x: Inexact[Array, "*shape"], real: np.dtype) -> Inexact[Array, "*shape"]:
    """`x`, real or complex as it was, at the precision of `real`."""
    return x.astype(np.result_type(real, np.complex64) if jnp.iscomplexobj(x) else real)


def is_stable(poles: Inexact[Array, " n"], dt: Float[Array, "*intervals"]) -> Bool[Array, ""]:
    """Whether every filter decays over every interval. A trace cannot check this beforehand."""
    return jnp.all((poles.real < 0) & jnp.isfinite(poles)) & jnp.all(dt > 0)
