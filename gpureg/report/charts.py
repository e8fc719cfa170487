"""Line charts, laid out for the `line_chart` macro of the templates."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import Floats

COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#777777",
    "#000000",
)  # Okabe and Ito


class Line(NamedTuple):
    """A labelled line, with its points as percentages of the plot from its top left."""

    label: str
    colour: str
    points: list[tuple[float, float]]


class Chart(NamedTuple):
    """Lines, and each axis's ticks as (percentage, label)."""

    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def line_chart(series: Mapping[str, tuple[ArrayLike, ArrayLike]]) -> Chart:
    """Each label's (x, y) on shared axes. Points that are not finite are left out."""
    tables = {label: np.column_stack(xy).astype(float) for label, xy in series.items()}
    tables = {label: table[np.isfinite(table).all(axis=1)] for label, table in tables.items()}
    everything = np.concatenate([np.empty((0, 2)), *tables.values()])
    x_ticks, y_ticks = (_ticks(values) for values in everything.T)
    low, span = np.array([x_ticks[0], y_ticks[-1]]), np.array([np.ptp(x_ticks), -np.ptp(y_ticks)])
    lines = [
        Line(
            label,
            COLOURS[k % len(COLOURS)],
            [(x, y) for x, y in (100 * (table - low) / span).round(2).tolist()],
        )
        for k, (label, table) in enumerate(tables.items())
    ]
    axes = (
        [(float(100 * (t - low[k]) / span[k]), f"{t:.6g}") for t in ticks]
        for k, ticks in enumerate((x_ticks, y_ticks))
    )
    return Chart(lines, *axes)


def _ticks(values: Floats) -> Floats:
    """About five round numbers that enclose the values."""
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    rough = (high - low or abs(high) or 1) / 5
    step = min(s for s in np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough)) if s >= rough)
    first = np.floor(low / step)
    return np.asarray(np.arange(first, max(np.ceil(high / step), first + 1) + 1) * step)
