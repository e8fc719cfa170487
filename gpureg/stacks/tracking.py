"""Tracking frames: each frame and its reference are a pair for the alignment core."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from gpureg.alignment.levels import FeatureLevel, MetricFeatures
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.proposals import propose_by_correlation
from gpureg.alignment.pyramids import pyramid_schedule
from gpureg.alignment.refinement import Refinement, refine
from gpureg.alignment.significance import assess_peaks
from gpureg.arrays import DeviceArray, Floats
from gpureg.backends.protocol import LEAST_OVERLAP
from gpureg.geometry.models import Model
from gpureg.metrics.cosine import BandPass
from gpureg.stitching.matching import MatchedChannel

_COARSEST = 96  # pixels a side
_LEVEL_RATIO = 2.5  # at most, between levels
_FEATURES = {masked: BandPass(radius=8, trim=masked) for masked in (False, True)}
_FINE = Refinement(
    samples=(6000, 70_000),
    stencil=0.7,
    tolerances=(0.15, 0.15),
    assess=partial(assess_peaks, even_contrast=False),
)
_COARSE = replace(_FINE, samples=(6000, 6000))
_RIVAL = 0.7  # of the highest peak


class Track(NamedTuple):
    """From a reference's pixels to a frame's, and how well they match.

    Attributes:
        matrix: The transform.
        correlation: On the coarsest level.
        z_score: Likewise.
        detail: The correlation on the finest, where a pattern's flaws show.
        is_periodic: Whether another shift is nearly as good.
    """

    matrix: Floats
    correlation: float
    z_score: float
    detail: float
    is_periodic: bool


@dataclass(frozen=True)
class Tracker:
    """One FFT finds each shift, and Newton's method on the correlation does the rest."""

    channel: MatchedChannel
    model: Model

    def track(
        self,
        references: Sequence[DeviceArray],
        frames: Sequence[DeviceArray],
        near: Floats,
        *,
        shift: bool = True,
    ) -> list[Track]:
        """Each frame against its own reference, from `near`. With `shift`, every shift is tried."""
        backend = self.channel.backend
        edges = np.linspace(0, len(frames), min(backend.lanes, len(frames)) + 1).astype(int)
        parts = [(references[start:stop], frames[start:stop]) for start, stop in pairwise(edges)]
        return list(chain(*backend.map(lambda part: self._track(*part, near, shift), parts)))

    def _track(
        self, references: Sequence[DeviceArray], frames: Sequence[DeviceArray], near: Floats, shift: bool
    ) -> list[Track]:
        pictures, shape = {id(picture): picture for picture in (*references, *frames)}, frames[0].shape[:2]
        indices = {key: index for index, key in enumerate(pictures)}
        fixed, moving = (
            np.array([indices[id(picture)] for picture in side]) for side in (references, frames)
        )
        images = self.channel.pyramids([self.channel.grey(picture) for picture in pictures.values()])
        pairs = PairSet.of(images, fixed, moving, self.model, near)
        coarsest = max(min(round(np.sqrt(shape[0] * shape[1]) / _COARSEST), min(shape) // 16), 1)
        schedule = pyramid_schedule(
            np.full(len(frames), coarsest), np.ones(len(frames)), _LEVEL_RATIO
        ).round()
        level = self._level(pairs, None, schedule[:, 0])._replace(scales=pairs.rows.start_scales)
        overlaps = LEAST_OVERLAP * level.fixed.images.pixels
        peaks = propose_by_correlation(pairs, level, overlaps, rectangular=True, peaks=2)
        starts, periodic = (
            peaks.best if shift else pairs.rows.starts,
            peaks.scores[:, 1] > _RIVAL * peaks.scores[:, 0],
        )
        coarse = fine = refine(
            pairs, starts, schedule[:, :1], self._level, _FINE if coarsest == 1 else _COARSE
        )
        if coarsest > 1:
            fine = refine(pairs, coarse.matrices, schedule[:, 1:], self._level, _FINE)
        columns = coarse.quality.correlations, coarse.quality.z_scores, fine.quality.heights, periodic
        return list(map(Track, fine.matrices, *(own.tolist() for own in columns)))

    def _level(self, pairs: PairSet, _matrices: object, resolutions: Floats, _index: int = 0) -> FeatureLevel:
        """Without the border, where the local mean depends on where a frame happens to end."""
        features = _FEATURES[self.channel.mask is not None]
        return MetricFeatures(features, border=features.radius).level(pairs, resolutions, np.ones(len(pairs)))
