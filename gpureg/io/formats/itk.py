"""NRRD, MetaImage and single DICOM files, through SimpleITK. The world is LPS millimetres."""

import re
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpureg.arrays import computable
from gpureg.errors import InputError
from gpureg.geometry.grid import METRES, PIXEL, Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import homogeneous
from gpureg.memory import require_memory


def read(path: Path, _axes: str | None) -> Image:
    reader = read_header(path)
    if reader.GetDimension() > 3:
        raise InputError(f"{path} has {reader.GetDimension()} dimensions; an image is 2D or 3D")
    require_memory(str(path), header_bytes(reader))
    pixels, grid = sitk.GetArrayFromImage(reader.Execute()), grid_of(reader)
    axes = "zyx"[-grid.ndim :] + "c" * (pixels.ndim > grid.ndim)
    image = Image.from_array(pixels, axes=axes, grid=grid, name=str(path))
    return replace(image, colour=image.pixels.shape[-1] == 3 and pixels.dtype == np.uint8)


def read_header(path: Path) -> Any:
    """A reader that knows the file's size and geometry, and has read no pixel."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def header_bytes(reader: Any) -> int:
    """The memory that a reader's pixels will take."""
    bits = re.search(r"\d+", sitk.GetPixelIDValueAsString(reader.GetPixelID()))
    return int(prod(reader.GetSize()) * reader.GetNumberOfComponents() * (int(bits[0]) // 8 if bits else 8))


def grid_of(reader: Any) -> Grid:
    """The geometry that ITK gives a file."""
    ndim = reader.GetDimension()
    linear = np.reshape(reader.GetDirection(), (ndim, ndim)) * reader.GetSpacing()
    return Grid(reader.GetSize()[::-1], homogeneous(linear, reader.GetOrigin()), "mm")


def write(path: Path, image: Image) -> None:
    grid, channels = image.grid, image.pixels.shape[-1]
    if grid.unit != PIXEL and (grid.crs or grid.unit not in METRES):
        raise InputError(f"a {path.suffix} file cannot hold a map's geometry; use .tif")
    grid = grid if grid.unit == PIXEL else grid.in_unit("mm")
    file = sitk.GetImageFromArray(
        computable(image.pixels if channels > 1 else image.pixels[..., 0]), isVector=channels > 1
    )
    file.SetSpacing(grid.spacing.tolist())
    file.SetOrigin(grid.to_world[:-1, -1].tolist())
    file.SetDirection((grid.to_world[:-1, :-1] / grid.spacing).ravel().tolist())
    sitk.WriteImage(file, str(path))
    if (
        path.stat().st_size < image.pixels.size * computable(image.pixels[:0]).itemsize
    ):  # ITK can miss a failed write
        raise OSError("the file is incomplete; the disk may be full")
