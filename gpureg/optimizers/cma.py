"""CMA-ES, from the `cmaes` package."""

from dataclasses import dataclass

import numpy as np

from gpureg.optimizers.evolution import WORST
from gpureg.optimizers.protocol import Generations, Method, Problem
from gpureg.settings import require_integer, require_number


@dataclass(frozen=True, kw_only=True)
class CmaEs(Method):
    """Covariance matrix adaptation, from the middle of the range. The runs share each launch.

    Attributes:
        population: The candidates of a generation.
        step: The first step, as a share of the search range's half-width.
        tolerance: Of the stopping rule; see `driver.maximize`. 0 leaves stopping to `cmaes`.
    """

    population: int = 24
    step: float = 0.4
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        require_integer("population", self.population, 4, 2**16)
        require_number("step", self.step, 1e-9, 1)
        require_number("tolerance", self.tolerance, 0)

    def generations(self, problem: Problem) -> Generations:
        from cmaes import CMA

        bounds, seeds = np.tile([-1.0, 1.0], (problem.size, 1)), problem.random.integers(2**31).tolist()
        runs = dict(
            enumerate(
                CMA(np.zeros(problem.size), self.step, bounds, seed=seed, population_size=self.population)
                for seed in seeds
            )
        )
        while runs:
            candidates = np.full((problem.runs, self.population, problem.size), np.nan)
            for index, run in runs.items():
                candidates[index] = [run.ask() for _ in range(self.population)]
            losses = -np.maximum((yield candidates * problem.reach), WORST)
            for index, run in runs.items():
                run.tell(list(zip(candidates[index], losses[index], strict=True)))
            runs = {index: run for index, run in runs.items() if not run.should_stop()}
