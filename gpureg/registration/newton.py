"""Newton steps on a quadratic that is fitted to a cloud of scores, one launch a step."""

from collections.abc import Callable
from functools import cache

import numpy as np

from gpureg.arrays import Floats

_STEPS = 5
_SETTLED = 0.3  # cloud radii; after a step this short the quadratic was a close fit
_LONGEST_STEP = 1.5  # cloud radii; the fit says nothing about what lies further out
_FLATTEST = 0.02  # of the greatest curvature; keeps a ridge from throwing the step far along it


@cache
def _cloud(size: int) -> tuple[Floats, Floats]:
    """Points in the unit ball, and the matrix that fits a quadratic to their scores."""
    axes, (i, j) = np.eye(size), np.triu_indices(size, 1)
    half = np.concatenate([axes, (axes[i] + axes[j]) / np.sqrt(2), (axes[i] - axes[j]) / np.sqrt(2)])
    points = np.concatenate([np.zeros((1, size)), half, -half])
    i, j = np.triu_indices(size)
    terms = np.column_stack([np.ones(len(points)), points, points[:, i] * points[:, j]])
    return points, np.linalg.pinv(terms)[1:]


def newton(objective: Callable[[Floats], Floats], size: int, radius: float) -> Floats:
    """Climb from zero with clouds of this radius."""
    points, fit = _cloud(size)
    position = np.zeros(size)
    for _ in range(_STEPS):
        scores = objective(position + radius * points)
        # At the edge of the overlap or of the limits there is nothing to fit: take the best point.
        step = _step(fit @ scores, size) if np.isfinite(scores).all() else points[scores.argmax()]
        position = position + radius * step
        if np.linalg.norm(step) < _SETTLED:
            break
    return position


def _step(coefficients: Floats, size: int) -> Floats:
    upper = np.zeros((size, size))
    upper[np.triu_indices(size)] = coefficients[size:]
    curvatures, directions = np.linalg.eigh(upper + upper.T)
    curvatures = np.maximum(np.abs(curvatures), _FLATTEST * np.abs(curvatures).max() + 1e-300)
    step: Floats = directions @ (coefficients[:size] @ directions / curvatures)
    return step / max(1, float(np.linalg.norm(step)) / _LONGEST_STEP)
