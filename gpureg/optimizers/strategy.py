"""The basic evolution strategies (the thesis's algorithms 10 and 11)."""

from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Floats
from gpureg.optimizers.evolution import Evolution, Pool
from gpureg.optimizers.protocol import Problem
from gpureg.settings import require_integer, require_number


@dataclass(frozen=True, kw_only=True)
class EvolutionStrategy(Evolution):
    """The best `parents` each have an equal share of `population` offspring, by Gaussian steps.

    Each member carries its own step size, in a last column, which mutates with it.

    Attributes:
        parents: Mu.
        plus: Whether parents compete with their offspring.
        step: The first step, as a share of the search range's half-width.
        adaptation: The spread of a step's log-normal change. 0 keeps the thesis's fixed step.
    """

    parents: int = 10
    plus: bool = True
    step: float = 0.2
    adaptation: float = 0.4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("parents", self.parents, 1, self.population)
        require_number("step", self.step, 0, 1)
        require_number("adaptation", self.adaptation, 0, 2)

    def first(self, problem: Problem) -> Floats:
        return np.pad(super().first(problem), ((0, 0), (0, 0), (0, 1)), constant_values=self.step)

    def vary(self, pool: Pool, problem: Problem, progress: float) -> Floats:
        offspring = pool.best(self.parents).members[:, np.arange(self.population) % self.parents]
        noise = problem.random.normal(self.population, problem.size + 1)
        offspring[..., -1:] = np.minimum(offspring[..., -1:] * np.exp(self.adaptation * noise[..., -1:]), 1)
        offspring[..., :-1] += offspring[..., -1:] * noise[..., :-1] * problem.reach
        return offspring

    def select(self, pool: Pool, offspring: Pool) -> Pool:
        return (pool.joined(offspring) if self.plus else offspring).best(self.parents)
