"""NIfTI and MGZ, through nibabel, which keeps a sheared header. The world is LPS millimetres."""

from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from gpureg.arrays import computable
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import is_invertible
from gpureg.geometry.metadata import Metadata, NiftiSpace
from gpureg.memory import require_memory

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6, "unknown": 1.0}
_NIFTI1_SIDE = 2**15 - 1


def read(path: Path, _axes: str | None) -> Image:
    file: Any = nibabel.load(path, mmap=False)
    stored, scaled = file.get_data_dtype(), (file.dataobj.slope, file.dataobj.inter) != (1, 0)
    dtype = np.result_type(stored, np.float32) if scaled else stored
    require_memory(str(path), prod(map(int, file.shape)) * dtype.itemsize)
    values = file.dataobj.get_unscaled()
    if scaled:
        values = values * dtype.type(file.dataobj.slope) + dtype.type(file.dataobj.inter)
    if stored.names:
        values = structured_to_unstructured(values)
    size = (*map(int, file.shape), 1, 1)[:3]
    pixels = values.reshape((*size, -1), order="F").transpose(2, 1, 0, 3)
    pixels = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
    grid, metadata = Grid(size[::-1], _RAS_TO_LPS @ file.affine, "mm"), Metadata()
    if not isinstance(file, nibabel.MGHImage):
        grid, metadata = _grid(file.header, size[::-1]), Metadata(interval=_interval(file.header))
    image = Image.from_array(pixels, axes="zyxc"[: pixels.ndim], grid=grid, name=str(path))
    return replace(image, colour=bool(stored.names), metadata=metadata)


def _grid(header: Any, shape: tuple[int, ...]) -> Grid:
    """By the sform if there is one, else by the qform, else by the voxel size alone."""
    to_millimetres = np.diag([_MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)] * 3 + [1.0])
    codes = int(header["sform_code"]), int(header["qform_code"])
    if not any(codes):
        return Grid(shape, to_millimetres @ np.diag([*header["pixdim"][1:4], 1.0]), "mm")
    to_world, to_qform = to_millimetres @ _RAS_TO_LPS @ header.get_best_affine(), np.eye(4)
    if all(codes) and is_invertible(to_world):
        with suppress(ValueError, nibabel.spatialimages.HeaderDataError):  # an unused qform may be nonsense
            to_qform = to_millimetres @ _RAS_TO_LPS @ header.get_qform() @ np.linalg.inv(to_world)
    to_qform = to_qform if is_invertible(to_qform) else np.eye(4)
    return Grid(shape, to_world, "mm", space=NiftiSpace(*codes, tuple(to_qform.ravel().tolist())))


def _interval(header: Any) -> float | None:
    seconds, steps = _SECONDS.get(header.get_xyzt_units()[1]), header.get_zooms()[3:]
    return float(steps[0]) * seconds if seconds and steps and steps[0] > 0 else None


def write(path: Path, image: Image) -> None:
    grid = image.grid.for_medical_file("NIfTI")
    axes = [*range(grid.ndim), 3]
    to_world = np.eye(4)
    to_world[np.ix_(axes, axes)] = grid.to_world
    values = computable(image.pixels).reshape(-1, *image.pixels.shape[-3:]).transpose(2, 1, 0, 3)
    values = values[..., 0] if values.shape[-1] == 1 else values
    kind: Any = nibabel.Nifti1Image if max(values.shape) <= _NIFTI1_SIDE else nibabel.Nifti2Image
    file = kind(
        values[..., 0] if values.ndim == 3 > grid.ndim else values, _RAS_TO_LPS @ to_world, dtype=values.dtype
    )
    if grid.space:
        file.set_sform(file.affine, grid.space.sform_code)
        file.set_qform(
            _RAS_TO_LPS @ np.reshape(grid.space.to_qform, (4, 4)) @ to_world, grid.space.qform_code
        )
    timed = image.metadata.interval is not None and len(file.shape) == 4
    if timed:
        file.header.set_zooms((*file.header.get_zooms()[:3], image.metadata.interval))
    file.header.set_xyzt_units("mm", "sec" if timed else None)
    nibabel.save(file, path)
