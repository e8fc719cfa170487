"""Finding and measuring seams: two tiles that overlap are a pair for the alignment core."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpureg.alignment.levels import FeatureLevel, MetricFeatures
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.patches import LEAST_OVERLAP_WIDTH, overlap_boxes, overlap_level
from gpureg.alignment.proposals import propose_by_correlation
from gpureg.alignment.pyramids import pyramid_schedule
from gpureg.alignment.refinement import Refinement, refine
from gpureg.alignment.regions import regions_of_interest
from gpureg.alignment.significance import assess_peaks
from gpureg.arrays import Floats, Integers
from gpureg.backends.protocol import Backend
from gpureg.geometry.image import Image
from gpureg.geometry.models import MODELS, Model
from gpureg.geometry.rotations import rotation
from gpureg.imaging.grey import Grey
from gpureg.metrics.cosine import BandPass
from gpureg.metrics.information import MutualInformation
from gpureg.metrics.sampling import AllPixels
from gpureg.recipe import Recipe
from gpureg.stitching.matching import DETAIL, MatchedChannel
from gpureg.stitching.thumbnails import Thumbnails

SURE = 12.0  # the z-score that accepts a seam alone; chance seams reach about 10
LIKELY = 4.5  # the z-score that accepts one which other seams already imply
_MARGIN = 0.1  # of a tile: how far from the stage's overlap a near search looks
_LEAST_STEP = 0.035  # of a tile: smaller steps would match the camera's own pattern
_LEAST_OVERLAP = 8.0  # pixels of a thumbnail
_ROTATIONS = rotation(np.radians(np.arange(-10, 11))[:, None])  # between two tiles that may turn
_PROPOSED_AT_ONCE = 256  # pairs, which are drawn from few tiles so that their spectra are shared
_FEATURES = BandPass(radius=4, root=True)
_REFINEMENT = Refinement(
    samples=(20_000, 20_000),
    stencil=0.6,
    tolerances=(0.12, 0.12),
    margin=3,
    assess=partial(assess_peaks, even_contrast=True),
)
_BY_NAMED_METHOD = replace(_REFINEMENT, assess=None, search_radius=3, evaluations=600, crowded=True)


class Proposal(NamedTuple):
    """A matrix from the pixels of tile `first` to those of `second`, and its peak's z-score."""

    first: int
    second: int
    matrix: Floats
    z_score: float


class Seam(NamedTuple):
    """How two tiles lie against each other.

    Attributes:
        first: The index of one tile.
        second: Of the other.
        matrix: From the first tile's pixels to the second's.
        centre: The middle of the overlap, in the first tile.
        covariance: Of the shift there and, for tiles that turn, of the angle in radians.
        correlation: Of the detail, at unit local contrast.
        z_score: That correlation in standard deviations of chance.
    """

    first: int
    second: int
    matrix: Floats
    centre: Floats
    covariance: Floats
    correlation: float
    z_score: float


