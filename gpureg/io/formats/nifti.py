"""NIfTI and MGZ, through nibabel, which keeps a sheared header. The world is LPS millimetres."""

from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from gpureg.arrays import Pixels, computable
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import is_invertible
from gpureg.geometry.metadata import Metadata, NiftiSpace
from gpureg.lazy.array import Deferred, LazyArray
from gpureg.lazy.raw import RawArray
from gpureg.lazy.views import UNUSED, converted, in_image_order

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6, "unknown": 1.0}
_NIFTI1_SIDE = 2**15 - 1


def read(path: Path, axes: str | None) -> Image:
    file: Any = nibabel.load(path, mmap=False)
    proxy, stored = file.dataobj, file.get_data_dtype()
    *size, times = (*map(int, file.shape), 1, 1, 1)[:4]
    # Slowest first: a vector's components, time, z, y, x and a colour's samples.
    shape = prod(map(int, file.shape[4:])), times, *size[::-1], len(stored.names or "s")
    dtype = stored[0] if stored.names else stored
    if path.suffix.lower() == ".nii":
        values: LazyArray = RawArray(path, proxy.offset, shape, dtype)
    else:
        values = Deferred(partial(_decoded, proxy, dtype), shape, dtype)
    letters = ("c" if shape[0] > 1 else UNUSED) + (
        "c" if "c" in (axes or "") and "t" not in (axes or "") else "t"
    )
    data = in_image_order(values, letters + "zyx" + ("c" if stored.names else UNUSED))
    if (proxy.slope, proxy.inter) != (1, 0):
        real = np.result_type(dtype, np.float32).type
        data = converted(data, partial(_scaled, real(proxy.slope), real(proxy.inter)))
    grid, metadata = Grid(shape[2:5], _RAS_TO_LPS @ file.affine, "mm"), Metadata()
    if not isinstance(file, nibabel.MGHImage):
        grid, metadata = _grid(file.header, shape[2:5]), Metadata(interval=_interval(file.header))
    axes = "t" * (data.shape[0] > 1) + "zyx" + "c" * (data.shape[4] > 1)
    return Image.of(data, axes, grid, colour=bool(stored.names), name=str(path), metadata=metadata)


def _decoded(proxy: Any, dtype: np.dtype[Any]) -> Pixels:
    return np.asarray(proxy.get_unscaled().ravel("F").view(dtype))


def _scaled(slope: float, intercept: float, stored: Pixels) -> Pixels:
    return stored * slope + intercept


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
    is_stated = steps and steps[0] > 0 and (steps[0], header.get_xyzt_units()[1]) != (1, "unknown")
    return float(steps[0]) * seconds if seconds and is_stated else None


def write(path: Path, image: Image) -> None:
    grid = image.grid.for_medical_file("NIfTI")
    axes = [*range(grid.ndim), 3]
    to_world = np.eye(4)
    to_world[np.ix_(axes, axes)] = grid.to_world
    values, is_rgb = computable(image.data), image.samples > 2 and image.dtype == np.uint8
    if is_rgb:
        values = np.ascontiguousarray(values).view([(name, "u1") for name in "RGBA"[: image.channels]])
    values = values.transpose(3, 2, 1, 0, 4)
    rank = max(grid.ndim, *(axis + 1 for axis, n in enumerate(values.shape) if n > 1 or axis == 0))
    kind: Any = nibabel.Nifti1Image if max(values.shape) <= _NIFTI1_SIDE else nibabel.Nifti2Image
    file = kind(values.reshape(values.shape[:rank]), _RAS_TO_LPS @ to_world, dtype=values.dtype)
    if rank == 5:
        file.header.set_intent("vector")
    if grid.space:
        file.set_sform(file.affine, grid.space.sform_code)
        file.set_qform(
            _RAS_TO_LPS @ np.reshape(grid.space.to_qform, (4, 4)) @ to_world, grid.space.qform_code
        )
    timed = image.metadata.interval is not None and image.times > 1
    if timed:
        file.header.set_zooms((*file.header.get_zooms()[:3], image.metadata.interval, 1)[:rank])
    file.header.set_xyzt_units("mm", "sec" if timed else None)
    nibabel.save(file, path)
