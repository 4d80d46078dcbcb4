"""vmap in bounded memory, on every device."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
lazy from jax.experimental.multihost_utils import process_allgather

from kkljax.arrays import aligned_empty, under_trace
from kkljax.batching.bits import from_bits, like, to_bits
from kkljax.batching.runner import runner_for, width_for
from kkljax.batching.stages import split
from kkljax.memory import require_room


def sweep(
    fn: Callable[[Any], Any],
    batch: Any,
    *,
    devices: Sequence[Any] | None = None,
    progress: bool | None = None,
) -> Any:
    """`jax.vmap(fn)(batch)`, a few draws at a time, with the work that they share done once.

    Under `jax.distributed` every process must make the same call. Each computes a share of the
    draws, and all get the whole result.

    Args:
        fn: a JAX function of one draw. What it closes over is shared.
        batch: an array, or a tuple or other pytree of arrays, with a row for each draw.
        devices: by default, all of this process's.
        progress: whether to show a bar on standard error. By default, if that is a terminal.
    """
    leaves, tree = jax.tree.flatten(batch)
    count = _count(leaves)
    devices = jax.local_devices() if devices is None else list(np.ravel(np.array(devices, object)))
    if not devices or not all(isinstance(device, jax.Device) for device in devices):
        raise ValueError(f"devices must be some of jax.local_devices(), not {devices}.")
    draw = jax.tree.unflatten(tree, [like(x.shape[1:], x) for x in leaves])
    # A new function each time, or JAX would reuse the values that fn closed over before.
    program, result = jax.make_jaxpr(lambda draw: fn(draw), return_shape=True)(draw)
    results, result_tree = jax.tree.flatten(result)

    if under_trace() or _on_a_mesh(program.consts):
        shared, each = split(program)
        known, width = shared(*program.consts), width_for(each, count, devices[0])
        stacked = jax.lax.map(lambda draw: each(*known, *draw), leaves, batch_size=width)
        return jax.tree.unflatten(result_tree, stacked)

    bits = [jax.eval_shape(to_bits, like((count, *x.shape), x)) for x in results]
    require_room(
        sum(x.size * x.dtype.itemsize for x in bits),
        f"The results of {count:,} draws",
        "Return less from each draw, such as a score, and compute the best draw again",
    )
    stacked = [aligned_empty(x.shape, x.dtype) for x in bits]
    n_processes = jax.process_count()
    share = -(-count // n_processes)
    mine = slice(jax.process_index() * share, (jax.process_index() + 1) * share)
    rows = [np.asarray(to_bits(x))[mine] for x in leaves]
    if len(rows[0]):
        mine_only = [x[mine] for x in stacked]
        runner_for(program).fill(mine_only, program.consts, rows, devices, progress)
    if n_processes > 1:
        _gather(stacked, share)
    return jax.tree.unflatten(
        result_tree, map(from_bits, jax.device_put(stacked), results, strict=True)
    )


def _on_a_mesh(consts: list[Any]) -> bool:
    """Whether the caller has said how one draw is spread over the devices."""
    explicit = any(jax.typeof(x).sharding.mesh.explicit_axes for x in consts)
    return explicit or not jax.sharding.get_abstract_mesh().empty


def _count(leaves: list[Any]) -> int:
    shapes = [getattr(x, "shape", ()) for x in leaves]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ValueError(
            f"batch must hold arrays with one row for each draw, not shapes {shapes[:8]}. Stack "
            "a list of draws, and let fn close over whatever they share or is no array."
        )
    return shapes[0][0]


def _gather(stacked: list[np.ndarray], share: int) -> None:
    """Fill in the rows of the other processes, which have `share` each."""
    for x in stacked:
        rows = np.minimum(jax.process_index() * share + np.arange(share), len(x) - 1)
        x[:] = process_allgather(x[rows], tiled=True)[: len(x)]
