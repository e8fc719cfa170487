"""TIFF and BigTIFF: plain, OME, ImageJ, LSM and the slide scanners'. A GeoTIFF is handed on."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from gpureg.arrays import Pixels, holds_value
from gpureg.geometry.image import Image, Level
from gpureg.geometry.units import sized_grid
from gpureg.io.formats import geotiff, tiff_metadata
from gpureg.io.formats.named_axes import in_order, positions
from gpureg.io.formats.picture import to_rgb, upright
from gpureg.io.formats.series import chosen_series
from gpureg.io.formats.tiff_pages import stored_pixels
from gpureg.io.formats.tiff_series import check_complete, companion_xml, ome_images, own_series, own_xml
from gpureg.io.formats.tiff_writing import GDAL_NODATA, write
from gpureg.lazy.array import Data, whole
from gpureg.lazy.views import converted
from gpureg.memory import require_memory

__all__ = ["opened", "read", "tiles", "write"]

_DAMAGE = re.compile("page offset|missing|corrupted|failed to read (?!display settings|comments)")
_GEO_TAGS = (33550, 34264, 34735)  # a pixel scale, a matrix, a projection: any one places the image on a map


def read(path: Path, axes: str | None, series: int | None = None) -> Image:
    with ExitStack() as files:
        file = files.enter_context(opened(path))
        if _is_map(file.pages.first) and own_series(file, path, series)[0] == 0:
            return geotiff.read(path, axes)
        if xml := own_xml(file):
            file = files.enter_context(opened(path, omexml=xml))
        place, own = own_series(file, path, None if file.is_lsm else series)
        described = ome_images(file)
        is_described = described and (place == 0 or len(described) == len(file.series))
        images = _images(path, file, own, described[place] if is_described else None, axes)
        return images[chosen_series(path, ["a position"] * len(images), series) if file.is_lsm else 0]


def tiles(path: Path, axes: str | None) -> list[Image]:
    """One for each image that the OME metadata lists, or else the file's own."""
    with opened(path, omexml=companion_xml(path)) as file:
        if _is_map(file.pages.first):
            return [geotiff.read(path, axes)]
        check_complete(file)
        if len(described := ome_images(file)) != len(file.series):
            return _images(path, file, own_series(file, path)[1], None, axes)
        every = zip(file.series, described, strict=True)
        return [image for series, ome in every for image in _images(path, file, series, ome, axes)]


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


def _images(path: Path, file: Any, series: Any, ome: Element | None, axes: str | None) -> list[Image]:
    """The image of a series, or one for each of its stage positions."""
    page, pixels = series.keyframe, None if ome is None else ome.find("{*}Pixels")
    levels = [_upright(level, path) for level in series.levels]
    places = zip(*(positions(*level) if file.is_lsm else level[:1] for level in levels), strict=True)
    sizes, names = tiff_metadata.pixel_sizes(file, pixels), tiff_metadata.channel_names(file, pixels)
    has_alpha, shown = any(page.extrasamples) and not _is_bare_array(file), _conversion(file, page)
    owners = {own.parent.filehandle.path: None for own in series.pages} if series.is_multifile else {}
    images = []
    for place in places:
        ordered = [
            in_order(own, letters, axes, str(path)) for own, (_, letters) in zip(place, levels, strict=True)
        ]
        data, *smaller = (converted(own, shown) if shown else own for own, _ in ordered)
        (stored, own_axes), channels = ordered[0], data.shape[-1]
        own_axes += "c" * (channels > stored.shape[-1])
        is_one_plane = page.samplesperpixel == stored.shape[-1] and "C" not in series.axes
        colour = is_one_plane and channels > 1 and channels - has_alpha in (1, 3)
        colour &= has_alpha or page.photometric != PHOTOMETRIC.MINISBLACK
        grid = sized_grid(data.shape[2 - ("z" in own_axes) : 4], sizes)
        image = Image.of(
            data, own_axes, grid, colour=colour, name=str(path),
            nodata=_nodata(page),
            channel_names=names if len(names) == channels else (),
            metadata=tiff_metadata.read_metadata(file, pixels),
            smaller=tuple(Level(own) for own in smaller if own.shape[::4] == data.shape[::4]),
            files=tuple(map(Path, owners or [page.parent.filehandle.path])),
            stage=tiff_metadata.stage(ome, grid),
        )  # fmt: skip
        images.append(image)
    return images


def _is_map(page: Any) -> bool:
    return any(tag in page.tags for tag in _GEO_TAGS)


def _nodata(page: Any) -> float | None:
    """From GDAL's tag. tifffile's own reading of it gives 0 for some values that the pixels can have."""
    with suppress(ValueError):
        nodata = float(str(page.tags.valueof(GDAL_NODATA)).replace(",", "."))
        return nodata if holds_value(page.dtype, nodata) else None
    return None


def _upright(series: Any, path: Path) -> tuple[Data, str]:
    (pixels, letters), orientation = stored_pixels(series), series.keyframe.tags.valueof("Orientation", 1)
    if orientation == 1:
        return pixels, letters
    require_memory(str(path), series.nbytes)
    return upright(whole(pixels), orientation, letters.index("Y")), letters


def _conversion(file: tifffile.TiffFile, page: Any) -> Callable[[Pixels], Pixels] | None:
    """From stored samples to what a viewer shows, where they differ. JPEG's decoder converts YCbCr itself."""
    layout = page.photometric, page.samplesperpixel, page.bitspersample
    # In a microscopy file a palette is only a display setting.
    if layout[:2] == (PHOTOMETRIC.PALETTE, 1) and not (file.is_imagej or file.is_ome or file.is_lsm):
        return None if page.colormap is None else partial(_looked_up, page.colormap.T)
    if layout == (PHOTOMETRIC.YCBCR, 3, 8) and page.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS:
        return partial(to_rgb, mode="YCbCr")
    if layout == (PHOTOMETRIC.SEPARATED, 4, 8):
        return partial(to_rgb, mode="CMYK")
    if page.photometric == PHOTOMETRIC.MINISWHITE and page.dtype.kind in "bu":
        return partial(np.bitwise_xor, page.dtype.type(2**page.bitspersample - 1))
    return None


def _looked_up(colours: Pixels, indices: Pixels) -> Pixels:
    colours = (colours >> (8 if colours.max() > 255 else 0)).astype(np.uint8)
    return np.asarray(colours[indices.astype(np.uint16)].reshape(*indices.shape[:-1], -1))


def _is_bare_array(file: tifffile.TiffFile) -> bool:
    """Whether tifffile only guessed that four channels are RGBA, as it does for an array with no axes."""
    page, unnamed = file.pages.first, file.is_shaped and "axes" not in (file.shaped_metadata or [{}])[0]
    return unnamed and page.samplesperpixel == 4 and (page.dtype != np.uint8 or page.axes != "YXS")
