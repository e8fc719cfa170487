"""NRRD, MetaImage and the pixels of DICOM files, through SimpleITK. The world is LPS."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpureg.arrays import Pixels, as_volume, computable
from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import homogeneous
from gpureg.geometry.units import metric
from gpureg.lazy.array import Deferred

_END_OF_HEADER = re.compile(rb"\n\r?\n|ElementDataFile = LOCAL\r?\n")  # of NRRD, and of MetaImage
_IMAGE_IO = dict.fromkeys((".nrrd", ".nhdr"), "NrrdImageIO") | dict.fromkeys((".mha", ".mhd"), "MetaImageIO")
_LONGEST_HEADER = 2**16  # bytes
_warnings_lock = threading.Lock()


def read(path: Path, _axes: str | None) -> Image:
    reader = read_header(path)
    if reader.GetDimension() > 3:
        raise InputError(f"{path} has {reader.GetDimension()} dimensions; an image is 2D or 3D")
    grid, channels = grid_of(reader), reader.GetNumberOfComponents()
    dtype = sitk.GetArrayViewFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
    data = Deferred(partial(_decoded, path), (1, *as_volume(grid.shape), channels), dtype)
    axes, colour = "zyx"[-grid.ndim :] + "c" * (channels > 1), channels == 3 and dtype == np.uint8
    return Image.of(data, axes, _in_stated_unit(grid, path), colour=colour, name=str(path))


def load(path: Path) -> tuple[Pixels, Grid]:
    """The (z, y, x, component) pixels, and the geometry that ITK gives them."""
    image = sitk.ReadImage(path, imageIO=_image_io(path))
    grid = grid_of(image)
    return sitk.GetArrayFromImage(image).reshape(*as_volume(grid.shape), -1), grid


def _decoded(path: Path) -> Pixels:
    return load(path)[0]


def _in_stated_unit(grid: Grid, path: Path) -> Grid:
    """ITK passes over a NRRD's `space units`, and takes its numbers for millimetres."""
    if path.suffix.lower() not in (".nrrd", ".nhdr"):
        return grid
    with path.open("rb") as file:
        header = _END_OF_HEADER.split(file.read(_LONGEST_HEADER), 1)[0].decode(errors="replace")
    stated = re.search(r'^(?:space )?units:(?: *"")? *"([^"]+)"', header, re.MULTILINE)
    factor, unit = metric((1.0, stated[1])) if stated else (1, None)
    scaled = homogeneous(np.eye(grid.ndim) * factor) @ grid.to_world
    return replace(grid, to_world=scaled, unit=unit) if unit else grid


def read_header(path: Path) -> Any:
    """A reader that knows the file's size and geometry, and has read no pixel."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO(_image_io(path))
    with quiet():  # it would warn of how it would read pixels, which are not asked for
        reader.ReadImageInformation()
    return reader


@contextmanager
def quiet() -> Iterator[None]:
    """Without the warnings that ITK prints to the terminal."""
    with _warnings_lock:
        shown = sitk.ProcessObject.GetGlobalWarningDisplay()
        sitk.ProcessObject.SetGlobalWarningDisplay(False)
        try:
            yield
        finally:
            sitk.ProcessObject.SetGlobalWarningDisplay(shown)


def _image_io(path: Path) -> str:
    """ITK's reader for the file, or nothing to have it try each in turn, which is slow."""
    return _IMAGE_IO.get(path.suffix.lower(), "")


def grid_of(reader: Any) -> Grid:
    """The geometry of an ITK image or reader."""
    ndim = reader.GetDimension()
    linear = np.reshape(reader.GetDirection(), (ndim, ndim)) * reader.GetSpacing()
    return Grid(reader.GetSize()[::-1], homogeneous(linear, reader.GetOrigin()), "mm")


def write(path: Path, image: Image) -> None:
    grid = image.grid.for_medical_file(path.suffix)
    pixels = np.moveaxis(computable(image.data), 0, -2).reshape(*grid.shape, -1)  # times become components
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
