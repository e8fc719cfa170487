"""What a registration has done so far."""

from dataclasses import dataclass, field

from gpureg.progress import Progress


@dataclass
class Trace:
    """Tells `progress` of each step, and keeps each step's best scores for the report."""

    progress: Progress
    steps: list[tuple[str, list[float]]] = field(default_factory=list)

    def begin(self, step: str, done: float) -> None:
        """Start a step, with this share of the work behind."""
        self.steps.append((step, []))
        self.progress(step, done)

    def record(self, score: float) -> None:
        """Note the current step's latest best score."""
        self.steps[-1][1].append(float(score))
