"""An image's data on another grid, computed a box at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Pixels, Shape, as_volume, computable
from gpureg.backends.protocol import Backend
from gpureg.geometry.matrices import project, translation, unit_corners
from gpureg.geometry.projections import PixelMap
from gpureg.lazy.array import Data, LazyArray, chunks_of, task_of
from gpureg.lazy.boxes import BLOCK, Box, shape_of, within

_MOST_SOURCE_BYTES = 2**25  # read for one launch; a box that needs more is divided
_MOST_ERROR = 0.1  # pixels, by which a box's matrix may differ from a change of map projection
_MARGIN = 2  # pixels that cubic interpolation reaches
_DEPTH = 16  # slices of a block of a volume; those of a turned one share most of their sources


class Interpolation(NamedTuple):
    """The arguments of `Backend.warp` that are the same for every box."""

    backend: Backend
    order: int
    outside: Pixels
    nodata: float

    def __call__(self, source: DeviceArray, matrix: Floats, shape: Shape) -> DeviceArray:
        """From (t, z, y, x, channel) values to those of a grid of this shape, on the device."""
        backend, frames = self.backend, []
        for frame in source:
            pixels = backend.upload(computable(frame if len(shape) == 3 else frame[0]))
            outside = self.outside.astype(pixels.dtype)
            warped = backend.warp(pixels, matrix[None], shape, self.order, outside, self.nodata)
            frames.append(warped.reshape(1, *as_volume(shape), -1))
        return (frames[0] if len(frames) == 1 else backend.xp.concatenate(frames)).astype(
            source.dtype, copy=False
        )


class _Piece(NamedTuple):
    """Part of a box, the matrix from its pixels to those of its source, and what reads that source."""

    place: Box
    matrix: Floats
    source: Callable[[], DeviceArray]


class Warped(LazyArray):
    """Each box reads only the part of the source that it shows."""

    def __init__(self, source: Data, mapping: PixelMap, shape: Shape, interpolation: Interpolation) -> None:
        times, *_, channels = source.shape
        together = chunks_of(source)[-1] if isinstance(source, LazyArray) else channels
        super().__init__(
            (times, *as_volume(shape), channels), source.dtype, (1, _DEPTH, BLOCK, BLOCK, together)
        )
        self._source, self._mapping = source, mapping
        self._ndim, self._interpolation = len(shape), interpolation

    def __getitem__(self, box: Box) -> Pixels:
        return self._work(box, lambda source: partial(self._source.__getitem__, source))()

    def task(self, box: Box) -> Callable[[], Pixels]:
        return self._work(box, partial(task_of, self._source))

    def whole(self) -> Pixels:
        if (values := self.in_one_launch()) is None:
            return super().whole()
        with self._interpolation.backend.active():
            return self._interpolation.backend.download(values)

    def in_one_launch(self) -> DeviceArray | None:
        """All the values, left on the device, if the source is in memory and the map is one matrix."""
        if isinstance(self._source, LazyArray) or (matrix := self._mapping.matrix) is None:
            return None
        with self._interpolation.backend.active():
            return self._interpolation(self._source, matrix, self.shape[4 - self._ndim : 4])

    def _work(self, box: Box, reader: Callable[[Box], Callable[[], Pixels]]) -> Callable[[], Pixels]:
        pieces = [
            _Piece(within(own, box), matrix, reader(source)) for own, matrix, source in self._pieces(box)
        ]
        interpolation = self._interpolation._replace(outside=self._interpolation.outside[box[4]])
        return partial(_warped_box, interpolation, pieces, shape_of(box), self.dtype)

    def _pieces(self, box: Box) -> Iterator[tuple[Box, Floats, Box]]:
        """The parts of a box that show any of the source, each with its matrix and its box of the source."""
        sides, size = box[3 : 3 - self._ndim : -1], np.array(self._source.shape[3 : 3 - self._ndim : -1])
        first, last = np.array([(side.start, side.stop - 1) for side in sides], float).T
        matrix, error = self._mapping.near(first, last)
        corners, start, stop = first + unit_corners(self._ndim) * (last - first), 0 * size, size
        weights = corners @ matrix[-1, :-1] + matrix[-1, -1]
        if weights.min() * weights.max() > 0 and error <= _MOST_ERROR:  # no horizon crosses the box
            reached = project(matrix, corners)
            start = (np.floor(reached.min(axis=0)) - _MARGIN).clip(0, size).astype(int)
            stop = (np.ceil(reached.max(axis=0)) + _MARGIN + 1).clip(0, size).astype(int)
        source = (box[0], *(slice(0, 1), *map(slice, start[::-1].tolist(), stop[::-1].tolist()))[-3:], box[4])
        needed, axis = prod(shape_of(source)) * self.dtype.itemsize, 1 + int(np.argmax(shape_of(box)[1:4]))
        is_divided = needed > _MOST_SOURCE_BYTES or not error <= _MOST_ERROR
        if not is_divided and needed:
            yield box, translation(-start) @ matrix @ translation(first), source
        elif is_divided and shape_of(box)[axis] > (32 if np.isnan(error) else 1):
            middle = (box[axis].start + box[axis].stop) // 2
            for half in (slice(box[axis].start, middle), slice(middle, box[axis].stop)):
                yield from self._pieces((*box[:axis], half, *box[axis + 1 :]))


def _warped_box(
    interpolation: Interpolation, pieces: list[_Piece], shape: Shape, dtype: np.dtype[np.generic]
) -> Pixels:
    backend = interpolation.backend

    def warped(piece: _Piece) -> Pixels:
        with backend.active():
            own = shape_of(piece.place)[5 - len(piece.matrix) : 4]
            return backend.download(interpolation(piece.source(), piece.matrix, own))

    if len(pieces) == 1 and shape_of(pieces[0].place) == shape:
        return warped(pieces[0])
    values = np.empty(shape, dtype)
    values[...] = np.tile(interpolation.outside, (shape[3], 1))
    for piece in pieces:
        values[piece.place] = warped(piece)
    return values