@dataclass(frozen=True)
class SeamProposer:
    """Correlates the tiles' thumbnails, at a few angles if the tiles may `rotate`."""

    thumbnails: Thumbnails
    backend: Backend
    rotate: bool

    def propose(self, pairs: Sequence[tuple[int, int]], places: Floats | None = None) -> list[Proposal]:
        """For each pair, the best shift: around its overlap at these (n, 2) places, or else anywhere."""
        side = int(_PROPOSED_AT_ONCE**0.5)
        ends = np.array(sorted(pairs, key=lambda pair: (pair[0] // side, pair[1] // side)))
        parts = (ends[start : start + _PROPOSED_AT_ONCE] for start in range(0, len(ends), _PROPOSED_AT_ONCE))
        return sorted(chain.from_iterable(self._propose(part, places) for part in parts), key=lambda p: p[:2])

    def _propose(self, ends: Integers, places: Floats | None) -> list[Proposal]:
        tiles, indices = np.unique(ends, return_inverse=True)
        images = self.thumbnails.pyramids(tiles, self.backend)
        first, second = indices.reshape(-1, 2).T
        pairs = PairSet.of(images, first, second, MODELS["translation"], np.eye(3))
        sizes = images.grids.sizes[pairs.both].reshape(2, -1, 2)
        padding, factors = np.ones(sizes.shape[1:]), np.ones((2 * len(ends), 2), int)
        resolutions = np.full(len(factors), float(self.thumbnails.factor))
        if places is None:
            both = images.level(pairs.both, factors, resolutions)
        else:
            steps = np.rint((places[ends[:, 1]] - places[ends[:, 0]]) / self.thumbnails.factor).astype(int)
            low, high, least = np.maximum(steps, 0), np.minimum(sizes[0], steps + sizes[1]), sizes.min(axis=0)
            widths = np.minimum(np.ceil(np.maximum(high - low, 0) + _MARGIN * least).astype(int), least)
            corners = ((low + high - widths) // 2 - [0 * steps, steps]).clip(0, sizes - widths)
            both = images.boxes(
                pairs.both, np.concatenate(corners), np.tile(widths, (2, 1)), factors, resolutions
            )
            # Along a seam the shift is small, so less padding keeps the shifts that matter from wrapping.
            padding[widths * 0.6 > widths[:, ::-1]] = 0.25
        found = propose_by_correlation(
            pairs, FeatureLevel.of(DETAIL, both, np.ones(len(ends))), np.full(len(ends), _LEAST_OVERLAP),
            changes=_ROTATIONS if self.rotate else None, padding=padding, rectangular=True,
            least_shifts=_LEAST_STEP * pairs.sides(np.ones(len(ends))),
        )  # fmt: skip
        return list(map(Proposal, *ends.T.tolist(), found.best, found.scores.max(axis=1).tolist()))


@dataclass(frozen=True)
class SeamRefiner:
    """Refines proposals on the tiles' own pixels, from the thumbnails' resolution `coarsest` down."""

    channel: MatchedChannel
    model: Model
    coarsest: int
    recipe: Recipe
    seed: int

    def measure(self, jobs: Sequence[tuple[Proposal, tuple[Image, Image]]]) -> list[Seam]:
        """The seam near each proposal, where the tiles overlap at all."""
        proposals = [proposal for proposal, _ in jobs]
        tiles = {
            index: tile for proposal, both in jobs for index, tile in zip(proposal[:2], both, strict=True)
        }
        greys = [self.channel.grey(self.channel.pixels(tiles[index])) for index in sorted(tiles)]
        first, second = np.searchsorted(sorted(tiles), [proposal[:2] for proposal in proposals]).T
        starts = np.array([proposal.matrix for proposal in proposals])
        pairs = PairSet.of(self.channel.pyramids(greys), first, second, self.model, starts, seeds=self.seed)
        factors = pyramid_schedule(
            np.array([self.coarsest]), np.ones(1), 2 if self.model.rotates else 4
        ).round()
        factors = factors if self.model.rotates or factors.size == 1 else factors[:, 1:]
        widths = overlap_boxes(pairs, starts)[1].min(axis=1, keepdims=True)
        schedule = np.where(widths // factors >= LEAST_OVERLAP_WIDTH, factors, np.nan)
        matrices, _, quality = refine(
            pairs,
            starts,
            schedule,
            lambda *level: overlap_level(level[0], _FEATURES, *level[1:3]),
            _REFINEMENT,
        )
        rows = np.flatnonzero(quality.z_scores > 0)
        if any(self.recipe) and len(named := rows[quality.z_scores[rows] > LIKELY]):
            matrices[named] = self._by_named_method(pairs.take(named), greys, matrices[named])
        measured = (
            matrices,
            quality.centres,
            quality.covariances,
            quality.correlations.tolist(),
            quality.z_scores.tolist(),
        )
        return [Seam(*proposals[row][:2], *(column[row] for column in measured)) for row in rows]

    def _by_named_method(self, pairs: PairSet, greys: list[Grey], matrices: Floats) -> Floats:
        """The user's metric on every pixel of the plain overlaps, each stretched to fill its histogram."""
        (corners, widths), count = overlap_boxes(pairs, matrices), len(pairs)
        ends = np.concatenate(corners + np.maximum(widths, LEAST_OVERLAP_WIDTH))
        boxes = zip(
            pairs.both, np.concatenate(corners)[:, ::-1].tolist(), ends[:, ::-1].tolist(), strict=True
        )
        strips = [
            greys[tile].cropped(tuple(map(slice, start, np.minimum(stop, greys[tile].grid.shape))))
            for tile, start, stop in boxes
        ]
        images = regions_of_interest(strips, self.channel.backend, crop=False)
        own = PairSet.of(
            images, np.arange(count), count + np.arange(count), self.model, matrices, seeds=self.seed
        )
        features = MetricFeatures(metric := self.recipe.metric or MutualInformation())
        recipe = self.recipe._replace(metric=metric, sampling=self.recipe.sampling or AllPixels())

        def levels(pairs: PairSet, _matrices: Floats, resolutions: Floats, _index: int) -> FeatureLevel:
            return features.level(pairs, resolutions, np.ones(len(pairs)))

        return refine(own, matrices, np.ones((count, 1)), levels, _BY_NAMED_METHOD, recipe).matrices
