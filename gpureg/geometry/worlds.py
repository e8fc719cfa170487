"""Finding one world that two images can share."""

from typing import NamedTuple

import numpy as np

from gpureg.errors import InputError
from gpureg.geometry.grid import MAP_UNIT, METRES, PIXEL, RELATIVE, Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import is_invertible
from gpureg.geometry.projections import Reprojection, differ_in_projection, fit_affine, reprojected

STRAIGHT = 0.25
"""Pixels of `bending` within which a change of map projection counts as affine."""
_MOST_BENDING = 0.1  # of a map's side; beyond it, a regular grid of its shape would lose much of it


class SharedWorld(NamedTuple):
    """Both images in one unit, and what the user should be told about getting there."""

    fixed: Image
    moving: Image
    notes: tuple[str, ...] = ()


def share_world(fixed: Image, moving: Image) -> SharedWorld:
    """Measure both in the fixed image's unit, or in pixels unless both have geometry."""
    if fixed.ndim != moving.ndim:
        raise InputError(
            f"{fixed.name} is {fixed.ndim}D {fixed.grid.shape} but {moving.name} is {moving.ndim}D "
            f"{moving.grid.shape}; both must be 2D or both 3D"
        )
    placed = [image for image in (fixed, moving) if image.grid.unit != PIXEL]
    if not placed and fixed.grid.crs == moving.grid.crs:
        return SharedWorld(fixed, moving)
    if not are_comparable(fixed.grid, moving.grid) and placed:
        cause = (
            f"only {placed[0].name} has geometry"
            if len(placed) == 1
            else "the images' units cannot be compared"
        )
        fixed, moving = (image.with_grid(image.grid.in_pixels()) for image in (fixed, moving))
        return SharedWorld(fixed, moving, (f"{cause}, so the transform is in pixels",))
    grid, note = (
        in_world_of(fixed.grid, moving, fixed.name),
        f"{moving.name} is measured in the map projection of {fixed.name}",
    )
    if (bend := bending(grid, moving.grid)) > STRAIGHT:
        note += f"; the warp follows its curve, from which pixel_matrix is up to {bend:.2g} px off"
    return SharedWorld(fixed, moving.with_grid(grid), (note,) * (grid.crs != moving.grid.crs))


def are_comparable(first: Grid, second: Grid) -> bool:
    """Whether both have geometry that says how large one's pixels are beside the other's."""
    units = {first.unit, second.unit}
    return PIXEL not in units and (len(units) == 1 or units.isdisjoint({MAP_UNIT, RELATIVE}))


def in_world_of(world: Grid, image: Image, owner: str) -> Grid:
    """The image's grid in the unit and map projection of `world`, which belongs to `owner`.

    In another projection that is the nearest regular grid, which stands in for the image's own.
    """
    grid = image.grid
    if grid.crs != world.crs:
        if grid.crs and world.crs and (regular := _nearest_regular(grid, world)):
            return regular
        first, second = (str(crs or "no map projection")[:60] for crs in (world.crs, grid.crs))
        raise InputError(
            f"{owner} has {first} but {image.name} has {second}; reproject one, as gdalwarp does"
        )
    if grid.unit != world.unit and not {grid.unit, world.unit} <= METRES.keys():
        raise InputError(f"{owner} is measured in {world.unit} but {image.name} in {grid.unit}")
    return grid if grid.unit == world.unit else grid.in_unit(world.unit)


def _nearest_regular(grid: Grid, world: Grid) -> Grid | None:
    """The regular grid in the other's projection that is nearest to these pixels, unless none is near."""
    pixels = Grid.of_pixels(grid.shape).points(5)
    regular = Grid(
        grid.shape, fit_affine(pixels, reprojected(grid, pixels, world.crs)), world.unit, world.crs
    )
    return (
        regular
        if is_invertible(regular.to_world) and bending(regular, grid) <= _MOST_BENDING * grid.size.max()
        else None
    )


def bending(placed: Grid, own: Grid) -> float:
    """The pixels by which a map's own grid differs, at most, from where `in_world_of` placed it."""
    if not differ_in_projection(placed, own):
        return 0.0
    pixels = Grid.of_pixels(own.shape).points(5)
    return float(np.abs(Reprojection(own, placed)(pixels) - pixels).max())
