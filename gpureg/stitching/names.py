"""What file names say: which files are one tile, and in which row and column it lies."""

import re
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats

_ROLES = {
    "row": ("r", "row", "y"),
    "column": ("col", "column", "x"),
    "channel": ("c", "ch", "chan", "channel", "w", "wavelength"),
    "depth": ("z", "zstack", "slice", "plane"),
    "time": ("t", "tp", "time", "timepoint"),
}
_ROLE_OF = {label: role for role, labels in _ROLES.items() for label in labels}
_DYE = r"(?<![a-z])(?:alexa|alexafluor|af|atto|cy)[ -]?\d+|\d{3}\s?nm"
_NUMBER = re.compile(rf"{_DYE}|((?:(?<=[xy])-)?\d+(?:(?<=[xy]\d)\.\d+)?)", re.IGNORECASE)
_LASER_LINES = {405, 440, 445, 458, 470, 488, 514, 532, 543, 555, 561, 568, 594, 633, 638, 640, 647}
_PLACES = re.compile("top|bottom|left|right|upper|lower|middle|cent|north|south|east|west", re.IGNORECASE)


class Naming(NamedTuple):
    """The tiles that some files make.

    Attributes:
        groups: For each tile, the indices of its files, by time, then channel, then depth.
        extent: How many times, channels and depths that is.
        channel_names: If the channels are told apart by words.
        cells: Each tile's column and row, if the names say.
    """

    groups: list[list[int]]
    extent: tuple[int, int, int] = (1, 1, 1)
    channel_names: tuple[str, ...] = ()
    cells: Floats | None = None


def natural(path: Path) -> list[tuple[int, str]]:
    """A sort key under which tile2 comes before tile10."""
    return [
        (int(part), "") if part.isdecimal() else (-1, part.lower())
        for part in re.split(r"(\d+)", path.as_posix())
    ]


def parse_names(paths: Sequence[Path], *, least_tiles: float = 2) -> Naming:
    """Read the parts of the names that vary. Paths are relative to the scan's folder.

    Files are grouped only if every tile then has every time, channel and depth, and if that
    leaves `least_tiles`.
    """
    fields = _fields([str(path.with_suffix("")) for path in paths])
    keys = [
        list(zip(*(v for r, v in fields if r == role), [0] * len(paths), strict=True))
        for role in ("time", "channel", "depth")
    ]
    places = [(role, values) for role, values in fields if role not in ("time", "channel", "depth")]
    tiles: dict[object, list[int]] = {}
    for index in range(len(paths)):
        tiles.setdefault(tuple(values[index] for _, values in places), []).append(index)
    times, channels, depths = (len(set(key)) for key in keys)
    planes = list(zip(*keys, strict=True))
    complete = all(
        len(files) == len({planes[k] for k in files}) == prod((times, channels, depths))
        for files in tiles.values()
    )
    if not (complete and len(tiles) >= least_tiles and len(tiles) * times * depths > 1):
        return Naming([[index] for index in range(len(paths))], cells=_cells(fields, range(len(paths))))
    groups = [sorted(files, key=planes.__getitem__) for files in tiles.values()]
    names = tuple(" ".join(map(str, key[:-1])) for key in sorted(set(keys[1]))) if channels > 1 else ()
    return Naming(groups, (times, channels, depths), names, _cells(places, [files[0] for files in groups]))


def _fields(names: list[str]) -> list[tuple[str, list[object]]]:
    """Each varying part's role, and its value in every name."""
    skeletons = [_NUMBER.sub(lambda m: "\0" if m[1] else m[0], name) for name in names]
    numbers = [[float(m[1]) for m in _NUMBER.finditer(name) if m[1]] for name in names]
    if len({len(found) for found in numbers}) > 1:
        return [("index", list(names))]
    words = [re.findall(r"[^\W_]+|\0", skeleton) for skeleton in skeletons]
    labels = [
        re.split(r"[^a-z]", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower().rstrip("_-= "))[-1]
        for text in skeletons[0].split("\0")
    ]
    fields: list[tuple[str, list[object]]] = []
    if len(set(skeletons)) > 1:
        common = set.intersection(*map(set, words))
        own = [" ".join(word for word in found if word not in common) for found in words]
        if all(len(word) == 1 for word in own) and not {word.lower() for word in own} <= {"r", "g", "b"}:
            fields.append(("row", [float(ord(word.lower())) for word in own]))
        else:
            is_place = _PLACES.search(" ".join(own)) or len(set(own)) < len(set(skeletons))
            fields.append(("index" if is_place else "channel", list(skeletons if is_place else own)))
    for label, values in zip(labels, zip(*numbers, strict=True), strict=False):
        if len(set(values)) > 1:
            role = "column" if label == "c" and {"r", "row"} & set(labels) else _ROLE_OF.get(label, "index")
            role = "channel" if role == "index" and set(values) <= _LASER_LINES else role
            fields.append((role, [f"{label}{value:03g}" if role == "channel" else value for value in values]))
    return fields


def _cells(fields: list[tuple[str, list[object]]], files: Sequence[int]) -> Floats | None:
    """Two numbers are a row and a column; which is which matters little, as the pixels correct it."""
    if len(fields) != 2 or not all(isinstance(values[0], float) for _, values in fields):
        return None
    (first_role, first), (second_role, second) = fields
    columns, rows = (first, second) if first_role == "column" or second_role == "row" else (second, first)
    return np.array([[columns[k], rows[k]] for k in files], float)
