"""Fitted fields: their values, their error bars and their equations."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from kkljax.arrays import as_array, is_traced, loses_digits
from kkljax.identify import terms as basis_terms
from kkljax.identify.bases import labels
from kkljax.identify.equations import equation, negligible, summands
from kkljax.identify.terms import Frame, Term
from kkljax.linalg import matmul


class Field(eqx.Module):
    """A linear combination of a basis: a drift `(n,)` or a control field `(n, m)` at each state.

    Error bars cover the noise, not what the basis cannot express. They are NaN if the data leave
    nothing to tell the noise by.
    """

    terms: tuple[Term, ...] = eqx.field(static=True)
    frame: Frame
    weights: Float[Array, "n *m K"]  # of the terms in the frame
    root: Float[Array, "n *m K C"]  # times its transpose, their covariance
    dof: Float[Array, " n"]

    def __call__(self, x: Any) -> Float[Array, "*points_then_entry"]:
        return _values(self, self._from_origin(x))

    def std(self, x: Any) -> Float[Array, "*points_then_entry"]:
        """The standard error of the field at `x`."""
        return _errors(self, self._from_origin(x))

    def interval(self, x: Any, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of a confidence interval for each entry at `x`."""
        value, reach = self(x), self.std(x) * self._reach(level, self.weights.ndim - 2)
        return value - reach, value + reach

    @property
    def coefficients(self) -> Float[Array, "n *m K"]:
        """The multiple of each term of the basis, in the order of `names`."""
        return _plain(self._single())[0]

    @property
    def coefficient_std(self) -> Float[Array, "n *m K"]:
        """The standard errors of the coefficients. Redundant terms have large ones."""
        return _plain(self._single())[1]

    def coefficient_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of a confidence interval for each coefficient."""
        reach = self.coefficient_std * self._reach(level, self.weights.ndim - 1)
        return self.coefficients - reach, self.coefficients + reach

    def names(self, states: Sequence[str] | None = None) -> list[str]:
        """The terms as text, in x1, x2 and so on or in the names given."""
        states = labels(states, self.dof.shape[-1], "x")
        return [basis_terms.name(term, states) for term in self.terms]

    def features(self, dx: Float[Array, "n *points"]) -> Float[Array, "K *points"]:
        """The terms that `weights` multiplies, at the states `frame.origin + dx`."""
        return basis_terms.evaluate(self.terms, self.frame, dx)

    def _single(self) -> Any:
        if self.dof.ndim > 1:
            raise ValueError("This is a batch of fits. Apply it with jax.vmap.")
        return self

    def _from_origin(self, x: Any) -> Float[Array, "*points n"]:
        x, origin = as_array(x, "x"), self._single().frame.origin
        if x.shape[-1:] != origin.shape:
            raise ValueError(
                f"x must have shape (..., {len(origin)}), with the states last, not {x.shape}."
            )
        return x - (np.asarray(origin) if loses_digits(x) and not is_traced(origin) else origin)

    def _reach(self, level: float, trailing: int) -> Array:
        if not is_traced(level) and not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
        return _student(self.dof, level).reshape(-1, *[1] * trailing)


class ControlField(Field):
    """The g of x' = f(x) + g(x) u. `fit(x)` takes states `(..., n)` to `(..., n, m)`.

    Attributes:
        drift: f as a `Field`, if it was fitted.
        order: for each state, the degree of the polynomial that gave the slopes of a drift-free
            fit; otherwise 0.
        n_missing: how many samples were NaN and were left out.
        status: nonzero if a fit under jit or vmap failed; `check` says why.
        unexcited: if the inputs were at fault, the mix of them that did not vary freely.
    """

    drift: Field | None
    order: Int[Array, " n"]
    n_missing: Int[Array, ""]
    status: Int[Array, ""]
    unexcited: Float[Array, " m"]
    input_size: Float[Array, " m"]  # typical, to judge which terms are worth printing

    def dynamics(self, t: Any, x: Any, u: Any) -> Float[Array, "*points n"]:
        """f(x) + g(x) u, in the form that `simulate` takes."""
        if self.drift is None:
            raise ValueError(
                "This fit has no drift. Add one with fit_drift, or fit with drift_basis."
            )
        if (u := as_array(u, "u")).shape[-1:] != (m := self.weights.shape[-2],):
            raise ValueError(f"u must have shape (..., {m}), with the inputs last, not {u.shape}.")
        return self.drift(x) + matmul(self(x), u[..., None])[..., 0]

    def equations(
        self,
        states: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        digits: int = 4,
    ) -> str:
        """The model as text, without the terms that are lost in `digits` significant digits."""
        n, m, k = self._single().weights.shape
        fields = [self] if self.drift is None else [self, self.drift]
        plain = [[np.asarray(a, float) for a in _plain(field)] for field in fields]
        plain[0][2] = np.outer(self.input_size, plain[0][2])
        values, errors = (np.hstack([p[i].reshape(n, -1) for p in plain]) for i in (0, 1))
        sizes = np.hstack([p[2].ravel() for p in plain]) / np.asarray(self.frame.scale)[:, None]
        values[negligible(np.abs(values) * sizes, errors * sizes, digits)] = 0
        names, lines = [field.names(states) for field in fields], []
        for i, state in enumerate(labels(states, n, "x")):
            rows = (summands(names[0], row, digits) for row in values[i, : m * k].reshape(m, k))
            drift = summands(names[1], values[i, m * k :], digits) if self.drift else [f"f{i + 1}"]
            lines.append(
                equation(state, drift, dict(zip(labels(inputs, m, "u"), rows, strict=True)))
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        return repr(self) if is_traced(self) or self.status.ndim else self.equations()


def _combine(field: Field, dx: Array, weights: Array) -> Array:
    """`weights (K, ...)` summed with the terms at each point."""
    features = field.features(dx.reshape(-1, dx.shape[-1]).T.astype(weights.dtype))
    flat = matmul(features.T, weights.reshape(len(weights), -1))
    return flat.reshape(*dx.shape[:-1], *weights.shape[1:])


@jax.jit
def _values(field: Field, dx: Array) -> Array:
    return _combine(field, dx, jnp.moveaxis(field.weights, -1, 0))


@jax.jit
def _errors(field: Field, dx: Array) -> Array:
    def at(point: Array) -> Array:
        return _length(field, _combine(field, point, jnp.moveaxis(field.root, -2, 0)))

    errors = jax.lax.map(at, dx.reshape(-1, dx.shape[-1]), batch_size=1024)
    return errors.reshape(*dx.shape[:-1], *field.weights.shape[:-1])


@jax.jit
def _plain(field: Field) -> tuple[Array, Array, Array]:
    """The coefficients of the plain terms, their errors, and the terms' typical sizes."""
    expansion = basis_terms.expansion(field.terms, field.frame)
    errors = _length(field, matmul(expansion.T, field.root))
    reach = Frame(field.frame.origin * 0, jnp.abs(field.frame.origin) + field.frame.scale)
    sizes = 1 / jnp.diag(basis_terms.expansion(field.terms, reach))
    return matmul(field.weights, expansion), errors, sizes


def _length(field: Field, root: Float[Array, "n ... C"]) -> Array:
    known = (field.dof > 0).reshape(-1, *[1] * (root.ndim - 2))
    squares = jnp.sum(root**2, axis=-1)
    return jnp.where(known, jnp.sqrt(jnp.where(squares == 0, 1, squares)) * (squares != 0), jnp.nan)


@jax.jit
def _student(dof: Float[Array, " n"], level: Any) -> Float[Array, " n"]:
    """How many standard errors hold `level` of Student's distribution, by bisection."""
    dof = jnp.clip(jax.lax.stop_gradient(dof), 1, 1000)

    def narrow(step: Array, t: Array) -> Array:
        inside = jax.scipy.special.betainc(0.5, dof / 2, t**2 / (dof + t**2))
        return t * jnp.exp(jnp.where(inside < level, 8, -8) * 0.5**step).astype(t.dtype)

    return jax.lax.fori_loop(0, 22, narrow, jnp.ones_like(dof))
