"""Harmony search and its global-best variant, one harmony at a time (the thesis's algorithm 15)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpureg.arrays import Floats
from gpureg.optimizers.alopex import notes
from gpureg.optimizers.evolution import Evolution, Pool
from gpureg.optimizers.protocol import Problem
from gpureg.settings import require_number


def replace_worst(memory: Pool, harmony: Pool) -> Pool:
    """Each run's one new harmony takes the place of its worst, if it is better."""
    worst = memory.scores.argmin(axis=1)
    runs = np.flatnonzero(harmony.scores[:, 0] > memory.scores[np.arange(len(worst)), worst])
    memory.members[runs, worst[runs]] = harmony.members[runs, 0]
    memory.scores[runs, worst[runs]] = harmony.scores[runs, 0]
    return memory


@dataclass(frozen=True, kw_only=True)
class HarmonySearch(Evolution):
    """Each note comes from memory, perhaps with its pitch adjusted, or else at random.

    Attributes:
        h: The chance that a note comes from memory.
        par: The chance that such a note is adjusted.
        step: The largest adjustment either way, as a share of the search range's half-width.
    """

    one_at_a_time: ClassVar[bool] = True
    population: int = 20
    h: float = 0.9
    par: float = 0.3
    step: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("h", "par", "step"):
            require_number(name, getattr(self, name), 0, 1)

    def vary(self, pool: Pool, problem: Problem, progress: float) -> Floats:
        remembered = notes(pool, problem.random.integers(self.population, 1, problem.size)).members
        chance = problem.random.uniform(1, problem.size)
        harmony = np.where(chance < self.h * self.par, self.adjust(remembered, pool, problem), remembered)
        return np.where(chance < self.h, harmony, problem.anywhere(1))

    def adjust(self, remembered: Floats, pool: Pool, problem: Problem) -> Floats:
        """The notes with their pitch adjusted."""
        return remembered + self.step * problem.anywhere(1)

    def select(self, pool: Pool, offspring: Pool) -> Pool:
        return replace_worst(pool, offspring)


@dataclass(frozen=True, kw_only=True)
class GlobalBestHarmonySearch(HarmonySearch):
    """An adjusted note is any note of the best harmony, with every range scaled alike; `step` is unused."""

    h: float = 0.7

    def adjust(self, remembered: Floats, pool: Pool, problem: Problem) -> Floats:
        best = pool.take(pool.scores.argmax(axis=1)[:, None]).members / np.maximum(problem.reach, 1e-300)
        return (
            np.take_along_axis(best, problem.random.integers(problem.size, 1, problem.size), axis=2)
            * problem.reach
        )
