"""The loop that joins an optimizer to an objective: one call of the objective a generation."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from gpureg.arrays import Flags, Floats, Integers
from gpureg.errors import InputError
from gpureg.optimizers.protocol import Optimizer, Problem

Objective: TypeAlias = Callable[[Floats], Floats]
"""From (runs, population, parameters) to (runs, population) scores. NaN candidates score -inf."""


class Screen(Protocol):
    """Stands in front of an objective, and answers for it where it can."""

    def score(self, objective: Objective, candidates: Floats) -> tuple[Floats, Flags]:
        """The scores, and which of the population's are only predicted."""


class Optimum(NamedTuple):
    """Each run's best candidate, its true score, and the true evaluations that the run spent."""

    parameters: Floats
    scores: Floats
    evaluations: Integers


def maximize(
    objective: Objective,
    optimizer: Optimizer,
    problem: Problem,
    screen: Screen | None = None,
    watch: Callable[[Optimum, int], None] | None = None,
) -> Optimum:
    """Run the optimizer until it is done or the budget is spent.

    An optimizer with a `tolerance` follows the thesis's stopping rule: a run ends once, among its
    best `population` true scores, the best is that close to the mean and the deviation as small.
    `watch` is told the optimum and the budget spent after each generation.
    """
    runs, search = np.arange(problem.runs), optimizer.start(problem)
    best = Optimum(
        np.zeros((problem.runs, problem.size)), np.full(problem.runs, -np.inf), np.zeros_like(runs)
    )
    rule, asked = _StoppingRule(optimizer, problem.runs), 0
    while asked < problem.evaluations and not rule.done.all() and (candidates := search.ask()) is not None:
        _check(candidates, problem)
        if rule.done.any():
            candidates = np.where(rule.done[:, None, None], np.nan, candidates)
        scored = ~np.isnan(candidates[..., 0])
        if screen is None:
            true = scores = objective(candidates)
        else:
            scores, predicted = screen.score(objective, candidates)
            true, scored = np.where(predicted, -np.inf, scores), scored & ~predicted
        asked += scores.shape[1]
        best.evaluations[:] += scored.sum(axis=1)
        leaders = true.argmax(axis=1)
        # A lucky score must not name the answer, so on fresh samples the latest survivors do.
        afresh = problem.noisy and scores.shape[1] >= getattr(optimizer, "population", 1)
        better = np.flatnonzero(true[runs, leaders] > (-np.inf if afresh else best.scores))
        best.parameters[better] = candidates[better, leaders[better]]
        best.scores[better] = true[better, leaders[better]]
        rule.update(true)
        search.tell(scores)
        if watch:
            watch(best, asked)
    return best


class _StoppingRule:
    def __init__(self, optimizer: Optimizer, runs: int) -> None:
        self._tolerance = getattr(optimizer, "tolerance", 0)
        self._memory = np.full((runs, getattr(optimizer, "population", 1)), -np.inf)
        self.done = np.zeros(runs, bool)

    def update(self, scores: Floats) -> None:
        if self._tolerance:
            self._memory = memory = np.sort(np.hstack([self._memory, scores]), axis=1)[:, scores.shape[1] :]
            with np.errstate(invalid="ignore"):
                self.done |= (
                    np.maximum(memory[:, -1] - memory.mean(axis=1), memory.std(axis=1)) < self._tolerance
                )


def _check(candidates: Floats, problem: Problem) -> None:
    shape = np.shape(candidates)
    if len(shape) != 3 or shape[::2] != (problem.runs, problem.size) or shape[1] == 0:
        raise InputError(
            f"the optimizer asked for shape {shape}, not ({problem.runs}, population, {problem.size})"
        )
