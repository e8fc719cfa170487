"""The matrices of FSL's FLIRT, which act on scaled voxel indices and so need both images."""

import re
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import Floats
from gpureg.errors import InputError
from gpureg.geometry.grid import METRES, Grid
from gpureg.geometry.image import Image
from gpureg.geometry.transform import Transform


class FlirtTransform(Transform):
    """From FLIRT's reference to its input, in FSL's coordinates. The file holds the inverse."""

    @property
    def inverse(self) -> "FlirtTransform":
        return FlirtTransform(np.linalg.inv(self.matrix))

    def between(self, fixed: Image, moving: Image) -> Transform:
        """The same transform in the pixels of its two images."""
        if fixed.ndim != 3 or not {fixed.grid.unit, moving.grid.unit} <= METRES.keys():
            raise InputError("a FLIRT matrix needs two volumes that have geometry")
        matrix = np.linalg.solve(_to_fsl(moving.grid), self.matrix @ _to_fsl(fixed.grid))
        return Transform(matrix, Grid.of_pixels(fixed.grid.shape), Grid.of_pixels(moving.grid.shape))

    def __call__(self, points: ArrayLike) -> NoReturn:
        raise InputError("a FLIRT matrix acts on images, with `apply` or as `initial`, and not on points")

    def __matmul__(self, first: object) -> NoReturn:
        raise InputError("a FLIRT matrix means nothing without its two images, so it cannot be composed")

    __rmatmul__ = __matmul__


def read_flirt_matrix(path: Path) -> FlirtTransform | None:
    """The file's matrix, if it holds 16 numbers and nothing else."""
    with path.open("rb") as file:
        text = file.read(2048)
    if len(text.split()) != 16 or not re.fullmatch(rb"[-+.\deE\s]+", text):
        return None
    return FlirtTransform(np.array(text.split(), float).reshape(4, 4)).inverse


def _to_fsl(grid: Grid) -> Floats:
    """From voxel indices to FSL's millimetres, in which x is reversed if the voxel axes are right-handed."""
    matrix = np.diag([*grid.in_unit("mm").spacing, 1])
    if np.linalg.det(grid.to_world) > 0:
        matrix[0] = -matrix[0, 0], 0, 0, matrix[0, 0] * (grid.size[0] - 1)
    return matrix
