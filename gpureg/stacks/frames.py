"""A series as a list of frames, which are read only when they are needed."""

import os
from collections.abc import Iterable
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.errors import InputError
from gpureg.geometry.image import Image
from gpureg.interchange import real_array
from gpureg.io.images import ImageLike, PathLike, reading
from gpureg.stitching.scan import Scan, open_scan
from gpureg.stitching.sources.plain import held_tile
from gpureg.stitching.tiles import Tile


def open_series(series: PathLike | Iterable[ImageLike]) -> Scan:
    """The times of one file, or else its slices; the files of a folder; an array's first axis."""
    source: Any = series
    if isinstance(series, str | os.PathLike) and Path(series).suffix.lower() == ".npy":
        with reading(Path(series)):
            source = np.lib.format.open_memmap(series, mode="r")
    if hasattr(source, "shape"):
        array = real_array(source, "the series")
        if array.ndim < 3:
            raise InputError(f"the series has shape {array.shape}; its first axis must count frames")
        tiles = [held_tile(Image.from_array(frame, name=f"frame {k}")) for k, frame in enumerate(array)]
        scan = Scan(tiles, None, False, np.zeros(len(tiles)))
    else:
        scan = open_scan(source, least_tiles=1)
        scan = replace(scan, tiles=_split(scan.tiles[0])) if len(scan.tiles) == 1 else scan
    first = scan.tiles[0]
    if len(scan.tiles) < 2 or min(first.shape[:2]) < 16:
        raise InputError(f"{first.name} is not a series: that takes two frames of at least 16 pixels a side")
    if first.extent[0] > 1:
        raise InputError(f"{first.name} is one of {len(scan.tiles)} series; align each on its own")
    if odd := [frame for frame in scan.tiles if frame.shape != first.shape]:
        raise InputError(
            f"{odd[0].name} has shape {odd[0].shape[:2]}, but the first frame has {first.shape[:2]}"
        )
    return scan


def _split(tile: Tile) -> list[Tile]:
    times, channels, depths = tile.extent
    index = np.arange(prod(tile.extent)).reshape(tile.extent)
    frames, extent = (index, (1, channels, depths)) if times > 1 else (index[0].T, (1, channels, 1))
    return [
        replace(tile, name=f"frame {k}", planes=tuple(tile.planes[p] for p in planes.flat), extent=extent)
        for k, planes in enumerate(frames)
    ]
