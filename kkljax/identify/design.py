"""Plan a study: where to start, what to apply, and in which order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from kkljax.arrays import require_count
from kkljax.identify.bases import as_bounds


class Design(NamedTuple):
    """Run r of anchor a starts at `anchors[a]`, holds `u[a, r]`, and is number `order[a, r]`."""

    anchors: Float[Array, "A n"]
    u: Float[Array, "A R m"]
    order: Int[Array, "A R"]

    @property
    def schedule(self) -> Int[Array, "A*R 2"]:
        """The pairs (anchor, run), in the order to perform them."""
        return jnp.stack(jnp.unravel_index(jnp.argsort(self.order.ravel()), self.order.shape), 1)


def design_experiments(
    key: PRNGKeyArray,
    state_bounds: Any,
    input_bounds: Any,
    n_anchors: int,
    n_runs: int | None = None,
) -> Design:
    """Anchors that fill a box, orthogonal inputs at their bounds, and a random order of runs.

    Args:
        state_bounds, input_bounds: a pair `(low, high)` for each state, and for each input.
        n_anchors: best twice as many as the basis has terms, or more.
        n_runs: for each anchor. By default, the corners that make the inputs orthogonal, and two
            runs inside the bounds, which let `affinity_test` see curvature.
    """
    states, inputs = (
        as_bounds(state_bounds, "state_bounds"),
        as_bounds(input_bounds, "input_bounds"),
    )
    n_anchors, m = require_count(n_anchors, "n_anchors"), len(inputs)
    n_corners, n_inner = 2 ** m.bit_length(), 2 * (n_runs is None)
    n_runs = n_corners + n_inner if n_runs is None else require_count(n_runs, "n_runs")
    if n_runs <= m:
        raise ValueError(f"{m} inputs need at least {m + 1} runs for each anchor, not {n_runs}.")
    for_anchors, for_signs, for_inner, for_order = jax.random.split(key, 4)

    # Columns of Sylvester's Hadamard matrix. Those of powers of two come first, so that even its
    # first rows tell all inputs apart.
    columns = np.array(sorted(range(1, n_corners), key=int.bit_count)[:m])
    corners = (-1.0) ** np.bitwise_count(np.arange(n_corners)[:, None] & columns)
    if n_runs < n_corners:  # too few for that, so a corner and its neighbours
        corners = 1 - 2 * np.eye(m + 1, m, -1)
    levels = np.resize(corners, (n_runs - n_inner, m))
    levels = levels * jax.random.rademacher(for_signs, (n_anchors, 1, m), float)
    inner = jax.random.uniform(for_inner, (n_anchors, n_inner, m), minval=-0.6, maxval=0.6)
    u = _within(inputs, (1 + jnp.concatenate([levels, inner], axis=1)) / 2)
    order = jax.random.permutation(for_order, n_anchors * n_runs).reshape(n_anchors, n_runs)
    return Design(_within(states, _spread(for_anchors, n_anchors, len(states))), u, order)


def _within(bounds: Float[np.ndarray, "c 2"], share: Float[Array, "*shape c"]) -> Array:
    low, high = bounds.T
    return jnp.clip(low * (1 - share) + high * share, low, high)


def _spread(key: PRNGKeyArray, count: int, n: int) -> Float[Array, "count n"]:
    """Points of the unit cube that are evenly spread along every axis, and fill it well.

    They are the ranks of a Kronecker sequence on the generalised golden ratio, shifted at random.
    Each is jittered, since points of a lattice often lie where a basis cannot tell its terms apart.
    """
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (n + 1))
    points = np.outer(np.arange(count), ratio ** -np.arange(1, n + 1)) % 1
    shifts = jax.random.uniform(key, (count + 1, n))
    ranks = jnp.argsort(jnp.argsort((points + shifts[0]) % 1, axis=0), axis=0)
    return (ranks + 0.1 + 0.8 * shifts[1:]) / count
