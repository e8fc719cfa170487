"""What a metric is: features to prepare, and a formula on the sums that a backend returns."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Integers
from gpureg.backends.protocol import Backend, Binning, HistogramSums, Pairs, Window
from gpureg.geometry.matrices import jacobian
from gpureg.imaging.field import Field


class Scores(NamedTuple):
    """A population's scores, higher being better, and how many samples each rests on."""

    values: Floats
    samples: Floats


@dataclass(frozen=True)
class Population:
    """Candidate transforms, ready to be warped and reduced in one launch.

    Attributes:
        backend: Where the images are.
        pairs: The images' features.
        pixel_matrices: The candidates in pixels.
        which: The pair that each candidate belongs to.
        matrices: The candidates in the world.
        centre: A world point in the middle of the fixed images.
        windows: The intensities that 0 and 1 stand for in the fixed and in the moving images.
    """

    backend: Backend
    pairs: Pairs
    pixel_matrices: Floats
    which: Integers
    matrices: Floats
    centre: Floats
    windows: tuple[Window, Window]

    def histogram_sums(self, binning: Binning) -> HistogramSums:
        """The reduced joint histogram of the first channels."""
        return self.backend.histogram_sums(self.pairs, self.pixel_matrices, self.which, binning)

    def gradient_sums(self) -> Floats:
        """How well the gradients in the channels after the first agree, as in Pluim's gradient MI."""
        return self.backend.gradient_sums(
            self.pairs, self.pixel_matrices, self.which, self.linear.swapaxes(1, 2)
        )

    @property
    def linear(self) -> Floats:
        """What each candidate does near the centre."""
        return jacobian(self.matrices, self.centre)

    def moments(self) -> Floats:
        """The summed outer products of (1, fixed channels, moving channels)."""
        return self.backend.moments(self.pairs, self.pixel_matrices, self.which)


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

    def features(self, field: Field) -> DeviceArray:
        """The (count, channels, *shape) values to compare, NaN where the field is."""

    def score(self, population: Population) -> Scores:
        """Score every candidate. Where no sample remains, the value is not used."""
