"""Newton steps on a quadratic that is fitted to a cloud of scores, one launch a step."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats
from gpureg.optimizers.driver import Objective

_STEPS = 5
_SETTLED = 0.3  # cloud radii; after a step this short the quadratic was a close fit
_LONGEST_STEP = 1.5  # cloud radii; the fit says nothing about what lies further out
_FLATTEST = 0.02  # of the greatest curvature; keeps a ridge from throwing the step far along it


@cache
def _cloud(size: int, *, crossed: bool) -> tuple[Floats, Floats]:
    """Points in the unit ball, and the matrix from their scores to a quadratic's slope and bend.

    Unless `crossed`, the points lie on the axes and the bend is fitted along those alone.
    """
    axes, (i, j) = np.eye(size), np.triu_indices(size, 1)
    half = np.concatenate([axes, (axes[i] + axes[j]) / np.sqrt(2)]) if crossed else axes
    points = np.concatenate([np.zeros((1, size)), half, -half])
    products = (points[:, :, None] * points[:, None]).reshape(len(points), -1)
    return points, np.linalg.pinv(np.column_stack([np.ones(len(points)), points, -products / 2]))[1:]


class Summit(NamedTuple):
    """Where each run ended, and the (runs, size, size) curvature of its last fit, positive on a peak."""

    parameters: Floats
    curvature: Floats


def newton(objective: Objective, runs: int, size: int, radius: float, settled: float = _SETTLED) -> Summit:
    """Climb from zero with clouds of this radius. A run stops after a step of under `settled` radii.

    How the parameters bear on each other takes n squared scores to measure and changes little, so
    the first step measures it for all.
    """
    position, curvature, going = np.zeros((runs, size)), np.zeros((runs, size, size)), np.ones(runs, bool)
    for index in range(_STEPS):
        points, fit = _cloud(size, crossed=index == 0)
        scores = objective(np.where(going[:, None, None], position[:, None] + radius * points, np.nan))[going]
        smooth = np.isfinite(scores).all(axis=1, keepdims=True)
        fitted = np.einsum("kp,rp->rk", fit, np.where(smooth, scores, 0))
        slope, bend = fitted[:, :size], fitted[:, size:].reshape(-1, size, size)
        if index == 0:
            coupling = (bend * (1 - np.eye(size)) / _scales(bend)).clip(-1, 1)
        else:
            bend = bend + coupling[going] * _scales(bend)
        # At the edge of the overlap or of the limits there is nothing to fit: take the best point.
        step = np.where(smooth, _step(slope, bend), points[scores.argmax(axis=1)])
        position[going] += radius * step
        curvature[going] = bend / radius**2
        going[going] = np.einsum("ri,ri->r", step, step) >= settled**2
        if not going.any():
            break
    return Summit(position, curvature)


def _scales(bend: Floats) -> Floats:
    """What each entry is measured against: the geometric mean of its two axes' own bends."""
    roots = np.sqrt(np.abs(bend.diagonal(0, 1, 2)) + 1e-12)
    return roots[:, :, None] * roots[:, None]


def _step(slope: Floats, bend: Floats) -> Floats:
    curvatures, directions = np.linalg.eigh(bend)
    curvatures = np.maximum(
        np.abs(curvatures), _FLATTEST * np.abs(curvatures).max(axis=1, keepdims=True) + 1e-12
    )
    step = np.einsum("rij,rj->ri", directions, np.einsum("ri,rij->rj", slope, directions) / curvatures)
    return np.asarray(step / np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / _LONGEST_STEP, 1))
