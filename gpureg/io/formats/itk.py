"""NRRD, MetaImage and the pixels of DICOM files, through SimpleITK. The world is LPS millimetres."""

import re
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpureg.arrays import computable
from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import homogeneous
from gpureg.memory import require_memory

_END_OF_HEADER = re.compile(rb"\n\r?\n|ElementDataFile = LOCAL\r?\n")  # of NRRD, and of MetaImage
_LONGEST_HEADER = 2**16  # bytes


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
    grid, pixels = image.grid.for_medical_file(path.suffix), computable(image.pixels)
    is_vector = pixels.shape[-1] > 1
    file = sitk.GetImageFromArray(pixels if is_vector else pixels[..., 0], isVector=is_vector)
    file.SetSpacing(grid.spacing.tolist())
    file.SetOrigin(grid.to_world[:-1, -1].tolist())
    file.SetDirection((grid.to_world[:-1, :-1] / grid.spacing).ravel().tolist())
    sitk.WriteImage(file, str(path))
    with path.open("rb") as written:
        header = _END_OF_HEADER.search(written.read(_LONGEST_HEADER))
    if header is None or path.stat().st_size < header.end() + pixels.nbytes:  # ITK can miss a failed write
        raise OSError("the file is incomplete; the disk may be full")
