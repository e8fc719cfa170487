"""OME-Zarr, through ngff-zarr. The finest level is read."""

from dataclasses import replace
from pathlib import Path

import ngff_zarr
import numpy as np

from gpureg.geometry.image import Image
from gpureg.arrays import computable
from gpureg.io.formats.microscopy import UNIT_NAMES, from_named_axes, has_size, sized_grid
from gpureg.memory import require_memory

VERSION = "0.4"  # the newest that Fiji, QuPath and napari all open


def read(path: Path, axes: str | None) -> Image:
    multiscales = ngff_zarr.from_ngff_zarr(str(path))
    level = multiscales.images[0]
    require_memory(str(path), level.data.nbytes)
    image = from_named_axes(np.asarray(level.data), "".join(level.dims).upper(), axes, str(path))
    sizes = [(level.scale.get(axis, np.nan), (level.axes_units or {}).get(axis)) for axis in "xyz"]
    grid = sized_grid(image.grid.shape, sizes, [level.translation.get(axis, 0.0) for axis in "xyz"])
    grid.check(str(path))
    omero = multiscales.metadata.omero
    names = tuple(channel.label or "" for channel in omero.channels) if omero else ()
    return replace(
        image,
        grid=grid,
        channel_names=names if all(names) and len(names) == image.pixels.shape[-1] else (),
    )


def write(path: Path, image: Image) -> None:
    grid, space = image.grid, "zyx"[-image.ndim :]
    pixels, dims = np.moveaxis(computable(image.pixels), -1, 0), ["c", *space]
    if len(pixels) == 1:
        pixels, dims = pixels[0], dims[1:]
    level = ngff_zarr.to_ngff_image(
        pixels, dims, scale=dict(zip(space[::-1], grid.spacing.tolist(), strict=True)),
        translation=dict(zip(space[::-1], grid.to_world[:-1, -1].tolist(), strict=True)),
        axes_units=dict.fromkeys(space, UNIT_NAMES[grid.unit]) if has_size(grid) else None,
    )  # fmt: skip
    multiscales = ngff_zarr.to_multiscales(level, scale_factors=[], cache=False)
    if image.channel_names:
        window = ngff_zarr.OmeroWindow(*[float(np.nanmin(pixels)), float(np.nanmax(pixels))] * 2)
        channels = [ngff_zarr.OmeroChannel("FFFFFF", window, name) for name in image.channel_names]
        multiscales.metadata.omero = ngff_zarr.Omero(channels)
    ngff_zarr.to_ngff_zarr(str(path), multiscales, version=VERSION)
