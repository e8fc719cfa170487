"""Finding one world that two images can share."""

from typing import NamedTuple

import numpy as np

from gpureg.errors import InputError
from gpureg.extras import import_extra
from gpureg.geometry.grid import MAP_UNIT, METRES, PIXEL, RELATIVE, Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import project

_MOST_BENDING = 0.25  # pixels, by which a change of map projection may differ from an affine one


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
    notes = (f"{moving.name} is measured in the map projection of {fixed.name}",) * (
        fixed.grid.crs != moving.grid.crs
    )
    return SharedWorld(fixed, moving.with_grid(in_world_of(fixed.grid, moving, fixed.name)), notes)


def are_comparable(first: Grid, second: Grid) -> bool:
    """Whether both have geometry that says how large one's pixels are beside the other's."""
    units = {first.unit, second.unit}
    return PIXEL not in units and (len(units) == 1 or units.isdisjoint({MAP_UNIT, RELATIVE}))


def in_world_of(world: Grid, image: Image, owner: str) -> Grid:
    """The image's grid in the unit and map projection of `world`, which belongs to `owner`."""
    grid = image.grid
    if grid.crs != world.crs:
        if grid.crs and world.crs and (reprojected := _reprojected(grid, world)):
            return reprojected
        first, second = (str(crs or "no map projection")[:60] for crs in (world.crs, grid.crs))
        raise InputError(
            f"{owner} has {first} but {image.name} has {second}; reproject one, as gdalwarp does"
        )
    if grid.unit != world.unit and not {grid.unit, world.unit} <= METRES.keys():
        raise InputError(f"{owner} is measured in {world.unit} but {image.name} in {grid.unit}")
    return grid.in_unit(world.unit)


def _reprojected(grid: Grid, world: Grid) -> Grid | None:
    """The same pixels in the other's projection, if they still form a regular grid there."""
    warp = import_extra("rasterio.warp", "geo", "comparing map projections")
    points = grid.points(5)
    try:
        there = np.transpose(warp.transform(grid.crs, world.crs, *points.T))
    except Exception:  # GDAL's errors have no public class
        return None
    if not np.isfinite(there).all():
        return None
    pixels = project(grid.to_pixels, points)
    fitted = np.linalg.lstsq(np.column_stack([pixels, np.ones(len(pixels))]), there)[0]
    regular = Grid(grid.shape, np.vstack([fitted.T, [0, 0, 1]]), world.unit, world.crs)
    return regular if np.abs(project(regular.to_pixels, there) - pixels).max() <= _MOST_BENDING else None
