"""Remove the drift from comparisons between runs, without a model of it.

Each anchor's mean always goes, and so does a steady change with the clock. Imperfect resets and an
unsteady clock need more, which costs information. The levels are:

1. one Jacobian for all anchors, and a smooth function of the clock;
2. a Jacobian for each anchor;
3. a curvature for each anchor;
4. a trend in time for each anchor.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.identify.regression import norms, span
from kkljax.identify.terms import legendre
from kkljax.linalg import matmul, nonzero
from kkljax.serial import any_draw

LOCAL_JACOBIAN = 2


class Nuisance(NamedTuple):
    """Orthonormal directions among the weighted runs, along which the drift may lie."""

    root: Float[Array, "R A"]  # of each run's weight
    local: Float[Array, "L R A"]  # orthonormal within each anchor
    wide: Float[Array, "W N"]
    active: Bool[Array, ""]  # whether `local` or `wide` has anything

    def remove(self, x: Float[Array, "*c R A"]) -> Float[Array, "*c N"]:
        """`x`, weighted, without those directions."""
        unit = self.root * jax.lax.rsqrt(nonzero(jnp.sum(self.root**2, axis=0)))

        def further(x: Array) -> Array:
            x = jax.lax.scan(lambda x, z: (_without(x, z), None), x, self.local)[0]
            flat = x.reshape(*x.shape[:-2], -1)
            return (flat - matmul(matmul(flat, self.wide.T), self.wide)).reshape(x.shape)

        x = jax.lax.cond(self.active, further, lambda x: x, _without(x * self.root, unit))
        return x.reshape(*x.shape[:-2], -1)

    @property
    def dof(self) -> Float[Array, ""]:
        """How many independent comparisons are left."""
        used = self.root > 0
        taken = jnp.round(jnp.sum(self.local**2) + jnp.sum(self.wide**2))
        return used.sum() - used.any(axis=0).sum() - taken


def _without(x: Float[Array, "*c R A"], unit: Float[Array, "R A"]) -> Float[Array, "*c R A"]:
    return x - unit * jnp.sum(unit * x, axis=-2, keepdims=True)


def anchors_only(root: Float[Array, "R A"]) -> Nuisance:
    """Each anchor's mean, and nothing else."""
    none = jnp.zeros((0, *root.shape), root.dtype)
    return Nuisance(root, none, none.reshape(0, root.size), jnp.array(False))


class Ladder(NamedTuple):
    """All that any level would remove, and the level from which each column goes."""

    root: Float[Array, "R A"]
    local: Float[Array, "L R A"]
    local_levels: tuple[int, ...]
    wide: Float[Array, "W R A"]
    wide_levels: tuple[int, ...]

    def orthonormal(self) -> Ladder:
        """With the local columns weighted and orthonormal in each anchor, as `at` needs them."""
        if not self.local_levels:
            return self
        sizes = jnp.sum((self.local * self.root) ** 2, axis=1)
        columns = anchors_only(self.root).remove(self.local).reshape(self.local.shape)

        def take(columns: Array, index: Array) -> tuple[Array, Array]:
            left = jnp.sum(columns[index] ** 2, axis=0)
            new = left > jnp.finfo(left.dtype).eps ** 0.5 * sizes[index]
            unit = columns[index] * new * jax.lax.rsqrt(nonzero(left))
            return _without(_without(columns, unit), unit), unit

        return self._replace(local=jax.lax.scan(take, columns, jnp.arange(len(columns)))[1])

    def at(self, level: Array | int) -> Nuisance:
        """What one level removes."""
        local = self.local * (jnp.array(self.local_levels, int) <= level)[:, None, None]
        nuisance = anchors_only(self.root)._replace(local=local, active=jnp.array(True))
        wide = nuisance.remove(self.wide) * (np.array(self.wide_levels) <= level)[:, None]
        # A column that the anchors absorb leaves rounding, which must not count as a direction.
        wide *= (norms(wide) > 1e3 * jnp.finfo(wide.dtype).eps * norms(self.wide * self.root))[
            :, None
        ]
        return nuisance._replace(wide=span(wide, norms(wide)).q)


def ladder(
    root: Float[Array, "R A"], scatter: Float[Array, "n R A"], clock: Float[Array, "R A"] | None
) -> Ladder:
    """The columns for resets that miss by `scatter`, as far as an anchor's runs can bear them."""
    n, n_runs = scatter.shape[:2]
    wide, local = [(1, x) for x in scatter], []
    if n_runs > n + 1:
        local += [(LOCAL_JACOBIAN, x) for x in scatter]
    if n_runs > (n + 1) * (n + 2) // 2 and n <= 4:
        local += [(3, a * b) for a, b in itertools.combinations_with_replacement(scatter, 2)]
    if clock is not None:
        wide += [(min(k, 1), x) for k, x in enumerate(legendre(clock, 8))]
        local += [(4, clock - clock[:1])]

    def stack(columns: list[tuple[int, Array]]) -> tuple[Array, tuple[int, ...]]:
        values = jnp.stack([x for _, x in columns]) if columns else scatter[:0]
        return values, tuple(level for level, _ in columns)

    return Ladder(root, *stack(local), *stack(wide))


def choose_nuisance(
    steps: Ladder, x: Float[Array, "C R A"], slopes: Float[Array, "n R A"], lowest: int
) -> Nuisance:
    """The level, from `lowest`, that gives the regression of `slopes` on `x` the least variance."""
    matters = any_draw(jnp.any(steps.wide != 0))

    def search() -> Nuisance:
        ready = steps.orthonormal()
        fixed, fixed_x, fixed_slopes = (
            jax.tree.map(lambda a: jax.lax.stop_gradient(a) if isinstance(a, Array) else a, part)
            for part in (ready, x, slopes)
        )
        reference = norms(fixed_x * fixed.root)
        rounding = (10 * jnp.finfo(x.dtype).eps * norms(fixed_slopes * fixed.root)) ** 2

        def judge(level: Array) -> tuple[Array, ...]:
            nuisance = fixed.at(level)
            found = span(nuisance.remove(fixed_x), reference)
            left = jnp.sum(found.split(nuisance.remove(fixed_slopes))[1] ** 2, axis=1)
            return nonzero(left + rounding), nuisance.dof - found.rank, found.mix, found.r

        levels = np.unique([k for k in (0, *steps.wide_levels, *steps.local_levels) if k >= lowest])
        left, dof, mix, r = jax.lax.map(judge, jnp.asarray(levels))
        inflation = jnp.sum(matmul(mix, r[0].T) ** 2, axis=(1, 2))
        # A level must win by three times what chance would move its variance.
        chance = jnp.sqrt(2 / nonzero(dof) * jnp.abs(1 - dof / nonzero(dof[0])))
        cost = jnp.log(left).mean(axis=1) + jnp.log(inflation / nonzero(dof)) + 3 * chance
        cost = jnp.where((dof >= 4) & (inflation < 1e3 * inflation[0]), cost, jnp.inf)
        return ready.at(jnp.asarray(levels)[jnp.argmin(cost)])

    def idle() -> Nuisance:
        wide = jnp.zeros((len(steps.wide), steps.root.size), x.dtype)
        return Nuisance(steps.root, jnp.zeros_like(steps.local), wide, jnp.array(False))

    return jax.lax.cond(matters, search, idle)
