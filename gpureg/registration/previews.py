"""Small pictures of a registered pair."""

from typing import NamedTuple

import numpy as np

from gpureg.alignment.regions import regions_of_interest
from gpureg.arrays import Floats, Pixels
from gpureg.geometry.grid import Grid
from gpureg.geometry.matrices import carrying
from gpureg.imaging.grey import Grey
from gpureg.imaging.matched import matched
from gpureg.registration.result import Registration

_SIDE = {2: 1024, 3: 320}  # pixels along the longest side of a preview, at most
_LEAST_SIDE = 320
_GAP = 6  # pixels between the planes of a volume


class Previews(NamedTuple):
    """Grey values from 0 to 1 on one grid, NaN where an image has none. A volume shows three planes."""

    fixed: Pixels
    before: Pixels
    after: Pixels


def previews(result: Registration) -> Previews:
    """The fixed image, and the moving one as it came and as it is aligned."""
    transform, backend = result.transform, result.device
    grids = transform.fixed or result.fixed.grid, transform.moving or result.moving.grid
    grid, ndim = grids[0], transform.ndim
    extent = (grid.size * grid.spacing).max()
    pixel = extent / np.clip(extent / grid.spacing.min(), _LEAST_SIDE, _SIDE[ndim])
    planes = _planes(grid, pixel)

    def pictures(image: int, matrices: list[Floats]) -> list[Pixels]:
        values, outside = level.images.array(image)[0][..., None], np.full(1, np.nan, np.float32)
        to_level, parts = level.grids.to_pixels[image] @ np.array(matrices), []
        for plane in planes:
            part = backend.warp(values, to_level @ plane.to_world, plane.shape, 1, outside, np.nan)
            parts.append(backend.download(part).reshape(len(matrices), *plane.shape[-2:]))
        return list(_side_by_side(parts))

    matrix, both = result.transform.matrix, np.arange(2)
    resolutions = pixel * np.array([1, abs(np.linalg.det(matrix[:-1, :-1])) ** (1 / ndim)])
    with backend.active():
        greys = [
            Grey.of(overview) if overview else matched(image, own, None, result.channel, backend).grey
            for image, own, overview in zip(
                (result.fixed, result.moving), grids, result.overviews, strict=True
            )
        ]
        images = regions_of_interest(greys, backend, crop=False)
        level = images.level(both, images.factors(both, resolutions), resolutions)
        (fixed,) = pictures(0, [np.eye(ndim + 1)])
        before, after = pictures(1, [np.eye(ndim + 1), matrix])
    return Previews(fixed, before, after)


def _planes(grid: Grid, pixel: float) -> list[Grid]:
    """Grids of square pixels through the middle. A volume's follow the world's axes, z upwards."""
    if grid.ndim == 2:
        frames = [grid.to_world[:2, :2] / grid.spacing]
    else:
        x, y, z = np.eye(3)
        frames = [np.column_stack(axes) for axes in ((x, y, z), (x, -z, y), (y, -z, x))]
    planes = []
    for frame in frames:
        size = np.round(np.ptp(np.linalg.solve(frame, grid.corners.T), axis=1) / pixel) + 1
        size[2:] = 1
        planes.append(
            Grid(tuple(int(n) for n in size[::-1]), carrying(frame * pixel, (size - 1) / 2, grid.centre))
        )
    return planes


def _side_by_side(parts: list[Pixels]) -> Pixels:
    height = max(part.shape[1] for part in parts)
    spare = [height - part.shape[1] for part in parts]
    padded = (
        np.pad(part, ((0, 0), (n // 2, n - n // 2), (_GAP, 0)), constant_values=np.nan)
        for part, n in zip(parts, spare, strict=True)
    )
    return np.concatenate(list(padded), axis=2)[..., _GAP:]
