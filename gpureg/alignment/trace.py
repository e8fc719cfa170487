"""What a search has done so far."""

from dataclasses import dataclass, field
from math import isfinite

from gpureg.alignment.pairs import PairSet
from gpureg.arrays import Floats
from gpureg.progress import Progress


@dataclass
class Trace:
    """Tells `progress` of each step, and keeps each pair's best scores for its report."""

    progress: Progress = lambda _step, _done: None
    steps: dict[int, list[tuple[str, list[float]]]] = field(default_factory=dict)

    def record(self, pairs: PairSet, step: str, history: Floats) -> None:
        """Note each pair's best score in each launch of a step."""
        for pair, scores in zip(pairs.rows.ids.tolist(), history.tolist(), strict=True):
            self.steps.setdefault(pair, []).append((step, list(filter(isfinite, scores))))
