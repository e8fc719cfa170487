"""The thesis's second harmony search variant (its algorithm 16)."""

from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Floats
from gpureg.optimizers.alopex import AlopexHarmony, notes
from gpureg.optimizers.evolution import Pool, others
from gpureg.optimizers.protocol import Problem
from gpureg.settings import require_integer


@dataclass(frozen=True, kw_only=True)
class SessionHarmonySearch(AlopexHarmony):
    """Each session improvises a population's worth of harmonies; the best half of old and new stays.

    Attributes:
        batch: How many are scored at once, and so cannot draw on each other. 1 is the thesis;
            None, the whole session, is one launch.
    """

    batch: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch is not None:
            require_integer("batch", self.batch, 1, self.population)

    def vary(self, pool: Pool, problem: Problem, progress: float) -> Floats:
        length = pool.scores.shape[1]
        improvised = length - self.population
        count = min(self.batch or self.population, self.population - improvised)
        h, par = self.rates(progress - improvised / problem.evaluations)
        picked = problem.random.integers(length, count, problem.size)
        second, third = (notes(pool, index) for index in others(picked, length, problem, 2))
        remembered = self.step(notes(pool, picked), second, third.scores)
        top, top_scores = pool.best(3)
        best, runner_up = (Pool(top[:, [k]], top_scores[:, [k], None]) for k in range(2))
        pitched = self.step(best, runner_up, top_scores[:, 2:, None])
        chance = problem.random.uniform(count, problem.size)
        harmonies = np.where(chance < h * par, pitched, remembered) + self.noise(problem, count, progress)
        return np.where(chance < h, harmonies, problem.anywhere(count))

    def select(self, pool: Pool, offspring: Pool) -> Pool:
        pool = pool.joined(offspring)
        return pool.best(self.population) if pool.scores.shape[1] >= 2 * self.population else pool
