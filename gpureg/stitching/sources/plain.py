"""Tiles from arrays and from ordinary pictures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpureg.arrays import Pixels, computable
from gpureg.geometry.image import Image
from gpureg.io.formats.microscopy import has_size
from gpureg.io.images import read
from gpureg.stitching.tiles import HeldPlane, Tile


@dataclass(frozen=True)
class FilePlane:
    """A 2D file, as a viewer shows it."""

    path: Path

    def read(self) -> Pixels:
        return np.asarray(read(self.path).opaque)


def held_tile(image: Image) -> Tile:
    """A tile of an image in memory."""
    pixels = computable(image.opaque)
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
        pixels.dtype,
        files,
        image.channel_names,
        spacing,
        metadata=image.metadata,
    )


def picture_tile(path: Path) -> Tile:
    """A tile whose pixels are not read yet."""
    from gpureg.io.formats.picture import header_layout

    shape, dtype = header_layout(path)
    return Tile(path.name, (FilePlane(path),), (1, 1, 1), shape, dtype, (path,))
