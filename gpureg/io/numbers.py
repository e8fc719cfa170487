"""Numbers as spreadsheets write them, with a decimal point or comma and perhaps groups of thousands."""

import re
from math import isfinite

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_SPACES = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")  # between groups of thousands


def without_spacing(cell: str) -> str:
    """With a plain minus, and no spaces or apostrophes between the thousands."""
    return _SPACES.sub("", cell).replace("\u2212", "-")


def decimal_mark(cells: list[str]) -> str | None:
    """The decimal mark, or None if every mark in the cells could also part thousands."""
    for cell in cells:
        marks = [mark for mark in cell if mark in ".,"]
        if marks and not _GROUPED[marks[-1]].fullmatch(cell):
            return marks[-1]
        if len(marks) > 1:
            return "." if marks[-1] == "," else ","
    return None


def is_number(cell: str) -> bool:
    """Whether it is one under either mark."""
    return any(number(cell, decimal) is not None for decimal in ".,")


def number(cell: str, decimal: str) -> float | None:
    """The cell's finite value, if it has one."""
    thousands = "," if decimal == "." else "."
    whole, mark, fraction = cell.partition(decimal)
    if thousands in whole and not _GROUPED[thousands].fullmatch(whole):
        return None
    plain = whole.replace(thousands, "") + "." * len(mark) + fraction
    return float(plain) if _NUMBER.fullmatch(plain) and isfinite(float(plain)) else None
