"""Where the pixels of many images lie, as arrays with a row for each image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.geometry.grid import Grid
from gpureg.geometry.matrices import unit_corners


class Grids(NamedTuple):
    """As `Grid`, for images of one dimension and any sizes. Axes are in the order x, y[, z].

    Attributes:
        sizes: (n, d) pixels along each axis.
        spacings: (n, d) distances between neighbouring pixels.
        to_world: (n, d+1, d+1).
        to_pixels: Their inverses.
        pixel_volumes: The area or volume of one pixel.
    """

    sizes: Integers
    spacings: Floats
    to_world: Floats
    to_pixels: Floats
    pixel_volumes: Floats

    @classmethod
    def of(cls, grids: Sequence[Grid]) -> "Grids":
        """The same grids as arrays."""
        to_world = np.array([grid.to_world for grid in grids], float)
        sizes, linear = np.array([grid.shape[::-1] for grid in grids]), to_world[:, :-1, :-1]
        spacings = np.sqrt((linear * linear).sum(axis=1))
        return cls(sizes, spacings, to_world, np.linalg.inv(to_world), np.abs(np.linalg.det(linear)))

    @property
    def volumes(self) -> Floats:
        """The area or volume of all the pixels."""
        return np.asarray(self.pixel_volumes * self.sizes.prod(axis=1))

    @property
    def centres(self) -> Floats:
        """The middles, in the world."""
        return (self.to_world[:, :-1, :-1] @ ((self.sizes[..., None] - 1) / 2))[..., 0] + self.to_world[
            :, :-1, -1
        ]

    @property
    def radii(self) -> Floats:
        """The root mean square distance of each one's area or volume from its middle."""
        return np.asarray(np.sqrt(((self.sizes * self.spacings) ** 2).sum(axis=1) / 12))

    @property
    def half_axes(self) -> Floats:
        """(n, d, d): the columns lead from the middle to the last pixel along each axis."""
        return np.asarray(self.to_world[:, :-1, :-1] * ((self.sizes[:, None] - 1) / 2))

    @property
    def corner_offsets(self) -> Floats:
        """(n, 2**d, d): from the middle to each corner pixel."""
        return np.asarray((2 * unit_corners(self.sizes.shape[1]) - 1) @ self.half_axes.swapaxes(1, 2))

    def blocks(self, corners: Integers | int, sizes: Integers, factors: Integers | Floats) -> "Grids":
        """The grids of (n, d) `sizes` blocks of `factors` pixels, which begin at the pixels `corners`."""
        origins, to_world, to_pixels = (
            corners + (factors - 1) / 2,
            self.to_world.copy(),
            self.to_pixels.copy(),
        )
        to_world[:, :-1, -1] += (to_world[:, :-1, :-1] @ origins[..., None])[..., 0]
        to_world[:, :-1, :-1] *= factors[:, None]
        to_pixels[:, :-1, -1] -= origins
        to_pixels[:, :-1] /= factors[..., None]
        return Grids(
            sizes, self.spacings * factors, to_world, to_pixels, self.pixel_volumes * factors.prod(axis=1)
        )

    def cropped(self, corners: Integers, sizes: Integers) -> "Grids":
        """The grids of boxes, by their (n, d) first pixels and sizes."""
        return self.blocks(corners, sizes, np.ones_like(sizes))

    def grid(self, image: int) -> Grid:
        """One of them."""
        return Grid(tuple(self.sizes[image, ::-1].tolist()), self.to_world[image])
