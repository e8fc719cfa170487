"""Cosine similarities of feature images that have no mean: what gpureg's own searches maximize."""

from dataclasses import dataclass

import numpy as np

from gpureg.backends.protocol import COSINE_FLOOR, HIGH_PASS
from gpureg.imaging.features import FeatureBatch
from gpureg.metrics.protocol import Population, Scores
from gpureg.settings import require_number

_FEW_MISSING = 0.03  # of a box, as hot pixels are


class CosineSimilarity:
    """f . m / (|f| |m|) over the overlap; 0 where either image is flat. A card maximizes it on its own."""

    def score(self, population: Population) -> Scores:
        samples, products, fixed, moving = population.cosine_sums().T
        return Scores(products / np.sqrt(fixed * moving + COSINE_FLOOR), samples)


@dataclass(frozen=True, kw_only=True)
class Orientation(CosineSimilarity):
    """The agreement of edge directions, whatever their contrast and its sign.

    It is the correlation of the traceless part of the structure tensor g g' / (|g|^2 + e^2), g being
    the gradient. In 2D that is the gradient's direction with its angle doubled. Lengths are in pixels.

    Attributes:
        sigma: The blur before the gradient.
        noise: e as a multiple of the mean gradient length; weaker edges count for less.
        surround: The width of the local mean that is subtracted, so that a broad grain common to
            both images does not match everywhere. 0 keeps it.
    """

    sigma: float = 0.8
    noise: float = 0.4
    surround: float = 4.0

    def __post_init__(self) -> None:
        for name in ("sigma", "noise", "surround"):
            require_number(name, getattr(self, name), 0, 100)

    def features(self, grey: FeatureBatch) -> FeatureBatch:
        tensor = grey.blurred(self.sigma).orientation(self.noise)
        return tensor.high_passed(self.surround) if self.surround else tensor


@dataclass(frozen=True, kw_only=True)
class BandPass(CosineSimilarity):
    """The correlation of fine detail, for images from one sensor. Lengths are in pixels.

    Attributes:
        radius: Of the box whose mean is subtracted, which holds the shading.
        sigma: The blur against noise.
        root: Take the square root first, which evens out shot noise.
        trim: Leave out the pixels whose box a mask cuts, where the mean depends on where that lies.
    """

    radius: int
    sigma: float = 1.0
    root: bool = False
    trim: bool = False

    def features(self, grey: FeatureBatch) -> FeatureBatch:
        grey = grey.elementwise(grey.backend.xp.sqrt) if self.root else grey
        detail = grey.box_filtered(self.radius, HIGH_PASS)
        if self.trim:
            cut = detail.elementwise(lambda own: (own != own).astype(np.float32)).box_filtered(self.radius)
            where, missing = grey.backend.xp.where, np.float32(np.nan)
            detail = detail.elementwise(lambda own, share: where(share > _FEW_MISSING, missing, own), cut)
        return detail.blurred(self.sigma) if self.sigma else detail
