"""A scan whose tiles have their places."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.errors import TooLargeError
from gpureg.geometry.grid import Grid
from gpureg.geometry.matrices import project, translation
from gpureg.geometry.rotations import plane_angle
from gpureg.stitching.matching import MatchedChannel
from gpureg.stitching.placement import Placement, corners
from gpureg.stitching.scan import Scan
from gpureg.stitching.thumbnails import Thumbnails
from gpureg.stitching.tiles import output_grid

_EMPTIEST = 1000  # mosaic pixels to a tile pixel; beyond this, a position is surely a mistake


@dataclass(frozen=True, eq=False)
class PlacedScan:
    """A scan whose tiles have their places."""

    scan: Scan = field(repr=False)
    placement: Placement = field(repr=False)
    thumbnails: Thumbnails = field(repr=False)
    channel: MatchedChannel = field(repr=False)

    @property
    def positions(self) -> Floats:
        """(n, 2) x, y of each tile's first pixel in the mosaic, in the order given."""
        return self.placement.poses[:, :2, 2].copy()

    @property
    def angles(self) -> Floats:
        """How far each tile is turned about its first pixel, in degrees from x towards y."""
        return np.degrees(plane_angle(self.placement.poses))

    @property
    def names(self) -> list[str]:
        """The tiles' names."""
        return [tile.name for tile in self.scan.tiles]

    @property
    def reliable(self) -> bool:
        """False when tiles may be misplaced."""
        return self.placement.reliable

    @property
    def reason(self) -> str:
        """Why it is reliable or not, in plain words."""
        return self.placement.reason

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed, and what was found to be wrong with the stated layout."""
        return self.scan.notes + self.placement.notes

    @cached_property
    def bounds(self) -> Floats:
        """(n, 2, 2): the least and the greatest x and y of each tile."""
        outlines = corners(self.placement.poses, self.scan.sizes)
        return np.stack([outlines.min(axis=1), outlines.max(axis=1)], axis=1)

    @cached_property
    def grid(self) -> Grid:
        """The mosaic's grid. If the tiles have places in their world, it lies where most of them put it."""
        tiles, (width, height) = self.scan.tiles, np.floor(self.bounds[:, 1].max(axis=0) + 1.5).tolist()
        if width * height > _EMPTIEST * self.scan.sizes.prod(axis=1).sum():
            raise TooLargeError(
                f"the positions span {width:,.0f} x {height:,.0f} pixels, nearly all empty; "
                "check their unit and --pixel-size"
            )
        grid, first = output_grid(tiles[0], (int(height), int(width))), tiles[0].grid
        stated = project(first.to_pixels, np.array([tile.grid.to_world[:-1, -1] for tile in tiles]))[:, :2]
        shift = (
            np.median(stated - self.positions, axis=0) if np.ptp(stated, axis=0).max() > 1e-6 else np.zeros(2)
        )
        return grid.regridded(grid.shape, translation(np.append(shift, 0)[: grid.ndim]))

    def tiles_in(self, corner: tuple[float, float], shape: tuple[int, ...]) -> Integers:
        """The indices of the tiles that reach into a box."""
        near = (self.bounds[:, 1] > np.subtract(corner, 1)) & (
            self.bounds[:, 0] < np.add(corner, shape[1::-1])
        )
        return np.flatnonzero(near.all(axis=1))
