"""Tables of points: columns x, y and perhaps z, among any others."""

from dataclasses import dataclass
from pathlib import Path

from gpureg.arrays import Floats
from gpureg.errors import InputError
from gpureg.geometry.grid import METRES, PIXEL
from gpureg.io.formats.microscopy import length_unit
from gpureg.io.tables import Table, read_table, write_table

POINT_SUFFIXES = (".csv", ".tsv", ".txt")
_COLUMNS = {axis: (axis, f"position{axis}", f"{axis}position", f"{axis}coordinate") for axis in "xyz"}


@dataclass(frozen=True)
class Points:
    """A table, and its (n, d) coordinates in the unit that was asked for."""

    table: Table
    coordinates: Floats
    factors: list[float]

    def write(self, path: Path, coordinates: Floats) -> None:
        """The table with other coordinates; every other column stays as it was."""
        rows: list[list[object]] = [list(row) for row in self.table.rows]
        for axis, values in zip("xyz", (coordinates / self.factors).T.tolist(), strict=False):
            for row, value in zip(rows, values, strict=True):
                row[self.table.columns[axis]] = value
        write_table(path, self.table.header, rows)


def read_points(path: Path, ndim: int, unit: str | None) -> Points:
    """Columns whose names state a unit are converted to `unit`. In 2D, a z column is left alone."""
    axes = "xyz"[:ndim]
    table = read_table(path, {axis: _COLUMNS[axis] for axis in axes}, axes, bare=True)
    factors = [_factor(table, axis, unit) for axis in axes]
    return Points(table, table.numbers(axes) * factors, factors)


def stated_unit(table: Table, column: str) -> str | None:
    """Pixels or a length, if the column's name says so."""
    spelling = table.unit(column)
    return PIXEL if spelling in ("px", "pixel", "pixels") else length_unit(spelling)


def _factor(table: Table, axis: str, unit: str | None) -> float:
    stated = stated_unit(table, axis)
    if stated is None or unit is None or stated == unit:
        return 1.0
    if stated not in METRES or unit not in METRES:
        raise InputError(f"{table.path} gives {axis} in {stated}, but the transform is in {unit}")
    return METRES[stated] / METRES[unit]
