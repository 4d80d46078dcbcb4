"""Trajectories of a vector field, by diffrax."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from kkljax.arrays import AnyArray

VectorField = Callable[[Float[Array, " n"]], Float[Array, " n"]]


@eqx.filter_jit
def simulate(
    field: VectorField, x0: Float[AnyArray, " n"], times: Float[AnyArray, " T"]
) -> Float[Array, "T n"]:
    """Solve x' = field(x) from `x0` at `times[0]`. Rows past a failure of the solver are inf."""
    import diffrax  # here, so that importing the package does not load it

    # An explicit method needs many steps on a stiff plant, but float32 does not stall it.
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, x, args: field(x)),
        diffrax.Tsit5(),
        times[0],
        times[-1],
        None,
        jnp.asarray(x0, float),
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-8),
        max_steps=2**22,
        throw=False,
    )
    return solution.ys
