"""The loop that population methods share: vary, score, select, and the thesis's stopping rule."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Flags, Floats, Integers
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
        tolerance: A run stops when its best score is within this of its mean score and the
            scores' deviation is as small. 0 never stops early.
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
        done, spent, since_rescoring = np.zeros(problem.runs, bool), self.population, 0
        while not (done := done | self._settled(pool.scores)).all():
            members = self.vary(pool, problem, min(spent / problem.evaluations, 1))
            members[..., :size] = problem.confine(members[..., :size])
            count = members.shape[1]
            # On fresh samples survivors are scored again, or a lucky score would live for ever.
            since_rescoring += count
            rescore = problem.noisy and since_rescoring >= self.population
            asked = np.concatenate([members, pool.members], axis=1) if rescore else members
            scores = np.maximum((yield _unless(done, asked[..., :size])), WORST)
            if rescore:
                pool, since_rescoring = (Pool(pool.members, scores[:, count:]).best(pool.scores.shape[1]), 0)
            pool, spent = (self.select(pool, Pool(members, scores[:, :count])), spent + asked.shape[1])

    def _settled(self, scores: Floats) -> Flags | bool:
        if not self.tolerance:
            return False
        mean = scores.mean(axis=1)
        alike = (scores.max(axis=1) - mean < self.tolerance) & (scores.std(axis=1) < self.tolerance)
        return np.asarray(alike & (mean > WORST / 2))


def _unless(done: Flags, candidates: Floats) -> Floats:
    return np.where(done[:, None, None], np.nan, candidates) if done.any() else candidates
