"""Linear combinations as text."""

from collections.abc import Sequence

import numpy as np

# The names of the terms, their coefficients for each state, and their typical sizes.
Expansion = tuple[Sequence[str], np.ndarray, np.ndarray]


def equations(
    states: Sequence[str],
    inputs: Sequence[str],
    control: Expansion,
    drift: Expansion | None,
    digits: int,
) -> str:
    """One line for each state."""
    lines = []
    for i, state in enumerate(states):
        parts = (
            [f"f{i + 1}"] if drift is None else _parts(drift[0], _shown(drift, digits)[i], digits)
        )
        for entry, name in zip(_shown(control, digits)[i], inputs, strict=True):
            factor = _parts(control[0], entry, digits)
            if factor:
                parts.append(
                    f"{factor[0]} {name}" if len(factor) == 1 else f"({_join(factor)}) {name}"
                )
        lines.append(f"{state}' = {_join(parts)}")
    return "\n".join(lines)


def combination(names: Sequence[str], coefficients: np.ndarray, digits: int = 3) -> str:
    """A sum such as `u1 - 0.5 u2`."""
    return _join(_parts(names, coefficients, digits))


def _shown(expansion: Expansion, digits: int) -> np.ndarray:
    """The coefficients, with zeros for those that are negligible in their equation."""
    _, coefficients, sizes = expansion
    share = np.abs(coefficients) * sizes
    largest = share.max(axis=tuple(range(1, share.ndim)), keepdims=True)
    return np.where(
        (share < largest / 10**digits / 2) | (share < 1e-7 * largest.max()), 0, coefficients
    )


def _parts(names: Sequence[str], coefficients: np.ndarray, digits: int) -> list[str]:
    parts = []
    for name, value in zip(names, coefficients, strict=True):
        number = f"{value:.{digits}g}"
        if value != 0:
            unit = number in ("1", "-1")
            parts.append(
                number if name == "1" else number[:-1] + name if unit else f"{number} {name}"
            )
    return parts


def _join(parts: Sequence[str]) -> str:
    signed = (f" - {part[1:]}" if part.startswith("-") else f" + {part}" for part in parts[1:])
    return parts[0] + "".join(signed) if parts else "0"
