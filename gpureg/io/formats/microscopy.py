"""What TIFF and OME-Zarr share: named axes and physical pixel sizes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpureg.arrays import Pixels
from gpureg.errors import InputError
from gpureg.geometry.grid import METRES, PIXEL, Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import homogeneous

UNIT_NAMES = {"pm": "picometer", "nm": "nanometer", "um": "micrometer", "mm": "millimeter"}
UNIT_NAMES |= {"cm": "centimeter", "m": "meter", "km": "kilometer"}
_SPELLINGS = {name: unit for unit, name in UNIT_NAMES.items()} | {unit: unit for unit in METRES}
_SPELLINGS |= dict.fromkeys(("\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00b5m", "micron"), "um")

Length = tuple[float, str | None]


def length_unit(spelling: str | None) -> str | None:
    """The unit that a file's word stands for, if it is a metric length."""
    return _SPELLINGS.get(str(spelling).strip().lower().removesuffix("s").replace("metre", "meter"))


def from_named_axes(pixels: Pixels, letters: str, axes: str | None, name: str) -> Image:
    """An image from axes named as in tifffile: C or S for channels, T for time, any other for depth."""
    kept = [k for k, letter in enumerate(letters) if pixels.shape[k] > 1 or letter in "YX"]
    pixels = pixels.reshape([pixels.shape[k] for k in kept])
    letters = "".join(letters[k] for k in kept)
    if axes is not None:
        return Image.from_array(pixels, axes=axes, name=name)
    layout = "".join({"Y": "y", "X": "x", "C": "c", "S": "c"}.get(letter, "z") for letter in letters)
    if "T" in letters or len(set(layout)) < len(layout):
        raise InputError(
            f"{name} has axes {letters} of shape {pixels.shape}, which is more than one image; "
            "align a series with `gpureg stack`, or name the axes"
        )
    order = sorted(range(len(layout)), key=lambda k: "zyxc".index(layout[k]))
    image = Image.from_array(pixels.transpose(order), axes="".join(layout[k] for k in order), name=name)
    channel_axis = layout.index("c") if "c" in layout else None
    return replace(image, channel_axis=channel_axis, colour=False)


def sized_grid(shape: tuple[int, ...], sizes: Sequence[Length], origin: Sequence[float] = (0, 0, 0)) -> Grid:
    """The grid with these pixel sizes along x, y and z. Slices of no stated size are as thick as wide."""
    unit, ndim = length_unit(sizes[0][1]), len(shape)
    if unit is None:
        return Grid.of_pixels(shape)
    factors = np.array([METRES[length_unit(spelling) or unit] / METRES[unit] for _, spelling in sizes[:ndim]])
    spacing = np.array([size for size, _ in sizes[:ndim]], float) * factors
    if np.isnan(spacing[0]):
        return Grid.of_pixels(shape)
    spacing[np.isnan(spacing)] = spacing[0]
    return Grid(shape, homogeneous(np.diag(spacing), np.array(origin[:ndim]) * factors), unit)


def has_size(grid: Grid) -> bool:
    """Whether the grid has a physical pixel size to store."""
    return grid.unit != PIXEL and grid.unit in METRES
