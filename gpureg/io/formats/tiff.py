"""TIFF, BigTIFF, OME-TIFF and ImageJ TIFF. A GeoTIFF is handed on."""

import logging
import re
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
from gpureg.geometry.grid import MAP_UNIT, Grid
from gpureg.geometry.image import Image
from gpureg.io.formats import geotiff
from gpureg.io.formats.microscopy import Length, from_named_axes, has_size, metric, sized_grid
from gpureg.io.formats.picture import to_rgb, upright
from gpureg.io.formats.tiff_metadata import channel_names, ome_fields, read_metadata
from gpureg.io.formats.tiff_series import own_series
from gpureg.io.staging import checked_file
from gpureg.memory import require_memory

_GDAL_NODATA = 42113
_DAMAGE = re.compile("page offset|missing|corrupted|failed to read (?!display settings|comments)")
_GEO_TAGS = (33550, 34264, 34735)  # a pixel scale, a matrix, a projection: any one places the image on a map
_LEAST_PIXELS_A_CM = 500  # microscopes state their pixel size so; lower densities are print settings
_CLASSIC_BYTES = 2**32 - 2**25  # what fits without BigTIFF, with room for the tags


def read(path: Path, axes: str | None, series: int | None = None) -> Image:
    with opened(path) as file:
        place, own = own_series(file, path, series)
        page = own.keyframe
        if place == 0 and is_map(page):
            return geotiff.read(path, axes)
        require_memory(str(path), own.nbytes)
        pixels, letters = _as_shown(own.asarray(), own.axes, file, page)
        sizes, names = pixel_sizes(file, ome := ome_pixels(file, place)), channel_names(file, ome)
        metadata = read_metadata(file, ome)
        nodata = stated_nodata(page)
        has_alpha = any(page.extrasamples) and not _is_bare_array(file)
    image = from_named_axes(pixels, letters, axes, str(path))
    channels = image.pixels.shape[-1]
    colour = "S" in letters and channels - has_alpha in (1, 3)
    colour &= has_alpha or page.photometric != PHOTOMETRIC.MINISBLACK
    grid = sized_grid(image.grid.shape, sizes)
    grid.check(str(path))
    return replace(
        image,
        grid=grid,
        colour=colour and channels > 1,
        nodata=nodata,
        metadata=metadata,
        channel_names=names if len(names) == channels else (),
    )


