"""Powell's direction-set method, from SciPy."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue

import numpy as np

from gpureg.arrays import Floats
from gpureg.optimizers.protocol import Generations, Problem
from gpureg.optimizers.single import SinglePoint
from gpureg.settings import require_number

_IMPOSSIBLE = 1e10  # a loss above any real one, that still leaves SciPy's parabolas finite


@dataclass(frozen=True, kw_only=True)
class Powell(SinglePoint):
    """Line searches along directions that it learns, one score at a time.

    Attributes:
        precision: SciPy's `xtol`.
    """

    precision: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("precision", self.precision, 1e-12, 1)

    def generations(self, problem: Problem) -> Generations:
        runs = {index: _Run(start, self.precision) for index, (start,) in enumerate(self.first(problem))}
        try:
            while True:
                points = {index: run.points.get() for index, run in runs.items()}
                runs = {index: run for index, run in runs.items() if points[index] is not None}
                if not runs:
                    return
                candidates = np.full((problem.runs, 1, problem.size), np.nan)
                for index in runs:
                    candidates[index] = points[index]
                scores = yield problem.confine(candidates)
                for index, run in runs.items():
                    run.losses.put(min(-scores[index, 0], _IMPOSSIBLE))
        finally:
            for run in runs.values():
                run.losses.put(None)


class _Run:
    """SciPy calls the objective itself, so a thread turns its calls into asks."""

    def __init__(self, start: Floats, precision: float) -> None:
        self.points: SimpleQueue[Floats | None] = SimpleQueue()
        self.losses: SimpleQueue[float | None] = SimpleQueue()
        threading.Thread(target=self._minimize, args=(start, precision), daemon=True).start()

    def _minimize(self, start: Floats, precision: float) -> None:
        try:
            from scipy.optimize import minimize

            with suppress(GeneratorExit):
                minimize(self._loss, start, method="Powell", options={"xtol": precision, "ftol": 1e-6})
        finally:
            self.points.put(None)

    def _loss(self, point: Floats) -> float:
        self.points.put(point)
        if (loss := self.losses.get()) is None:
            raise GeneratorExit
        return loss
