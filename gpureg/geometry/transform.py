"""A transform as users hold it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import Floats
from gpureg.errors import InputError
from gpureg.geometry.grid import PIXEL, Grid, unit_change
from gpureg.geometry.matrices import is_affine, is_invertible, project


@dataclass(frozen=True, eq=False, init=False)
class Transform:
    """A map from points of the fixed image to points of the moving image.

    Attributes:
        matrix: 3 x 3 or 4 x 4, acting on columns (x, y[, z], 1) in the grids' world.
        fixed: The grid that points come from, if known.
        moving: The grid that points go to, if known.

    Example:
        >>> shift = Transform([[1, 0, 5], [0, 1, -2], [0, 0, 1]])
        >>> shift([[10, 10]]).tolist()
        [[15.0, 8.0]]
        >>> (shift.inverse @ shift)([[10, 10]]).tolist()
        [[10.0, 10.0]]
    """

    matrix: Floats
    fixed: Grid | None
    moving: Grid | None

    def __init__(self, matrix: ArrayLike, fixed: Grid | None = None, moving: Grid | None = None) -> None:
        values = _numbers(matrix, "a transform's matrix")
        if values.shape not in ((3, 3), (4, 4)):
            raise InputError(f"a transform's matrix is 3 x 3 or 4 x 4, not of shape {values.shape}")
        if not is_invertible(values):
            raise InputError("a transform's matrix must be finite and invertible")
        if any(grid and grid.ndim != len(values) - 1 for grid in (fixed, moving)):
            raise InputError(f"a {len(values) - 1}D transform needs grids of the same dimension")
        if is_affine(values):
            values /= values[-1, -1]
        values.flags.writeable = False
        vars(self).update(matrix=values, fixed=fixed, moving=moving)

    @classmethod
    def of_search(cls, matrix: Floats, fixed: Grid, moving: Grid) -> "Transform":
        """From a normalised matrix that a motion model made, and which needs no checking."""
        transform, matrix = object.__new__(cls), matrix.copy()
        matrix.flags.writeable = False
        vars(transform).update(matrix=matrix, fixed=fixed, moving=moving)
        return transform

    @property
    def ndim(self) -> int:
        """2 or 3."""
        return len(self.matrix) - 1

    @property
    def unit(self) -> str | None:
        """The unit of the points, if the transform knows its grids."""
        grid = self.fixed or self.moving
        return grid.unit if grid else None

    @property
    def inverse(self) -> "Transform":
        """The map from moving to fixed."""
        return Transform(np.linalg.inv(self.matrix), self.moving, self.fixed)

    @property
    def pixel_matrix(self) -> Floats:
        """The matrix from fixed pixels to moving pixels."""
        if self.fixed is None or self.moving is None:
            return self.matrix
        return self.moving.to_pixels @ self.matrix @ self.fixed.to_world

    def in_unit(self, unit: str | None) -> "Transform":
        """The same map for points in another unit. With no grids or no unit, nothing changes."""
        if unit is None or self.unit in (None, unit):
            return self
        if unit == PIXEL:
            grids = (grid and grid.in_pixels() for grid in (self.fixed, self.moving))
            return Transform(self.pixel_matrix, *grids)
        change = unit_change(str(self.unit), unit, self.ndim)
        grids = (grid and grid.in_unit(unit) for grid in (self.fixed, self.moving))
        return Transform(change @ self.matrix @ np.linalg.inv(change), *grids)

    def __call__(self, points: ArrayLike) -> Floats:
        """Map (n, d) points, or one point, given as x, y[, z]."""
        values = _numbers(points, "points")
        if values.shape[-1:] != (self.ndim,):
            raise InputError(f"points must have shape (n, {self.ndim}), not {values.shape}")
        return project(self.matrix, values.reshape(-1, self.ndim)).reshape(values.shape)

    def __matmul__(self, first: "Transform") -> "Transform":
        """`(second @ first)(points)` is `second(first(points))`, in the unit of `first`."""
        if not isinstance(first, Transform):
            return NotImplemented
        if first.ndim != self.ndim:
            raise InputError(f"a {self.ndim}D and a {first.ndim}D transform cannot be composed")
        second = self.in_unit(first.unit)
        return Transform(second.matrix @ first.matrix, first.fixed, second.moving)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.matrix, dtype=dtype, copy=copy)


def _numbers(values: ArrayLike, what: str) -> Floats:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers") from error
