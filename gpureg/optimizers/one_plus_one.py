"""The (1+1) evolution strategy, as in ITK (Styner)."""

from dataclasses import dataclass

import numpy as np

from gpureg.optimizers.protocol import Generations, Problem
from gpureg.optimizers.single import SinglePoint
from gpureg.settings import require_number


@dataclass(frozen=True, kw_only=True)
class OnePlusOne(SinglePoint):
    """One child a step. The cloud it is drawn from grows along a step that gains, and else shrinks.

    Attributes:
        step: The cloud's first radius, as a share of the search range's half-width.
        growth: The factor on a gain; a loss takes its -1/4th power.
        least_step: A run stops when the cloud is smaller than this, in pixels.
    """

    step: float = 0.3
    growth: float = 1.5
    least_step: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in (("step", 0), ("growth", 1), ("least_step", 0)):
            require_number(name, getattr(self, name), least, 10)

    def generations(self, problem: Problem) -> Generations:
        parent, cloud = self.first(problem), np.tile(np.diag(self.step * problem.reach), (problem.runs, 1, 1))
        score = (yield parent)[:, 0]
        while (going := np.linalg.norm(cloud, axis=(1, 2)) >= self.least_step).any():
            direction = problem.random.normal(1, problem.size)
            step = direction @ cloud
            child = np.where(going[:, None, None], problem.confine(parent + step), np.nan)
            both = np.concatenate([child, np.where(going[:, None, None], parent, np.nan)], axis=1)
            scores = yield both if problem.noisy else child
            gains = (scores[:, 0] > (scores[:, 1] if problem.noisy else score))[:, None, None]
            parent, score = np.where(gains, child, parent), np.maximum(score, scores[:, 0])
            change = np.where(gains, self.growth, self.growth**-0.25) - 1
            squared = (direction**2).sum(axis=2, keepdims=True)
            cloud = cloud + change * direction.swapaxes(1, 2) * step / squared
