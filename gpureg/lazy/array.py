"""The lazy array, and what is done alike to lazy arrays and to those in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np

from gpureg.arrays import Pixels, Shape, to_host
from gpureg.lazy.boxes import Box, blocks_of, box_of, chunks_in, overlap, shape_of, within
from gpureg.threads import threaded

Data: TypeAlias = Any
"""A `LazyArray`, or a NumPy or CuPy array. Either is read as `data[box]`."""

_TASK_VALUES = 2**20  # at least, of what one thread reads at a time


class LazyArray(ABC):
    """Values that are read or computed when a box of them is asked for, from any thread.

    Attributes:
        shape: Of the whole.
        dtype: Of the values, in this machine's byte order.
        chunks: The shape of the least that can be read: a smaller box costs as much.
    """

    def __init__(self, shape: Shape, dtype: Any, chunks: Shape | None = None) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype).newbyteorder("=")
        self.chunks = tuple(map(min, chunks, self.shape)) if chunks else (1,) * len(shape)

    @abstractmethod
    def __getitem__(self, box: Box) -> Pixels:
        """The values in a box that lies inside the array. They may be shared, and must not be changed."""

    @property
    def task_shape(self) -> Shape:
        """The shape of enough whole chunks to be worth a thread's while."""
        step = list(self.chunks)
        for axis in reversed(range(len(step))):
            step[axis] = min(step[axis] * -(-_TASK_VALUES // prod(step)), self.shape[axis])
        return tuple(step)

    def whole(self) -> Pixels:
        """All the values, read on several threads."""
        parts = list(blocks_of(self.shape, self.task_shape))
        if len(parts) == 1:
            return self[parts[0]]
        values = np.empty(self.shape, self.dtype)
        for _ in threaded(lambda box: np.copyto(values[box], self[box]), parts):
            pass
        return values

    def task(self, box: Box) -> Callable[[], Pixels]:
        """What gives a box on a cluster's worker. It should refer to little besides what the box needs."""
        return partial(self.__getitem__, box)

    def _assembled(self, box: Box, step: Shape, part: Callable[[Box, Box], Pixels]) -> Pixels:
        """A box from `part(chunk, shared)`, for each chunk of shape `step` and what of the box lies in it."""
        chunks = list(chunks_in(box, step, self.shape))
        if len(chunks) == 1:
            return part(chunks[0], box)
        values = np.empty(shape_of(box), self.dtype)
        for chunk in chunks:
            shared = overlap(box, chunk)
            values[within(shared, box)] = part(chunk, shared)
        return values


class Deferred(LazyArray):
    """Values that can only be had all at once, by calling `load`. They are not kept."""

    def __init__(self, load: Callable[[], Pixels], shape: Shape, dtype: Any) -> None:
        super().__init__(shape, dtype, shape)
        self._load = load

    def __getitem__(self, box: Box) -> Pixels:
        return self.whole()[box]

    def whole(self) -> Pixels:
        return self._load().reshape(self.shape).astype(self.dtype, copy=False)


class Adopted(LazyArray):
    """Another library's lazy array, such as Dask's or Zarr's."""

    def __init__(self, array: Any, chunks: Shape | None) -> None:
        super().__init__(array.shape, array.dtype, chunks)
        self._array = array

    def __getitem__(self, box: Box) -> Pixels:
        return np.asarray(self._array[box], self.dtype)

    def whole(self) -> Pixels:
        return self[box_of(self.shape)]  # at once, since the library has threads and may share work


def whole(data: Data) -> Data:
    """All the values, in memory."""
    return data.whole() if isinstance(data, LazyArray) else data


def chunks_of(data: Data) -> Shape:
    """The shape of the least that can be read."""
    return data.chunks if isinstance(data, LazyArray) else (1,) * len(data.shape)


def task_of(data: Data, box: Box) -> Callable[[], Pixels]:
    """As `LazyArray.task`. An array in memory gives the box itself."""
    return data.task(box) if isinstance(data, LazyArray) else partial(np.asarray, to_host(data[box]))
