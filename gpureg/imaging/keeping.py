"""Bringing an image into another's world while keeping its own resolution, or its very pixels."""

from dataclasses import replace

import numpy as np

from gpureg.arrays import Floats
from gpureg.errors import InputError, choose
from gpureg.geometry.grid import MAP_UNIT, Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import from_blocks, is_affine, jacobian

GRIDS = {"fixed": False, "moving": True}


def output_grid(pixel_matrix: Floats, fixed: Grid, whose: str) -> tuple[Floats, Grid]:
    """The fixed image's extent at the resolution of `fixed` or `moving`, and the matrix from its pixels."""
    if not choose("grid", whose, GRIDS):
        return pixel_matrix, fixed
    steps = np.linalg.norm(jacobian(pixel_matrix, (fixed.size - 1) / 2), axis=0)
    size = np.maximum(np.rint(fixed.size * steps), 1)
    return pixel_matrix @ from_blocks(fixed.size / size), _resized(fixed, size)


def _resized(grid: Grid, size: Floats) -> Grid:
    """The same extent in `size` pixels along x, y[, z]. A volume of one slice keeps its slice."""
    own = np.concatenate([size, grid.size[len(size) :]])
    return replace(
        grid,
        shape=tuple(int(n) for n in own[::-1]),
        to_world=grid.to_world @ from_blocks(grid.size / own),
        native=grid.native and _resized(grid.native, size),
    )


def with_corrected_header(image: Image, pixel_matrix: Floats, fixed: Grid) -> Image:
    """The image's own pixels, placed in the fixed image's world."""
    if not is_affine(pixel_matrix):
        raise InputError("a header cannot hold a projective transform; leave out --header-only")
    if fixed.native or not (fixed.crs or fixed.unit == MAP_UNIT or (fixed.unit == "mm" and fixed.ndim == 3)):
        raise InputError("--header-only needs a fixed image that is a map, or a medical volume")
    placed = replace(fixed, shape=image.grid.shape, to_world=fixed.to_world @ np.linalg.inv(pixel_matrix))
    return replace(image, grid=placed, path=None)
