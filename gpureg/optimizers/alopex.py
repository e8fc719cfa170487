"""What the thesis's two harmony searches share: rising rates and the ALOPEX step."""

from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.optimizers.evolution import Evolution, Pool
from gpureg.optimizers.protocol import Problem
from gpureg.settings import require_number

_RATIO_LIMIT = 2.0  # the thesis's ratio of score differences is unbounded
_NOISE_FALL = 5e-3  # the last noise as a share of the first


@dataclass(frozen=True, kw_only=True)
class AlopexHarmony(Evolution):
    """The settings of `HarmonyAlopex` and `SessionHarmonySearch`.

    Attributes:
        h_min: The chance, at the start, that a note comes from memory and not at random.
        h_max: The same at the end.
        par_min: The chance, at the start, that such a note is then stepped from the best harmony.
        par_max: The same at the end.
        c: The gain of the ALOPEX step.
        delta: The first noise, as a share of the search range's half-width.
    """

    h_min: float = 0.2
    h_max: float = 0.95
    par_min: float = 0.0
    par_max: float = 0.3
    c: float = 0.2
    delta: float = 0.15

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("h_min", "h_max", "par_min", "par_max", "delta"):
            require_number(name, getattr(self, name), 0, 1)
        require_number("c", self.c, 0)

    def rates(self, progress: float) -> tuple[float, float]:
        """h and par."""
        h = self.h_min + progress * (self.h_max - self.h_min)
        return h, self.par_min + progress * (self.par_max - self.par_min)

    def step(self, ahead: Pool, behind: Pool, third: Floats) -> Floats:
        """From `ahead`, on along the line from `behind` if it scores better, and back if worse."""
        ratio = (ahead.scores - behind.scores) / (np.abs(behind.scores - third) + 1e-200)
        ratio = np.minimum(np.maximum(ratio, -_RATIO_LIMIT), _RATIO_LIMIT)
        return np.asarray(ahead.members + self.c * (ahead.members - behind.members) * ratio)

    def noise(self, problem: Problem, count: int, progress: float) -> Floats:
        """Cauchy in the first half of the run and Gaussian in the second."""
        draw = problem.random.cauchy if progress < 0.5 else problem.random.normal
        return np.asarray(draw(count, problem.size) * (self.delta * _NOISE_FALL**progress * problem.reach))


def notes(memory: Pool, index: Integers) -> Pool:
    """For (runs, count, parameters) indices: that parameter of that harmony, and its score."""
    runs, length, size = memory.members.shape
    rows = index + np.arange(0, runs * length, length)[:, None, None]
    return Pool(memory.members.take(rows * size + np.arange(size)), memory.scores.take(rows))
