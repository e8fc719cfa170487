"""Keeping what was read last, so that neighbouring boxes decode each chunk once."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from math import prod
from operator import attrgetter
from typing import Any, Generic, TypeVar

from gpureg.arrays import Pixels
from gpureg.lazy.array import Data, LazyArray
from gpureg.lazy.boxes import Box, within
from gpureg.lazy.raw import Spooled

V = TypeVar("V")

_LEAST_SIDE = 480  # pixels of what is kept as one; smaller chunks are read several at a time
_LONGEST_CHUNK = 4096  # pixels a side; the strips of a wider image hold many times what a block needs
_CACHE_BYTES = 2**28


class Cache(Generic[V]):
    """The most recently used values, up to `limit` bytes but at least the last one.

    It is safe for threads, and a copy starts empty.

    Attributes:
        has_overflowed: Whether it has ever let go of a value for want of room.
    """

    def __init__(self, limit: int, size: Callable[[V], int] = attrgetter("nbytes")) -> None:
        self.limit, self._size, self._bytes = limit, size, 0
        self.has_overflowed = False
        self._held: OrderedDict[Hashable, V] = OrderedDict()
        self._lock, self._making = threading.Lock(), dict[Hashable, threading.Lock]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.limit, self._size)

    def clear(self) -> None:
        """Let go of everything."""
        with self._lock:
            self._held.clear()
            self._bytes = 0

    def get(self, key: Hashable, make: Callable[[], V]) -> V:
        """The value that is kept, or else a new one. One thread makes it, and others wait for that."""
        with self._lock:
            if key in self._held:
                self._held.move_to_end(key)
                return self._held[key]
            making = self._making.setdefault(key, threading.Lock())
        with making:
            try:
                value = self._held.get(key)
                return self._keep(key, make()) if value is None else value
            finally:
                self._making.pop(key, None)

    def _keep(self, key: Hashable, value: V) -> V:
        with self._lock:
            if key not in self._held:
                self._held[key], self._bytes = value, self._bytes + self._size(value)
            while self._bytes > self.limit and len(self._held) > 1:
                self._bytes -= self._size(self._held.popitem(last=False)[1])
                self.has_overflowed = True
        return value


class Cached(LazyArray):
    """An image's data, read in whole chunks through a cache."""

    def __init__(self, data: LazyArray, cache: Cache[Pixels]) -> None:
        times, depths, *plane, channels = data.chunks
        plane = [n * -(-_LEAST_SIDE // n) for n in plane]
        super().__init__(data.shape, data.dtype, (times, depths, *plane, channels))
        self._data, self._cache = data, cache

    def __getitem__(self, box: Box) -> Pixels:
        def part(chunk: Box, shared: Box) -> Pixels:
            key = (self._data, *[side.start for side in chunk])
            return self._cache.get(key, partial(self._data.__getitem__, chunk))[within(shared, chunk)]

        return self._assembled(box, self.chunks, part)

    def whole(self) -> Pixels:
        return self._data.whole()

    def task(self, box: Box) -> Callable[[], Pixels]:
        return self._data.task(box)


def for_boxes(data: Data, cache: Cache[Pixels] | None = None, *, across_slices: bool = False) -> Data:
    """An image's data, made ready to be read in many neighbouring boxes.

    Small chunks get a cache. Large ones, such as the strips of a wide TIFF, would be decoded again for
    every box, and so would a volume's slices for boxes that lie `across_slices`. Those are decoded once:
    into memory, or into a temporary file if there are too many.
    """
    if not isinstance(data, LazyArray) or isinstance(data, Cached) or max(data.chunks[:-1]) == 1:
        return data
    is_small = (
        max(data.chunks) <= _LONGEST_CHUNK and prod(data.chunks) * data.dtype.itemsize <= _CACHE_BYTES / 8
    )
    if is_small and not (across_slices and data.chunks[1] == 1 < data.shape[1]):
        return Cached(data, cache or Cache(_CACHE_BYTES))
    is_held = data.chunks == data.shape or prod(data.shape) * data.dtype.itemsize <= 2 * _CACHE_BYTES
    return data.whole() if is_held else Spooled(data)
