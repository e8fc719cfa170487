"""Units as files spell them, and grids from physical pixel sizes."""

from collections.abc import Sequence

import numpy as np

from gpureg.geometry.grid import METRES, PIXEL, RELATIVE, Grid
from gpureg.geometry.matrices import homogeneous

UNIT_NAMES = {"pm": "picometer", "nm": "nanometer", "um": "micrometer", "mm": "millimeter"}
UNIT_NAMES |= {"cm": "centimeter", "m": "meter", "km": "kilometer"}
_SPELLINGS = {name: unit for unit, name in UNIT_NAMES.items()} | {unit: unit for unit in METRES}
_SPELLINGS |= dict.fromkeys(("\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00b5m", "micron"), "um")
_ANGSTROM = ("\N{LATIN SMALL LETTER A WITH RING ABOVE}", "\\u00c5", "\\u212b", "angstrom")
_CONVERTED = dict.fromkeys(_ANGSTROM, (0.1, "nm")) | dict.fromkeys(("in", "inch", "inche"), (25.4, "mm"))
SECONDS = dict.fromkeys(("s", "sec", "second"), 1.0) | dict.fromkeys(("ms", "msec", "millisecond"), 1e-3)
SECONDS |= dict.fromkeys(("min", "minute"), 60.0) | dict.fromkeys(("h", "hr", "hour"), 3600.0)

Length = tuple[float, str | None]


def length_unit(spelling: str | None) -> str | None:
    """The unit that a file's word stands for, if it is a metric length."""
    return _SPELLINGS.get(str(spelling).strip().lower().removesuffix("s").replace("metre", "meter"))


def metric(length: Length) -> Length:
    """The length in a metric unit, or with no unit if its own is unknown."""
    size, spelling = length
    factor, unit = _CONVERTED.get(str(spelling).strip().lower().removesuffix("s"), (1, length_unit(spelling)))
    return size * factor, unit


def sized_grid(shape: tuple[int, ...], sizes: Sequence[Length], origin: Sequence[float] = (0, 0, 0)) -> Grid:
    """The grid with these pixel sizes along x, y and z. Slices of no stated size are as thick as wide."""
    ndim = len(shape)
    scales, units = zip(*(metric((1.0, spelling)) for _, spelling in sizes[:ndim]), strict=True)
    unit = units[0]
    factors = np.array(scales) * [METRES[own] / METRES[unit] if own and unit else 1 for own in units]
    spacing = np.array([size for size, _ in sizes[:ndim]], float) * factors
    spacing[np.isnan(spacing)] = spacing[0]
    if np.isnan(spacing[0]) or (unit is None and np.allclose(spacing, spacing[0], atol=0)):
        return Grid.of_pixels(shape)
    return Grid(shape, homogeneous(np.diag(spacing), np.array(origin[:ndim]) * factors), unit or RELATIVE)


def has_size(grid: Grid) -> bool:
    """Whether the grid has a physical pixel size to store."""
    return grid.unit != PIXEL and grid.unit in METRES
