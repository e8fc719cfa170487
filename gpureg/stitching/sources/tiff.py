"""Tiles from the headers of TIFF and OME-TIFF files."""

from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from gpureg.arrays import Pixels, computable
from gpureg.geometry.grid import METRES
from gpureg.io.formats import tiff
from gpureg.io.formats.microscopy import length_unit, metric
from gpureg.io.formats.tiff_metadata import channel_names, read_metadata
from gpureg.io.formats.tiff_series import own_series
from gpureg.io.images import read, reading
from gpureg.stitching.sources.plain import FilePlane, held_tile
from gpureg.stitching.tiles import Tile


@dataclass(frozen=True)
class TiffPlane:
    """One page of a TIFF file, by its offset: counting pages would take as long as there are pages."""

    path: Path
    offset: int

    def read(self) -> Pixels:
        with reading(self.path), tifffile.TiffFile(self.path, is_ome=False, is_mmstack=False) as file:
            file.filehandle.seek(self.offset)
            page = tifffile.TiffPage(file, 0)
            pixels = page.asarray(maxworkers=1)
            return np.moveaxis(pixels, page.axes.index("S"), -1) if "S" in page.axes else pixels[..., None]


@dataclass(frozen=True)
class RawPlane:
    """Uncompressed pixels in a file. ImageJ stores a large stack so, with a page for the first alone."""

    path: Path
    offset: int
    shape: tuple[int, int, int]
    dtype: str

    def read(self) -> Pixels:
        with reading(self.path):
            values = np.fromfile(self.path, self.dtype, prod(self.shape), offset=self.offset)
            return values.reshape(self.shape).astype(values.dtype.newbyteorder("="), copy=False)


def tiff_tiles(path: Path) -> list[Tile]:
    """One for each image that the OME metadata lists, or else one for the file."""
    with tiff.opened(path, omexml=_companion(path)) as file:
        images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image") if file.ome_metadata else []
        if len(images) != len(file.series):
            return [_tiff_tile(path, file, own_series(file, path)[1], None)]
        tiles = [
            _tiff_tile(path, file, series, image) for series, image in zip(file.series, images, strict=True)
        ]
    shared = len({tile.files for tile in tiles}) < len(tiles)
    return [replace(tile, name=f"{tile.name}#{k}") for k, tile in enumerate(tiles)] if shared else tiles


def _companion(path: Path) -> str | None:
    """The metadata that an OME-TIFF keeps in a file beside it."""
    if ".ome." not in path.name.lower():
        return None
    with tifffile.TiffFile(path) as file:
        link = ElementTree.fromstring(file.ome_metadata).find("{*}BinaryOnly") if file.ome_metadata else None
    companion = path.parent / Path(link.get("MetadataFile", "")).name if link is not None else path
    return (
        companion.read_text(encoding="utf-8-sig")
        if companion.suffix == ".ome" and companion.exists()
        else None
    )


def _tiff_tile(path: Path, file: Any, series: Any, ome: ElementTree.Element | None) -> Tile:
    page = series.keyframe
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > page.parent.filehandle.size:
        raise ValueError("it is truncated")
    stacking = len(series.shape) - len(page.shape)
    letters = "".join(letter if letter in "TC" else "Z" for letter in series.axes[:stacking])
    pages = _tiff_planes(series, prod(series.shape[:stacking]))
    order = (
        np.arange(len(pages))
        .reshape(series.shape[:stacking])
        .transpose(sorted(range(stacking), key=lambda k: "TCZ".index(letters[k])))
    )
    times, channels, depths = (
        prod(n for n, own in zip(series.shape, letters, strict=False) if own == letter) for letter in "TCZ"
    )
    planes: Any = tuple(pages[k] for k in order.flat)
    shape = (page.imagelength, page.imagewidth, page.samplesperpixel)
    dtype = computable(np.empty(0, page.dtype)).dtype
    if len(pages) == 1 and ome is None and not tiff.is_plain(file):
        shown = held_tile(read(path))
        planes = (FilePlane(path),)
        shape = (*shown.shape[:2], shown.shape[2] * shown.extent[1])
        dtype = shown.dtype
    pixels = None if ome is None else ome.find("{*}Pixels")
    sizes = [
        size * METRES[unit] * 1e6 if unit else np.nan
        for size, unit in map(metric, tiff.pixel_sizes(file, pixels))
    ]
    spacing = None if np.isnan(sizes[0]) else tuple(np.nan_to_num(sizes, nan=sizes[0]).tolist())
    files = tuple(dict.fromkeys(plane.path for plane in planes))
    return Tile(
        files[0].name,
        planes,
        (times, channels, depths),
        shape,
        dtype,
        files,
        channel_names(file, pixels),
        spacing,
        _ome_stage(ome, spacing),
        read_metadata(file, pixels),
        tiff.stated_nodata(page),
        tiff.is_map(page),
    )


def _tiff_planes(series: Any, count: int) -> list[Any]:
    page, file = series.keyframe, series.keyframe.parent
    path, shape = Path(file.filehandle.path), (page.imagelength, page.imagewidth, page.samplesperpixel)
    if series.dataoffset is not None and not series.is_multifile and page.axes in ("YX", "YXS"):
        if series.dataoffset + count * page.nbytes > file.filehandle.size:
            raise ValueError("it is truncated")
        return [
            RawPlane(path, series.dataoffset + k * page.nbytes, shape, file.byteorder + page.dtype.str[1:])
            for k in range(count)
        ]
    pages = list(series.pages)
    if any(own is None for own in pages) or len(pages) != count:
        raise ValueError("some of its planes are missing")
    return [TiffPlane(Path(own.parent.filehandle.path), own.offset) for own in pages]


def _ome_stage(
    image: ElementTree.Element | None, spacing: tuple[float, ...] | None
) -> tuple[float, float] | None:
    """In pixels where the pixel size is known. Otherwise its scale is found from the seams."""
    for where, prefix in (("{*}Pixels/{*}Plane", "Position"), ("{*}StageLabel", "")):
        element = None if image is None else image.find(where)
        if element is not None and all(prefix + axis in element.attrib for axis in "XY"):
            x, y = (
                float(element.attrib[prefix + axis])
                * METRES[length_unit(element.get(f"{prefix}{axis}Unit")) or "um"]
                * 1e6
                / size
                for axis, size in zip("XY", spacing or (1, 1), strict=False)
            )
            return x, y
    return None
