"""Position files: CSV tables, and Fiji's `TileConfiguration.txt`."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats
from gpureg.errors import InputError
from gpureg.geometry.grid import METRES, PIXEL
from gpureg.geometry.image import Image
from gpureg.io.images import READERS, suffix_of
from gpureg.io.numbers import is_number, number
from gpureg.io.points import stated_units
from gpureg.io.reading import reading
from gpureg.io.tables import Table, read_table

FORMAT = 1

_COLUMNS = {
    axis: tuple(
        form.format(axis)
        for form in ("{}", "position{}", "{}position", "pos{}", "{}pos", "stage{}", "{}stage", "nominal{}")
    )
    for axis in "xy"
}
_COLUMNS |= {"file": ("file", "filename", "path", "image", "name", "tile")}
_COLUMNS |= {name: (name,) for name in ("angle", "format")}
_NUMBERINGS = ("tile", "tilenumber", "tileno", "tileindex", "tileid", "index", "field", "fov", "position")
_FIJI_LINE = re.compile(r"(?P<file>[^;]+);(?P<series>[^;]*);\s*\((?P<place>[^)]*)\)")


class Positions(NamedTuple):
    """The rows of a position file.

    Attributes:
        path: The file.
        names: Each row's tile, if the file says.
        places: (rows, 3) x, y and angle in degrees.
        unit: Of x and y, if the file says.
        others: Columns of text under unknown headings, one of which may name the tiles.
    """

    path: Path
    names: list[str] | None
    places: Floats
    unit: str | None
    others: Sequence[list[str]] = ()

    def of(self, tiles: Sequence[Image], pixel_size: Sequence[float] | None, stated: bool) -> Floats:
        """The tiles' places in pixels. If the user `stated` a pixel size, bare numbers are micrometres."""
        places, unit = self.places[self._rows(tiles)], self.unit or ("um" if stated else PIXEL)
        if unit == PIXEL:
            return places
        if pixel_size is None:
            raise InputError(
                f"{self.path} gives positions in {unit}, so --pixel-size (pixel_size=) is needed"
            )
        return np.asarray(places * np.array([*(METRES[unit] * 1e6 / size for size in pixel_size[:2]), 1]))

    def _rows(self, tiles: Sequence[Image]) -> list[int]:
        owners: dict[str, set[int]] = {}
        for index, tile in enumerate(tiles):
            forms = ((file.name, file.stem, f"{file.parent.name}/{file.name}") for file in tile.files)
            for name in chain([tile.name], *forms):
                owners.setdefault(name.lower(), set()).add(index)

        def owning(name: str) -> set[int]:
            parts = PurePosixPath(name.lower().replace("\\", "/")).parts
            return next(filter(None, (owners.get("/".join(parts[k:])) for k in range(len(parts)))), set())

        naming = (
            column
            for column in self.others
            if any(owning(cell) or suffix_of(Path(cell)) in READERS for cell in column)
        )
        names = self.names or max(
            naming, key=lambda column: sum(len(owning(cell)) == 1 for cell in column), default=None
        )
        if names is None:
            if len(self.places) != len(tiles):
                raise InputError(
                    f"{self.path} has {len(self.places)} positions and no file column, for {len(tiles)} tiles"
                )
            return list(range(len(tiles)))
        matches = list(map(owning, names))
        if not any(matches):  # the tiles may have been converted to another format since
            matches = [owning(name.lower().removesuffix(suffix_of(Path(name)))) for name in names]
        rows: dict[int, int] = {}
        for row, (name, found) in enumerate(zip(names, matches, strict=True)):
            if len(found) != 1:
                fault = "fits several tiles" if found else "is missing from the tiles"
                raise InputError(f"{self.path} names {name}, which {fault}")
            earlier = rows.setdefault(index := min(found), row)
            if names[earlier] == name and (self.places[earlier] != self.places[row]).any():
                raise InputError(f"{self.path} gives {tiles[index].name} two different positions")
        if lacking := [tile.name for index, tile in enumerate(tiles) if index not in rows]:
            raise InputError(
                f"{self.path} has no position for {lacking[0]}"
                + f" or {len(lacking) - 1} more" * (len(lacking) > 1)
            )
        return [rows[index] for index in range(len(tiles))]


