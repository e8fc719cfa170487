"""GeoTIFF, through rasterio. The world is the map."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.arrays import Flags, Pixels
from gpureg.extras import import_extra
from gpureg.geometry.grid import MAP_UNIT, Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import translation
from gpureg.memory import require_memory

_CENTRE = translation(np.full(2, 0.5))  # GDAL counts from a pixel's corner
_COLOURS = (["red", "green", "blue"], ["red", "green", "blue", "alpha"], ["gray", "alpha"])


def read(path: Path, _axes: str | None) -> Image:
    rasterio = import_extra("rasterio", "geo", f"reading the GeoTIFF {path}")
    with rasterio.open(path, driver="GTiff") as file:
        require_memory(str(path), file.count * file.height * file.width * np.dtype(file.dtypes[0]).itemsize)
        bands, nodata = file.read(), file.nodata
        if any(scale != 1 for scale in file.scales) or any(file.offsets):
            scaled = (
                bands * np.array(file.scales, np.float32)[:, None, None]
                + np.array(file.offsets, np.float32)[:, None, None]
            )
            bands = np.where(bands == nodata, np.nan, scaled)
            nodata = None if nodata is None else np.nan
        grid = Grid.of_pixels(file.shape)
        if not file.transform.is_identity:
            unit = file.crs.units_factor[0] if file.crs else MAP_UNIT
            to_world = np.array(tuple(file.transform)).reshape(3, 3) @ _CENTRE
            grid = Grid(
                file.shape,
                to_world,
                "m" if unit == "metre" else unit,
                file.crs.to_string() if file.crs else None,
            )
        colour = [band.name for band in file.colorinterp] in _COLOURS
        valid = _mask(file, bands, rasterio.enums, colour)
        names = file.descriptions if all(file.descriptions) else ()
    pixels = bands[0] if len(bands) == 1 else np.moveaxis(bands, 0, -1)
    image = Image.from_array(pixels, axes="yxc"[: pixels.ndim], grid=grid, nodata=nodata, name=str(path))
    return replace(image, colour=colour, channel_names=names, valid=valid)


def _mask(file: Any, bands: Pixels, enums: Any, colour: bool) -> Flags | None:
    """From GDAL's mask band, or from an alpha band that follows bands which are not colour."""
    if file.colorinterp[-1] == enums.ColorInterp.alpha:
        return None if colour else bands[-1] > 0
    return file.read_masks(1) > 0 if enums.MaskFlags.per_dataset in file.mask_flag_enums[0] else None


def write(path: Path, image: Image) -> None:
    rasterio = import_extra("rasterio", "geo", "writing a GeoTIFF")
    height, width, count = image.pixels.shape
    bands = np.moveaxis(image.pixels.astype(np.uint8) if image.pixels.dtype == bool else image.pixels, -1, 0)
    layout = {
        "width": width,
        "height": height,
        "count": count,
        "dtype": bands.dtype,
        "tiled": True,
        "bigtiff": "if_safer",
    }
    layout |= {"photometric": "rgb" if image.colour and count > 2 else "minisblack"} | (
        {"alpha": "yes"} if image.has_alpha else {}
    )
    transform = rasterio.Affine(*(image.grid.to_world @ np.linalg.inv(_CENTRE))[:2].ravel())
    # Through memory, because GDAL only logs a full disk when it meets one while closing a file.
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.MemoryFile() as memory:
        with memory.open(
            driver="GTiff", crs=image.grid.crs, transform=transform, nodata=image.nodata, **layout
        ) as file:
            file.write(bands)
            if image.valid is not None:
                file.write_mask(image.valid)
            for band, name in enumerate(image.channel_names, 1):
                file.set_band_description(band, name)
        path.write_bytes(memory.getbuffer())
