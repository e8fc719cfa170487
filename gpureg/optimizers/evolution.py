"""The loop that population methods share: vary, score and select."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.optimizers.protocol import Generations, Method, Problem
from gpureg.settings import require_integer, require_number

WORST = -1e30
"""Stands for -inf, so that differences of scores stay numbers."""


class Pool(NamedTuple):
    """Each run's candidates and their scores.

    Columns past the problem's parameters are the method's own, such as step sizes.
    """

    members: Floats  #: (runs, population, columns)
    scores: Floats  #: (runs, population)

    def take(self, index: Integers) -> "Pool":
        """The members at (runs, count) indices."""
        runs = np.arange(len(index))[:, None]
        return Pool(self.members[runs, index], self.scores[runs, index])

    def best(self, count: int) -> "Pool":
        """The best `count` of each run, best first."""
        return self.take(np.argsort(-self.scores, axis=1, kind="stable")[:, :count])

    def joined(self, other: "Pool") -> "Pool":
        """Both pools' members."""
        return Pool(*(np.concatenate(pair, axis=1) for pair in zip(self, other, strict=True)))


@dataclass(frozen=True, kw_only=True)
class Evolution(Method):
    """The settings that population methods share.

    Attributes:
        population: The members of each run.
        tolerance: Of the stopping rule; see `driver.maximize`. 0 never stops early.
    """

    population: int = 50
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        require_integer("population", self.population, 4, 2**20)
        require_number("tolerance", self.tolerance, 0)

    def first(self, problem: Problem) -> Floats:
        """The first members."""
        return problem.anywhere(self.population)

    @abstractmethod
    def vary(self, pool: Pool, problem: Problem, progress: float) -> Floats:
        """New members, when this share of the budget is spent."""

    @abstractmethod
    def select(self, pool: Pool, offspring: Pool) -> Pool:
        """Who lives on."""

    def generations(self, problem: Problem) -> Generations:
        size, members = problem.size, self.first(problem)
        pool = Pool(members, np.maximum((yield members[..., :size]), WORST))
        spent, since_rescoring = self.population, 0
        while True:
            members = self.vary(pool, problem, min(spent / problem.evaluations, 1))
            members[..., :size] = problem.confine(members[..., :size])
            count = members.shape[1]
            # On fresh samples survivors are scored again, or a lucky score would live for ever.
            since_rescoring += count
            rescore = problem.noisy and since_rescoring >= self.population
            asked = np.concatenate([members, pool.members], axis=1) if rescore else members
            scores = np.maximum((yield asked[..., :size]), WORST)
            if rescore:
                pool, since_rescoring = Pool(pool.members, scores[:, count:]), 0
            pool, spent = self.select(pool, Pool(members, scores[:, :count])), spent + asked.shape[1]


def others(index: Integers, length: int, problem: Problem, count: int) -> list[Integers]:
    """`count` more indices below `length` for each one given, all of them distinct."""
    steps: list[Integers] = []
    for k in range(count):
        step = 1 + problem.random.integers(length - 1 - k, *index.shape[1:])
        for taken in np.sort(steps, axis=0) if k > 1 else steps:
            step += step >= taken
        steps.append(step)
    wrapped = np.tile(np.arange(length), 2)
    return [wrapped.take(index + step) for step in steps]
