"""Finding one world that two images can share."""

from typing import NamedTuple

from gpureg.errors import InputError
from gpureg.geometry.grid import METRES, PIXEL, Grid
from gpureg.geometry.image import Image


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
    if len(placed) == 1:
        fixed, moving = (image.with_grid(image.grid.in_pixels()) for image in (fixed, moving))
        return SharedWorld(
            fixed, moving, (f"only {placed[0].name} has geometry, so the transform is in pixels",)
        )
    return SharedWorld(fixed, moving.with_grid(in_world_of(fixed.grid, moving, fixed.name)))


def in_world_of(world: Grid, image: Image, owner: str) -> Grid:
    """The image's grid in the unit of `world`, which belongs to `owner`."""
    grid = image.grid
    if grid.crs != world.crs:
        first, second = (str(crs or "no map projection")[:60] for crs in (world.crs, grid.crs))
        raise InputError(
            f"{owner} has {first} but {image.name} has {second}; reproject one, as gdalwarp does"
        )
    if grid.unit != world.unit and not {grid.unit, world.unit} <= METRES.keys():
        raise InputError(f"{owner} is measured in {world.unit} but {image.name} in {grid.unit}")
    return grid.in_unit(world.unit)
