"""An observer whose estimates are physical states."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from kkljax.calibrate.region import Chart, Region
from kkljax.calibrate.targets import Targets
from kkljax.observe.causal import Causal, ObserverState
from kkljax.observe.records import Record


class Head(eqx.Module):
    """Features to the states of one group."""

    member: Bool[Array, " n"]
    chart: Chart
    readout: Callable[[Float[Array, "N k"]], Float[Array, "N 2*n"]]
    targets: Targets
    region: Region
    error: Float[Array, " n"]
    spread: Float[Array, " n"]


class StateObserver(Causal):
    """Frames and inputs to physical states, causally.

    `observer(y, u)` gives the `(T, n)` states of a recording; `init` and `step` give the same rows
    one frame at a time.

    Attributes:
        burn_in: seconds from the first frame until the estimates are as good as `error` says.
        status: nonzero if a fit under jit or vmap failed; `check` says why.
    """

    heads: Head  # one for each group of states that were known at the same samples, stacked

    @property
    def error(self) -> Float[Array, " n"]:
        """Each state's root mean square error on held-out data, in its own units."""
        return self._own(self.heads.error)

    @property
    def spread(self) -> Float[Array, " n"]:
        """The same for a constant guess. An `error` near it marks a state that y hides."""
        return self._own(self.heads.spread)

    @property
    def periods(self) -> Float[Array, " n"]:
        """The period of each angle that wraps, and 0 for any other state."""
        return self._own(self.heads.targets.periods)

    def outside(self, y: Record | ObserverState, u: Any = None) -> Bool[Array, "*T"]:
        """Whether the filters have left the calibrated region, where `error` holds.

        It takes a recording and its inputs, or the state from `init` or `step`.
        """
        if isinstance(y, ObserverState):
            return _outside(self, y)
        return self._run(y, u, "excludes")

    def read(self, features: Float[Array, "*T n_z"]) -> Float[Array, "*T n"]:
        def states(head: Head, rows: Array) -> Array:
            return jnp.where(head.member, head.targets.decode(head.readout(head.chart(rows))), 0)

        return jnp.where(self.status == 0, self._by_heads(states, features).sum(axis=-2), jnp.nan)

    def excludes(self, features: Float[Array, "*T n_z"]) -> Bool[Array, "*T"]:
        """`outside`, given the bank's features."""

        def beyond(head: Head, rows: Array) -> Array:
            return head.region.excludes(head.chart, rows)

        return self._by_heads(beyond, features).any(axis=-1) | (self.status != 0)

    def _by_heads(self, function: Callable[[Head, Array], Array], features: Array) -> Array:
        """`function(head, rows)` as `(*T, heads, ...)`, in blocks that stay in the cache."""
        rows = jnp.atleast_2d(features)
        count = -(-len(rows) // 1024)
        blocks = jnp.pad(rows, ((0, -len(rows) % count), (0, 0))).reshape(count, -1, rows.shape[1])
        every = jax.vmap(function, (0, None), 1)
        results = jax.lax.map(lambda block: every(self.heads, block), blocks)
        shape = results.shape[2:]
        return results.reshape(-1, *shape)[: len(rows)].reshape(*features.shape[:-1], *shape)

    def _own(self, values: Float[Array, "*batch heads n"]) -> Float[Array, "*batch n"]:
        own = jnp.where(self.heads.member, values, 0).sum(axis=-2)
        return jnp.where(self.status[..., None] == 0, own, jnp.nan)


@jax.jit
def _outside(observer: StateObserver, state: ObserverState) -> Array:
    return observer.excludes(observer.features(state))
