"""Rotations in 2D and 3D: from vectors, to angles, and evenly spread sets."""

from functools import cache
from itertools import permutations, product

import numpy as np

from gpureg.arrays import Floats

_CROSS_PRODUCT = np.cross(np.eye(3)[:, None], np.eye(3)).swapaxes(1, 2).reshape(3, 9)
_SPIRAL = (2**0.5, 1.533751168755204)  # the two irrationals of the super-Fibonacci spiral


def rotation(vectors: Floats) -> Floats:
    """Rotation matrices from (..., 1) angles in 2D, or (..., 3) axes as long as the angle in 3D."""
    if vectors.shape[-1] == 1:
        cos, sin = np.cos(vectors), np.sin(vectors)
        return np.concatenate([cos, -sin, sin, cos], axis=-1).reshape(*vectors.shape[:-1], 2, 2)
    turns = np.linalg.norm(vectors, axis=-1)[..., None, None] / np.pi
    cross = (vectors @ _CROSS_PRODUCT).reshape(*vectors.shape[:-1], 3, 3)
    rodrigues: Floats = np.sinc(turns) * cross + np.sinc(turns / 2) ** 2 / 2 * (cross @ cross)
    return np.eye(3) + rodrigues


def plane_angle(matrices: Floats) -> Floats:
    """The signed angle, from x towards y, by which each 2D matrix turns."""
    return np.arctan2(matrices[..., 1, 0] - matrices[..., 0, 1], matrices[..., 0, 0] + matrices[..., 1, 1])


def rotation_angle(linear: Floats) -> Floats:
    """How far, from 0 to pi, the rotation nearest to each (..., d, d) matrix turns."""
    left, _, right = np.linalg.svd(linear)
    cosine = (np.trace(left @ right, axis1=-2, axis2=-1) - linear.shape[-1] + 2) / 2
    angle: Floats = np.arccos(np.clip(cosine, -1, 1))
    return angle


@cache
def quarter_turns(ndim: int) -> Floats:
    """The rotations that take a square or a cube onto itself, the identity first: 4 or 24."""
    signed = [
        np.array(axes) * signs
        for axes in permutations(np.eye(ndim))
        for signs in product((1, -1), repeat=ndim)
    ]
    return np.array([matrix for matrix in signed if np.linalg.det(matrix) > 0])


@cache
def small_turns(ndim: int, count: int) -> Floats:
    """Rotations that, composed with every quarter turn, make about `count` evenly spread ones."""
    if ndim == 2:
        steps = max(count // 4, 1)
        return rotation((np.arange(steps)[:, None] - steps // 2) * (np.pi / 2 / steps))
    spread = _super_fibonacci(count)
    nearest_quarter_turn = np.einsum("nij,qij->nq", spread, quarter_turns(3)).argmax(axis=1)
    return np.concatenate([np.eye(3)[None], spread[nearest_quarter_turn == 0]])


def _super_fibonacci(count: int) -> Floats:
    """Evenly spread 3D rotations (Alexa, CVPR 2022)."""
    step = np.arange(count) + 0.5
    inner, outer = np.sqrt(step / count), np.sqrt(1 - step / count)
    alpha, beta = (2 * np.pi * step / irrational for irrational in _SPIRAL)
    axis = np.stack([inner * np.sin(alpha), inner * np.cos(alpha), outer * np.sin(beta)], axis=-1)
    length = np.linalg.norm(axis, axis=-1)
    return rotation(axis * (2 * np.arctan2(length, outer * np.cos(beta)) / length)[:, None])
