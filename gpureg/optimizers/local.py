"""The default search's own optimizer, for many short climbs."""

from dataclasses import dataclass

import numpy as np

from gpureg.optimizers.protocol import Generations, Method, Problem

_FIRST_PROBE = 1 / 3  # of the reach
_LAST_PROBE = 0.5  # of the first
_LONGEST_STEP = 1.3  # probes, along any one axis
_DAMPING = 0.5  # of the steepest slope; keeps a flat axis from taking the longest step on noise


@dataclass(frozen=True)
class ParabolicClimb(Method):
    """Probe both ways along every axis, and step to the top of each axis's parabola at once.

    That suits parameters that are scaled alike and nearly independent, and costs 2n + 1 scores a
    step where a full quadratic would cost n squared.

    Attributes:
        settled: It stops where it is once no run's next step is this many probes long.
    """

    settled: float = 0.0

    @staticmethod
    def evaluations(size: int, steps: int) -> int:
        """The budget that pays for this many steps and for scoring their outcome."""
        return steps * (2 * size + 1) + 1

    def generations(self, problem: Problem) -> Generations:
        size = problem.size
        pattern = np.concatenate([np.zeros((1, size)), np.eye(size), -np.eye(size)])
        centre = np.zeros((problem.runs, 1, size))
        steps = max(problem.evaluations // len(pattern), 1)
        for index in range(steps):
            probe = _FIRST_PROBE * _LAST_PROBE ** (index / max(steps - 1, 1)) * problem.reach
            scores = yield centre + pattern * probe
            # An impossible probe counts as the worst possible one, which turns the step away from it.
            possible = np.isfinite(scores)
            worst = scores.min(axis=1, where=possible, initial=1e30, keepdims=True)
            scores = np.where(possible, scores, worst)
            middle, ahead, behind = scores[:, :1], scores[:, 1 : 1 + size], scores[:, 1 + size :]
            slope, curvature = (ahead - behind) / 2, 2 * middle - ahead - behind
            steepness = np.maximum(np.abs(slope), _DAMPING * np.abs(slope).max(axis=1, keepdims=True))
            step = slope / (np.maximum(curvature, steepness / _LONGEST_STEP) + 1e-300)
            if np.abs(step).max() < self.settled:
                return
            centre = centre + probe * step[:, None]
        yield centre
