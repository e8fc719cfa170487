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
_FEATURES = BandPass(radius=8)
_REFINEMENT = Refinement(samples=(6000, 70_000), stencil=0.7, tolerances=(0.15, 0.15))
_ON_THE_COARSEST = replace(_REFINEMENT, assess=partial(assess_peaks, even_contrast=False))


class Track(NamedTuple):
    """From a reference's pixels to a frame's, and how well they match on the coarsest level."""

    matrix: Floats
    correlation: float
    z_score: float


@dataclass(frozen=True)
class Tracker:
    """One FFT finds each shift, and Newton's method on the correlation does the rest."""

    channel: MatchedChannel
    model: Model

    def track(
        self, references: Sequence[DeviceArray], frames: Sequence[DeviceArray], near: Floats
    ) -> list[Track]:
        """Each frame against its own reference. Only the turn and the scale are taken from `near`."""
        backend = self.channel.backend
        edges = np.linspace(0, len(frames), min(backend.lanes, len(frames)) + 1).astype(int)
        parts = [(references[start:stop], frames[start:stop]) for start, stop in pairwise(edges)]
        return list(chain(*backend.map(lambda part: self._track(*part, near), parts)))

    def _track(
        self, references: Sequence[DeviceArray], frames: Sequence[DeviceArray], near: Floats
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
        level = _level(pairs, None, schedule[:, 0])
        overlaps = LEAST_OVERLAP * level.fixed.images.pixels
        starts = propose_by_correlation(
            pairs, level._replace(scales=pairs.rows.start_scales), overlaps, rectangular=True
        ).best
        first = (
            _ON_THE_COARSEST
            if coarsest == 1
            else replace(_ON_THE_COARSEST, samples=_REFINEMENT.samples[:1] * 2)
        )
        matrices, _, quality = refine(pairs, starts, schedule[:, :1], _level, first)
        if coarsest > 1:
            matrices = refine(pairs, matrices, schedule[:, 1:], _level, _REFINEMENT).matrices
        return list(map(Track, matrices, quality.correlations.tolist(), quality.z_scores.tolist()))


def _level(pairs: PairSet, _matrices: object, resolutions: Floats, _index: int = 0) -> FeatureLevel:
    """Without the border, where the local mean depends on where a frame happens to end."""
    return MetricFeatures(_FEATURES, border=_FEATURES.radius).level(pairs, resolutions, np.ones(len(pairs)))
