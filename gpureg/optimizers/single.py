"""What the methods that follow one point share."""

from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Floats
from gpureg.errors import choose
from gpureg.optimizers.protocol import Method, Problem

_ORIGINS = {"centre": False, "random": True}


@dataclass(frozen=True, kw_only=True)
class SinglePoint(Method):
    """A local method.

    Attributes:
        origin: Where each run begins: the `centre` of the range, or at `random` in it.
    """

    origin: str = "centre"

    def __post_init__(self) -> None:
        choose("origin", self.origin, _ORIGINS)

    def first(self, problem: Problem) -> Floats:
        """Each run's (runs, 1, parameters) first point."""
        return (
            problem.anywhere(1)
            if _ORIGINS[self.origin.lower()]
            else np.zeros((problem.runs, 1, problem.size))
        )
