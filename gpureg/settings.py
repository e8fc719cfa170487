"""Checks on the numbers that users set."""

from math import inf
from numbers import Integral, Real

from gpureg.errors import InputError


def require_integer(name: str, value: object, least: int, most: float = inf) -> None:
    """Raise unless `value` is a whole number in the closed range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number {_range(least, most)}, not {value!r}")


def require_number(name: str, value: object, least: float, most: float = inf) -> None:
    """Raise unless `value` is a number in the closed range."""
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise InputError(f"{name} must be a number {_range(least, most)}, not {value!r}")


def _range(least: float, most: float) -> str:
    return f"of at least {least:g}" if most == inf else f"from {least:g} to {most:g}"
