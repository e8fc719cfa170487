"""`transform.json`, and taking a transform in whatever form the user has it."""

import json
import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpureg.errors import InputError
from gpureg.geometry.grid import PIXEL, Grid
from gpureg.geometry.image import Image
from gpureg.geometry.metadata import NiftiSpace
from gpureg.geometry.transform import Transform
from gpureg.io.flirt import FlirtTransform, read_flirt_matrix
from gpureg.io.itk_transforms import ITK_SUFFIXES, from_itk_space, read_itk_transform
from gpureg.io.reading import PathLike, reading

TransformLike: TypeAlias = Transform | PathLike | ArrayLike

FORMAT = 1


def transform_record(transform: Transform) -> dict[str, Any]:
    """The part of `transform.json` that is the transform."""
    return {
        "format": FORMAT,
        "direction": "fixed to moving",
        "unit": transform.unit,
        "matrix": transform.matrix.tolist(),
        "pixel_matrix": transform.pixel_matrix.tolist(),
        "fixed": _grid_record(transform.fixed),
        "moving": _grid_record(transform.moving),
    }


def read_transform(path: PathLike) -> Transform:
    """Read a `transform.json`, a linear ITK transform or a FLIRT matrix.

    The last two are in their own programs' spaces, until `apply` or `initial` meets them with their images.
    """
    path = Path(path)
    with reading(path):
        if path.suffix.lower() in ITK_SUFFIXES:
            return read_flirt_matrix(path) or read_itk_transform(path)
        record = json.loads(path.read_text(encoding="utf-8-sig"))
        if not isinstance(record, dict) or "matrix" not in record:
            raise ValueError("it is not a transform file: it has no matrix")
        if record.get("format", FORMAT) != FORMAT:
            raise ValueError(f"it has format {record['format']!r}, which needs a newer gpureg")
        try:
            return Transform(record["matrix"], _grid(record.get("fixed")), _grid(record.get("moving")))
        except InputError as error:
            raise ValueError(error) from error


def load_transform(given: TransformLike) -> Transform:
    """A transform from a file or a matrix."""
    if isinstance(given, str | os.PathLike):
        return read_transform(given)
    return given if isinstance(given, Transform) else Transform(given)


def as_transform(given: TransformLike, fixed: Image, moving: Image) -> Transform:
    """The user's transform, in the world of two images that share one."""
    transform = load_transform(given)
    if isinstance(transform, FlirtTransform):
        transform = transform.between(fixed, moving)
    elif isinstance(given, str | os.PathLike) and Path(given).suffix.lower() in ITK_SUFFIXES:
        transform = from_itk_space(transform, fixed, moving)
    if transform.ndim != fixed.ndim:
        raise InputError(f"the transform is {transform.ndim}D, but {fixed.name} is {fixed.ndim}D")
    if transform.unit == PIXEL:
        return Transform(
            moving.grid.to_world @ transform.pixel_matrix @ fixed.grid.to_pixels, fixed.grid, moving.grid
        )
    return Transform(transform.in_unit(fixed.grid.unit).matrix, fixed.grid, moving.grid)


def _grid_record(grid: Grid | None) -> dict[str, Any] | None:
    if grid is None:
        return None
    record = {"shape": [int(n) for n in grid.shape], "to_world": grid.to_world.tolist(), "unit": grid.unit}
    return (
        record
        | {"crs": grid.crs, "native": _grid_record(grid.native)}
        | ({"space": grid.space._asdict()} if grid.space else {})
    )


def _grid(record: dict[str, Any] | None) -> Grid | None:
    if record is None:
        return None
    shape, to_world = tuple(map(int, record["shape"])), np.array(record["to_world"], float)
    if min(shape) < 1:
        raise ValueError(f"a grid has shape {shape}")
    stored = record.get("space")
    space = NiftiSpace(**stored | {"to_qform": tuple(map(float, stored["to_qform"]))}) if stored else None
    grid = Grid(shape, to_world, record["unit"], record.get("crs"), _grid(record.get("native")), space)
    (grid.flattened() if len(shape) == 3 and shape[0] == 1 else grid).check("a grid")
    return grid
