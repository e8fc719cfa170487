"""Names for the kinds of array that cross module boundaries."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Pixels: TypeAlias = NDArray[Any]
"""A host array of any real dtype."""
DeviceArray: TypeAlias = Any
"""An array where a backend computes: NumPy on the CPU, CuPy on a GPU."""
Shape: TypeAlias = tuple[int, ...]
"""Sizes in array order: [z, ]y, x."""


def as_volume(shape: Shape) -> Shape:
    """A shape with three axes: a 2D image is one slice."""
    return (1, *map(int, shape))[-3:]


def computable(pixels: Pixels) -> Pixels:
    """The same values in a dtype that kernels and file formats take."""
    if pixels.dtype.kind == "b":
        return pixels.astype(np.uint8)
    if pixels.dtype.kind == "f" and pixels.itemsize not in (4, 8):
        return pixels.astype(np.float32 if pixels.itemsize < 4 else np.float64)
    return pixels
