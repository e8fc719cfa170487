"""Arrays made of others: with their axes in order, cropped, converted or joined.

Each function gives a view of an array in memory, and a lazy array of a lazy one.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod

import numpy as np

from gpureg.arrays import Pixels, Shape
from gpureg.lazy.array import Data, LazyArray, chunks_of, whole
from gpureg.lazy.boxes import Box, shape_of, within

AXES = "tzyxc"
"""The axes of every image's data, in order."""
UNUSED = "_"
"""The letter of a stored axis of length 1 that is none of those."""


def in_image_order(data: Data, axes: str) -> Data:
    """Data with these axes as `AXES`. A missing axis has length 1, and axes of one name are merged."""
    return _Ordered(data, axes) if isinstance(data, LazyArray) else _ordered(data, axes)


def cropped(data: Data, box: Box) -> Data:
    """A box of the data."""
    return _Cropped(data, box) if isinstance(data, LazyArray) else data[box]


def converted(data: Data, convert: Callable[[Pixels], Pixels]) -> Data:
    """The data after a function of each pixel, which may change the dtype and the last axis's length."""
    return _Converted(data, convert) if isinstance(data, LazyArray) else convert(data)


@lru_cache
def _groups(axes: str) -> tuple[tuple[int, ...], ...]:
    """Which of the stored axes make each of `AXES`."""
    return tuple(tuple(k for k, letter in enumerate(axes) if letter == wanted) for wanted in AXES)


def _merged(shape: Shape, axes: str) -> Shape:
    return tuple([prod([shape[k] for k in group]) for group in _groups(axes)])


def _ordered(values: Data, axes: str) -> Data:
    unused = tuple(k for k, letter in enumerate(axes) if letter == UNUSED)
    return values.transpose(sum(_groups(axes), unused)).reshape(_merged(values.shape, axes))


class _Ordered(LazyArray):
    def __init__(self, data: LazyArray, axes: str) -> None:
        # Of axes that are merged, all but the first are read whole.
        chunks = [data.shape[k] if axes[k] in axes[:k] else n for k, n in enumerate(data.chunks)]
        super().__init__(_merged(data.shape, axes), data.dtype, _merged(tuple(chunks), axes))
        self._data, self._axes = data, axes

    def __getitem__(self, box: Box) -> Pixels:
        stored, kept = [slice(0, n) for n in self._data.shape], []
        for side, group, length in zip(box, _groups(self._axes), self.shape, strict=True):
            inner = length // self._data.shape[group[0]] if group else 1
            first = side.start // inner
            if group:
                stored[group[0]] = slice(first, -(-side.stop // inner))
            kept.append(slice(side.start - first * inner, side.stop - first * inner))
        return np.asarray(_ordered(self._data[tuple(stored)], self._axes)[tuple(kept)])

    def whole(self) -> Pixels:
        return np.asarray(_ordered(self._data.whole(), self._axes))


class _Cropped(LazyArray):
    def __init__(self, data: LazyArray, box: Box) -> None:
        super().__init__(shape_of(box), data.dtype, data.chunks)
        self._data, self._box = data, box

    def __getitem__(self, box: Box) -> Pixels:
        pairs = zip(box, self._box, strict=True)
        return self._data[tuple(slice(a.start + b.start, a.stop + b.start) for a, b in pairs)]


class _Converted(LazyArray):
    def __init__(self, data: LazyArray, convert: Callable[[Pixels], Pixels]) -> None:
        pixel = convert(np.zeros((1,) * (len(data.shape) - 1) + data.shape[-1:], data.dtype))
        super().__init__(data.shape[:-1] + pixel.shape[-1:], pixel.dtype, data.chunks[:-1] + pixel.shape[-1:])
        self._data, self._convert = data, convert

    def __getitem__(self, box: Box) -> Pixels:
        return self._convert(self._data[(*box[:-1], slice(0, self._data.shape[-1]))])[..., box[-1]]

    def whole(self) -> Pixels:
        return self._convert(whole(self._data))


class Joined(LazyArray):
    """Arrays of one shape side by side: `counts` of them along each axis, listed with the last fastest."""

    def __init__(self, parts: Sequence[Data], counts: Shape) -> None:
        first = parts[0]
        shape = tuple(count * n for count, n in zip(counts, first.shape, strict=True))
        super().__init__(shape, first.dtype, chunks_of(first))
        self._parts, self._counts = parts, counts

    def __getitem__(self, box: Box) -> Pixels:
        step = self._parts[0].shape

        def part(place: Box, shared: Box) -> Pixels:
            index = np.ravel_multi_index(
                [s.start // n for s, n in zip(place, step, strict=True)], self._counts
            )
            return np.asarray(self._parts[index][within(shared, place)])

        return self._assembled(box, step, part)
