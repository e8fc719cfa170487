"""Telling which arguments of `register_many` are sequences, and lining them up pair by pair."""

import os
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from gpureg.errors import GpuregError, InputError
from gpureg.geometry.image import Image
from gpureg.geometry.transform import Transform
from gpureg.io.images import as_image, as_mask
from gpureg.io.transforms import load_transform
from gpureg.registration.problem import PairInputs

_ENDED = object()


def line_up(**given: Any) -> tuple[Iterator[PairInputs], int | None]:
    """Each pair's inputs, and their number if it is known. What all the pairs share is read once.

    An array is a sequence if it has more axes than an image can, or than the other side's images do.
    """
    lengths = {name: len(value) for name, value in given.items() if isinstance(value, Sized)}
    ranks = {}
    for role in ("fixed", "moving"):
        given[role], ranks[role] = _ranked(given[role], f"the {role} image")
    sequences = {role for role in ranks if _is_sequence(given[role], max(max(ranks.values()), 3))}
    if not sequences:
        raise InputError("fixed or moving must be a sequence of images; for one pair, call register")
    ndim = min(rank - (role in sequences) for role, rank in ranks.items())
    for role in ranks:
        if role not in sequences:
            image = as_image(given[role], f"the {role} image")
            given[role] = image if image.stays_lazy else image.loaded()
        if _is_sequence(given[mask := f"{role}_mask"], ndim + 1):
            sequences.add(mask)
        else:
            given[mask] = as_mask(given[mask], f"the {role} mask")
    if _are_transforms(given["initial"]):
        sequences.add("initial")
    elif given["initial"] is not None:
        load_transform(given["initial"])  # a bad start would fail every pair
    sequences |= {"seed"} if isinstance(given["seed"], Iterable) else set()
    lengths = {name: length for name, length in lengths.items() if name in sequences}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(f"the sequences differ in length: {counts}")
    return _rows(given, sequences), next(iter(lengths.values()), None)


def _ranked(value: Any, name: str) -> tuple[Any, int]:
    """The fixed or the moving argument, and its axes: the spatial ones, and any that counts the pairs."""
    if hasattr(value, "shape"):
        return value, _rank(value)
    if not _is_listed(value):
        return (image := as_image(value, name)), image.ndim
    rest, rank = iter(value), 3
    first = list(islice(rest, 1))
    with suppress(GpuregError):  # a bad first image fails only its own pair
        rank = 1 + as_image(first[0], name).ndim if first else rank
    return chain(first, rest), rank


def _rows(given: dict[str, Any], sequences: set[str]) -> Iterator[PairInputs]:
    names = PairInputs._fields
    columns = [chain(given[n], repeat(_ENDED)) if n in sequences else repeat(given[n]) for n in names]
    for count, row in enumerate(zip(*columns, strict=False)):
        if ended := [name for name, value in zip(names, row, strict=True) if value is _ENDED]:
            if len(ended) == len(sequences):
                return
            raise InputError(f"the sequences differ in length: {ended[0]} ends after {count}")
        yield PairInputs(*row)


def _is_sequence(value: Any, rank: int) -> bool:
    """Whether this is a list of images, or an array of at least this rank."""
    return _rank(value) >= rank if hasattr(value, "shape") else _is_listed(value)


def _is_listed(value: Any) -> bool:
    return not isinstance(value, str | Image) and (
        isinstance(value, Iterable) or hasattr(value, "__getitem__")
    )


def _rank(array: Any) -> int:
    """An array's axes, less a last one that is short enough to hold channels."""
    return len(array.shape) - int(len(array.shape) > 2 and array.shape[-1] <= 4)


def _are_transforms(value: Any) -> bool:
    if hasattr(value, "shape"):
        return len(value.shape) == 3
    if not isinstance(value, list | tuple):
        return _is_listed(value)
    return not value or isinstance(value[0], str | os.PathLike | Transform | None) or np.ndim(value[0]) == 2
