"""Assess: how far a correlation lies beyond chance, and how well its peak pins the transform down."""

from typing import NamedTuple

import numpy as np

from gpureg.alignment.candidates import Candidates
from gpureg.alignment.objective import Improved, LevelObjective
from gpureg.arrays import Floats

_SPECKLE_AREA = 4 * np.pi  # pixels to one independent sample, after a Gaussian blur of one pixel
_BEST_CORRELATION = 0.95  # beyond this, resampling and not noise limits the accuracy
CONTRAST_RADIUS = 7  # pixels over which local contrast is evened out


class PeakQuality(NamedTuple):
    """What one correlation peak a pair is worth.

    Attributes:
        correlations: Zero where the optimum is not a peak.
        z_scores: The correlation in standard deviations of chance.
        centres: The point of the fixed image that the covariance refers to.
        covariances: Of the shift there and then of the model's other parameters, rotation in radians.
        heights: Of the peak itself, whatever is done to the contrast.
    """

    correlations: Floats
    z_scores: Floats
    centres: Floats
    covariances: Floats
    heights: Floats


def z_scores(correlations: Floats, independent: Floats, ceiling: float) -> Floats:
    """Fisher's z of correlations over this many independent samples, none counting for over `ceiling`."""
    return np.asarray(np.arctanh(correlations.clip(0, ceiling)) * np.sqrt(independent))


def standard_errors(correlations: Floats, samples: Floats, resolutions: Floats) -> Floats:
    """How far noise leaves the position of a peak open, up to a constant factor; infinite for no peak."""
    variances = (correlations.clip(1e-9, _BEST_CORRELATION) ** -2 - 1) / np.maximum(samples, 1)
    return np.where(correlations > 0, resolutions * np.sqrt(variances), np.inf)


def assess_peaks(objective: LevelObjective, found: Improved, *, even_contrast: bool) -> PeakQuality:
    """The quality of the one optimum a pair that Newton's method found on band-passed images.

    With `even_contrast`, the correlation is that of features with unit local contrast, so that one
    bright object cannot carry a match.
    """
    (matrices, heights), samples, ndim = found.candidates, found.runs.samples, objective.pairs.ndim
    correlations = heights[:, 0]
    if even_contrast:
        evened = objective.on_features(lambda features: features.normalized(CONTRAST_RADIUS))
        correlations, samples = (own[:, 0] for own in evened.measure(Candidates.unscored(matrices)))
    curvatures, directions = np.linalg.eigh(found.runs.curvature)
    correlations = correlations.clip(0, 1) * (curvatures[:, 0] > 0)
    independent = samples * np.minimum(objective.pixels / objective.full_overlaps / _SPECKLE_AREA, 1)
    noise = (1 / heights[:, 0].clip(0.01, 0.999) - 1) / np.maximum(independent, 1)
    directions *= objective.level.resolutions[:, None, None]
    directions[:, ndim:] /= objective.radii[:, None, None]
    variances = 2 * noise[:, None] / np.maximum(curvatures, 1e-9)
    covariances = directions * variances[:, None] @ directions.swapaxes(1, 2)
    return PeakQuality(
        correlations, z_scores(correlations, independent, 0.99), objective.centres, covariances, heights[:, 0]
    )
