"""Metrics for images whose intensities agree, exactly or up to a gain and an offset."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpureg.imaging.features import FeatureBatch
from gpureg.metrics.protocol import Population, Scores, scatter_of

_FLAT = 1e-6  # of the mean square: a variance below this is float32 rounding


@dataclass(frozen=True)
class Correlation:
    """Pearson's correlation over the overlap; 0 where either image is flat."""

    def features(self, grey: FeatureBatch) -> FeatureBatch:
        return grey.centred()

    def score(self, population: Population) -> Scores:
        sums = population.moments()
        samples, scatter = sums[:, 0, 0], scatter_of(sums)
        spreads = np.diagonal(scatter, axis1=1, axis2=2)
        varied = (spreads > _FLAT * np.diagonal(sums, axis1=1, axis2=2)[:, 1:]).all(axis=1)
        return Scores(np.where(varied, scatter[:, 0, 1] / np.sqrt(spreads.prod(axis=1)), 0), samples)


@dataclass(frozen=True)
class MeanSquaredDifference:
    """The mean squared difference of the intensities, negated."""

    chance: ClassVar[None] = None

    def features(self, grey: FeatureBatch) -> FeatureBatch:
        return grey.mapped(lambda values: values - np.float32(0.5))

    def score(self, population: Population) -> Scores:
        sums, (fixed, moving) = population.moments(), (w[population.which].T for w in population.windows)
        middles_apart = (fixed[0] + fixed[1] - moving[0] - moving[1]) / 2
        difference = np.stack([middles_apart, fixed[1] - fixed[0], moving[0] - moving[1]], axis=1)
        squares = (difference[:, None] @ sums @ difference[..., None])[:, 0, 0]
        return Scores(-np.maximum(squares, 0) / sums[:, 0, 0], sums[:, 0, 0])
