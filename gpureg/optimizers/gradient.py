"""Regular-step gradient descent, as in ITK."""

from dataclasses import dataclass

import numpy as np

from gpureg.optimizers.evolution import WORST
from gpureg.optimizers.protocol import Generations, Problem
from gpureg.optimizers.single import SinglePoint
from gpureg.settings import require_number


@dataclass(frozen=True, kw_only=True)
class RegularStepGradient(SinglePoint):
    """Steps of one length up the gradient, shortened whenever the gradient turns back.

    The gradient is by central differences, all in one launch. Lengths are in pixels.

    Attributes:
        step: The first length.
        relaxation: The factor that shortens it.
        least_step: A run stops below this length.
        probe: The offset of the differences.
    """

    step: float = 2.0
    relaxation: float = 0.5
    least_step: float = 0.005
    probe: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in (("step", 1e9), ("relaxation", 1), ("least_step", 1e9), ("probe", 1e9)):
            require_number(name, getattr(self, name), 1e-12, most)

    def generations(self, problem: Problem) -> Generations:
        size, point = problem.size, self.first(problem)
        probes = self.probe * np.concatenate([np.eye(size), -np.eye(size), np.zeros((1, size))])
        length, heading = np.full((problem.runs, 1, 1), float(self.step)), np.zeros_like(point)
        while (going := length >= self.least_step).any():
            scores = np.maximum((yield np.where(going, problem.confine(point + probes), np.nan)), WORST)
            gradient = (scores[:, :size] - scores[:, size:-1])[:, None]
            turned_back = (gradient * heading).sum(axis=2, keepdims=True) < 0
            norm = np.linalg.norm(gradient, axis=2, keepdims=True)
            length = np.where(turned_back, self.relaxation * length, length) * (norm > 0)
            heading = gradient / (norm + 1e-300)
            point = problem.confine(point + length * heading)
