"""Bringing an image into another's world while keeping its own resolution, or its very pixels."""

from dataclasses import replace

import numpy as np

from gpureg.errors import InputError, choose
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import from_blocks, is_affine, jacobian
from gpureg.geometry.projections import PixelMap
from gpureg.geometry.worlds import STRAIGHT

GRIDS = {"fixed": False, "moving": True}


def output_grid(mapping: PixelMap, fixed: Grid, whose: str) -> tuple[PixelMap, Grid]:
    """The fixed image's extent at the resolution of `fixed` or `moving`, and the map from its pixels."""
    if not choose("grid", whose, GRIDS):
        return mapping, fixed
    matrix, _ = mapping.near(0 * fixed.size, fixed.size - 1)
    size = np.maximum(np.rint(fixed.size * np.linalg.norm(jacobian(matrix, (fixed.size - 1) / 2), axis=0)), 1)
    to_fixed = from_blocks(fixed.size / size)
    return PixelMap((to_fixed, *mapping.steps)), fixed.regridded(tuple(int(n) for n in size[::-1]), to_fixed)


def with_corrected_header(image: Image, mapping: PixelMap, fixed: Grid) -> Image:
    """The image's own pixels, placed in the fixed image's world."""
    matrix, error = mapping.near(0 * fixed.size, fixed.size - 1)
    if not (is_affine(matrix) and error <= STRAIGHT):
        what = "a change of map projection" if error else "a projective transform"
        raise InputError(f"a header cannot hold {what}; leave out --header-only")
    if fixed.native or not (fixed.is_map or (fixed.unit == "mm" and fixed.ndim == 3)):
        raise InputError("--header-only needs a fixed image that is a map, or a medical volume")
    placed = replace(fixed, shape=image.grid.shape, to_world=fixed.to_world @ np.linalg.inv(matrix))
    return replace(image, grid=placed, path=None)
