"""Maps between pixels that pass from one map projection to another, and so are not quite matrices."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats
from gpureg.extras import import_extra
from gpureg.geometry.grid import Grid
from gpureg.geometry.matrices import project

_FIT_POINTS = 5  # along each axis


class Reprojection(NamedTuple):
    """From the pixels of one map to those of a map in another projection."""

    source: Grid
    target: Grid

    def __call__(self, pixels: Floats) -> Floats:
        return project(self.target.to_pixels, reprojected(self.source, pixels, self.target.crs))


class PixelMap(NamedTuple):
    """From the pixels of an output to those of its source, by these steps in turn."""

    steps: tuple[Floats | Reprojection, ...]

    @classmethod
    def of(cls, *steps: Floats | tuple[Grid, Grid]) -> "PixelMap":
        """From matrices, and from pairs of grids: a map's own, and its stand-in in another projection."""
        kept = (step for step in steps if isinstance(step, np.ndarray) or differ_in_projection(*step))
        return cls(tuple(step if isinstance(step, np.ndarray) else Reprojection(*step) for step in kept))

    @property
    def matrix(self) -> Floats | None:
        """The whole map as one matrix, if it is one."""
        matrices = [step for step in self.steps if isinstance(step, np.ndarray)]
        return reduce(np.matmul, matrices[::-1]) if len(matrices) == len(self.steps) else None

    def near(self, first: Floats, last: Floats) -> tuple[Floats, float]:
        """The nearest matrix in the box between two pixels, and its greatest error in pixels."""
        if (matrix := self.matrix) is not None:
            return matrix, 0.0
        points = there = (
            first - 0.5 + (last - first + 1) * Grid.of_pixels((2,) * len(first)).points(_FIT_POINTS)
        )
        for step in self.steps:
            there = project(step, there) if isinstance(step, np.ndarray) else step(there)
        matrix = fit_affine(points, there)
        return matrix, float(np.abs(project(matrix, points) - there).max())


def differ_in_projection(first: Grid, second: Grid) -> bool:
    """Whether both name a map projection, and not in the same words."""
    return bool(first.crs and second.crs and first.crs != second.crs)


def reprojected(grid: Grid, pixels: Floats, crs: str | None) -> Floats:
    """Where a map's (n, 2) pixels lie in another projection; NaN if any has no place there."""
    warp = import_extra("rasterio.warp", "geo", "comparing map projections")
    try:
        there = np.transpose(warp.transform(grid.crs, crs, *project(grid.to_world, pixels).T))
    except Exception:  # GDAL's errors have no public class
        there = np.full(pixels.shape, np.nan)
    return np.where(np.isfinite(there).all(), there, np.nan)


def fit_affine(points: Floats, targets: Floats) -> Floats:
    """The matrix that takes (n, d) points nearest to their targets."""
    fitted = np.linalg.pinv(np.column_stack([points - points[0], np.ones(len(points))])) @ targets
    fitted[-1] -= points[0] @ fitted[:-1]
    return np.vstack([fitted.T, np.eye(len(fitted))[-1]])
