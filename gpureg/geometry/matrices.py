"""Homogeneous matrices, batched over any leading axes."""

from functools import cache
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import Floats


def homogeneous(linear: ArrayLike, offset: ArrayLike = 0.0) -> Floats:
    """The (..., d+1, d+1) matrices of `point -> linear @ point + offset`."""
    linear, offset = np.asarray(linear), np.asarray(offset)
    ndim = linear.shape[-1]
    batch = linear.shape[:-2] if offset.ndim < 2 else np.broadcast(linear[..., 0], offset).shape[:-1]
    matrices = np.zeros((*batch, ndim + 1, ndim + 1))
    matrices[..., :ndim, :ndim] = linear
    matrices[..., :ndim, ndim] = offset
    matrices[..., ndim, ndim] = 1
    return matrices


def translation(offset: Floats) -> Floats:
    """The matrices that shift by (..., d) offsets."""
    return homogeneous(np.eye(offset.shape[-1]), offset)


def from_blocks(sides: Floats) -> Floats:
    """The matrix from an image's block means to its pixels, for blocks of these sides along x, y[, z]."""
    return homogeneous(np.diag(sides), (sides - 1) / 2)


def carrying(linear: Floats, source: Floats, target: Floats) -> Floats:
    """The matrices with these linear parts that take the point `source` to `target`."""
    return homogeneous(linear, target - (linear @ source[..., None])[..., 0])


def project(matrices: Floats, points: Floats) -> Floats:
    """Map (..., n, d) points by (..., d+1, d+1) matrices, giving (..., n, d)."""
    mapped = points @ matrices[..., :-1].swapaxes(-1, -2) + matrices[..., None, :, -1]
    return mapped[..., :-1] / mapped[..., -1:]


def jacobian(matrices: Floats, point: Floats) -> Floats:
    """The (..., d, d) linear maps that the matrices come to near (..., d) points."""
    if is_affine(matrices):
        return matrices[..., :-1, :-1] / matrices[..., -1:, -1:]
    mapped = (matrices[..., :-1] @ point[..., None])[..., 0] + matrices[..., -1]
    weight = mapped[..., -1, None, None]
    lean = mapped[..., :-1, None] / weight * matrices[..., -1:, :-1]
    return (matrices[..., :-1, :-1] - lean) / weight


def is_affine(matrices: Floats) -> bool:
    """Whether no matrix has perspective."""
    return not matrices[..., -1, :-1].any()


def is_invertible(matrix: Floats) -> bool:
    """Whether one matrix is finite and flattens no direction, whatever its units and offset."""
    if not np.isfinite(matrix).all():
        return False
    if is_affine(matrix):
        return bool(matrix[-1, -1] != 0 and np.linalg.cond(matrix[:-1, :-1]) < 1e12)
    return bool(np.linalg.det(matrix) != 0)


@cache
def unit_corners(ndim: int) -> Floats:
    """The (2**d, d) corners of the unit square or cube."""
    return np.array(list(product((0.0, 1.0), repeat=ndim)))
