"""Which axis of an array is which: as the user names them, as the array does, or as is usual."""

from typing import Any

import numpy as np

from gpureg.arrays import Shape
from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.units import Length, sized_grid
from gpureg.lazy.views import AXES

_NAMES = {"time": "t", "depth": "z", "row": "y", "col": "x", "column": "x", "channel": "c", "band": "c"}


def checked_axes(axes: object, shape: Shape, name: str) -> str:
    """The user's `axes` in lower case, if they are those of an image of this shape."""
    letters = axes.lower() if isinstance(axes, str) else ""
    if len(set(letters)) < len(letters) or not {"y", "x"} <= set(letters) <= set(AXES):
        raise InputError(f"unknown axes {axes!r}; name each axis with one of t, c, z, y and x, as in cyx")
    if len(letters) != len(shape):
        raise InputError(f"{name} has shape {shape}, which does not fit the axes {axes!r}")
    return letters


def usual_axes(shape: Shape, name: str) -> str:
    """The axes of an array that does not name them."""
    if not 2 <= len(shape) <= 4:
        raise InputError(
            f"{name} has shape {shape}; an image is 2D or 3D, with or without channels, unless axes are named"
        )
    return {2: "yx", 3: "yxc" if shape[-1] <= 4 else "zyx", 4: "zyxc"}[len(shape)]


def labelled_axes(array: Any) -> str | None:
    """The axes of an xarray whose dimensions all have names that we know."""
    names = [str(name).lower() for name in getattr(array, "dims", ())] if hasattr(array, "coords") else []
    letters = [_NAMES.get(name, name) for name in names]
    return "".join(letters) if {"y", "x"} <= set(letters) <= set(AXES) else None


def labelled_grid(array: Any, axes: str, shape: Shape) -> Grid:
    """The grid that an xarray's evenly spaced coordinates and their `units` state."""
    sizes, origin = list[Length](), []
    for letter in "xyz"[: len(shape)]:
        coordinate = array[array.dims[axes.index(letter)]]
        steps = np.diff(coordinate.values) if coordinate.dtype.kind in "fiu" else np.empty(0)
        is_even = len(steps) > 0 and steps[0] != 0 and np.allclose(steps, steps.mean(), rtol=1e-3, atol=0)
        if not (is_even and coordinate.name in array.coords):
            return Grid.of_pixels(shape)
        sizes.append((float(steps.mean()), coordinate.attrs.get("units")))
        origin.append(float(coordinate[0]))
    return sized_grid(shape, sizes, origin)


def labelled_channels(array: Any, axes: str) -> tuple[str, ...]:
    """An xarray's channel names."""
    labels = array[array.dims[axes.index("c")]].values.tolist() if "c" in axes else []
    return tuple(labels) if all(isinstance(label, str) for label in labels) else ()
