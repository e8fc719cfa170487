"""Symmetric tensors with no trace: the shear of a transform, and the direction of an edge."""

from functools import cache

import numpy as np

from gpureg.arrays import Floats


@cache
def traceless_basis(ndim: int) -> Floats:
    """An orthonormal basis of the symmetric matrices with no trace: 2 in 2D and 5 in 3D."""
    axes = np.eye(ndim)
    basis = [np.diag(axes[:k].sum(0) - k * axes[k]) for k in range(1, ndim)]
    for k in range(1, ndim):
        basis += [np.outer(axes[j], axes[k]) + np.outer(axes[k], axes[j]) for j in range(k)]
    return np.array([matrix / np.linalg.norm(matrix) for matrix in basis])


def tensor_steering(linear: Floats) -> Floats:
    """What T -> A T A' does to coordinates along that basis, for (..., d, d) linear maps A.

    The (..., channels, channels) result is scaled to the norm of a rotation's.
    """
    ndim, batch = linear.shape[-1], linear.shape[:-2]
    flat, channels = linear.reshape(-1, 1, ndim * ndim), len(traceless_basis(ndim))
    steering = (flat.swapaxes(1, 2) * flat).reshape(len(flat), 1, -1) @ _steering_terms(ndim)
    size = np.sqrt(steering @ steering.swapaxes(1, 2) / channels)
    return np.asarray(steering / size).reshape(*batch, channels, channels)


@cache
def _steering_terms(ndim: int) -> Floats:
    """<B_i, A B_j A'> is linear in the products of A's entries; these are the coefficients."""
    basis = traceless_basis(ndim)
    return np.asarray(np.einsum("iac,jbd->abcdij", basis, basis)).reshape(ndim**4, -1)
