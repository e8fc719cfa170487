"""Metrics for images whose intensities agree, exactly or up to a gain and an offset."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpureg.arrays import DeviceArray
from gpureg.imaging.field import Field
from gpureg.metrics.protocol import Population, Scores, scatter_of

_FLAT = 1e-6  # of the mean square: a variance below this is float32 rounding


@dataclass(frozen=True)
class Correlation:
    """Pearson's correlation over the overlap; 0 where either image is flat."""

    def features(self, field: Field) -> DeviceArray:
        return (field.values - field.mean())[:, None]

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

    def features(self, field: Field) -> DeviceArray:
        return field.values[:, None] - 0.5

    def score(self, population: Population) -> Scores:
        sums, (fixed, moving) = population.moments(), population.windows
        middles_apart = (fixed.low + fixed.high - moving.low - moving.high) / 2
        difference = np.array([middles_apart, fixed.high - fixed.low, moving.low - moving.high])
        squares = np.einsum("i,pij,j->p", difference, sums, difference)
        return Scores(-np.maximum(squares, 0) / sums[:, 0, 0], sums[:, 0, 0])
