"""What a study's runs add up to."""

from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Floats
from gpureg.study.cell import Outcome
from gpureg.study.plan import Setting
from gpureg.study.result import Study

_Z = 1.959964  # of a 95% interval


@dataclass(frozen=True)
class Summary:
    """One setting's runs, in the same order of pair, distortion and seed as every other's."""

    setting: Setting
    errors: Floats
    threshold: float
    evaluations: float | None
    seconds: float
    curve: Floats | None

    @property
    def successes(self) -> int:
        """The runs that ended within the threshold."""
        return int((self.errors <= self.threshold).sum())

    @property
    def rate(self) -> float:
        """Their share."""
        return self.successes / len(self.errors)

    @property
    def median(self) -> float:
        """The median error."""
        return float(np.median(self.errors))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the rate."""
        n, rate = len(self.errors), self.rate
        middle, half = rate + _Z**2 / (2 * n), _Z * np.sqrt(rate * (1 - rate) / n + _Z**2 / (4 * n * n))
        return max((middle - half) / (1 + _Z**2 / n), 0), min((middle + half) / (1 + _Z**2 / n), 1)

    def against(self, other: "Summary") -> tuple[float, float]:
        """Paired p-values: McNemar's exact test on success, and Wilcoxon's signed ranks on error."""
        if np.array_equal(self.errors, other.errors):
            return 1.0, 1.0
        from scipy import stats

        ours, theirs = self.errors <= self.threshold, other.errors <= self.threshold
        only_ours, differing = int((ours & ~theirs).sum()), int((ours != theirs).sum())
        on_success = stats.binomtest(only_ours, differing).pvalue if differing else 1.0
        return float(on_success), float(stats.wilcoxon(self.errors, other.errors).pvalue)


def summarise(study: Study, pair: str | None = None, distortion: str | None = None) -> list[Summary]:
    """Each setting over all pairs and distortions, or over the named one."""
    grouped: dict[Setting, list[Outcome]] = {}
    for cell, outcome in study.cells:
        if pair in (None, cell.pair.name) and distortion in (None, cell.distortion.name):
            grouped.setdefault(cell.setting, []).append(outcome)
    summaries = []
    for setting, outcomes in grouped.items():
        runs = {key: np.concatenate([outcome[key] for outcome in outcomes]) for key in outcomes[0]}
        evaluations = float(runs["evaluations"].mean()) if "evaluations" in runs else None
        curve = np.median(runs["curves"], axis=0) if "curves" in runs else None
        summaries.append(
            Summary(
                setting, runs["error"], study.plan.success, evaluations, float(runs["seconds"].mean()), curve
            )
        )
    return summaries
