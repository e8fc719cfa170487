"""The default search's own optimizer, for many short climbs."""

from dataclasses import dataclass

import numpy as np

from gpureg.optimizers.protocol import Generations, Method, Problem

_FIRST_STEP = 1 / 3  # of the reach


@dataclass(frozen=True, kw_only=True)
class MirroredClimb(Method):
    """An evolution strategy with mirrored steps that shrink on a fixed schedule.

    A few generations are too few to learn a step size, so it learns none.

    Attributes:
        pairs: The steps of a generation, each of which is tried both ways.
        last_step: The last generation's step as a share of the first one's.
    """

    pairs: int = 6
    last_step: float = 0.4

    def evaluations(self, generations: int) -> int:
        """The budget that pays for this many generations and for scoring their outcome."""
        return generations * (2 * self.pairs + 1) + 1

    def generations(self, problem: Problem) -> Generations:
        parents = max(self.pairs // 2, 1)
        weights = np.log(parents + 0.5) - np.log(np.arange(1, parents + 1))
        count = max(problem.evaluations // (2 * self.pairs + 1), 1)
        mean, runs = np.zeros((problem.runs, 1, problem.size)), np.arange(problem.runs)[:, None]
        for step in self.last_step ** (np.arange(count) / max(count - 1, 1)):
            steps = problem.random.normal(self.pairs, problem.size) * (
                step * _FIRST_STEP * problem.reach
            )
            candidates = np.concatenate([mean, mean + steps, mean - steps], axis=1)
            scores = yield candidates
            best = candidates[runs, np.argsort(-scores, axis=1, kind="stable")[:, :parents]]
            mean = np.einsum("k,rkn->rn", weights / weights.sum(), best)[:, None]
        yield mean
