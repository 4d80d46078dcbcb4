"""The terms of a basis: products of factors of one coordinate, their values and their names."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


@dataclasses.dataclass(frozen=True, eq=False)
class Custom:
    """A user's function of one state. It is compared by identity, as it may hold arrays."""

    function: Callable
    coordinates: tuple[int, ...]
    names: tuple[str, ...] | None

    def __call__(self, x: Float[Array, " n"]) -> Float[Array, " k"]:
        return jnp.asarray(self.function(x[np.array(self.coordinates)]), x.dtype).ravel()

    def __hash__(self) -> int:
        return id(self.function)

    def __eq__(self, other: Any) -> bool:
        same = isinstance(other, Custom) and self.function is other.function
        return same and (self.coordinates, self.names) == (other.coordinates, other.names)


class Factor(NamedTuple):
    """A function of one coordinate, or one output of a user's function."""

    kind: str  # "power", "legendre", "cos", "sin" or "custom"
    place: int  # the coordinate, or the output
    order: int
    detail: Any = None  # the bounds, the period, or the Custom


Term = tuple[Factor, ...]


class Frame(NamedTuple):
    """Powers are taken of `(x - origin) / scale`, which spans the same functions more safely."""

    origin: Float[Array, " n"]
    scale: Float[Array, " n"]


def product(a: Term, b: Term) -> Term:
    """The product of two terms, with like powers merged and the factors in a fixed order."""
    powers = [f for f in a + b if f.kind == "power"]
    merged = [
        Factor("power", place, sum(f.order for f in powers if f.place == place))
        for place in sorted({f.place for f in powers})
    ]
    return (*merged, *sorted((f for f in a + b if f.kind != "power"), key=lambda f: f[:3]))


def expected_sizes(terms: Sequence[Term]) -> Float[np.ndarray, " K"]:
    """Relative sizes of weights, which fall with the total degree. Harmonics count as degrees."""
    degrees = np.array([sum(factor.order for factor in term) for term in terms])
    return np.where(degrees == 0, 10, 1 / np.maximum(degrees, 1) ** 2)


def is_custom(term: Term) -> bool:
    """Whether a term has no known size."""
    return any(factor.kind == "custom" for factor in term)


def evaluate(
    terms: Sequence[Term], frame: Frame, dx: Float[Array, "n *points"]
) -> Float[Array, "K *points"]:
    """The terms at the states `frame.origin + dx`."""

    @functools.cache
    def outputs(custom: Custom) -> Array:
        x = dx.reshape(len(dx), -1) + frame.origin[:, None]
        return jax.vmap(custom, 1, 1)(x).reshape(-1, *dx.shape[1:])

    @functools.cache
    def value(kind: str, place: int, order: int, detail: Any) -> Array:
        if kind == "custom":
            return outputs(detail)[place]
        if kind == "power":
            return (dx[place] / frame.scale[place]) ** order
        if kind != "legendre":
            angle = (dx[place] + jnp.fmod(frame.origin[place], detail)) * (2 * np.pi / detail)
            return getattr(jnp, kind)(order * angle)
        low, high = detail
        return legendre((dx[place] + (frame.origin[place] - low)) * (2 / (high - low)) - 1, order)[
            -1
        ]

    one = jnp.ones(dx.shape[1:], dx.dtype)
    return jnp.stack([functools.reduce(operator.mul, (value(*f) for f in t), one) for t in terms])


def legendre(x: Float[Array, "*shape"], highest: int) -> list[Float[Array, "*shape"]]:
    """Legendre's polynomials of degree 1 to `highest`, by Bonnet's recursion."""
    values = [jnp.ones_like(x), x]
    for k in range(1, highest):
        values.append(((2 * k + 1) * x * values[k] - k * values[k - 1]) / (k + 1))
    return values[1:]


def expansion(terms: Sequence[Term], frame: Frame) -> Float[Array, "K K"]:
    """Row k holds term k of the frame as a sum of the plain terms, by the binomial theorem."""
    rests = [tuple(f for f in term if f.kind != "power") for term in terms]
    kinds = np.array([rests.index(rest) for rest in rests])
    matrix = jnp.asarray(kinds[:, None] == kinds, frame.origin.dtype)
    for place, (origin, scale) in enumerate(zip(*frame, strict=True)):
        p = np.array([sum(f.order for f in t if f[:2] == ("power", place)) for t in terms])
        choose = np.vectorize(math.comb, [float])(p[:, None], p).astype(matrix.dtype)
        shifts = jnp.stack([(-origin / scale) ** k for k in range(p.max() + 1)])
        matrix *= choose * shifts[np.maximum(p[:, None] - p, 0)] / scale**p
    return matrix


def name(term: Term, states: Sequence[str]) -> str:
    """A term as it would be written."""
    return " ".join(_factor_name(*factor, states) for factor in term) or "1"


def _factor_name(kind: str, place: int, order: int, detail: Any, states: Sequence[str]) -> str:
    if kind == "custom":
        label = getattr(detail.function, "__name__", "<").replace("<lambda>", "<")
        return detail.names[place] if detail.names else f"{label.replace('<', 'phi')}[{place}]"
    if kind == "power":
        return states[place] + f"^{order}" * (order > 1)
    if kind == "legendre":
        return f"P{order}({states[place]})"
    rate = f"{order * 2 * np.pi / detail:.6g} "
    return f"{kind}({rate * (rate != '1 ')}{states[place]})"
