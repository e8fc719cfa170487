"""Uncompressed arrays in files."""

import tempfile
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.arrays import Pixels, Shape
from gpureg.lazy.array import LazyArray, task_of
from gpureg.lazy.boxes import Box, box_of, chunks_in, shape_of
from gpureg.threads import threaded


class RawArray(LazyArray):
    """Values that lie in C order from `offset` on. No part of the file stays mapped or open."""

    def __init__(self, path: Path, offset: int, shape: Shape, stored: Any) -> None:
        super().__init__(shape, stored)
        self._path, self._offset, self._stored = path, int(offset), np.dtype(stored)
        if self._offset + prod(self.shape) * self.dtype.itemsize > path.stat().st_size:
            raise ValueError("it is truncated")

    def __getitem__(self, box: Box) -> Pixels:
        shape = shape_of(box)
        first, last = np.ravel_multi_index([(side.start, side.stop - 1) for side in box], self.shape).tolist()
        if last + 1 - first != prod(shape):
            return np.array(self._mapped("r")[box], self.dtype)
        offset = self._offset + first * self.dtype.itemsize
        values = np.fromfile(self._path, self._stored, prod(shape), offset=offset)
        return values.reshape(shape).astype(self.dtype, copy=False)

    def whole(self) -> Pixels:
        return self[box_of(self.shape)]

    def _mapped(self, mode: Any) -> Pixels:
        return np.memmap(self._path, self._stored, mode, self._offset, self.shape)


class Spooled(RawArray):
    """An uncompressed copy of a lazy array in a temporary file, which lasts as long as this does."""

    def __init__(self, data: LazyArray) -> None:
        self._file = tempfile.NamedTemporaryFile(prefix="gpureg-")  # noqa: SIM115
        zeros, size = bytes(2**24), prod(data.shape) * data.dtype.itemsize
        for _ in range(0, size, len(zeros)):  # a disk that filled under a mapping would kill the process
            self._file.write(zeros)
        super().__init__(Path(self._file.name), 0, data.shape, data.dtype)
        parts = chunks_in(box_of(data.shape), data.task_shape, data.shape)
        for _ in threaded(lambda box: np.copyto(self._mapped("r+")[box], data[box]), parts):
            pass

    def task(self, box: Box) -> Callable[[], Pixels]:
        return task_of(self[box], box_of(shape_of(box)))
