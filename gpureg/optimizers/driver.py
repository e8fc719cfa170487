"""The loop that joins an optimizer to an objective: one call of the objective a generation."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.errors import InputError
from gpureg.optimizers.protocol import Optimizer, Problem

Objective: TypeAlias = Callable[[Floats], Floats]
"""From (runs, population, parameters) to (runs, population) scores. NaN candidates score -inf."""


class Optimum(NamedTuple):
    """Each run's best candidate, its score, and the evaluations that the run spent."""

    parameters: Floats
    scores: Floats
    evaluations: Integers


def maximize(objective: Objective, optimizer: Optimizer, problem: Problem) -> Optimum:
    """Run the optimizer until it is done or the budget is spent."""
    runs = np.arange(problem.runs)
    best = Optimum(
        np.zeros((problem.runs, problem.size)), np.full(problem.runs, -np.inf), np.zeros_like(runs)
    )
    search, asked = optimizer.start(problem), 0
    while asked < problem.evaluations and (candidates := search.ask()) is not None:
        _check(candidates, problem)
        scores = objective(candidates)
        asked += scores.shape[1]
        best.evaluations[:] += (~np.isnan(candidates[..., 0])).sum(axis=1)
        leaders = scores.argmax(axis=1)
        better = np.flatnonzero(scores[runs, leaders] > best.scores)
        best.parameters[better] = candidates[better, leaders[better]]
        best.scores[better] = scores[better, leaders[better]]
        search.tell(scores)
    return best


def _check(candidates: Floats, problem: Problem) -> None:
    shape = np.shape(candidates)
    if len(shape) != 3 or shape[::2] != (problem.runs, problem.size) or shape[1] == 0:
        raise InputError(
            f"the optimizer asked for shape {shape}, not ({problem.runs}, population, {problem.size})"
        )
