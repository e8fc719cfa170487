"""Metrics of the joint histogram of two images' intensities."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpureg.arrays import Floats
from gpureg.backends.protocol import LINEAR, NEAREST, PARTIAL_VOLUME, Binning, HistogramSums
from gpureg.errors import choose
from gpureg.imaging.features import FeatureBatch
from gpureg.metrics.protocol import Population, Scores
from gpureg.settings import require_integer, require_number

MAX_BINS = 256
_INTERPOLATIONS = {"nearest": NEAREST, "linear": LINEAR, "partial-volume": PARTIAL_VOLUME}


@dataclass(frozen=True, kw_only=True)
class HistogramMetric:
    """The settings that histogram metrics share.

    Attributes:
        bins: Along each axis of the joint histogram.
        interpolation: `nearest`, `linear` or `partial-volume`.
    """

    bins: int = 32
    interpolation: str = "linear"

    def __post_init__(self) -> None:
        require_integer("bins", self.bins, 2, MAX_BINS)
        choose("interpolation", self.interpolation, _INTERPOLATIONS)

    def sums(self, population: Population, alpha: float = 1.0) -> HistogramSums:
        """The population's reduced histograms."""
        return population.histogram_sums(
            Binning(self.bins, alpha, _INTERPOLATIONS[self.interpolation.lower()])
        )

    def features(self, grey: FeatureBatch) -> FeatureBatch:
        return grey


@dataclass(frozen=True, kw_only=True)
class MutualInformation(HistogramMetric):
    """H(A) + H(B) - H(A, B), in nats."""

    def score(self, population: Population) -> Scores:
        sums = self.sums(population)
        return Scores(_mutual_information(sums), sums.samples)


@dataclass(frozen=True, kw_only=True)
class NormalizedMutualInformation(HistogramMetric):
    """(H(A) + H(B)) / H(A, B), from 1 to 2."""

    chance: ClassVar[float | None] = 1.0

    def score(self, population: Population) -> Scores:
        sums = self.sums(population)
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
        sums = self.sums(population, self.alpha)
        if self.alpha == 1:
            return Scores(_mutual_information(sums), sums.samples)
        return Scores(self._divergence(sums.power / sums.samples) / (self.alpha - 1), sums.samples)

    def _divergence(self, excess: Floats) -> Floats:
        return np.log1p(excess)


@dataclass(frozen=True)
class Tsallis(Renyi):
    """The Tsallis divergence: (sum p^a q^(1-a) - 1) / (a - 1)."""

    def _divergence(self, excess: Floats) -> Floats:
        return excess


@dataclass(frozen=True, kw_only=True)
class GradientMutualInformation(NormalizedMutualInformation):
    """NMI times the sum of cos^2 t times the shorter gradient, t the angle between them (Pluim).

    Attributes:
        sigma: The blur before the gradient, in pixels.
    """

    chance: ClassVar[float | None] = None
    sigma: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("sigma", self.sigma, 0, 100)

    def features(self, grey: FeatureBatch) -> FeatureBatch:
        return grey.with_channels([grey, grey.blurred(self.sigma).gradient()])

    def score(self, population: Population) -> Scores:
        information, samples = super().score(population)
        return Scores(information * population.gradient_sums(), samples)


def _entropy(c_log_c: Floats, samples: Floats) -> Floats:
    return np.log(samples) - c_log_c / samples


def _mutual_information(sums: HistogramSums) -> Floats:
    return _entropy(sums.fixed + sums.moving - sums.joint, sums.samples)
