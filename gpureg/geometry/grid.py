"""Where an image's pixels lie in the world."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

import numpy as np

from gpureg.arrays import Flags, Floats, Shape
from gpureg.errors import InputError
from gpureg.geometry.matrices import from_blocks, homogeneous, is_affine, is_invertible, project, unit_corners
from gpureg.geometry.metadata import NiftiSpace

PIXEL = "px"
MAP_UNIT = "map unit"  # of a map that names no projection
RELATIVE = "relative"  # of an image that states its voxels' proportions but no unit
METRES = {"pm": 1e-12, "nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "km": 1e3}


@dataclass(frozen=True, eq=False)
class Grid:
    """A regular 2D or 3D grid of pixel centres.

    Attributes:
        shape: The size in array order, [z, ]y, x.
        to_world: The homogeneous matrix from a pixel's (x, y[, z]) to the world.
        unit: The world's unit: `px`, a length such as `mm` or `um`, or a map's own unit.
        crs: The map projection, if the world is a map.
        native: The file's own geometry, where this grid is a simpler stand-in: a one-slice volume
            taken as 2D, or an image measured in pixels. Files are written with it.
        space: The codes and the qform of the NIfTI file that the grid is from.
    """

    shape: Shape
    to_world: Floats
    unit: str = PIXEL
    crs: str | None = None
    native: "Grid | None" = None
    space: NiftiSpace | None = None

    @classmethod
    def of_pixels(cls, shape: Shape) -> "Grid":
        """The grid whose world is its own pixel coordinates."""
        return cls(tuple(shape), np.eye(len(shape) + 1))

    @property
    def ndim(self) -> int:
        """2 or 3."""
        return len(self.shape)

    @property
    def is_map(self) -> bool:
        """Whether the world is a map."""
        return self.crs is not None or self.unit == MAP_UNIT

    @cached_property
    def to_pixels(self) -> Floats:
        """The homogeneous matrix from the world to pixels."""
        return np.linalg.inv(self.to_world)

    @cached_property
    def size(self) -> Floats:
        """The number of pixels along x, y[, z]."""
        return np.array(self.shape[::-1], dtype=float)

    @cached_property
    def spacing(self) -> Floats:
        """The distance between neighbouring pixels along x, y[, z]."""
        return np.asarray(np.sqrt((self.to_world[:-1, :-1] ** 2).sum(axis=0)))

    @cached_property
    def pixel_volume(self) -> float:
        """The area or volume of one pixel."""
        return float(abs(np.linalg.det(self.to_world[:-1, :-1])))

    @property
    def volume(self) -> float:
        """The area or volume of all pixels."""
        return self.pixel_volume * prod(self.shape)

    @cached_property
    def centre(self) -> Floats:
        """The middle of the grid, in the world."""
        return self.to_world[:-1, :-1] @ ((self.size - 1) / 2) + self.to_world[:-1, -1]

    @cached_property
    def corners(self) -> Floats:
        """The (2**d, d) world positions of the corner pixels."""
        return project(self.to_world, unit_corners(self.ndim) * (self.size - 1))

    @cached_property
    def radius(self) -> float:
        """The root mean square distance of the grid's area or volume from its centre."""
        return float(np.linalg.norm(self.size * self.spacing) / np.sqrt(12))

    def points(self, count: int) -> Floats:
        """World positions spread from edge to edge, `count` along each axis."""
        fractions = np.array(list(product(np.linspace(0, 1, count), repeat=self.ndim)))
        return project(self.to_world, fractions * (self.size - 1))

    def contains(self, points: Floats) -> Flags:
        """Which of the (..., n, d) world points fall on the grid."""
        offset = np.abs(project(self.to_pixels, points) - (self.size - 1) / 2)
        return np.asarray((offset <= self.size / 2).all(axis=-1))

    def cropped(self, box: tuple[slice, ...]) -> "Grid":
        """The grid of `pixels[box]`."""
        corner = homogeneous(np.eye(self.ndim), [side.start for side in box[::-1]])
        return self.regridded(tuple(side.stop - side.start for side in box), corner)

    def reduced_to(self, shape: Shape) -> "Grid":
        """The grid of a pyramid's level of this shape.

        A level that is a whole number of times smaller, but for rounding, is made of whole blocks.
        """
        ratios = self.size / shape[::-1]
        is_whole = np.abs(self.size / np.rint(ratios).clip(1) - shape[::-1]) < 1
        return self.regridded(shape, from_blocks(np.where(is_whole, np.rint(ratios), ratios)))

    def regridded(self, shape: Shape, to_own: Floats) -> "Grid":
        """Other pixels in the same world, by the matrix from them to these. The native grid follows."""
        native = self.native
        if native:
            axes, matrix = [*range(self.ndim), native.ndim], np.eye(native.ndim + 1)
            matrix[np.ix_(axes, axes)] = to_own
            native = native.regridded(native.shape[: -self.ndim] + shape, matrix)
        return replace(self, shape=shape, to_world=self.to_world @ to_own, native=native)

    def in_pixels(self) -> "Grid":
        """The same pixels as their own world."""
        return self if self.unit == PIXEL else replace(Grid.of_pixels(self.shape), native=self.native or self)

    def flattened(self) -> "Grid":
        """A volume of one slice as 2D: in the world's x and y if it is axial, else in its own plane."""
        steps, origin = self.to_world[:3, :2], self.to_world[:2, 3]
        if np.abs(steps[2]).max() > 1e-6 * np.abs(steps).max():
            upright = np.linalg.qr(steps)[1]
            steps, origin = upright * np.where(np.diag(upright) < 0, -1, 1)[:, None], np.zeros(2)
        native = None if self.unit == PIXEL else self
        return Grid(self.shape[1:], homogeneous(steps[:2], origin), self.unit, self.crs, native)

    def in_unit(self, unit: str) -> "Grid":
        """The same grid, measured in another unit of length."""
        return replace(self, to_world=unit_change(self.unit, unit, self.ndim) @ self.to_world, unit=unit)

    def for_medical_file(self, kind: str) -> "Grid":
        """In millimetres, the only unit of a `kind` file. Pixels count as millimetres there."""
        if self.unit in (PIXEL, RELATIVE):
            return self
        if self.crs or self.unit not in METRES:
            raise InputError(f"a {kind} file cannot hold a map's geometry; use .tif")
        return self.in_unit("mm")

    def check(self, owner: str) -> None:
        """Raise unless the matrix fits the shape and can be inverted."""
        side = self.ndim + 1
        if self.to_world.shape != (side, side) or not is_affine(self.to_world):
            raise InputError(f"{owner} needs an affine {side} x {side} matrix from pixels to the world")
        if not is_invertible(self.to_world):
            raise InputError(
                f"{owner} has a singular header: its pixel spacing or axis directions are zero, "
                "parallel or not finite; repair the header"
            )


def unit_change(source: str, target: str, ndim: int) -> Floats:
    """The homogeneous matrix that converts coordinates from one unit to another."""
    if source == target:
        return np.eye(ndim + 1)
    if source not in METRES or target not in METRES:
        raise InputError(f"coordinates in {source} cannot be converted to {target}")
    return homogeneous(np.eye(ndim) * (METRES[source] / METRES[target]))
