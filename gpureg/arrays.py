"""The kinds of array that cross module boundaries, and small operations on any of them."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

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
Index: TypeAlias = Integers | Flags | slice
Columns = TypeVar("Columns", bound=tuple[Any, ...])
"""A named tuple of arrays that share their first axis."""


def as_volume(shape: Shape) -> Shape:
    """A shape with three axes: a 2D image is one slice."""
    return (1, *map(int, shape))[-3:]


def holds_value(dtype: np.dtype[Any], value: float) -> bool:
    """Whether pixels of this type can have the value."""
    if dtype.kind == "f":
        return True
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least <= value <= most and value == int(value)


def computable(pixels: Pixels) -> Pixels:
    """The same values in a dtype that kernels and file formats take."""
    if pixels.dtype.kind == "b":
        return pixels.astype(np.uint8)
    if pixels.dtype.kind == "f" and pixels.dtype.itemsize not in (4, 8):
        return pixels.astype(np.float32 if pixels.dtype.itemsize < 4 else np.float64)
    return pixels


def is_on_gpu(array: object) -> bool:
    """Whether this is an array in a card's memory."""
    return hasattr(array, "__cuda_array_interface__")


def to_host(array: DeviceArray) -> Pixels:
    """A NumPy array. From a card this is a copy, which waits for all the work before it."""
    return np.asarray(array.get() if is_on_gpu(array) else array)


def address_of(array: DeviceArray) -> int:
    """Where a NumPy or CuPy array begins in memory."""
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def take_rows(columns: Columns, rows: Index) -> Columns:
    """Some rows of every array."""
    return type(columns)(*[column[rows] for column in columns])


def put_rows(columns: Columns, rows: Index, values: Columns) -> None:
    """Replace some rows of every array."""
    for column, value in zip(columns, values, strict=True):
        column[rows] = value


def join_rows(parts: Sequence[Columns], axis: int = 0) -> Columns:
    """All the parts' rows, end to end."""
    return type(parts[0])(*[np.concatenate(column, axis) for column in zip(*parts, strict=True)])


def distinct_rows(*columns: Pixels) -> tuple[Integers, Integers]:
    """Where each distinct row of some arrays first stands, and which of those each row is.

    Example:
        >>> [part.tolist() for part in distinct_rows(np.array([7, 3, 7]), np.array([[1, 2], [1, 2], [1, 2]]))]
        [[0, 1], [0, 1, 0]]
    """
    if len(columns[0]) == 1:
        return np.zeros(1, int), np.zeros(1, int)
    first: dict[bytes, int] = {}
    same = np.array([first.setdefault(key, row) for row, key in enumerate(row_keys(*columns))])
    rows = np.array(list(first.values()))
    return rows, rows.searchsorted(same)


def row_keys(*columns: Pixels) -> list[bytes]:
    """A hashable value for each row of some arrays of numbers."""
    table = np.concatenate([column.reshape(len(column), -1) for column in columns], axis=1, dtype=float)
    keys: list[bytes] = np.ascontiguousarray(table).view(f"V{8 * table.shape[1]}").ravel().tolist()
    return keys


def ranks(counts: Integers) -> Integers:
    """The position of each item in its group, for groups of these sizes that lie end to end.

    Example:
        >>> ranks(np.array([3, 0, 2])).tolist()
        [0, 1, 2, 0, 1]
    """
    ends = counts.cumsum()
    return np.asarray(np.arange(ends[-1]) - (ends - counts).repeat(counts))
