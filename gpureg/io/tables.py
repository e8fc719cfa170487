"""CSV tables as spreadsheets save them: any separator, title rows, empty rows, decimal commas."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpureg.arrays import Floats
from gpureg.errors import InputError
from gpureg.io.images import reading
from gpureg.io.numbers import decimal_mark, is_number, number, without_spacing

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50  # how far down the header may stand
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "sd", "min", "max")  # last rows
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Table:
    """The rows under a header.

    Attributes:
        path: The file.
        header: The columns' names as written.
        rows: The cells, as many as the header has.
        lines: Each row's line in the file.
        columns: The index of each wanted column that was found.
        separator: What the file puts between cells.
    """

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    columns: dict[str, int]
    separator: str

    def texts(self, name: str) -> list[str]:
        """A column's cells, none of which may be empty."""
        cells = [row[self.columns[name]] for row in self.rows]
        if "" in cells:
            raise InputError(f"{self.path}, line {self.lines[cells.index('')]}: {name} is empty")
        return cells

    def numbers(self, names: Sequence[str]) -> Floats:
        """(rows, columns) values. The columns together decide what the decimal mark is."""
        cells = [list(map(without_spacing, self.texts(name))) for name in names]
        decimal = self._decimal_mark([cell for column in cells for cell in column])
        values = np.empty((len(self.rows), len(names)))
        for k, column in enumerate(cells):
            for i, cell in enumerate(column):
                if (value := number(cell, decimal)) is None:
                    raise InputError(
                        f"{self.path}, line {self.lines[i]}: {names[k]} is {cell!r}, not a number"
                    )
                values[i, k] = value
        return values

    def unit(self, name: str) -> str | None:
        """The unit in a column's name, as in `x (mm)`, `x [mm]` or `x_mm`."""
        return _split_name(self.header[self.columns[name]])[1]

    def _decimal_mark(self, cells: list[str]) -> str:
        if mark := decimal_mark(cells):
            return mark
        doubtful = next((cell for cell in cells if "," in cell), None)
        if doubtful is not None and self.separator != ";":
            raise InputError(
                f"{self.path}: the comma in {doubtful!r} may mark decimals or thousands; write plain numbers"
            )
        return "." if doubtful is None else ","


def read_table(
    path: Path, wanted: Mapping[str, Sequence[str]], required: Sequence[str], *, bare: bool = False
) -> Table:
    """Find the header that names every required column, by any of its spellings, and read on.

    Args:
        path: A UTF-8 text file.
        wanted: Each column's accepted names, in lower case without spaces or underscores.
        required: The columns that must be there.
        bare: Also take a table of numbers with no header, as the wanted columns in order.
    """
    with reading(path):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
        readings = [(separator, _rows(text, separator)) for separator in _SEPARATORS if separator in text]
    for separator, rows in readings:
        for start, (_, header) in enumerate(rows[:_TITLE_ROWS]):
            if set(required) <= (columns := _columns(header, wanted)).keys():
                return _table(path, header, rows[start + 1 :], _single(path, columns), separator)
    for separator, rows in reversed(readings if bare else []):
        first = rows[0][1] if rows else []
        if len(required) <= len(first) <= len(wanted) and all(is_number(cell) for cell in first):
            names = list(wanted)[: len(first)]
            return _table(path, names, rows, {name: k for k, name in enumerate(names)}, separator)
    raise InputError(f"{path} needs a header row with the columns {', '.join(required)}")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file in which text stays text: no spreadsheet will run it as a formula."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_guarded, header))
        writer.writerows(map(_guarded, row) for row in rows)


def write_records(path: Path, records: Sequence[Mapping[str, object]]) -> None:
    """A table whose header is the keys that all the records share."""
    write_table(path, list(records[0]), (list(record.values()) for record in records))


def _guarded(cell: object) -> object:
    is_formula = (
        isinstance(cell, str) and cell.lstrip("'").startswith(_FORMULA_STARTS) and not is_number(cell)
    )
    return f"'{cell}" if is_formula else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def _rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, with their lines and without empty cells at their ends."""
    reader, rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), []
    for row in reader:
        cells = [_unguarded(cell.strip()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((reader.line_num, cells))
    return rows


def _split_name(cell: str) -> tuple[str, str | None]:
    name = cell.strip("# ").lower()
    with_unit = re.fullmatch(
        r"(.+?)(?:\s*[(\[](.+)[)\]]|[ _](px|pixels?|[nu\u00b5\u03bcmc]?m|microns?))", name
    )
    name, unit = (with_unit[1], with_unit[2] or with_unit[3]) if with_unit else (name, None)
    return re.sub(r"[\s_-]", "", name), unit


def _columns(header: list[str], wanted: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
    """Where each column stands, under the first of its spellings that occurs."""
    names, columns = [_split_name(cell)[0] for cell in header], {}
    for column, spellings in wanted.items():
        if spelling := next((spelling for spelling in spellings if spelling in names), None):
            columns[column] = [k for k, name in enumerate(names) if name == spelling]
    return columns


def _single(path: Path, columns: dict[str, list[int]]) -> dict[str, int]:
    if twice := [name for name, places in columns.items() if len(places) > 1]:
        raise InputError(f"{path} has more than one column named {twice[0]}")
    return {name: places[0] for name, places in columns.items()}


def _table(
    path: Path, header: list[str], rows: list[tuple[int, list[str]]], columns: dict[str, int], separator: str
) -> Table:
    rows = [(line, cells) for line, cells in rows if cells != header]  # pasted tables repeat it
    while rows and rows[-1][1][0].lower().rstrip(":") in _SUMMARIES:
        rows.pop()
    if not rows:
        raise InputError(f"{path} has no rows under its header")
    if long := [line for line, cells in rows if len(cells) > len(header)]:
        raise InputError(f"{path}, line {long[0]}: there are more cells than the header's {len(header)}")
    padded = [cells + [""] * (len(header) - len(cells)) for _, cells in rows]
    return Table(path, header, padded, [line for line, _ in rows], columns, separator)
