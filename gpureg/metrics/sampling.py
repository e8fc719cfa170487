"""Where a fixed image is sampled."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Integers, distinct_rows
from gpureg.backends.batches import ImageBatch
from gpureg.geometry.matrices import homogeneous
from gpureg.imaging.features import FeatureBatch, FeatureImage
from gpureg.settings import require_integer, require_number

Samples = tuple[DeviceArray, DeviceArray]
"""(d, n) pixel positions as x, y[, z], and the (count, channels, n) features there."""


@runtime_checkable
class Sampling(Protocol):
    """A choice of points."""

    def draws(self, features: FeatureImage, seed: int) -> Iterator[Samples]:
        """The samples of each generation. The last draw serves all that follow."""


@dataclass(frozen=True)
class AllPixels:
    """Every pixel's centre."""

    def draws(self, features: FeatureImage, seed: int) -> Iterator[Samples]:
        if features.has_holes:
            yield features.at(features.present)
        else:
            shape, values = features.grid.shape, features.values
            points = np.indices(shape, np.float32)[::-1].reshape(len(shape), -1)
            yield features.backend.upload(points), values.reshape(*values.shape[:2], -1)


@dataclass(frozen=True, kw_only=True)
class RandomPixels:
    """One random subset of the pixels.

    Attributes:
        share: How much of the image is taken.
        count: How many pixels are taken instead, if given.
    """

    share: float = 0.1
    count: int | None = None

    def __post_init__(self) -> None:
        require_number("share", self.share, 1e-9, 1)
        require_integer("the count of samples", 1 if self.count is None else self.count, 1)

    def draws(self, features: FeatureImage, seed: int) -> Iterator[Samples]:
        yield next(self._subsets(features, seed))

    def _size(self, present: int) -> int:
        return min(self.count or max(round(self.share * present), 1), present)

    def _subsets(self, features: FeatureImage, seed: int) -> Iterator[Samples]:
        present, random = features.present, np.random.default_rng(seed)
        while True:
            chosen = random.choice(present, self._size(len(present)), replace=False, shuffle=False)
            yield features.at(np.sort(chosen))


@dataclass(frozen=True, kw_only=True)
class FreshPixels(RandomPixels):
    """A new random subset for every generation: the thesis's non-deterministic sampling."""

    def draws(self, features: FeatureImage, seed: int) -> Iterator[Samples]:
        return self._subsets(features, seed)


@dataclass(frozen=True, kw_only=True)
class GridPixels(RandomPixels):
    """The pixels of a regular grid, with about as many."""

    def draws(self, features: FeatureImage, seed: int) -> Iterator[Samples]:
        present, shape = features.present, features.grid.shape
        step = (len(present) / self._size(len(present))) ** (1 / len(shape))
        lines = np.ix_(*(np.arange(min(step, n) / 2, n, step).astype(int) for n in shape))
        yield features.at(np.ravel_multi_index(lines, shape).ravel())


SAMPLINGS: dict[str, type[Sampling]] = {
    "all": AllPixels,
    "grid": GridPixels,
    "random": RandomPixels,
    "fresh": FreshPixels,
}


def lattice_samples(features: FeatureBatch, steps: Floats, margins: Floats) -> ImageBatch:
    """Each image on a lattice about `steps` world units apart, which drifts evenly across its pixels.

    Samples on pixel centres would meet the other image's centres all at once, at whole shifts, and
    ripple the score there. They keep `margins` world units from the border, where filters have less
    to go on. The result is packed for scoring.
    """
    backend, (sizes, spacings), images = features.backend, features.grids[:2], features.images
    spans = np.maximum(
        sizes - 1 - 2 * np.rint(margins[:, None] / spacings).astype(int), np.maximum(sizes // 2, 1)
    )
    counts = np.maximum(np.rint(spans * spacings / steps[:, None]).astype(int), 1)
    # A whole number of samples to each pixel, or of pixels to each sample, would not drift.
    while (locked := (np.gcd(counts, spans) > 2) & (counts > 3)).any():
        counts -= locked
    rows, same = distinct_rows(images.table[:, 0], counts, spans)  # many frames share one reference
    strides, counts, words = spans[rows] / counts[rows], counts[rows], images.ndim + images.channels
    lattices = homogeneous(
        strides[:, None] * np.eye(images.ndim), (sizes[rows] - 1 - strides * (counts - 1)) / 2
    )
    keep_all = np.eye(words)[None].repeat(len(rows), axis=0)
    samples = backend.resample(images.take(rows), lattices, counts, counts, keep_all, np.nan)
    return backend.pack_samples(samples, images.ndim).take(same)


class DrawnSamples:
    """What a `Sampling` draws from each group of equally shaped images, packed for scoring.

    Attributes:
        varies: Whether the sampling has more than one draw to give.
    """

    def __init__(self, sampling: Sampling, features: FeatureBatch, groups: Integers, seeds: Integers) -> None:
        self._features, self._group_of = features, np.arange(len(groups)).repeat(groups)
        stacks = (
            features.stack(int(end - count), int(end))
            for count, end in zip(groups, groups.cumsum(), strict=True)
        )
        self._draws = [
            iter(sampling.draws(stack, seed)) for stack, seed in zip(stacks, seeds.tolist(), strict=True)
        ]
        self._current = [self._packed(next(draws)) for draws in self._draws]
        self._upcoming = [next(draws, None) for draws in self._draws]
        self.varies = any(draw is not None for draw in self._upcoming)

    @property
    def current(self) -> ImageBatch:
        """Every image's samples."""
        return ImageBatch.join(self._current)

    def advance(self, images: Integers) -> None:
        """Go on to the next draw, in the groups that these images belong to."""
        for group in np.unique(self._group_of[images]).tolist():
            if (draw := self._upcoming[group]) is not None:
                self._current[group], self._upcoming[group] = (
                    self._packed(draw),
                    next(self._draws[group], None),
                )

    def _packed(self, draw: Samples) -> ImageBatch:
        backend, (points, values) = self._features.backend, map(self._features.backend.upload, draw)
        words = backend.xp.empty((len(values), len(points) + values.shape[1], 1, values.shape[2]), np.float32)
        words[:, : len(points), 0], words[:, len(points) :, 0] = points, values
        return backend.pack_samples(ImageBatch.of(words), len(points))
