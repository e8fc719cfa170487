"""Tables of points: columns x, y and perhaps z among any others, or as QuPath and napari export them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpureg.arrays import Floats
from gpureg.errors import InputError
from gpureg.geometry.grid import METRES, PIXEL, Grid
from gpureg.geometry.matrices import homogeneous, project
from gpureg.geometry.units import length_unit
from gpureg.io.tables import Table, read_table, write_table

POINT_SUFFIXES = (".csv", ".tsv", ".txt")
_FORMS = ("{}", "position{}", "{}position", "{}coordinate", "centroid{}")
_QUPATH_EXTRAS = {"c", "z", "t", "class", "name", "color"}  # what its points tool may put after x and y


@dataclass(frozen=True)
class Points:
    """A table, and its (n, d) coordinates in the unit that was asked for."""

    table: Table
    coordinates: Floats
    unit: str | None

    @property
    def stated_in(self) -> str | None:
        """The unit of the table's own x."""
        return _units(self.table, "x", self.unit)[0]

    def write(self, path: Path, coordinates: Floats, grid: Grid | None = None) -> None:
        """The table with other coordinates, of points on `grid`; every other column stays as it was."""
        to_world = _to_world(self.table, coordinates.shape[1], self.unit, grid)
        rows: list[list[object]] = [list(row) for row in self.table.rows]
        for axis, values in zip(
            "xyz", project(np.linalg.inv(to_world), coordinates).T.tolist(), strict=False
        ):
            for row, value in zip(rows, values, strict=True):
                row[self.table.columns[axis]] = value
        write_table(path, self.table.header, rows)


def read_points(path: Path, ndim: int, unit: str | None, grid: Grid | None = None) -> Points:
    """Read points in `unit`, whichever unit the table states. In 2D, a z column is left alone.

    Args:
        path: The table.
        ndim: 2 or 3.
        unit: The unit to give them in, and that of columns which state none.
        grid: The image that they lie on, which converts pixels.
    """
    axes = "xyz"[:ndim]
    wanted = {
        axis: [*(form.format(axis) for form in _FORMS), f"axis{ndim - 1 - n}"] for n, axis in enumerate(axes)
    }
    table = read_table(path, wanted, axes, bare=True)
    if _is_napari(table):  # its axes are in array order, so x is the last
        count = sum(f"axis{k}" in table.names() for k in range(len(table.header)))
        if count > 3:
            raise InputError(f"{path} has {count} axes; name the spatial ones x, y and z")
        table = replace(
            table, columns={axis: table.names().index(f"axis{count - 1 - n}") for n, axis in enumerate(axes)}
        )
    return Points(table, project(_to_world(table, ndim, unit, grid), table.numbers(axes)), unit)


def stated_units(table: Table, columns: Sequence[str], also: str | None = None) -> list[str | None]:
    """Each column's unit, if its name or a column `unit` gives one: pixels, a metric length, or `also`."""
    spellings = [table.unit(column) for column in columns]
    if "unit" in table.names():
        place = table.names().index("unit")
        words = {row[place].lower() for row in table.rows} - {""}
        if len({_unit(table, word, also) for word in words}) > 1:
            raise InputError(f"{table.path} mixes units; give every x and y in the same one")
        spellings = [spelling or min(words, default=None) for spelling in spellings]
    return [spelling and _unit(table, spelling, also) for spelling in spellings]


def _unit(table: Table, spelling: str, also: str | None) -> str:
    if spelling in ("px", "pixel", "pixels"):
        return PIXEL
    if unit := length_unit(spelling) or (also if spelling == str(also).lower() else None):
        return unit
    raise InputError(f"{table.path} gives the unit {spelling!r}; use pixels or a metric length, such as mm")


def _is_napari(table: Table) -> bool:
    return table.names()[table.columns["x"]].startswith("axis")


def _is_qupath(table: Table) -> bool:
    """Whether it is one of QuPath's measurement tables, or a file of its points tool."""
    header, measured = table.header, table.header[table.columns["x"]].startswith("Centroid X ")
    return measured or (
        table.separator == "\t"
        and header[:2] == ["x", "y"]
        and "color" in header
        and set(header[2:]) <= _QUPATH_EXTRAS
    )


def _units(table: Table, axes: str, unit: str | None) -> list[str | None]:
    default = PIXEL if _is_qupath(table) or _is_napari(table) else unit
    return [stated or default for stated in stated_units(table, axes, unit)]


def _to_world(table: Table, ndim: int, unit: str | None, grid: Grid | None) -> Floats:
    """The matrix from the table's numbers to points in `unit`."""
    qupath, axes = _is_qupath(table), "xyz"[:ndim]
    units = _units(table, axes, unit)
    if grid is not None and set(units) == {PIXEL}:
        to_pixels = np.ones(ndim)
    else:
        factors = np.array([_factor(table, axis, own, unit) for axis, own in zip(axes, units, strict=True)])
        if grid is None or not qupath:
            return homogeneous(np.diag(factors), np.zeros(ndim))
        to_pixels = factors / grid.spacing
    # QuPath measures from the first pixel's corner, whatever the image's place in the world.
    return grid.to_world @ homogeneous(np.diag(to_pixels), np.full(ndim, -0.5 * qupath))


def _factor(table: Table, axis: str, stated: str | None, unit: str | None) -> float:
    if stated is None or unit is None or stated == unit:
        return 1.0
    if stated not in METRES or unit not in METRES:
        raise InputError(f"{table.path} gives {axis} in {stated}, but the transform is in {unit}")
    return METRES[stated] / METRES[unit]
