"""Tiles, whose pixels stay in their files until they are needed."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from gpureg.arrays import Flags, Pixels, computable, is_on_gpu
from gpureg.backends.reference.interpolation import in_range
from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.metadata import NO_METADATA, Metadata
from gpureg.io.pyramids import Canvas

_LEAST_SIDE = 16
_CACHE_BYTES = 3 * 2**28  # two rows of a large scan, so that a pass reads each tile once


class Plane(Hashable, Protocol):
    """One 2D picture of a tile."""

    def read(self) -> Pixels:
        """Its (height, width, samples) pixels."""


@dataclass(frozen=True, eq=False)
class HeldPlane:
    """A plane that is already in memory."""

    pixels: Pixels

    def read(self) -> Pixels:
        return self.pixels


@dataclass(frozen=True)
class Tile:
    """One field of view.

    Attributes:
        name: What tables and messages call it.
        planes: Its pictures, by time, then channel, then depth.
        extent: The number of times, channels and depths.
        shape: The height, width and samples of each picture; colour has three samples.
        dtype: Of the pixels.
        files: Where it came from.
        channel_names: If they are known.
        spacing: The micrometres between pixels along x, y and z, if they are known.
        stage: The microscope's x and y for it, in pixels, if they are known.
        metadata: Its channels' colours and wavelengths, and its frame interval.
        nodata: The value that marks a missing pixel.
        is_map: Whether it is georeferenced.
    """

    name: str
    planes: tuple[Plane, ...] = field(repr=False)
    extent: tuple[int, int, int]
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    files: tuple[Path, ...] = ()
    channel_names: tuple[str, ...] = ()
    spacing: tuple[float, ...] | None = None
    stage: tuple[float, float] | None = None
    metadata: Metadata = NO_METADATA
    nodata: float | None = None
    is_map: bool = False

    def canvas(self, shape: tuple[int, int], times: int | None = None) -> Canvas:
        """An image of this height and width, with the tile's planes, dtype and pixel size."""
        own_times, channels, depths = self.extent
        whole = (depths,) * (depths > 1) + shape
        grid = Grid.of_pixels(whole)
        if self.spacing:
            grid = Grid(whole, np.diag([*(*self.spacing, self.spacing[0])[: len(whole)], 1]), "um")
        return Canvas(
            grid,
            (times or 1) * own_times,
            channels,
            self.shape[2],
            self.dtype,
            self.channel_names,
            self.metadata,
            self.nodata,
        )

    def describe(self) -> str:
        """What must be alike in all the tiles of a scan."""
        times, channels, depths = self.extent
        return (
            f"{self.dtype} with {channels * self.shape[2]} channel(s), {depths} depth(s) and {times} time(s)"
        )


class TileCache:
    """The most recently used pictures, up to a fixed size. Safe for threads; a copy starts empty."""

    def __init__(self, limit: int = _CACHE_BYTES) -> None:
        self._limit = limit
        self._held: OrderedDict[Hashable, Pixels] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()
        self._reading = [threading.Lock() for _ in range(64)]

    def __reduce__(self) -> tuple[Any, ...]:
        return TileCache, (self._limit,)

    def clear(self) -> None:
        """Let go of every picture."""
        with self._lock:
            self._held.clear()
            self._bytes = 0

    def get(self, tile: Tile, planes: tuple[int, ...]) -> Pixels:
        """The greatest value of some of a tile's planes; floats with NaN, if pixels are missing."""
        key = tuple(tile.planes[k] for k in planes)
        if len(key) == 1 and isinstance(key[0], HeldPlane) and tile.nodata is None:
            return key[0].pixels
        with self._reading[hash(key) % len(self._reading)]:  # one thread reads, and others wait for it
            with self._lock:
                if key in self._held:
                    self._held.move_to_end(key)
                    return self._held[key]
            pixels = _projected(tile, key)
            with self._lock:
                self._held[key], self._bytes = pixels, self._bytes + pixels.nbytes
                while self._bytes > self._limit:
                    self._bytes -= self._held.popitem(last=False)[1].nbytes
            return pixels


def check_alike(tiles: list[Tile]) -> None:
    """Raise unless there are tiles, all of one kind and large enough to match."""
    if not tiles:
        raise InputError("there are no tiles")
    usual = Counter(tile.describe() for tile in tiles).most_common(1)[0][0]
    for tile in tiles:
        if tile.describe() != usual:
            raise InputError(f"{tile.name} is {tile.describe()}, but most tiles are {usual}")
        if min(tile.shape[:2]) < _LEAST_SIDE:
            raise InputError(
                f"{tile.name} has shape {tile.shape[:2]}; a tile needs {_LEAST_SIDE} pixels a side"
            )


def with_gaps(pixels: Pixels, present: Flags | None) -> Pixels:
    """NaN where pixels are not present, in floats that hold the others' values. Unchanged if all are."""
    if present is None or present.all():
        return pixels
    floats = pixels.astype(np.result_type(pixels.dtype, np.float32))
    floats[~present] = np.nan
    return floats


def without_gaps(floats: Pixels, dtype: np.dtype[Any], nodata: float | None) -> Pixels:
    """Back in the tiles' dtype, with their no-data value, or else zero, for NaN."""
    if dtype.kind == "f":
        return (floats if nodata is None else np.where(np.isnan(floats), nodata, floats)).astype(
            dtype, copy=False
        )
    if floats.dtype == dtype:
        return floats
    return in_range(np.where(np.isnan(floats), nodata or 0, floats), dtype).astype(dtype)


def _projected(tile: Tile, planes: tuple[Plane, ...]) -> Pixels:
    greatest: Any = None
    for plane in planes:
        pixels = computable(plane.read())
        if tile.nodata is not None:
            pixels = with_gaps(pixels, (pixels != tile.nodata).any(axis=-1))
        if pixels.shape != tile.shape:
            raise InputError(f"{tile.name} has a picture of shape {pixels.shape}, not {tile.shape}")
        greatest = pixels if greatest is None else np.fmax(greatest, pixels)
    return greatest if is_on_gpu(greatest) else np.ascontiguousarray(greatest)
