"""Writing images of any size block by block, with their smaller levels."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress, product
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpureg.arrays import Pixels
from gpureg.geometry.grid import Grid
from gpureg.geometry.metadata import NO_METADATA, Metadata
from gpureg.io.images import WRITERS, suffix_of
from gpureg.io.staging import checked_file

BLOCK = 1024  # pixels a side
_CLASSIC_BYTES = 2**31


@dataclass(frozen=True)
class Canvas:
    """An image that is too large to hold.

    Attributes:
        grid: 2D, or 3D if there are several depths.
        times: The number of time points.
        channels: The number of channels, each a plane of its own.
        samples: The values of a pixel in one plane: 3 for colour.
        dtype: Of the pixels.
        channel_names: If they are known.
        metadata: The channels' colours and wavelengths, and the frame interval.
        nodata: The value that marks a missing pixel.
    """

    grid: Grid
    times: int
    channels: int
    samples: int
    dtype: np.dtype[Any]
    channel_names: tuple[str, ...] = ()
    metadata: Metadata = NO_METADATA
    nodata: float | None = None

    @property
    def extent(self) -> tuple[int, int, int]:
        """The numbers of times, channels and depths, which order the planes."""
        return self.times, self.channels, prod(self.grid.shape[:-2])

    @property
    def nbytes(self) -> int:
        """Of all the pixels."""
        return self.times * self.channels * prod(self.grid.shape) * self.samples * self.dtype.itemsize

    def channels_last(self, whole: Pixels) -> Pixels:
        """From (times, channels, depths, height, width, samples) to [t, ][z, ]y, x[, channel]."""
        joined = np.moveaxis(whole, 1, -2).reshape(len(whole), *whole.shape[2:5], -1)
        return joined.squeeze(tuple(axis for axis in (0, 1, 4) if joined.shape[axis] == 1))

    def blocks(self) -> Iterator[tuple[int, tuple[int, int], tuple[int, int, int]]]:
        """Each block's plane, its corner's x and y, and its shape, in the order that files take them."""
        height, width = self.grid.shape[-2:]
        for plane, y, x in product(range(prod(self.extent)), range(0, height, BLOCK), range(0, width, BLOCK)):
            yield plane, (x, y), (min(BLOCK, height - y), min(BLOCK, width - x), self.samples)

    def levels(self) -> list["Canvas"]:
        """This and its halvings, down to one block."""
        if max(self.grid.shape[-2:]) <= BLOCK:
            return [self]
        halved = self.grid.shrunk((1, 2, 2)[-self.grid.ndim :])
        shape = (*self.grid.shape[:-2], *((n + 1) // 2 for n in self.grid.shape[-2:]))
        return [self, *replace(self, grid=replace(halved, shape=shape)).levels()]


def is_streamed(path: Path) -> bool:
    """Whether the format is written block by block; the others are written from memory."""
    return WRITERS.get(suffix_of(path)) in ("tiff", "ome_zarr")


def write_blocks(path: Path, canvas: Canvas, blocks: Iterator[Pixels]) -> None:
    """A pyramidal OME-TIFF or OME-Zarr, or a plain tiled TIFF, from blocks in the canvas's order."""
    is_zarr = WRITERS[suffix_of(path)] == "ome_zarr"
    levels = canvas.levels() if is_zarr or ".ome." in path.name.lower() else [canvas]
    (_write_zarr if is_zarr else _write_tiff)(path, levels, _pyramid(levels, blocks, path.parent))


def write_planes(path: Path, canvas: Canvas, planes: Iterator[Pixels]) -> None:
    """An uncompressed TIFF of one page a plane."""
    _write_tiff(path, [canvas], iter([planes]), tiled=False)


def _pyramid(levels: list[Canvas], blocks: Iterator[Pixels], folder: Path) -> Iterator[Iterator[Pixels]]:
    """Each level's blocks. While one level passes, its halved blocks wait on disk for the next."""
    if len(levels) == 1:
        yield blocks
        return
    with tempfile.TemporaryFile(dir=folder) as file:
        spool = _Spool(file, levels[0].dtype, levels[0].nodata)
        yield (
            spool.keep(plane, corner, block)
            for (plane, corner, _), block in zip(levels[0].blocks(), blocks, strict=True)
        )
        yield from _pyramid(levels[1:], (spool.assemble(*place) for place in levels[1].blocks()), folder)


