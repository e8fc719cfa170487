"""Tiles from arrays and from ordinary pictures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpureg.arrays import Pixels, computable
from gpureg.geometry.image import Image
from gpureg.io.formats.microscopy import has_size
from gpureg.io.images import read
from gpureg.stitching.tiles import HeldPlane, Tile, with_gaps


@dataclass(frozen=True)
class FilePlane:
    """A 2D file, as a viewer shows it."""

    path: Path

    def read(self) -> Pixels:
        return _shown(read(self.path))


def _shown(image: Image) -> Pixels:
    """Without alpha, and with NaN where pixels are missing. Some cameras leave alpha at zero throughout."""
    pixels, present = computable(image.opaque), image.present()
    unused = (
        image.has_alpha and present is not None and not present.any() and (pixels != pixels[:1, :1]).any()
    )
    return with_gaps(pixels, None if unused else present)


def held_tile(image: Image) -> Tile:
    """A tile of an image in memory."""
    pixels = _shown(image)
    volume = pixels.reshape(-1, *pixels.shape[-3:])
    channels = [volume] if image.colour else [volume[..., k, None] for k in range(volume.shape[-1])]
    planes = tuple(HeldPlane(plane) for channel in channels for plane in channel)
    spacing = tuple(image.grid.in_unit("um").spacing.tolist()) if has_size(image.grid) else None
    shape = (*pixels.shape[-3:-1], channels[0].shape[-1])
    files = (image.path,) if image.path else ()
    return Tile(
        image.name,
        planes,
        (1, len(channels), len(volume)),
        shape,
        computable(np.empty(0, image.pixels.dtype)).dtype,
        files,
        image.channel_names,
        spacing,
        metadata=image.metadata,
        nodata=image.nodata,
        is_map=image.grid.crs is not None,
    )


def picture_tile(path: Path) -> Tile:
    """A tile whose pixels are not read yet."""
    from gpureg.io.formats.picture import header_layout

    shape, dtype = header_layout(path)
    return Tile(path.name, (FilePlane(path),), (1, 1, 1), shape, dtype, (path,))
