"""CSV tables as spreadsheets save them: any separator, title rows, empty rows, decimal commas."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from gpureg.arrays import Floats
from gpureg.errors import InputError
from gpureg.io.numbers import decimal_mark, is_number, number, without_spacing
from gpureg.io.reading import reading
from gpureg.io.summaries import without_summaries

_SEPARATORS = ",;\t| "  # in the order in which they are tried
_TITLE_ROWS = 50  # how far down the header may stand
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Row = tuple[int, list[str]]  # the line that it ends on, and its cells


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

    def names(self) -> list[str]:
        """The header in lower case, without units, spaces, hyphens or underscores."""
        return [_split_name(cell)[0] for cell in self.header]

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
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    tops = {separator: _top_rows(lines, separator) for separator in _SEPARATORS}
    for separator, top in tops.items():
        for line, header in top:
            if set(required) <= (found := _columns(header, wanted)).keys():
                rows, columns = _rows_from(path, lines, line, separator), _single(path, found)
                rows = without_summaries(rows, [columns[name] for name in required])
                return _table(path, header, rows, columns, separator)
    for separator in ";\t|, " if bare else "":  # `1,5;2,5` has two numbers
        line, first = next(dropwhile(lambda row: row[1][0].startswith("#"), tops[separator]), (0, []))
        if len(required) <= len(first) <= len(wanted) and all(is_number(cell) for cell in first):
            names = list(wanted)[: len(first)]
            rows = without_summaries(_rows_from(path, lines, line - 1, separator), range(len(required)))
            return _table(path, names, rows, {name: k for k, name in enumerate(names)}, separator)
    raise InputError(f"{path} needs a header row with the columns {', '.join(required)}")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file, or with tabs a `.tsv`. Text stays text: no spreadsheet will run it as a formula."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(
            file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",", lineterminator="\n"
        )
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


def _rows(lines: Iterable[str], separator: str, start: int = 0) -> Iterator[Row]:
    """The rows that are not empty, without empty cells at their ends."""
    reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [_unguarded(cell.strip()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield start + reader.line_num, cells


def _top_rows(lines: list[str], separator: str) -> list[Row]:
    """The rows among which the header may be. Between spaces, the `#` of `# x y` is not a column."""
    own = (re.sub(r"^#\s+", "#", line) for line in lines) if separator == " " else lines
    rows: list[Row] = []
    with suppress(csv.Error):  # under a wrong separator, a quote may never close
        rows.extend(islice(_rows(own, separator), _TITLE_ROWS))
    return rows


def _rows_from(path: Path, lines: list[str], start: int, separator: str) -> list[Row]:
    """The rows after line `start`, without the copies of that line that pasted tables repeat."""
    rows: list[Row] = []
    header, end = lines[start - 1 : start], start
    try:
        for row in _rows(lines, separator, start):
            own = lines[end : row[0]]
            if len(own) > 1 and _swallows_rows([line for line in own if line.strip()], separator):
                raise csv.Error
            end = row[0]
            rows.append(row)
    except csv.Error as error:
        opened = next(k for k in range(end, len(lines)) if lines[k].strip()) + 1
        raise InputError(f"{path}, line {opened}: a quote opens and is not closed in its row") from error
    repeated = [cells for _, cells in _rows(header, separator)]
    return [row for row in rows if [row[1]] != repeated]


def _swallows_rows(lines: list[str], separator: str) -> bool:
    """Whether a stray quote makes one record of these lines. Raises `csv.Error` if it never closes."""
    if len(lines) < 2:
        return False
    list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    kinds = [[is_number(cell.strip()) for cell in line.split(separator)] for line in lines]
    return len(kinds[0]) > 1 and kinds[0] in kinds[1:]  # closed by chance, as by the next ditto mark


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


def _table(path: Path, header: list[str], rows: list[Row], columns: dict[str, int], separator: str) -> Table:
    if not rows:
        raise InputError(f"{path} has no rows under its header")
    if long := [line for line, cells in rows if len(cells) > len(header)]:
        raise InputError(f"{path}, line {long[0]}: there are more cells than the header's {len(header)}")
    padded = [cells + [""] * (len(header) - len(cells)) for _, cells in rows]
    return Table(path, header, padded, [line for line, _ in rows], columns, separator)
