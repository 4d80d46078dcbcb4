"""Linear combinations as text."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float


def equation(state: str, drift: list[str], control: dict[str, list[str]]) -> str:
    """One line, from the summands of the drift and those that multiply each input."""
    parts = list(drift)
    for name, factor in control.items():
        if len(factor) > 1:
            parts.append(f"({_join(factor)}) {name}")
        elif factor:
            parts.append(_times(factor[0], name))
    return f"{state}' = {_join(parts)}"


def summands(names: Sequence[str], coefficients: Float[np.ndarray, " K"], digits: int) -> list[str]:
    """Each term that is not zero, with its coefficient."""
    pairs = zip(names, coefficients, strict=True)
    return [_times(f"{value:.{digits}g}", name) for name, value in pairs if value != 0]


def combination(names: Sequence[str], coefficients: Float[np.ndarray, " K"]) -> str:
    """A sum such as `u1 - 0.5 u2`."""
    return _join(summands(names, coefficients, 3))


def negligible(
    shares: Float[np.ndarray, "n C"], errors: Float[np.ndarray, "n C"], digits: int
) -> Bool[np.ndarray, "n C"]:
    """Terms that are lost in their own equation, or are noise and lost in the whole system.

    Args:
        shares, errors: what each term adds to a rate, in 1/s, and its standard error.
    """
    lost = 10.0**-digits / 2 * shares.max(axis=1, keepdims=True)
    return (shares < lost) | ((shares < lost.max()) & ~(shares > 10 * errors))


def _times(number: str, name: str) -> str:
    if name == "1":
        return number
    return number[:-1] + name if number in ("1", "-1") else f"{number} {name}"


def _join(parts: Sequence[str]) -> str:
    signed = (f" - {part[1:]}" if part.startswith("-") else f" + {part}" for part in parts[1:])
    return parts[0] + "".join(signed) if parts else "0"
