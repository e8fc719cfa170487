"""Images as the tiles of a scan or the frames of a series, which are worked on a plane at a time."""

from collections import Counter
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from gpureg.arrays import DeviceArray, Flags, Pixels, Shape, computable, is_on_gpu
from gpureg.backends.reference.interpolation import in_range
from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.units import has_size
from gpureg.lazy.array import LazyArray
from gpureg.lazy.boxes import Box
from gpureg.lazy.cache import Cache

_LEAST_SIDE = 16


class Plane(NamedTuple):
    """One picture of a tile. All the samples of colour are one channel; no depth is the greatest over all."""

    time: int
    channel: int
    depth: int | None = None

    @classmethod
    def at(cls, box: Box, samples: int) -> "Plane":
        """The plane that a box of an image's data begins in."""
        return cls(box[0].start, box[4].start // samples, box[1].start)


def extent(tile: Image) -> tuple[int, int, int]:
    """The times, channels and depths that count a tile's planes."""
    return tile.times, tile.channels // tile.samples, tile.data.shape[1]


def plane_shape(tile: Image) -> tuple[int, int, int]:
    """The height, width and samples of each plane. Alpha is no sample: it says which pixels are missing."""
    return tile.data.shape[2], tile.data.shape[3], tile.samples - tile.has_alpha


def plane_dtype(tile: Image) -> np.dtype[Any]:
    """Of a plane that lacks no pixel."""
    return computable(np.empty(0, tile.dtype)).dtype


def micrometres(tile: Image) -> list[float] | None:
    """The distance between pixels along x, y[, z], if it is known."""
    return tile.grid.in_unit("um").spacing.tolist() if has_size(tile.grid) else None


def picture(tile: Image, plane: Plane, cache: Cache[Pixels] | None = None) -> DeviceArray:
    """A plane's (height, width, samples) pixels; floats with NaN, if some are missing."""
    depths = range(tile.data.shape[1]) if plane.depth is None else [plane.depth]
    is_view = not tile.is_lazy and len(depths) == 1 and tile.nodata is None and not tile.has_alpha

    def projected() -> DeviceArray:
        greatest = reduce(np.fmax, (_picture(tile, plane._replace(depth=depth)) for depth in depths))
        return greatest if is_view or is_on_gpu(greatest) else np.ascontiguousarray(greatest)

    return projected() if cache is None or is_view else cache.get((tile, *plane[:2], *depths), projected)


def _picture(tile: Image, plane: Plane) -> DeviceArray:
    time, channel, depth = plane
    space = slice(depth, (depth or 0) + 1), *map(partial(slice, 0), tile.data.shape[2:4])
    data = tile.data[
        (slice(time, time + 1), *space, slice(channel * tile.samples, (channel + 1) * tile.samples))
    ]
    if tile.valid is None and tile.nodata is None and not tile.has_alpha:
        return computable(data[0, 0])
    valid = tile.frame(time).valid
    valid = None if valid is None else valid[(slice(0, 1), *space, slice(0, 1))]
    own = Image(data, Grid.of_pixels(data.shape[2:4]), "yxc", tile.colour, tile.nodata, valid=valid)
    pixels, present = computable(own.opaque), own.present()
    # Some cameras leave alpha at zero throughout.
    is_unused = (
        own.has_alpha and present is not None and not present.any() and (pixels != pixels[:1, :1]).any()
    )
    return with_gaps(pixels, None if is_unused else present)


def like_tiles(tile: Image, data: LazyArray, grid: Grid, name: str) -> Image:
    """An image that is made of the planes of tiles like this one, and has their metadata."""
    colour = plane_shape(tile)[2] == 3
    present = zip("tcz", (data.shape[0], 1 if colour else data.shape[4], data.shape[1]), strict=True)
    axes = "".join(letter for letter, n in present if n > 1) + "yx" + "c" * colour
    return Image(
        data, grid, axes, colour, tile.nodata, name, tile.channel_names[: data.shape[4]], tile.metadata
    )


def output_grid(tile: Image, shape: Shape) -> Grid:
    """A grid of this height and width that begins where the tile does, in micrometres unless it is a map."""
    grid = tile.grid.in_unit("um") if has_size(tile.grid) and not tile.grid.is_map else tile.grid
    return replace(grid, shape=grid.shape[:-2] + shape, native=None, space=None)


def channels_last(image: Image) -> Pixels:
    """All the pixels as [t, ][z, ]y, x[, channel]."""
    data: Pixels = image.loaded().data
    return data.squeeze(tuple(axis for axis in (0, 1, 4) if data.shape[axis] == 1))


def check_alike(tiles: list[Image]) -> None:
    """Raise unless there are tiles, all of one kind and large enough to match."""
    if not tiles:
        raise InputError("there are no tiles")
    kinds = [_kind(tile) for tile in tiles]
    usual = Counter(kinds).most_common(1)[0][0]
    for tile, kind in zip(tiles, kinds, strict=True):
        if kind != usual:
            raise InputError(f"{tile.name} is {kind}, but most tiles are {usual}")
        if min(shape := tile.grid.shape[-2:]) < _LEAST_SIDE:
            raise InputError(f"{tile.name} has shape {shape}; a tile needs {_LEAST_SIDE} pixels a side")


def _kind(tile: Image) -> str:
    (times, channels, depths), samples = extent(tile), plane_shape(tile)[2]
    counted = f"{samples} colours" if samples > 1 else f"{channels} channel(s)"
    return f"{plane_dtype(tile)} with {counted}, {depths} depth(s) and {times} time(s)"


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
