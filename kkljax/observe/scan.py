"""The filters' step over a whole recording."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact

from kkljax.linalg import matmul
from kkljax.observe.filters import FilterState, Hold, hold_weights, start, step
from kkljax.serial import on_cpu, one_at_a_time

# Rounding in this many float32 additions stays below 1e-5, even if it is all of one sign.
_SHORT = 512

# A step takes about as long for this many filters as for one.
_LANES = 4096


def run_filters(
    poles: Inexact[Array, "m *one"],
    y: Inexact[Array, "T p"],
    dt: Float[Array, "*intervals"],
    hold: Hold = "linear",
    z0: Array | None = None,
    B: Inexact[Array, "m p"] | None = None,
) -> Inexact[Array, "T m *p"]:
    """The states at every sample under the input `B @ y`, or `y` broadcast against the poles."""
    if not on_cpu():
        return _in_a_tree(poles, y if B is None else matmul(y, B.T), dt, hold, z0)
    width = len(B) if B is not None else math.prod(jnp.broadcast_shapes(poles.shape, y.shape[1:]))
    count = min(_LANES // width, len(y) // _SHORT)
    # One large product beats many small ones, unless storing it takes longer than making it.
    if B is not None and (count < 16 or y.shape[1] > 2):
        y, B = matmul(y, B.T), None
    if count < 16:
        kernel = one_at_a_time(functools.partial(_in_sequence, hold), len(y) * width)
        return kernel(poles, y, dt, z0)
    return _side_by_side(poles, y, dt, hold, z0, B, count)


def _in_a_tree(poles: Array, v: Array, dt: Array, hold: Hold, z0: Array | None) -> Array:
    """Join the steps in pairs, since an accelerator takes microseconds for each turn of a loop.

    A step adds `decay * change + push` to the change since the first sample. So do two together.
    """
    v = v.reshape(len(v), *(1,) * (poles.ndim - 1), -1)
    first = start(poles, v[0], z0)
    steps = jnp.pad(dt, (1, 0)).reshape(-1, *(1,) * poles.ndim) if dt.ndim else dt
    weights = hold_weights(poles, steps, hold)
    before = first._replace(v=jnp.concatenate([v[:1], v[:-1]]))
    push = step(before, v, poles, weights, settle=False).change
    push = jnp.where(jnp.arange(len(v)).reshape(-1, *(1,) * poles.ndim) > 0, push, 0)

    def join(early: tuple, late: tuple) -> tuple:
        return tuple(a + (b + late[0] * a) for a, b in zip(early, late, strict=True))

    decay = jnp.broadcast_to(poles * weights[0], push.shape)
    return first.base + jax.lax.associative_scan(join, (decay, push))[1]


def _in_sequence(hold: Hold, poles: Array, v: Array, dt: Array, z0: Array | None) -> Array:
    even = hold_weights(poles, dt, hold) if dt.ndim == 0 else None

    def advance(state: FilterState, sample: tuple) -> tuple[FilterState, Array]:
        weights = even or hold_weights(poles, sample[1], hold)
        state = step(state, sample[0], poles, weights, settle=len(v) > _SHORT)
        return state, state.z

    first = start(poles, v[0], z0)
    if even and z0 is None:
        # A step from rest to the same input changes nothing, and saves a copy of the output.
        return jax.lax.scan(advance, first, (v, None))[1]
    if even:
        return jnp.concatenate([first.z[None], jax.lax.scan(advance, first, (v[1:], None))[1]])
    return jax.lax.scan(advance, first, (v, jnp.pad(dt, (1, 0))))[1]


def _side_by_side(
    poles: Array, y: Array, dt: Array, hold: Hold, z0: Array | None, B: Array | None, count: int
) -> Array:
    """Cut a long, narrow job into about `count` pieces, and step them all at once.

    Each piece first runs from zero. By linearity that gives the true state at every cut, from
    which the pieces run again.
    """
    n_samples = len(y)
    count = next((c for c in range(count, count // 2, -1) if n_samples % c == 0), count)
    length = -(-n_samples // count)
    extra = count * length - n_samples
    inner = (1,) * poles.ndim

    def cut(x: Array) -> Array:
        return x.reshape(count, length, *inner[1:], -1).swapaxes(0, 1)

    def drive(y: Array) -> Any:
        return y if B is None else sum(y[:, i, None] * B[:, i] for i in range(B.shape[1]))

    # Row i of a piece leads from its sample i to the next.
    y = jnp.pad(y, ((0, extra + 1), (0, 0)))
    following, first = cut(y[1:]), drive(cut(y[:-1])[0])
    steps = cut(jnp.pad(dt, (0, extra + 1))) if dt.ndim else None
    even = None if dt.ndim else hold_weights(poles, dt, hold)

    def advance(state: FilterState, sample: tuple) -> FilterState:
        return step(state, drive(sample[0]), poles, even or hold_weights(poles, sample[1], hold))

    empty = start(poles, first, jnp.zeros_like(poles * first))
    forced = jax.lax.scan(lambda *a: (advance(*a), None), empty, (following, steps))[0].z
    spans = jnp.full((count, *inner), length * dt) if steps is None else steps.sum(axis=0)

    def cross(state: FilterState, piece: tuple) -> tuple[FilterState, FilterState]:
        free = step(state, state.v, poles, hold_weights(poles, piece[0]))
        return free._replace(change=free.change + piece[1]), state

    unforced = start(poles, first[0], z0)._replace(v=jnp.zeros_like(first[0]))
    starts = jax.lax.scan(cross, unforced, (spans, forced))[1]._replace(v=first)

    def record(carry: tuple, sample: tuple) -> tuple[tuple, None]:
        state, z = carry
        z = jax.lax.dynamic_update_index_in_dim(z, state.z, sample[2], 1)
        return (advance(state, sample), z), None

    z = jnp.zeros((count, length, *starts.base.shape[1:]), starts.base.dtype)
    z = jax.lax.scan(record, (starts, z), (following, steps, jnp.arange(length)))[0][1]
    return z.reshape(-1, *z.shape[2:])[:n_samples]