def read_positions(path: Path) -> Positions:
    """A Fiji tile configuration, or a table with columns x, y and perhaps file."""
    with reading(path):
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    if dim := next(filter(None, (re.fullmatch(r"dim\s*=\s*([2-9])", line.lower()) for line in lines)), None):
        return _fiji(path, lines, int(dim[1]))
    table = read_table(path, _COLUMNS, ("x", "y"), bare=True)
    if (
        "format" in table.columns
        and (stored := table.texts("format")[0]).isdecimal()
        and int(stored) > FORMAT
    ):
        raise InputError(f"{path} has format {stored}, which needs a newer gpureg")
    places = table.numbers([name for name in ("x", "y", "angle") if name in table.columns])
    units = stated_units(table, "xy")
    if len(set(units)) > 1:
        raise InputError(f"{path} mixes units; give every x and y in the same one")
    places = np.pad(places, ((0, 0), (0, 3 - places.shape[1])))
    if "file" in table.columns:
        names = table.texts("file")
        if table.names()[table.columns["file"]] != "tile" or not all(name.isdecimal() for name in names):
            return Positions(path, names, places, units[0])
    order = _numbered_order(table)
    columns = ([table.rows[row][k] for row in order] for k in range(len(table.header)))
    others = [column for column in columns if not any(map(is_number, column))]
    return Positions(path, None, places[order], units[0], others)


def _numbered_order(table: Table) -> list[int]:
    """The rows in the order of a column that numbers the tiles: the sheet may have been sorted since."""
    for k in (table.names().index(name) for name in _NUMBERINGS if name in table.names()):
        cells = [row[k] for row in table.rows]
        if all(cell.isdecimal() for cell in cells) and len(set(cells)) == len(cells):
            return [row for _, row in sorted((float(cell), row) for row, cell in enumerate(cells))]
    return list(range(len(table.rows)))


def _fiji(path: Path, lines: list[str], ndim: int) -> Positions:
    names, places = [], []
    for index, line in enumerate(lines, 1):
        if not line or line.startswith("#") or re.fullmatch(r"\w+\s*=\s*\w+", line):
            continue
        row = _FIJI_LINE.fullmatch(line)
        place = _fiji_place(row["place"], ndim) if row else None
        if row is None or place is None:
            raise InputError(
                f"{path}, line {index}: expected `name; ; (x, y)` with {ndim} numbers, not {line!r}"
            )
        places.append([*place[:2], 0])
        names.append(row["file"].strip() + (f"#{row['series'].strip()}" if row["series"].strip() else ""))
    return Positions(path, names, np.array(places).reshape(-1, 3), PIXEL)


def _fiji_place(text: str, ndim: int) -> list[float] | None:
    """The numbers of `50.5, 10` or, with decimal commas, of `50,5, 10,0`."""
    for separator, mark in ((r",\s+", ","), (",", ".")):
        values = [number(cell.strip(), mark) for cell in re.split(separator, text)]
        found = [value for value in values if value is not None]
        if len(found) == len(values) and ndim <= len(found) <= 3 and not (mark == "," and "." in text):
            return found
    return None


def format_fiji(names: Sequence[str], positions: Floats) -> str:
    """The text of a `TileConfiguration.registered.txt`."""
    rows = [re.fullmatch(r"(.*?)(?:#(\d+))?", name, re.DOTALL) for name in names]
    lines = ["dim = 2", *["multiseries = true"] * any(row and row[2] for row in rows), ""]
    lines += [
        f"{row[1]}; {row[2] or ''}; ({x:.4f}, {y:.4f})"
        for row, (x, y) in zip(rows, positions, strict=True)
        if row
    ]
    return "\n".join(lines) + "\n"
