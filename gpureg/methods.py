"""Metrics, optimizers and surrogates by name: `renyi`, or with settings, `renyi:alpha=1.3,bins=64`."""

import json
from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any, cast

from gpureg.errors import InputError, InputTypeError, T, choose


def method(kind: str, given: object, known: Mapping[str, Callable[..., T]], protocol: Any) -> T:
    """The method that a name describes, or the user's own object if it follows the protocol."""
    if isinstance(given, str):
        name, _, listed = given.partition(":")
        settings = dict(_setting(kind, text) for text in listed.split(",") if text.strip())
        return configured(kind, name.strip(), settings, known)
    if isinstance(given, type) or not isinstance(given, protocol):
        raise InputTypeError(
            f"the {kind} must be a name or an instance of {protocol.__name__}, not {given!r}"
        )
    return cast("T", given)


def configured(
    kind: str, name: str, settings: Mapping[str, object], known: Mapping[str, Callable[..., T]]
) -> T:
    """The method of this name, with these settings."""
    build = choose(kind, name, known)
    allowed = signature(build).parameters
    if unknown := [key for key in settings if key not in allowed]:
        raise InputError(
            f"the {kind} {name} has no setting {unknown[0]!r}; it has {', '.join(allowed) or 'none'}"
        )
    return build(**settings)


def _setting(kind: str, text: str) -> tuple[str, object]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"write the {kind}'s settings as name:key=value,key=value, not {text!r}")
    for parse in (json.loads, float):
        try:
            return key.replace("-", "_"), parse(value)
        except ValueError:
            continue
    return key.replace("-", "_"), value