class _Spool:
    def __init__(self, file: IO[bytes], dtype: np.dtype[Any], nodata: float | None) -> None:
        self._file, self._dtype, self._nodata = file, dtype, nodata
        self._index: dict[tuple[int, int, int], tuple[int, tuple[int, ...]]] = {}

    def keep(self, plane: int, corner: tuple[int, int], block: Pixels) -> Pixels:
        half = _halved(block)
        if self._nodata is not None:
            half[
                _halved((block == self._nodata).all(axis=-1, keepdims=True).astype(np.float32))[..., 0] > 0
            ] = self._nodata
        self._index[plane, corner[0] // 2, corner[1] // 2] = self._file.tell(), half.shape
        self._file.write(half.data)
        return block

    def assemble(self, plane: int, corner: tuple[int, int], shape: tuple[int, int, int]) -> Pixels:
        block = np.empty(shape, self._dtype)
        for y, x in product(*(range(0, n, BLOCK // 2) for n in shape[:2])):
            offset, part = self._index[plane, corner[0] + x, corner[1] + y]
            self._file.seek(offset)
            stored = np.frombuffer(self._file.read(prod(part) * block.itemsize), self._dtype)
            block[y : y + part[0], x : x + part[1]] = stored.reshape(part)
        return block


def _halved(block: Pixels) -> Pixels:
    if block.shape[0] % 2 or block.shape[1] % 2:
        block = np.pad(block, [(0, n % 2) for n in block.shape[:2]] + [(0, 0)], "edge")
    rows = np.add(block[::2], block[1::2], dtype=np.result_type(block.dtype, np.float32))
    means = (rows[:, ::2] + rows[:, 1::2]) * 0.25
    return np.asarray((means if block.dtype.kind == "f" else np.rint(means)).astype(block.dtype))


def _write_tiff(
    path: Path, levels: list[Canvas], pyramid: Iterator[Iterator[Pixels]], *, tiled: bool = True
) -> None:
    import tifffile

    from gpureg.io.formats.tiff import described, nodata_tags
    from gpureg.io.formats.tiff_metadata import ome_fields

    top = levels[0]
    leading = {letter: n for letter, n in zip("TCZ", top.extent, strict=True) if n > 1}
    samples = (top.samples,) * (top.samples > 1)
    letters = "".join(leading) + "YX" + "S" * len(samples)
    fields = ome_fields(top.channel_names, top.metadata, top.channels, timed=top.times > 1)
    ome, metadata = described(path, letters, top.grid, fields)
    options: dict[str, Any] = {"dtype": top.dtype, "photometric": "rgb" if top.samples == 3 else "minisblack"}
    options |= {"planarconfig": "contig"} if samples else {}
    if tiled:
        options |= {"tile": (BLOCK, BLOCK), "buffersize": 2**25, "maxworkers": os.cpu_count()}
        options |= {"compression": "zlib", "compressionargs": {"level": 1}}
        options |= {"predictor": top.dtype.kind != "f" and top.dtype.itemsize <= 4}
    bigtiff = top.nbytes > _CLASSIC_BYTES
    with checked_file(path) as target, tifffile.TiffWriter(target, bigtiff=bigtiff, ome=ome) as file:
        for level, blocks in zip(levels, pyramid, strict=True):
            own: dict[str, Any] = (
                {"subifds": len(levels) - 1, "metadata": metadata, "extratags": nodata_tags(top.nodata)}
                if level is top
                else {"subfiletype": 1, "metadata": None}
            )
            file.write(blocks, shape=(*leading.values(), *level.grid.shape[-2:], *samples), **options, **own)


def _write_zarr(path: Path, levels: list[Canvas], pyramid: Iterator[Iterator[Pixels]]) -> None:
    from gpureg.io.formats import ome_zarr

    top = levels[0]
    channels = top.channels * top.samples
    is_rgb = (top.samples, top.channels) == (3, 1)
    shown = ome_zarr.Shown.of(top.channel_names, top.metadata, channels, is_rgb=is_rgb)
    arrays = ome_zarr.create(path, [level.grid for level in levels], channels, top.dtype, shown, top.times)
    has_axis = [n > 1 for n in (top.times, channels, top.extent[2])]
    for level, blocks, array in zip(levels, pyramid, arrays, strict=True):
        for (plane, (x, y), _), block in zip(level.blocks(), blocks, strict=True):
            time, channel, depth = map(int, np.unravel_index(plane, level.extent))
            for sample in range(top.samples):
                index = compress((time, channel * top.samples + sample, depth), has_axis)
                array[(*index, slice(y, y + BLOCK), slice(x, x + BLOCK))] = block[..., sample]
