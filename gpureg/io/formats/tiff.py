"""TIFF, BigTIFF, OME-TIFF and ImageJ TIFF. A GeoTIFF is handed on."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from gpureg.arrays import Pixels
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.io.formats import geotiff
from gpureg.io.formats.microscopy import Length, from_named_axes, has_size, sized_grid
from gpureg.io.formats.picture import upright
from gpureg.io.staging import checked_file
from gpureg.memory import require_memory

_GDAL_NODATA = 42113
_CLASSIC_BYTES = 2**32 - 2**25  # what fits without BigTIFF, with room for the tags


def read(path: Path, axes: str | None) -> Image:
    with opened(path) as file:
        page, series = file.pages.first, file.series[0]
        if page.is_geotiff:
            return geotiff.read(path, axes)
        require_memory(str(path), series.nbytes)
        pixels, letters = _as_shown(series.asarray(), series.axes, file)
        sizes, names = pixel_sizes(file, ome := ome_pixels(file)), channel_names(ome)
        nodata = page.nodata if _GDAL_NODATA in page.tags else None
    image = from_named_axes(pixels, letters, axes, str(path))
    channels, has_alpha = image.pixels.shape[-1], any(page.extrasamples)
    colour = "S" in letters and channels - has_alpha in (1, 3) and page.photometric != PHOTOMETRIC.SEPARATED
    colour &= has_alpha or page.photometric != PHOTOMETRIC.MINISBLACK
    grid = sized_grid(image.grid.shape, sizes)
    grid.check(str(path))
    return replace(
        image,
        grid=grid,
        colour=colour and channels > 1,
        nodata=nodata,
        channel_names=names if len(names) == channels else (),
    )


@contextmanager
def opened(path: Path, **options: Any) -> Iterator[tifffile.TiffFile]:
    """Raise on a damaged file, where tifffile would log the damage and go on with part of it."""
    reader, damage = threading.get_ident(), []

    def intercept(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.thread == reader and any(
            sign in message for sign in ("page offset", "missing", "corrupted", "failed to read")
        ):
            damage.append(message.partition("> ")[2] or message)
        return record.thread != reader

    tifffile.logger().addFilter(intercept)
    try:
        with tifffile.TiffFile(path, **options) as file:
            yield file
    finally:
        tifffile.logger().removeFilter(intercept)
    if damage:
        raise ValueError(f"it is truncated or damaged ({damage[0]})")


def is_plain(file: tifffile.TiffFile) -> bool:
    """Whether the first page's stored values are what a viewer shows."""
    page = file.pages.first
    direct = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    return direct and not any(page.extrasamples) and page.tags.valueof("Orientation", 1) == 1


def _as_shown(pixels: Pixels, letters: str, file: tifffile.TiffFile) -> tuple[Pixels, str]:
    page = file.pages.first
    # In a microscopy file a palette is only a display setting.
    if (
        page.photometric == PHOTOMETRIC.PALETTE
        and page.colormap is not None
        and not (file.is_imagej or file.is_ome)
    ):
        colours = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        pixels, letters = colours.astype(np.uint8)[pixels.astype(np.uint16)], letters + "S"
    elif page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
        pixels = ~pixels if pixels.dtype == bool else 2**page.bitspersample - 1 - pixels
    return upright(pixels, page.tags.valueof("Orientation", 1), letters.index("Y")), letters


def ome_pixels(file: tifffile.TiffFile) -> ElementTree.Element | None:
    """The first image's `Pixels` element, in an OME-TIFF."""
    return ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels") if file.ome_metadata else None


def pixel_sizes(file: tifffile.TiffFile, ome: ElementTree.Element | None) -> list[Length]:
    """Along x, y and z, from OME or ImageJ metadata. Plain DPI does not count."""
    if ome is not None:
        return [
            (float(ome.get(f"PhysicalSize{a}", "nan")), ome.get(f"PhysicalSize{a}Unit", "um")) for a in "XYZ"
        ]
    imagej = file.imagej_metadata or {}
    sizes = [1 / density if density else np.nan for density in file.pages.first.get_resolution()]
    units = [imagej.get(key, imagej.get("unit")) for key in ("unit", "yunit", "zunit")]
    return list(zip([*sizes, imagej.get("spacing", 1)], units, strict=True))


def channel_names(ome: ElementTree.Element | None) -> tuple[str, ...]:
    """From OME metadata, if every channel has one."""
    names = () if ome is None else tuple(channel.get("Name", "") for channel in ome.findall("{*}Channel"))
    return names if all(names) else ()


def write(path: Path, image: Image) -> None:
    if image.grid.crs is not None or image.grid.unit == geotiff.UNKNOWN_UNIT:
        return geotiff.write(path, image)
    pixels, letters = _pages(image)
    ome, metadata = described(path, letters, image.grid, image.channel_names)
    tags = [] if image.nodata is None else [(_GDAL_NODATA, "s", 0, f"{image.nodata:.17g}", True)]
    with checked_file(path) as file:
        tifffile.imwrite(
            file, pixels, photometric="rgb" if image.colour and pixels.shape[-1] > 2 else "minisblack",
            extrasamples=["unassalpha"] if image.has_alpha else None,
            planarconfig="contig" if image.colour else None,
            metadata=metadata, ome=ome, bigtiff=pixels.nbytes > _CLASSIC_BYTES, extratags=tags,
        )  # fmt: skip
    return None


def _pages(image: Image) -> tuple[Pixels, str]:
    """The pixels as TIFF pages, and tifffile's names for their axes."""
    space = "ZYX"[-image.ndim :]
    if image.colour:
        return image.pixels, space + "S"
    if image.pixels.shape[-1] == 1:
        return image.pixels[..., 0], space
    return np.moveaxis(image.pixels, -1, -3), space[:-2] + "CYX"


def described(path: Path, letters: str, grid: Grid, names: tuple[str, ...]) -> tuple[bool, dict[str, Any]]:
    """Whether the file must be an OME-TIFF, and its axes, channel names and pixel size for tifffile."""
    metadata: dict[str, Any] = {"Channel": {"Name": list(names)}} if names else {}
    if has_size(grid):
        for axis, size in zip("XYZ", grid.spacing, strict=False):
            metadata[f"PhysicalSize{axis}"] = float(size)
            metadata[f"PhysicalSize{axis}Unit"] = grid.unit.replace("u", "\N{MICRO SIGN}")
    return ".ome." in path.name.lower() or bool(metadata), {"axes": letters} | metadata
