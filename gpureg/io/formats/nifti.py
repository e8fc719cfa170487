"""NIfTI and MGZ, through nibabel, which keeps a sheared header. The world is LPS millimetres."""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from gpureg.arrays import Floats, computable
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.memory import require_memory

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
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
    grid = Grid(size[::-1], _to_world(file), "mm")
    image = Image.from_array(pixels, axes="zyxc"[: pixels.ndim], grid=grid, name=str(path))
    return replace(image, colour=bool(stored.names))


def _to_world(file: Any) -> Floats:
    if isinstance(file, nibabel.MGHImage):
        return np.asarray(_RAS_TO_LPS @ file.affine)
    header, millimetres = file.header, _MILLIMETRES.get(file.header.get_xyzt_units()[0], 1.0)
    placed = header["sform_code"] or header["qform_code"]
    to_world = _RAS_TO_LPS @ file.affine if placed else np.diag([*header["pixdim"][1:4], 1.0])
    return np.asarray(np.diag([millimetres] * 3 + [1.0]) @ to_world)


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
    file.header.set_xyzt_units("mm")
    nibabel.save(file, path)
