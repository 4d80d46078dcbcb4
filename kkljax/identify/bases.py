"""Sets of functions of the state, in which a field is a linear combination."""

import dataclasses
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kkljax.arrays import as_array, float_type, require_count
from kkljax.identify import terms
from kkljax.identify.terms import Custom, Factor, Frame, Term

MOST_TERMS = 2000


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Basis:
    """Functions of the state. `basis(x)` takes `(..., n)` to `(..., terms)`.

    `a + b` has the terms of both, `a * b` their products, and `a.on(0, 2)` acts on those
    coordinates alone.
    """

    build: Callable[..., list[Term]]  # from the coordinates to act on, then `arguments`
    arguments: tuple

    def terms(self, n: int) -> tuple[Term, ...]:
        """Its distinct terms for `n` states."""
        return _terms(self, tuple(range(n)))

    def names(self, states: int | Sequence[str]) -> list[str]:
        """The terms as text, given the number of states or their names."""
        states = labels(states, states if isinstance(states, int) else len(states), "x")
        return [terms.name(term, states) for term in self.terms(len(states))]

    def on(self, *coordinates: int) -> Basis:
        """The same basis on these coordinates of the state, counted from 0."""
        whole = all(isinstance(c, numbers.Integral) and int(c) >= 0 for c in coordinates)
        if not coordinates or not whole or len(set(coordinates)) < len(coordinates):
            raise ValueError(
                f"Give distinct coordinates from 0, as in on(0, 2), not {coordinates}."
            )
        return Basis(_chosen, (self, tuple(map(int, coordinates))))

    def __call__(self, x: Any) -> Float[Array, "*points K"]:
        x = as_array(x, "x")
        if x.ndim == 0:
            raise ValueError("x must have shape (..., n). Add a last axis for a single state.")
        x, n = jnp.asarray(x, float_type(x)), x.shape[-1]
        plain = Frame(jnp.zeros(n, x.dtype), jnp.ones(n, x.dtype))
        return jnp.moveaxis(terms.evaluate(self.terms(n), plain, jnp.moveaxis(x, -1, 0)), 0, -1)

    def __add__(self, other: Any) -> Basis:
        return Basis(_sum, (self, as_basis(other)))

    def __mul__(self, other: Any) -> Basis:
        return Basis(_product, (self, as_basis(other)))

    def __radd__(self, other: Any) -> Basis:
        return as_basis(other) + self

    def __rmul__(self, other: Any) -> Basis:
        return as_basis(other) * self


def polynomial_basis(degree: int) -> Basis:
    """All monomials of total degree up to `degree`, the constant included."""
    return Basis(_polynomials, (require_count(degree, "degree", least=0), None))


def fourier_basis(order: int, period: float = 2 * np.pi) -> Basis:
    """The constant, and the cosine and sine of `order` harmonics of each coordinate in turn."""
    if not isinstance(period, numbers.Real) or not 0 < float(period) < np.inf:
        raise ValueError(
            f"period must be one positive number, not {period!r}. For several periods, add "
            "bases: fourier_basis(3, 1.0).on(0) + fourier_basis(3, 2.0).on(1)."
        )
    return Basis(_waves, (require_count(order, "order", least=0), float(period)))


def legendre_basis(degree: int, bounds: Any) -> Basis:
    """Products of Legendre polynomials of total degree up to `degree`.

    `bounds` is `(low, high)` for all coordinates, or one such pair for each.
    """
    pairs = tuple(map(tuple, as_bounds(bounds, "bounds").tolist()))
    return Basis(_polynomials, (require_count(degree, "degree", least=0), pairs))


def as_basis(function: Any, names: Sequence[str] | None = None) -> Basis:
    """A basis from a JAX function of one state `(n,)` that returns its terms. None are added."""
    if isinstance(function, Basis):
        return function
    if not callable(function):
        raise TypeError(
            f"A basis must be callable, such as polynomial_basis(2), not {type(function).__name__}."
        )
    return Basis(_outputs, (Custom(function, (), None if names is None else tuple(names)),))


def as_bounds(bounds: Any, name: str) -> Float[np.ndarray, "n 2"]:
    """One pair `(low, high)` or several, as rows."""
    pairs = np.atleast_2d(np.asarray(as_array(bounds, name), float))
    if pairs.shape[1:] != (2,) or not (np.isfinite(pairs).all() and (np.diff(pairs) > 0).all()):
        raise ValueError(
            f"{name} must be a finite pair (low, high) with low < high, or one such pair for "
            f"each coordinate, not {pairs.tolist()}."
        )
    return pairs


