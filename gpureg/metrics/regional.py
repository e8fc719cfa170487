"""Regional mutual information (Russakoff): whole neighbourhoods, taken to be Gaussian."""

from dataclasses import dataclass

import numpy as np

from gpureg.errors import InputError
from gpureg.imaging.features import FeatureBatch
from gpureg.memory import require_memory
from gpureg.metrics.protocol import Population, Scores, scatter_of
from gpureg.settings import require_integer

_MOST_CHANNELS = 125
RIDGE = 1e-5  # of the mean variance; a smooth image's neighbours are nearly linear in each other


@dataclass(frozen=True, kw_only=True)
class RegionalMutualInformation:
    """H(A) + H(B) - H(A, B), each entropy from the covariance of the neighbourhoods.

    Each neighbourhood is taken along its own image's axes. A Gaussian's information does not
    change under a linear map of its variables, so turning one matters little.

    Attributes:
        radius: A neighbourhood is 2 * radius + 1 pixels a side.
    """

    radius: int = 1

    def __post_init__(self) -> None:
        require_integer("radius", self.radius, 0, 5)

    def features(self, grey: FeatureBatch) -> FeatureBatch:
        ndim, side = grey.images.ndim, 2 * self.radius + 1
        if side**ndim > _MOST_CHANNELS:
            raise InputError(f"rmi takes a radius of at most 2 in 3D, not {self.radius}")
        require_memory("the neighbourhoods of rmi", 24 * side**ndim * grey.images.pixels.sum())
        centred, picks = grey.centred(), list(np.eye(side))
        return grey.with_channels(
            [centred.correlated(picks, offset) for offset in np.ndindex((side,) * ndim)]
        )

    def score(self, population: Population) -> Scores:
        sums = population.moments()
        samples, scatter, size = sums[:, 0, 0], scatter_of(sums), sums.shape[-1] // 2
        variances = np.einsum("pii->pi", scatter).reshape(-1, 2, size).mean(axis=2).repeat(size, axis=1)
        scatter += (RIDGE * variances + 1e-20)[:, None] * np.eye(2 * size)
        fixed, moving, joint = (
            np.linalg.slogdet(scatter[:, part, part])[1]
            for part in (slice(size), slice(size, None), slice(None))
        )
        # With fewer samples than variables, any two images explain each other perfectly.
        return Scores(np.where(samples > 4 * size, (fixed + moving - joint) / 2, -np.inf), samples)
