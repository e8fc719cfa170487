"""What a search compares: both images' features, for every pair, at one resolution a pair."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpureg.alignment.pairs import PairSet
from gpureg.alignment.pyramids import Pyramids
from gpureg.arrays import Floats, Integers
from gpureg.backends.batches import ImageBatch
from gpureg.imaging.features import FeatureBatch
from gpureg.metrics.cosine import Orientation
from gpureg.metrics.protocol import Metric

_EDGES = Orientation(surround=0)
_POOLING_BLUR = 0.5  # pixels of the level: a little blur after the block mean, against aliasing


class FeatureLevel(NamedTuple):
    """One level of every pair's pyramid: whole images, or matching parts of them.

    Attributes:
        metric: What compares the features.
        fixed: The fixed images' parts, pair by pair.
        moving: The moving images' parts, likewise.
        parts: How many parts each pair has.
        resolutions: One pixel of each pair's level, in the fixed image's world.
        scales: The magnification that each pair's candidates have, about; the moving image's pixels are
            that much larger.
        both: All the fixed parts and then all the moving ones.
    """

    metric: Metric
    fixed: FeatureBatch
    moving: FeatureBatch
    parts: Integers
    resolutions: Floats
    scales: Floats
    both: FeatureBatch

    @classmethod
    def of(
        cls, metric: Metric, both: FeatureBatch, scales: Floats, parts: Integers | None = None
    ) -> "FeatureLevel":
        """From one batch that holds all the fixed images and then all the moving ones."""
        half = len(both.resolutions) // 2
        resolutions = both.resolutions[:half] if parts is None else both.resolutions[parts.cumsum() - 1]
        fixed, moving = both.take(slice(half)), both.take(slice(half, None))
        return cls(
            metric, fixed, moving, np.ones(half, int) if parts is None else parts, resolutions, scales, both
        )


@dataclass(frozen=True)
class MetricFeatures:
    """A metric's own features of the whole images, less up to `border` pixels along every edge."""

    metric: Metric
    border: int = 0

    def level(self, pairs: PairSet, resolutions: Floats, scales: Floats) -> FeatureLevel:
        """The features at these resolutions, for candidates that magnify by about `scales`."""
        images, resolutions = pairs.both, np.concatenate([resolutions, resolutions * scales])
        factors = pairs.images.factors(images, resolutions)
        return FeatureLevel.of(
            self.metric,
            _features(pairs.images, self.metric, images, factors, resolutions, self.border),
            scales,
        )


@dataclass(frozen=True, kw_only=True)
class PooledStructureTensor:
    """Edge directions that are measured on fine pixels and then averaged over coarse ones.

    Shrinking an image first would wipe out fibres, vessels and roads, which are often all that two
    sensors share. Their averaged direction survives.

    Attributes:
        detail: The pixels a side at which edges are measured, or None for the level's own.
        outline: The weight of the level's own edges, added to those.
        surround: The width of the local mean that is subtracted, in the level's pixels.
    """

    detail: float | None = None
    outline: float = 0.0
    surround: float = 3.5

    def level(self, pairs: PairSet, resolutions: Floats, scales: Floats) -> FeatureLevel:
        """The tensor at these resolutions, for candidates that magnify by about `scales`."""
        pyramids, images = pairs.images, pairs.both
        fine = resolutions if self.detail is None else pairs.resolutions(self.detail, scales)
        fine, coarse = (np.concatenate([own, own * scales]) for own in (fine, resolutions))
        blocks = pyramids.factors(images, fine)
        pooling = np.maximum(np.rint(pyramids.factors(images, coarse) / blocks - 0.2).astype(int), 1)

        def make(rows: Integers) -> ImageBatch:
            return self._pooled(
                pyramids, images[rows], blocks[rows], pooling[rows], fine[rows], coarse[rows]
            ).images

        values = pyramids.cached(self, (images, fine, coarse), make)
        return FeatureLevel.of(_EDGES, pyramids.placed(values, images, blocks * pooling, coarse), scales)

    def _pooled(
        self, pyramids: Pyramids, images: Integers, blocks: Integers, pooling: Integers, fine: Floats,
        coarse: Floats,
    ) -> FeatureBatch:  # fmt: skip
        tensor = _features(pyramids, _EDGES, images, blocks, fine)
        tensor = (tensor.shrunk(pooling) if pooling.max() > 1 else tensor)._replace(resolutions=coarse)
        if (aliased := coarse > 1.5 * fine).any():
            tensor = tensor.blurred(_POOLING_BLUR * aliased)
        tensor = tensor.high_passed(self.surround)
        if not self.outline:
            return tensor
        outline = _features(pyramids, _EDGES, images, blocks * pooling, coarse).high_passed(self.surround)
        return tensor.normalized().elementwise(
            lambda own, more: own + self.outline * more, outline.normalized()
        )


def _features(
    pyramids: Pyramids,
    metric: Metric,
    images: Integers,
    factors: Integers,
    resolutions: Floats,
    border: int = 0,
) -> FeatureBatch:
    sizes = pyramids.grids.sizes[images] // factors
    margins = np.minimum(sizes // 8, border)

    def make(rows: Integers) -> ImageBatch:
        features, own = (
            metric.features(pyramids.level(images[rows], factors[rows], resolutions[rows])),
            margins[rows],
        )
        return (features.blocks(own, sizes[rows] - 2 * own, np.ones_like(own)) if border else features).images

    # A user's metric need not be hashable, and outlives the pyramids.
    values = pyramids.cached((id(metric), border), (images, factors, resolutions), make)
    return pyramids.placed(values, images, factors, resolutions, margins * factors)
