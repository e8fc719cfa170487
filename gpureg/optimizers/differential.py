"""Differential evolution, DE/rand/1/bin (the thesis's algorithm 12)."""

from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Floats
from gpureg.optimizers.evolution import Evolution, Pool, others
from gpureg.optimizers.protocol import Problem
from gpureg.settings import require_number


@dataclass(frozen=True, kw_only=True)
class DifferentialEvolution(Evolution):
    """Each member is challenged by a mix of itself and a + weight (b - c).

    Attributes:
        weight: F, the gain on the difference.
        crossover_rate: CR, the chance that a parameter is the mutant's. One always is.
    """

    weight: float = 0.6
    crossover_rate: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("weight", self.weight, 0, 2)
        require_number("crossover_rate", self.crossover_rate, 0, 1)

    def vary(self, pool: Pool, problem: Problem, progress: float) -> Floats:
        count, size, random = self.population, problem.size, problem.random
        a, b, c = (pool.take(index).members for index in others(np.arange(count)[None], count, problem, 3))
        crossed = (random.uniform(count, size) < self.crossover_rate) | (
            random.integers(size, count, 1) == np.arange(size)
        )
        return np.where(crossed, a + self.weight * (b - c), pool.members)

    def select(self, pool: Pool, offspring: Pool) -> Pool:
        better = offspring.scores > pool.scores
        return Pool(
            np.where(better[..., None], offspring.members, pool.members),
            np.maximum(pool.scores, offspring.scores),
        )
