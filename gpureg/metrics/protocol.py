"""What a metric is: features to prepare, and a formula on the sums that a backend returns."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.backends.protocol import Backend, Binning, HistogramSums, Pairs
from gpureg.imaging.features import FeatureBatch


class Scores(NamedTuple):
    """A population's scores, higher being better, and how many samples each rests on."""

    values: Floats
    samples: Floats


class Population(NamedTuple):
    """Candidate transforms, ready to be warped and reduced in one launch. See `Backend` for each sum.

    Attributes:
        backend: Where the images are.
        pairs: The images' features.
        matrices: The candidates, in the world.
        which: The pair that each candidate belongs to.
        windows: For the fixed and for the moving images, each pair's (n, 2) intensities that 0 and 1
            stand for.
    """

    backend: Backend
    pairs: Pairs
    matrices: Floats
    which: Integers
    windows: tuple[Floats, Floats]

    def histogram_sums(self, binning: Binning) -> HistogramSums:
        """The reduced joint histogram of the first channels."""
        return self.backend.histogram_sums(self.pairs, self.matrices, self.which, binning)

    def gradient_sums(self) -> Floats:
        """How well the gradients in the channels after the first agree, as in Pluim's gradient MI."""
        return self.backend.gradient_sums(self.pairs, self.matrices, self.which)

    def moments(self) -> Floats:
        """The summed outer products of (1, fixed channels, moving channels)."""
        return self.backend.moments(self.pairs, self.matrices, self.which)

    def cosine_sums(self) -> Floats:
        """The sums of 1, f . m, f . f and m . m."""
        return self.backend.cosine_sums(self.pairs, self.matrices, self.which)


def scatter_of(moments: Floats) -> Floats:
    """The summed outer products of the channels' deviations from their means."""
    samples, totals = np.maximum(moments[:, :1, :1], 1), moments[:, 0, 1:]
    return np.asarray(moments[:, 1:, 1:] - totals[:, :, None] * totals[:, None] / samples)


@runtime_checkable
class Metric(Protocol):
    """A measure of how well two images agree.

    Unrelated images are taken to score 0. A metric for which that is not so says what they score
    in an attribute `chance`, which is None if that depends on the images.
    """

    def features(self, grey: FeatureBatch) -> FeatureBatch:
        """The values to compare, on the same grids, and missing where the grey values are."""

    def score(self, population: Population) -> Scores:
        """Score every candidate. Where no sample remains, the value is not used."""
