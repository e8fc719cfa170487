"""One comparison."""

import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

Work = Callable[[], object]

_SECONDS = 1.5  # that a row's repeats may take
_ON_PAR = {"peer": 1, "floor": 2}


class Row(NamedTuple):
    """gpureg's `work`, and the same job by a `peer`, or the `floor`: work that no tool could avoid."""

    name: str
    work: Work
    kind: str
    other_name: str
    other: Work

    def measure(self) -> tuple[float, float]:
        """Both median times, taken in turns so that a change in the machine's speed affects both."""
        times = [self._once()]  # this compiles and fills the caches
        deadline = time.perf_counter() + _SECONDS
        while len(times) < 4 or (time.perf_counter() < deadline and len(times) < 30):
            times.append(self._once())
        ours, theirs = map(median, zip(*times[1:], strict=True))
        return ours, theirs

    def is_behind(self, ratio: float) -> bool:
        """Whether gpureg is slower than the peer, or takes over twice the floor."""
        return ratio > _ON_PAR[self.kind]

    def _once(self) -> tuple[float, float]:
        start = time.perf_counter()
        self.work()
        middle = time.perf_counter()
        self.other()
        return middle - start, time.perf_counter() - middle
