"""HAR, the thesis's first harmony search variant (its algorithm 17)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpureg.arrays import Floats
from gpureg.optimizers.alopex import AlopexHarmony, notes
from gpureg.optimizers.evolution import Pool, others
from gpureg.optimizers.harmony import replace_worst
from gpureg.optimizers.protocol import Problem


@dataclass(frozen=True, kw_only=True)
class HarmonyAlopex(AlopexHarmony):
    """One harmony at a time; an adjusted note is an ALOPEX step on from the best harmony."""

    one_at_a_time: ClassVar[bool] = True
    tolerance: float = 1e-4

    def vary(self, pool: Pool, problem: Problem, progress: float) -> Floats:
        h, par = self.rates(progress)
        picked = problem.random.integers(self.population, 1, problem.size)
        remembered, third = notes(pool, picked), notes(pool, *others(picked, self.population, problem, 1))
        best, best_score = pool.take(pool.scores.argmax(axis=1)[:, None])
        pitched = self.step(Pool(best, best_score[..., None]), remembered, third.scores) + self.noise(
            problem, 1, progress
        )
        chance = problem.random.uniform(1, problem.size)
        return np.where(
            chance < h * par, pitched, np.where(chance < h, remembered.members, problem.anywhere(1))
        )

    def select(self, pool: Pool, offspring: Pool) -> Pool:
        return replace_worst(pool, offspring)
