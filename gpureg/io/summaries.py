"""The rows that spreadsheets and ImageJ add under a table, such as its totals and means."""

from collections.abc import Callable, Sequence
from math import isclose
from statistics import fmean, pstdev, stdev

from gpureg.io.numbers import is_number, number, without_spacing

_Statistic = Callable[[list[float]], float]
_STATISTICS: dict[str, tuple[_Statistic, ...]] = {"min": (min,), "max": (max,)}
_STATISTICS |= dict.fromkeys(("total", "totals", "grand total", "sum"), (sum, len))
_STATISTICS |= dict.fromkeys(("mean", "average"), (fmean,))
_STATISTICS["sd"] = (pstdev, lambda values: stdev(values) if len(values) > 1 else 0.0)
_MOST_ROWS = 20


def without_summaries(
    rows: list[tuple[int, list[str]]], columns: Sequence[int]
) -> list[tuple[int, list[str]]]:
    """Drop the last rows if they sum up the others. A point that is only called `Max` stays.

    Args:
        rows: Each row's line and cells.
        columns: The columns that a row of data must fill.
    """
    cells = [row[1] for row in rows]
    start = len(rows)
    while start > max(len(rows) - _MOST_ROWS, 1) and _label(cells[start - 1])[1] in _STATISTICS:
        start -= 1
    for count in range(start, len(rows)):
        if all(_sums_up(row, cells[:count], columns) for row in cells[count:]):
            return rows[:count]
    return rows


def _label(row: list[str]) -> tuple[int, str]:
    """The first cell of text, and its column."""
    texts = ((k, cell.lower().rstrip(":")) for k, cell in enumerate(row) if cell and not is_number(cell))
    return next(texts, (0, ""))


def _sums_up(row: list[str], above: list[list[str]], columns: Sequence[int]) -> bool:
    place, label = _label(row)
    filled = [k for k in columns if k != place and k < len(row) and row[k]]
    return all(
        _states(row[k], _STATISTICS[label], [other[k] for other in above if k < len(other)]) for k in filled
    )


def _states(cell: str, statistics: Sequence[_Statistic], column: list[str]) -> bool:
    """Whether the cell is one of these statistics of the column, to the digits that it shows."""
    if len in statistics and cell == str(len(column)):
        return True
    for mark in ".,":
        stated, *read = (number(without_spacing(text), mark) for text in (cell, *column))
        values = [value for value in read if value is not None]
        rounding = 10.0 ** -len(cell.partition(mark)[2]) / 2
        if stated is None or not values or len(values) < len(read):
            continue
        if any(isclose(stated, of(values), rel_tol=1e-9, abs_tol=rounding) for of in statistics):
            return True
    return False
