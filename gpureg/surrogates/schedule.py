"""When a surrogate predicts and when it learns: the thesis's EHAR schedule (its algorithm 18)."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from gpureg.arrays import Flags, Floats
from gpureg.errors import InputError
from gpureg.optimizers.driver import Objective, Screen
from gpureg.optimizers.protocol import Optimizer, Problem
from gpureg.settings import require_integer

Predictor: TypeAlias = Callable[[Floats], Floats]

_FITS = (0.05, 0.14, 0.23, 0.32, 0.41)  # true evaluations at each fit, as shares of the budget
_LEAST_POINTS = 10


@dataclass(frozen=True, kw_only=True)
class Surrogate(ABC):
    """The settings that surrogates share.

    Attributes:
        points: A fit takes at most this many of the latest true scores, since its cost is cubic.
    """

    points: int = 400

    def __post_init__(self) -> None:
        require_integer("points", self.points, _LEAST_POINTS, 20_000)

    @abstractmethod
    def fit_standardised(self, inputs: Floats, targets: Floats, *, on_gpu: bool) -> Predictor:
        """Learn targets from (n, parameters) inputs, all of mean 0 and deviation 1."""

    def fit(self, inputs: Floats, targets: Floats, *, on_gpu: bool = False) -> Predictor:
        """Learn scores from (n, parameters) candidates."""
        (x_mean, x_scale), (y_mean, y_scale) = (
            (v.mean(axis=0), v.std(axis=0) + 1e-12) for v in (inputs, targets)
        )
        predict = self.fit_standardised(
            (inputs - x_mean) / x_scale, (targets - y_mean) / y_scale, on_gpu=on_gpu
        )
        return lambda candidates: predict((candidates - x_mean) / x_scale) * y_scale + y_mean

    def screen(self, optimizer: Optimizer, problem: Problem, *, on_gpu: bool) -> Screen:
        """The schedule for one search."""
        return _Ehar(self, population_of(optimizer), problem, on_gpu)


def population_of(optimizer: Optimizer | None) -> int:
    """The size of the population that a surrogate works around."""
    if not (population := getattr(optimizer, "population", 0)):
        raise InputError("a surrogate needs a population optimizer, such as har or session-hs")
    return int(population)


class _Ehar:
    """Once there is a model, of every 2P candidates P + 1 are predicted and P - 1 scored and learnt."""

    def __init__(self, surrogate: Surrogate, population: int, problem: Problem, on_gpu: bool) -> None:
        self._surrogate, self._population, self._on_gpu = surrogate, population, on_gpu
        self._fits = [max(share * problem.evaluations, population) for share in _FITS]
        self._known: deque[Floats] = deque(maxlen=surrogate.points)  # (runs, parameters + 1) each
        self._models: dict[int, Predictor] = {}
        self._best = np.full(problem.runs, -np.inf)
        self._learnt = self._screened = 0
        self._started = False

    def score(self, objective: Objective, candidates: Floats) -> tuple[Floats, Flags]:
        count = candidates.shape[1]
        predicted = self._started & (
            (self._screened + np.arange(count)) % (2 * self._population) <= self._population
        )
        self._screened += count * self._started
        scores = np.full(candidates.shape[:2], -np.inf)
        if not predicted.all():
            scores[:, ~predicted] = objective(candidates[:, ~predicted])
            self._best = np.maximum(self._best, scores.max(axis=1))
        if predicted.any():
            for run, model in self._models.items():
                if not np.isnan(candidates[run, 0, 0]):
                    # A guess must not displace the best true harmony, which others are drawn towards.
                    scores[run, predicted] = np.minimum(
                        model(candidates[run, predicted]), np.nextafter(self._best[run], -np.inf)
                    )
        self._learn(np.concatenate([candidates, scores[..., None]], axis=2)[:, ~predicted])
        return scores, predicted

    def _learn(self, rows: Floats) -> None:
        self._known.extend(rows.swapaxes(0, 1))
        self._learnt += rows.shape[1]
        if self._fits and self._learnt >= self._fits[0]:
            self._fits, self._started = [size for size in self._fits if size > self._learnt], True
            for run, table in enumerate(np.stack(self._known, axis=1)):
                if len(usable := table[np.isfinite(table).all(axis=1)]) >= _LEAST_POINTS:
                    self._models[run] = self._surrogate.fit(
                        usable[:, :-1], usable[:, -1], on_gpu=self._on_gpu
                    )