def labels(given: Any, count: int, letter: str) -> list[str]:
    """The names given, or x1, x2 and so on."""
    if given is None or isinstance(given, int):
        return [f"{letter}{i + 1}" for i in range(count)]
    if isinstance(given, str) or len(set(given)) != count or len(given) != count:
        raise ValueError(f"Give a list of {count} distinct names for {letter}, not {given!r}.")
    return list(map(str, given))


class Layout(NamedTuple):
    """The terms of a matrix field, and which of them each entry has."""

    terms: tuple[Term, ...]
    entries: tuple[tuple[tuple[bool, ...], ...], ...]

    @property
    def allowed(self) -> Bool[np.ndarray, "n m K"]:
        return np.array(self.entries)


def lay_out(basis: Any, n: int, m: int) -> Layout:
    """From one basis, a list with one for each state, or a table of them. None is a known zero."""
    listed = isinstance(basis, list | tuple)
    rows = basis if listed else [as_basis(basis)] * n
    table = [row if isinstance(row, list | tuple) else [row] * m for row in rows]
    if len(table) != n or any(len(row) != m for row in table):
        raise ValueError(
            f"A list of bases needs a row for each of the {n} states, and a row that is a list "
            f"needs {m} entries. To join bases, add them: a + b."
        )
    return _layout(tuple(tuple(e if e is None else as_basis(e) for e in row) for row in table))


@functools.lru_cache(64)
def _layout(table: tuple[tuple[Basis | None, ...], ...]) -> Layout:
    own = [[() if entry is None else entry.terms(len(table)) for entry in row] for row in table]
    union = tuple(dict.fromkeys(term for row in own for entry in row for term in entry))
    if not union:
        raise ValueError("Every entry is a known zero, so there is nothing to fit. Give a basis.")
    _limit(len(union) * len(table[0]))
    return Layout(
        union, tuple(tuple(tuple(map(set(e).__contains__, union)) for e in row) for row in own)
    )


def _limit(count: int) -> None:
    if count > MOST_TERMS:
        raise ValueError(
            f"The basis gives {count:,} coefficients for each state, over the limit of "
            f"{MOST_TERMS:,}. Lower its degree, or act on fewer coordinates with .on()."
        )


def _terms(basis: Basis, coordinates: tuple[int, ...]) -> tuple[Term, ...]:
    return tuple(dict.fromkeys(basis.build(coordinates, *basis.arguments)))


def _polynomials(coordinates: tuple[int, ...], degree: int, bounds: tuple | None) -> list[Term]:
    _limit(math.comb(len(coordinates) + degree, degree))
    if bounds and len(bounds) not in (1, len(coordinates)):
        raise ValueError(
            f"bounds has {len(bounds)} pairs, but the basis acts on {len(coordinates)} coordinates."
        )
    kind = "legendre" if bounds else "power"
    detail = dict(zip(coordinates, itertools.cycle(bounds or [None])))
    return [
        tuple(Factor(kind, c, chosen.count(c), detail[c]) for c in sorted(set(chosen)))
        for total in range(degree + 1)
        for chosen in itertools.combinations_with_replacement(coordinates, total)
    ]


def _waves(coordinates: tuple[int, ...], order: int, period: float) -> list[Term]:
    _limit(1 + 2 * order * len(coordinates))
    waves = itertools.product(coordinates, range(1, order + 1), ("cos", "sin"))
    return [(), *((Factor(kind, c, k, period),) for c, k, kind in waves)]


def _outputs(coordinates: tuple[int, ...], custom: Custom) -> list[Term]:
    custom = dataclasses.replace(custom, coordinates=coordinates)
    try:
        count = jax.eval_shape(custom, jnp.zeros(max(coordinates) + 1)).size
    except (jax.errors.JAXTypeError, IndexError) as error:
        raise TypeError(
            "A basis function takes one state of shape (n,) and must be written with jax.numpy."
        ) from error
    if count == 0 or (custom.names and len(custom.names) != count):
        raise ValueError(f"The basis function gives {count} terms, for the names {custom.names}.")
    return [(Factor("custom", k, 1, custom),) for k in range(count)]


def _chosen(coordinates: tuple[int, ...], basis: Basis, chosen: tuple[int, ...]) -> list[Term]:
    if max(chosen) >= len(coordinates):
        raise ValueError(
            f"The basis acts on coordinate {max(chosen)}, but there are only {len(coordinates)}, "
            "counted from 0."
        )
    return list(_terms(basis, tuple(coordinates[c] for c in chosen)))


def _sum(coordinates: tuple[int, ...], a: Basis, b: Basis) -> list[Term]:
    return [*_terms(a, coordinates), *_terms(b, coordinates)]


def _product(coordinates: tuple[int, ...], a: Basis, b: Basis) -> list[Term]:
    left, right = _terms(a, coordinates), _terms(b, coordinates)
    _limit(len(left) * len(right))
    return [terms.product(s, t) for s in left for t in right]
