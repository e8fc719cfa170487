"""Newton steps on a quadratic that is fitted to a cloud of scores, one launch a step."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Flags, Floats, Integers
from gpureg.optimizers.driver import Objective

_STEPS = 5
_SETTLED = 0.3  # cloud radii; after a step this short the quadratic was a close fit
_LONGEST_STEP = 1.5  # cloud radii; the fit says nothing about what lies further out
_FLATTEST = 0.02  # of the greatest curvature; keeps a ridge from throwing the step far along it


class Summit(NamedTuple):
    """Where each run ended.

    Attributes:
        parameters: (runs, size).
        height: The score that the last fit expects there.
        curvature: (runs, size, size) of that fit, positive on a peak.
    """

    parameters: Floats
    height: Floats
    curvature: Floats


def newton(objective: Objective, runs: int, size: int, radius: float, settled: float = _SETTLED) -> Summit:
    """Climb from zero with clouds of this radius. A run stops after a step of under `settled` radii.

    How the parameters bear on each other takes n squared scores to measure, against 2n for the rest.
    It changes little near the top, so it is measured again only after a step of full length.
    """
    summit = Summit(np.zeros((runs, size)), np.zeros(runs), np.zeros((runs, size, size)))
    best, highest = np.zeros((runs, size)), np.full(runs, -np.inf)
    going, far, axial = np.arange(runs), np.ones(runs, bool), 1 + 2 * size
    for _ in range(_STEPS):
        here, points = summit.parameters[going], _cloud(size)[: None if far.any() else axial]
        cloud = np.full((runs, *points.shape), np.nan)
        cloud[going] = here[:, None] + radius * points
        cloud[going[~far], axial:] = np.nan
        scores = objective(cloud)[going]
        possible = np.isfinite(scores)
        smooth = np.where(far, possible.all(axis=1), possible[:, :axial].all(axis=1))
        slope, bend = _quadratic(
            np.where(possible & smooth[:, None], scores, 0), size, far, summit.curvature[going] * radius**2
        )
        # At the edge of the overlap or of the limits there is nothing to fit: take the best point.
        step = np.where(smooth[:, None], _step(slope, bend), points[scores.argmax(axis=1)])
        # On a rough peak the steps would swing about the top, so one that lost height is half undone.
        lost = scores[:, 0] < highest[going]
        step[lost] = (best[going] - here)[lost] / (2 * radius)
        best[going[~lost]], highest[going[~lost]] = here[~lost], scores[~lost, 0]
        summit.parameters[going] = here + radius * step
        summit.height[going] = np.maximum(scores[:, 0] + (slope * step).sum(axis=1) / 2, highest[going])
        summit.curvature[going] = bend / radius**2
        lengths = np.sqrt((step * step).sum(axis=1))
        going, far = going[lengths >= settled], lengths[lengths >= settled] > 0.99 * _LONGEST_STEP
        if len(going) == 0:
            break
    return summit


@cache
def _cloud(size: int) -> Floats:
    """The centre, a unit either way along each axis, and then either way between each two axes."""
    axes, (i, j) = np.eye(size), _couples(size)
    between = (axes[i] + axes[j]) / np.sqrt(2)
    return np.concatenate([np.zeros((1, size)), axes, -axes, between, -between])


@cache
def _couples(size: int) -> tuple[Integers, ...]:
    return np.triu_indices(size, 1)


def _quadratic(scores: Floats, size: int, crossed: Flags, known: Floats) -> tuple[Floats, Floats]:
    """The slope and the bend through a cloud's scores. Where it is not `crossed`, `known` fills in."""
    (i, j), axes, falls = _couples(size), np.arange(size), scores[:, :1] - scores
    ahead = falls[:, 1 : 1 + size]
    behind = falls[:, 1 + size : 1 + 2 * size]
    between = falls[:, 1 + 2 * size :]
    along, bend = ahead + behind, known
    if crossed.any():
        across = between[:, : len(i)] + between[:, len(i) :] - (along[:, i] + along[:, j]) / 2
        bend[:, i, j] = bend[:, j, i] = np.where(crossed[:, None], across, bend[:, i, j])
    bend[:, axes, axes] = along
    return (behind - ahead) / 2, bend


def _step(slope: Floats, bend: Floats) -> Floats:
    curvatures, directions = np.linalg.eigh(bend)
    curvatures = np.maximum(
        np.abs(curvatures), _FLATTEST * np.abs(curvatures).max(axis=1, keepdims=True) + 1e-12
    )
    step = np.einsum("rij,rj->ri", directions, np.einsum("ri,rij->rj", slope, directions) / curvatures)
    return np.asarray(step / np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / _LONGEST_STEP, 1))
