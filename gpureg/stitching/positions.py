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
from gpureg.io.formats.microscopy import length_unit
from gpureg.io.images import reading, suffix_of
from gpureg.io.points import stated_unit
from gpureg.io.tables import read_table
from gpureg.stitching.tiles import Tile

FORMAT = 1

_COLUMNS = {
    axis: tuple(
        form.format(axis)
        for form in ("{}", "position{}", "{}position", "pos{}", "{}pos", "stage{}", "{}stage", "nominal{}")
    )
    for axis in "xy"
}
_COLUMNS |= {"file": ("file", "filename", "path", "image", "name", "tile")}
_COLUMNS |= {name: (name,) for name in ("angle", "unit", "format")}
_FIJI_LINE = re.compile(r"(?P<file>[^;]+);(?P<series>[^;]*);\s*\((?P<x>[^,)]+),(?P<y>[^,)]+)[^)]*\)")


class Positions(NamedTuple):
    """The rows of a position file.

    Attributes:
        path: The file.
        names: Each row's tile, if the file says.
        places: (rows, 3) x, y and angle in degrees.
        unit: Of x and y, if the file says.
    """

    path: Path
    names: list[str] | None
    places: Floats
    unit: str | None

    def of(self, tiles: Sequence[Tile], pixel_size: Sequence[float] | None, stated: bool) -> Floats:
        """The tiles' places in pixels. If the user `stated` a pixel size, bare numbers are micrometres."""
        places, unit = self.places[self._rows(tiles)], self.unit or ("um" if stated else PIXEL)
        if unit == PIXEL:
            return places
        if pixel_size is None:
            raise InputError(
                f"{self.path} gives positions in {unit}, so --pixel-size (pixel_size=) is needed"
            )
        return np.asarray(places * np.array([*(METRES[unit] * 1e6 / size for size in pixel_size[:2]), 1]))

    def _rows(self, tiles: Sequence[Tile]) -> list[int]:
        if self.names is None:
            if len(self.places) != len(tiles):
                raise InputError(
                    f"{self.path} has {len(self.places)} positions and no file column, for {len(tiles)} tiles"
                )
            return list(range(len(tiles)))
        owners: dict[str, set[int]] = {}
        for index, tile in enumerate(tiles):
            forms = ((file.name, file.stem, f"{file.parent.name}/{file.name}") for file in tile.files)
            for name in chain([tile.name], *forms):
                owners.setdefault(name.lower(), set()).add(index)

        def owning(name: str) -> set[int]:
            parts = PurePosixPath(name.lower().replace("\\", "/")).parts
            return next(filter(None, (owners.get("/".join(parts[k:])) for k in range(len(parts)))), set())

        matches = list(map(owning, self.names))
        if not any(matches):  # the tiles may have been converted to another format since
            matches = [owning(name.lower().removesuffix(suffix_of(Path(name)))) for name in self.names]
        rows: dict[int, int] = {}
        for row, (name, found) in enumerate(zip(self.names, matches, strict=True)):
            if len(found) != 1:
                fault = "fits several tiles" if found else "is missing from the tiles"
                raise InputError(f"{self.path} names {name}, which {fault}")
            earlier = rows.setdefault(index := min(found), row)
            if self.names[earlier] == name and (self.places[earlier] != self.places[row]).any():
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
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines()]
        if any(re.fullmatch(r"dim\s*=\s*\d", line, re.IGNORECASE) for line in lines):
            return _fiji(path, lines)
    table = read_table(path, _COLUMNS, ("x", "y"), bare=True)
    if (
        "format" in table.columns
        and (stored := table.texts("format")[0]).isdecimal()
        and int(stored) > FORMAT
    ):
        raise InputError(f"{path} has format {stored}, which needs a newer gpureg")
    places = table.numbers([name for name in ("x", "y", "angle") if name in table.columns])
    units = [stated_unit(table, axis) for axis in "xy"]
    if "unit" in table.columns:
        units = [PIXEL if word.lower() == PIXEL else length_unit(word) for word in table.texts("unit")]
    if len(set(units)) > 1:
        raise InputError(f"{path} mixes units; give every x and y in the same one")
    names = table.texts("file") if "file" in table.columns else None
    numbered = (
        names is not None
        and all(name.isdecimal() for name in names)
        and table.header[table.columns["file"]].lower() == "tile"
    )
    return Positions(
        path, None if numbered else names, np.pad(places, ((0, 0), (0, 3 - places.shape[1]))), units[0]
    )


def _fiji(path: Path, lines: list[str]) -> Positions:
    names, places = [], []
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("#") or re.fullmatch(r"\w+\s*=\s*\w+", line):
            continue
        fault = InputError(f"{path}, line {number}: expected `name; ; (x, y)`, not {line!r}")
        if not (row := _FIJI_LINE.fullmatch(line)):
            raise fault
        try:
            places.append([float(row["x"]), float(row["y"]), 0])
        except ValueError as error:
            raise fault from error
        names.append(row["file"].strip() + (f"#{row['series'].strip()}" if row["series"].strip() else ""))
    return Positions(path, names, np.array(places).reshape(-1, 3), PIXEL)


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
