"""Metrics of the joint histogram of two images' intensities."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpureg.arrays import DeviceArray, Floats
from gpureg.backends.protocol import HistogramSums
from gpureg.imaging.field import Field
from gpureg.metrics.protocol import Population, Scores
from gpureg.settings import require_integer, require_number

MAX_BINS = 256


@dataclass(frozen=True, kw_only=True)
class HistogramMetric:
    """The settings that histogram metrics share.

    Attributes:
        bins: Along each axis of the joint histogram.
    """

    bins: int = 32

    def __post_init__(self) -> None:
        require_integer("bins", self.bins, 2, MAX_BINS)

    def features(self, field: Field) -> DeviceArray:
        return field.values[:, None]


@dataclass(frozen=True, kw_only=True)
class MutualInformation(HistogramMetric):
    """H(A) + H(B) - H(A, B), in nats."""

    def score(self, population: Population) -> Scores:
        sums = population.histogram_sums(self.bins)
        return Scores(_mutual_information(sums), sums.samples)


@dataclass(frozen=True, kw_only=True)
class NormalizedMutualInformation(HistogramMetric):
    """(H(A) + H(B)) / H(A, B), from 1 to 2."""

    chance: ClassVar[float] = 1.0

    def score(self, population: Population) -> Scores:
        sums = population.histogram_sums(self.bins)
        joint = _entropy(sums.joint, sums.samples)
        return Scores(1 + _mutual_information(sums) / np.where(joint > 1e-12, joint, np.inf), sums.samples)


@dataclass(frozen=True)
class Renyi(HistogramMetric):
    """The Renyi divergence of the joint histogram from the product of its marginals.

    Attributes:
        alpha: The order. At 1 this is mutual information.
    """

    alpha: float = 1.3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("alpha", self.alpha, 0.01, 10)

    def score(self, population: Population) -> Scores:
        sums = population.histogram_sums(self.bins, self.alpha)
        if self.alpha == 1:
            return Scores(_mutual_information(sums), sums.samples)
        return Scores(np.log1p(sums.power / sums.samples) / (self.alpha - 1), sums.samples)


def _entropy(c_log_c: Floats, samples: Floats) -> Floats:
    return np.log(samples) - c_log_c / samples


def _mutual_information(sums: HistogramSums) -> Floats:
    return _entropy(sums.fixed + sums.moving - sums.joint, sums.samples)
