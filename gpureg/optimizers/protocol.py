"""What an optimizer is: ask and tell on plain arrays, with a leading axis of independent runs."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np

from gpureg.arrays import Flags, Floats
from gpureg.optimizers.random import Streams


@dataclass(frozen=True)
class Problem:
    """A box to search, centred on zero. One unit of any parameter matters about equally.

    Attributes:
        runs: How many independent searches advance together.
        reach: (parameters,) half-widths of the box.
        evaluations: The budget of each run. Schedules are spread over it.
        random: The runs' random streams.
        periodic: Which parameters wrap around the box, as a full turn does. None for none.
        noisy: Whether the same candidate scores differently from one generation to the next.
    """

    runs: int
    reach: Floats
    evaluations: int
    random: Streams
    periodic: Flags | None = None
    noisy: bool = False

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.reach)

    def anywhere(self, count: int) -> Floats:
        """(runs, count, parameters) points drawn uniformly from the box."""
        return (2 * self.random.uniform(count, self.size) - 1) * self.reach

    def confine(self, candidates: Floats) -> Floats:
        """Bring candidates into the box: around it where it is periodic, else to its wall."""
        clipped = np.minimum(np.maximum(candidates, -self.reach), self.reach)
        if self.periodic is None:
            return clipped
        return np.where(self.periodic, (candidates + self.reach) % (2 * self.reach) - self.reach, clipped)


class Search(Protocol):
    """The state of an optimizer on one problem. The best candidate ever scored is the answer."""

    def ask(self) -> Floats | None:
        """The next (runs, population, parameters) candidates, or None when every run is done.

        A run that is done while others go on asks for NaN, which is not scored.
        """

    def tell(self, scores: Floats) -> None:
        """Take the (runs, population) scores. Higher is better; -inf marks an impossible candidate."""


@runtime_checkable
class Optimizer(Protocol):
    """A search method and its settings.

    One that makes a single candidate a generation may say so in an attribute `one_at_a_time`. A job with
    few runs then fills each launch with several shorter runs from every start.
    """

    def start(self, problem: Problem) -> Search:
        """Begin a search."""


Generations: TypeAlias = Generator[Floats, Floats, None]


class Method(ABC):
    """An optimizer written as its paper's loop: `scores = yield candidates`."""

    @abstractmethod
    def generations(self, problem: Problem) -> Generations:
        """Yield each generation. The caller stops when the budget is spent."""

    def start(self, problem: Problem) -> Search:
        """Begin a search."""
        return _Resumed(self.generations(problem))


class _Resumed:
    def __init__(self, generations: Generations) -> None:
        self._generations = generations
        self._scores: Floats | None = None

    def ask(self) -> Floats | None:
        try:
            return next(self._generations) if self._scores is None else self._generations.send(self._scores)
        except StopIteration:
            return None

    def tell(self, scores: Floats) -> None:
        self._scores = scores
