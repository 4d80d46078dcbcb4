"""Trajectories of a vector field, by diffrax."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from kkljax.arrays import AnyArray

VectorField = Callable[[Float[Array, " n"]], Float[Array, " n"]]


def simulate(
    field: VectorField, x0: Float[AnyArray, " n"], times: Float[AnyArray, " T"]
) -> Float[Array, "T n"]:
    """Solve x' = field(x) from `x0` at `times[0]`. It raises if the solver fails."""
    import diffrax  # here, so that importing the package does not load it

    # Each interval has its own clock, since float32 cannot count a stiff plant's steps on a long
    # one. An explicit method needs many steps there, but has no root finder to stall.
    def advance(x: Array, dt: Array) -> tuple[Array, Array]:
        term = diffrax.ODETerm(lambda t, x, args: field(x))
        control = diffrax.PIDController(rtol=1e-6, atol=1e-8)
        x = diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0, dt, None, x, stepsize_controller=control, max_steps=2**20
        ).ys[0]
        return x, x

    x0, dt = jnp.asarray(x0, float), jnp.asarray(times[1:] - times[:-1], float)
    return jnp.vstack([x0, jax.lax.scan(advance, x0, dt)[1]])
