"""Finding and measuring seams: two tiles that overlap are a pair for the alignment core."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from gpureg.alignment.candidates import Candidates
from gpureg.alignment.levels import FeatureLevel, MetricFeatures
from gpureg.alignment.limits import Limits
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.patches import LEAST_OVERLAP_WIDTH, overlap_boxes, overlap_level
from gpureg.alignment.proposals import propose_by_correlation
from gpureg.alignment.pyramids import pyramid_schedule
from gpureg.alignment.refinement import Refinement, refine
from gpureg.alignment.regions import regions_of_interest
from gpureg.alignment.significance import assess_peaks
from gpureg.alignment.verdict import match_equally
from gpureg.arrays import Floats, Integers
from gpureg.backends.protocol import Backend
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import translation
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
_PERIODS = 12  # of a lattice, that are tried within that margin
_RIVAL = 0.7  # of the best peak's correlation
_PEAK_WIDTH = 5.0  # pixels of a thumbnail
_SAME_SEAM = 3.0  # pixels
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
    """Where two tiles may lie against each other.

    Attributes:
        first: The index of one tile.
        second: Of the other.
        matrix: From the first tile's pixels to the second's.
        z_score: Of its peak.
        rivals: Other matrices whose peaks are nearly as high, as a lattice's periods are.
        stated: The shift that a stage measured, if one did.
    """

    first: int
    second: int
    matrix: Floats
    z_score: float
    rivals: Sequence[Floats] = ()
    stated: Floats | None = None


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
        likeness: The correlation of the detail as it is, which a few bright objects can carry.
    """

    first: int
    second: int
    matrix: Floats
    centre: Floats
    covariance: Floats
    correlation: float
    z_score: float
    likeness: float = 0.0


@dataclass(frozen=True)
class SeamProposer:
    """Correlates the tiles' thumbnails, at a few angles if the tiles may `rotate`."""

    thumbnails: Thumbnails
    backend: Backend
    rotate: bool

    def propose(
        self, pairs: Sequence[tuple[int, int]], places: Floats | None = None, *, close: bool = False
    ) -> list[Proposal]:
        """For each pair, the best shift: around its overlap at these (n, 2) places, or else anywhere.

        With `close`, the shift is close to theirs along the seam too.
        """
        side = int(_PROPOSED_AT_ONCE**0.5)
        ends = np.array(sorted(pairs, key=lambda pair: (pair[0] // side, pair[1] // side)))
        parts = (ends[start : start + _PROPOSED_AT_ONCE] for start in range(0, len(ends), _PROPOSED_AT_ONCE))
        found = chain.from_iterable(self._propose(part, places, close) for part in parts)
        return sorted(found, key=lambda proposal: proposal[:2])

    def _propose(self, ends: Integers, places: Floats | None, close: bool) -> list[Proposal]:
        (matrices, z_scores), correlations = self._peaks(ends, places, close, 2)
        alike = (correlations > _RIVAL * correlations[:, :1]) | (z_scores > _RIVAL * z_scores[:, :1])
        rows = np.flatnonzero((alike & (z_scores > SURE))[:, 1:].any(axis=1)).tolist()
        rivals = {row: matrices[row, 1:] for row in rows}
        if len(rows) and places is not None:
            more, correlations = self._peaks(ends[rows], places, True, _PERIODS)
            alike = (correlations > _RIVAL * correlations[:, :1]) & (more.scores > SURE)
            rivals = {row: more.matrices[k, alike[k]] for k, row in enumerate(rows)}
        return [
            Proposal(first, second, matrices[row, 0], float(z_scores[row, 0]), list(rivals.get(row, ())))
            for row, (first, second) in enumerate(ends.tolist())
        ]

    def _peaks(
        self, ends: Integers, places: Floats | None, close: bool, count: int
    ) -> tuple[Candidates, Floats]:
        """The highest peaks with their z-scores, and numbers in proportion to their correlations."""
        tiles, indices = np.unique(ends, return_inverse=True)
        images = self.thumbnails.pyramids(tiles, self.backend)
        first, second = indices.reshape(-1, 2).T
        pairs = PairSet.of(images, first, second, MODELS["translation"], np.eye(3))
        sides = pairs.sides(np.ones(len(ends)))
        if close and places is not None:
            stated, limits = (
                translation(places[ends[:, 0]] - places[ends[:, 1]]),
                Limits(shift=_MARGIN * sides.min()),
            )
            pairs = PairSet.of(images, first, second, pairs.model, stated, limits=limits)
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
            peaks=count, least_shifts=0 if close else _LEAST_STEP * sides,
        )  # fmt: skip
        found = found.distinct(pairs, count, _PEAK_WIDTH * resolutions[: len(ends)])
        shifts = found.matrices[..., :2, 2]
        low = both.grids.to_world[:, :2, 2].reshape(2, -1, 1, 2) - [0 * shifts, shifts]
        high = low + both.grids.sizes.reshape(2, -1, 1, 2) * self.thumbnails.factor
        overlaps = (high.min(axis=0) - low.max(axis=0)).clip(1).prod(axis=2)
        return found, found.scores / np.sqrt(np.maximum(overlaps, overlaps[:, :1] / 4))


@dataclass(frozen=True)
class SeamRefiner:
    """Refines proposals on the tiles' own pixels, from the thumbnails' resolution `coarsest` down."""

    channel: MatchedChannel
    model: Model
    coarsest: int
    recipe: Recipe
    seed: int

    def measure(self, jobs: Sequence[tuple[Proposal, tuple[Image, Image]]]) -> list[Seam]:
        """The seam near each proposal, where the tiles overlap at all and no rival is as good."""
        tries = [
            (proposal._replace(matrix=matrix), tiles)
            for proposal, tiles in jobs
            for matrix in (proposal.matrix, *proposal.rivals)
        ]
        stated = {proposal[:2]: proposal.stated for proposal, _ in jobs}
        by_pair = groupby(self._measure(tries), key=lambda seam: seam[:2])
        return [seam for pair, own in by_pair if (seam := _among_rivals(list(own), stated[pair]))]

    def _measure(self, jobs: Sequence[tuple[Proposal, tuple[Image, Image]]]) -> list[Seam]:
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
            quality.heights.tolist(),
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


def _among_rivals(seams: list[Seam], stated: Floats | None) -> Seam | None:
    """The best of two tiles' seams. Among equals it is the nearest to the stage's, or else none."""
    best = max(seams, key=lambda seam: (seam.z_score > SURE, seam.correlation))
    shifts = np.array([seam.matrix[:2] @ [*best.centre, 1] - best.centre for seam in (best, *seams)])
    equal = match_equally(np.array([seam.correlation for seam in seams]), best.correlation)
    equal &= np.array([seam.z_score > SURE for seam in seams])
    if not (equal & (np.linalg.norm(shifts[1:] - shifts[0], axis=1) > _SAME_SEAM)).any():
        return best
    if stated is None:
        return None
    return seams[np.where(equal, np.linalg.norm(shifts[1:] - stated, axis=1), np.inf).argmin()]