@contextmanager
def opened(path: Path, **options: Any) -> Iterator[tifffile.TiffFile]:
    """Raise on a damaged file, where tifffile would log the damage and go on with part of it.

    Micro-Manager's own index is not followed: it would join the positions of all the files beside this one.
    """
    reader, damage = threading.get_ident(), []

    def intercept(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.thread == reader and _DAMAGE.search(message):
            damage.append(message.partition("> ")[2] or message)
        return record.thread != reader

    tifffile.logger().addFilter(intercept)
    try:
        with tifffile.TiffFile(path, is_mmstack=False, **options) as file:
            yield file
    finally:
        tifffile.logger().removeFilter(intercept)
    if damage:
        raise ValueError(f"it is truncated or damaged ({damage[0]})")


def is_map(page: Any) -> bool:
    """Whether the page is georeferenced."""
    return any(tag in page.tags for tag in _GEO_TAGS)


def stated_nodata(page: Any) -> float | None:
    """The value that marks a missing pixel, if the page names one."""
    return page.nodata if _GDAL_NODATA in page.tags else None


def nodata_tags(nodata: float | None) -> list[Any]:
    """The same, as tifffile's `extratags`."""
    return [] if nodata is None else [(_GDAL_NODATA, "s", 0, f"{nodata:.17g}", True)]


def is_plain(file: tifffile.TiffFile) -> bool:
    """Whether the first page's stored values are what a viewer shows."""
    page = file.pages.first
    direct = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    direct &= _colour_space(page) is None
    is_masked = is_map(page) and any(other.aspage().is_mask for other in file.pages)
    return (
        direct and not is_masked and not any(page.extrasamples) and page.tags.valueof("Orientation", 1) == 1
    )


def _colour_space(page: Any) -> str | None:
    """Pillow's name for 8-bit colour that is not stored as RGB. JPEG's decoder converts YCbCr itself."""
    layout = page.photometric, page.samplesperpixel, page.bitspersample
    if layout == (PHOTOMETRIC.YCBCR, 3, 8) and page.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS:
        return "YCbCr"
    return "CMYK" if layout == (PHOTOMETRIC.SEPARATED, 4, 8) else None


def _is_bare_array(file: tifffile.TiffFile) -> bool:
    """Whether tifffile only guessed that four channels are RGBA, as it does for an array with no axes."""
    page, unnamed = file.pages.first, file.is_shaped and "axes" not in (file.shaped_metadata or [{}])[0]
    return unnamed and page.samplesperpixel == 4 and (page.dtype != np.uint8 or page.axes != "YXS")


def _as_shown(pixels: Pixels, letters: str, file: tifffile.TiffFile, page: Any) -> tuple[Pixels, str]:
    # In a microscopy file a palette is only a display setting.
    if (
        page.photometric == PHOTOMETRIC.PALETTE
        and page.colormap is not None
        and not (file.is_imagej or file.is_ome)
    ):
        colours = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        pixels, letters = colours.astype(np.uint8)[pixels.astype(np.uint16)], letters + "S"
    elif mode := _colour_space(page):
        samples = np.moveaxis(pixels, letters.index("S"), -1)
        pixels = np.moveaxis(to_rgb(samples, mode), -1, letters.index("S"))
    elif page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
        pixels = ~pixels if pixels.dtype == bool else 2**page.bitspersample - 1 - pixels
    return upright(pixels, page.tags.valueof("Orientation", 1), letters.index("Y")), letters


def ome_pixels(file: tifffile.TiffFile, place: int) -> ElementTree.Element | None:
    """The `Pixels` element of one series, in an OME-TIFF."""
    every = ElementTree.fromstring(file.ome_metadata).findall(".//{*}Pixels") if file.ome_metadata else []
    return every[place] if every and (place == 0 or len(every) == len(file.series)) else None


def pixel_sizes(file: tifffile.TiffFile, ome: ElementTree.Element | None) -> list[Length]:
    """Along x, y and z, from OME, ImageJ or Aperio metadata, or a microscope's pixels a centimetre."""
    if ome is not None:
        return [
            (float(ome.get(f"PhysicalSize{a}", "nan")), ome.get(f"PhysicalSize{a}Unit", "um")) for a in "XYZ"
        ]
    page, imagej = file.pages.first, file.imagej_metadata or {}
    if aperio := file.is_svs and re.search(r"\|MPP\s*=\s*(\d*[.,]?\d+)", page.description):
        return [(float(aperio[1].replace(",", ".")), "um")] * 3
    sizes = [1 / density if density else np.nan for density in page.get_resolution()]
    units = [imagej.get(key, imagej.get("unit")) for key in ("unit", "yunit", "zunit")]
    is_dpi = units[0] == "inch" and "spacing" not in imagej
    if metric((1, units[0]))[1] and not is_dpi:
        return list(zip([*sizes, imagej.get("spacing", 1)], units, strict=True))
    is_fine = page.resolutionunit == tifffile.RESUNIT.CENTIMETER and max(sizes) <= 1 / _LEAST_PIXELS_A_CM
    return [(1e4 * size if is_fine else np.nan, "um") for size in (*sizes, np.nan)]


def write(path: Path, image: Image) -> None:
    if image.grid.crs is not None or image.grid.unit == MAP_UNIT:
        return geotiff.write(path, image)
    pixels, letters = _pages(image)
    channels = 1 if image.colour else image.pixels.shape[-1]
    ome, metadata = described(
        path, letters, image.grid, ome_fields(image.channel_names, image.metadata, channels, timed=False)
    )
    with checked_file(path) as file:
        tifffile.imwrite(
            file, pixels, photometric="rgb" if image.colour and pixels.shape[-1] > 2 else "minisblack",
            extrasamples=["unassalpha"] if image.has_alpha else None,
            planarconfig="contig" if image.colour else None,
            metadata=metadata, ome=ome, bigtiff=pixels.nbytes > _CLASSIC_BYTES,
            extratags=nodata_tags(image.nodata),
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


def described(path: Path, letters: str, grid: Grid, fields: dict[str, Any]) -> tuple[bool, dict[str, Any]]:
    """Whether the file must be an OME-TIFF, and its axes, pixel size and other `fields` for tifffile."""
    metadata = dict(fields)
    if has_size(grid):
        for axis, size in zip("XYZ", grid.spacing, strict=False):
            metadata[f"PhysicalSize{axis}"] = float(size)
            metadata[f"PhysicalSize{axis}Unit"] = grid.unit.replace("u", "\N{MICRO SIGN}")
    return ".ome." in path.name.lower() or bool(metadata), {"axes": letters} | metadata
