"""Derivative-free local maximization of many runs at once: a stencil of scores a step.

Every run starts at zero, and ends where it would alone. `kernels/ascent.cu` takes the same steps on
a card.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from gpureg.arrays import Flags, Floats, Integers

LAST_PROBE = 0.5  # of the first, in coordinate ascent
LONGEST_AXIS_STEP = 1.3  # probes, along any one axis
DAMPING = 0.5  # of the steepest slope; keeps a flat axis from taking the longest step on noise
TRUST_RADIUS = 1.5  # stencil radii; Newton's quadratic says nothing about what lies further out
FLATTEST = 0.02  # of the greatest curvature; keeps a ridge from throwing the step far along it

LocalObjective: TypeAlias = Callable[[Floats, Integers], tuple[Floats, Floats]]
"""From (m, points, size) parameters of m runs, and those runs' indices, to the (m, points) scores and
the samples that each rests on. A point that is NaN or impossible scores -inf."""


class LocalOptimum(NamedTuple):
    """Where each run ended.

    Attributes:
        parameters: (runs, size).
        score: The score there; for Newton's method, as its last quadratic predicts it.
        initial: The score at zero.
        samples: The most that any score of the last stencil rests on.
        curvature: (runs, size, size): the negated Hessian, from Newton's method alone.
        history: (runs, steps + 1): the best score of each stencil, NaN once the run has stopped.
    """

    parameters: Floats
    score: Floats
    initial: Floats
    samples: Floats
    curvature: Floats
    history: Floats

    @classmethod
    def at_zero(cls, runs: int, size: int, steps: int) -> "LocalOptimum":
        """Before the first step."""
        score, initial = np.full((2, runs), -np.inf)
        history = np.full((runs, steps + 1), np.nan)
        return cls(
            np.zeros((runs, size)), score, initial, np.zeros(runs), np.zeros((runs, size, size)), history
        )


@dataclass(frozen=True, kw_only=True)
class CoordinateAscent:
    """Probe both ways along every axis, and step to the top of each axis's parabola at once.

    That suits parameters that are scaled alike and nearly independent, and costs 2n + 1 scores a
    step where a full quadratic would cost n squared. The best point ever scored is the answer.

    Attributes:
        radius: How far the first probes reach.
        steps: The most that are taken.
    """

    radius: float
    steps: int

    def maximize(self, objective: LocalObjective, size: int, tolerance: Floats) -> LocalOptimum:
        """A run stops once its next step is shorter than its `tolerance`, in probes."""
        found = LocalOptimum.at_zero(len(tolerance), size, self.steps)
        going, here = np.arange(len(tolerance)), np.zeros((len(tolerance), 1, size))
        for index in range(self.steps + 1):
            probe = self.radius * LAST_PROBE ** (index / max(self.steps - 1, 1))
            points = here + probe * stencil(size)[: 1 + 2 * size * (index < self.steps)]
            scores, samples = objective(points, going)
            found.history[going, index] = highest = scores.max(axis=1)
            found.samples[going], better = samples.max(axis=1), highest > found.score[going]
            found.parameters[going[better]] = points[better, scores[better].argmax(axis=1)]
            found.score[going[better]] = highest[better]
            if index == 0:
                found.initial[:] = scores[:, 0]
            if index == self.steps:
                break
            step = _parabolic_step(scores, size)
            here, moving = here + probe * step[:, None], np.abs(step).max(axis=1) >= tolerance[going]
            if len(going := going[moving]) == 0:
                break
            here = here[moving]
        return found


@dataclass(frozen=True, kw_only=True)
class Newton:
    """Newton's method in a trust region, with the gradient and the Hessian by finite differences.

    The Hessian's mixed terms take n squared scores, against 2n for the rest. They change little near
    the top, so they are measured again only after a step of full length.

    Attributes:
        radius: Of the stencil.
        steps: The most that are taken.
    """

    radius: float
    steps: int = 5

    def maximize(self, objective: LocalObjective, size: int, tolerance: Floats) -> LocalOptimum:
        """A run stops after a step shorter than its `tolerance`, in radii."""
        runs, axial, radius = len(tolerance), 1 + 2 * size, self.radius
        found = LocalOptimum.at_zero(runs, size, self.steps)
        best, highest = np.zeros((runs, size)), np.full(runs, -np.inf)
        going, far = np.arange(runs), np.ones(runs, bool)
        for index in range(self.steps):
            here, offsets = found.parameters[going], stencil(size)[: None if far.any() else axial]
            points = here[:, None] + radius * offsets
            points[~far, axial:] = np.nan
            scores, samples = objective(points, going)
            found.history[going, index], found.samples[going] = scores.max(axis=1), samples.max(axis=1)
            if index == 0:
                found.initial[:] = scores[:, 0]
            possible = np.isfinite(scores)
            smooth = np.where(far, possible.all(axis=1), possible[:, :axial].all(axis=1))
            usable = np.where(possible & smooth[:, None], scores, 0)
            slope, curvature = _differences(usable, size, far, found.curvature[going])
            # At the edge of the overlap or of the limits there is nothing to fit: take the best point.
            step = np.where(smooth[:, None], _newton_step(slope, curvature), offsets[scores.argmax(axis=1)])
            # On a rough peak the steps would swing about the top, so one that lost height is half undone.
            lost = scores[:, 0] < highest[going]
            step[lost] = (best[going] - here)[lost] / (2 * radius)
            best[going[~lost]], highest[going[~lost]] = here[~lost], scores[~lost, 0]
            found.parameters[going], found.curvature[going] = here + radius * step, curvature
            found.score[going] = np.maximum(scores[:, 0] + (slope * step).sum(axis=1) / 2, highest[going])
            lengths = np.sqrt((step * step).sum(axis=1))
            moving = lengths >= tolerance[going]
            going, far = going[moving], lengths[moving] > 0.99 * TRUST_RADIUS
            if len(going) == 0:
                break
        return found._replace(curvature=found.curvature / radius**2)


LocalMethod: TypeAlias = CoordinateAscent | Newton


@cache
def stencil(size: int) -> Floats:
    """The centre, a unit either way along each axis, and then either way between each two axes."""
    axes, (i, j) = np.eye(size), _couples(size)
    between = (axes[i] + axes[j]) / np.sqrt(2)
    return np.concatenate([np.zeros((1, size)), axes, -axes, between, -between])


@cache
def _couples(size: int) -> tuple[Integers, ...]:
    return np.triu_indices(size, 1)


def _parabolic_step(scores: Floats, size: int) -> Floats:
    # An impossible probe counts as the worst possible one, which turns the step away from it.
    if not (possible := np.isfinite(scores)).all():
        scores = np.where(possible, scores, scores.min(axis=1, where=possible, initial=1e30, keepdims=True))
    middle, ahead, behind = scores[:, :1], scores[:, 1 : 1 + size], scores[:, 1 + size :]
    slope, curvature = (ahead - behind) / 2, 2 * middle - ahead - behind
    steepness = np.maximum(np.abs(slope), DAMPING * np.abs(slope).max(axis=1, keepdims=True))
    return np.asarray(slope / (np.maximum(curvature, steepness / LONGEST_AXIS_STEP) + 1e-300))


def _differences(scores: Floats, size: int, mixed: Flags, known: Floats) -> tuple[Floats, Floats]:
    """The gradient and the negated Hessian from a stencil. Runs with no `mixed` terms keep the `known`."""
    (i, j), axes, falls = _couples(size), np.arange(size), scores[:, :1] - scores
    ahead, behind, between = (
        falls[:, 1 : 1 + size],
        falls[:, 1 + size : 1 + 2 * size],
        falls[:, 1 + 2 * size :],
    )
    along, curvature = ahead + behind, known
    if mixed.any():
        across = between[:, : len(i)] + between[:, len(i) :] - (along[:, i] + along[:, j]) / 2
        curvature[:, i, j] = curvature[:, j, i] = np.where(mixed[:, None], across, curvature[:, i, j])
    curvature[:, axes, axes] = along
    return (behind - ahead) / 2, curvature


def _newton_step(slope: Floats, curvature: Floats) -> Floats:
    """Uphill along every eigenvector, whatever its eigenvalue's sign, and within the trust region."""
    values, vectors = np.linalg.eigh(curvature)
    values = np.maximum(np.abs(values), FLATTEST * np.abs(values).max(axis=1, keepdims=True) + 1e-12)
    step = (vectors @ ((vectors.swapaxes(1, 2) @ slope[..., None]) / values[..., None]))[..., 0]
    return np.asarray(step / np.maximum(np.sqrt((step * step).sum(axis=1, keepdims=True)) / TRUST_RADIUS, 1))
