"""A series as a list of frames, which are read only when they are needed."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.errors import InputError
from gpureg.geometry.axes import labelled_axes, usual_axes
from gpureg.geometry.image import Image
from gpureg.io.formats.npy import stored_array
from gpureg.io.images import ImageLike, open_image
from gpureg.io.reading import PathLike, reading
from gpureg.stitching.scan import Scan, open_scan
from gpureg.stitching.tiles import plane_shape


def open_series(
    series: PathLike | Iterable[ImageLike], axes: str | None = None, nodata: float | None = None
) -> Scan:
    """The times of one image, or else its slices; the files of a folder; an array's first axis."""
    source: Any = series
    if isinstance(series, str | os.PathLike) and Path(series).suffix.lower() == ".npy":
        with reading(Path(series)):
            shape = stored_array(Path(series)).shape
        source = [open_image(Path(series), axes or _series_axes(shape))]
    elif hasattr(series, "shape"):
        axes = axes or labelled_axes(series) or _series_axes(tuple(series.shape))
        source = [Image.from_array(source, axes=axes, name="the series")]
    scan = open_scan(
        [source] if isinstance(source, Image) else source, axes=axes, nodata=nodata, least_tiles=1
    )
    frames = _split(scan.tiles[0]) if len(scan.tiles) == 1 else scan.tiles
    first = frames[0]
    if len(frames) < 2:
        raise InputError(f"{scan.tiles[0].name} is not a series: that takes two frames")
    if first.times > 1:
        raise InputError(f"{first.name} is one of {len(frames)} series; align each on its own")
    if odd := [frame for frame in frames if plane_shape(frame) != plane_shape(first)]:
        shape, usual = odd[0].grid.shape[-2:], first.grid.shape[-2:]
        raise InputError(f"{odd[0].name} has shape {shape}, but the first frame has {usual}")
    return replace(scan, tiles=frames, stage=None, angles=np.zeros(len(frames)))


def _series_axes(shape: tuple[int, ...]) -> str:
    if len(shape) < 3:
        raise InputError(f"the series has shape {shape}; its first axis must count frames")
    return "t" + usual_axes(shape[1:], "each frame")


def _split(image: Image) -> list[Image]:
    if image.times > 1 or image.ndim == 2:
        return [replace(image.frame(time), name=f"frame {time}") for time in range(image.times)]
    slices = (image.cropped(np.s_[depth : depth + 1, :, :]) for depth in range(image.grid.shape[0]))
    grid, axes = image.cropped(np.s_[:1, :, :]).grid.flattened(), image.axes.replace("z", "")
    return [replace(own, grid=grid, axes=axes, name=f"frame {depth}") for depth, own in enumerate(slices)]
