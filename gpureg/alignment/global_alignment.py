"""Aligning whole images from any sensors with no start: every part of the core in turn."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpureg.alignment.blocks import match_blocks
from gpureg.alignment.candidates import Candidates
from gpureg.alignment.fit import check_fit
from gpureg.alignment.hypotheses import Hypotheses
from gpureg.alignment.levels import FeatureLevel, MetricFeatures, PooledStructureTensor
from gpureg.alignment.mirror import check_mirror
from gpureg.alignment.objective import LevelObjective
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.patches import patch_level
from gpureg.alignment.pyramids import pyramid_schedule
from gpureg.alignment.refinement import Refined, Refinement, refine
from gpureg.alignment.search import search
from gpureg.alignment.selection import TIE, adopt, select_answers
from gpureg.alignment.trace import Trace
from gpureg.alignment.verdict import LocalFit, Verdicts, judge_locally, local_fit
from gpureg.arrays import Floats, Integers
from gpureg.metrics.cosine import Orientation
from gpureg.metrics.protocol import Metric
from gpureg.recipe import Recipe

_SURROUND = {2: 1.5, 3: 2.0}  # pixels; narrower than the search's, which sharpens the peak
_LEVEL_RATIO = 4.5  # at most, between levels: each level's answer is good to well under a fifth of its pixel
_AGREEING = 0.6  # pixels between a named method's answer and the edges', which are one answer
_ALIGNED = 0.75  # of the edges' best correlation: an answer that keeps this much aligns them too
_PATCH_SLACK = 2.0  # pixels: two answers this far apart can be scored on the same patches
_IN_A_PLANE = Refinement(
    samples=(8000, 32_000), stencil=0.5, tolerances=(0.8, 0.3), margin=2, least_z_score=5
)
# Volumes that correlate less show different tissues. A few patches, which hold a sliver of a
# volume, would follow those local differences and do worse than the whole at a coarser level.
_REFINEMENTS = {2: _IN_A_PLANE, 3: replace(_IN_A_PLANE, samples=(6000, 12_000), least_correlation=0.75)}


class Alignments(NamedTuple):
    """Each pair's answer, the finalists that it was chosen from, and how it holds block by block."""

    verdicts: Verdicts
    hypotheses: Hypotheses
    local: LocalFit


def align_globally(pairs: PairSet, recipe: Recipe, trace: Trace, *, quick: bool = False) -> Alignments:
    """Search, select, refine, and check the answer against its mirror image, a freer model and its blocks.

    A `quick` search runs only its first pass, and tries no mirror image.
    """
    hypotheses = search(pairs, trace, 1 if quick else None)
    verdicts = select_answers(pairs, hypotheses, recipe)
    scales = pairs.scales(verdicts.matrices)
    if len(rows := np.flatnonzero(verdicts.ratios > 0)):
        pyramid = _Pyramid(pairs.take(rows), verdicts.matrices[rows], recipe.metric)
        adopt(pairs, verdicts, rows, pyramid.refine(recipe, trace).matrices, recipe)
        if any(recipe) and len(rows := np.flatnonzero(verdicts.reliable)):
            _reconcile(pairs.take(rows), hypotheses.verdicts().matrices[rows], recipe, verdicts, rows)
        check_fit(pairs, verdicts)
    level = whole_level(pairs, scales)
    local = local_fit(match_blocks(pairs, level, verdicts.matrices), pairs.sides(scales), level.resolutions)
    judge_locally(verdicts, local, pairs.sides(scales), pairs.model.name)
    if not quick:
        check_mirror(pairs, verdicts, local.support)
    return Alignments(verdicts, hypotheses, local)


def whole_level(pairs: PairSet, scales: Floats) -> FeatureLevel:
    """The edges that refinement begins on, and that blocks are matched on."""
    return _edges(pairs.ndim).level(pairs, _whole_resolutions(pairs, scales), scales)


def _edges(ndim: int) -> PooledStructureTensor:
    return PooledStructureTensor(surround=_SURROUND[ndim])


def _whole_resolutions(pairs: PairSet, scales: Floats) -> Floats:
    """Of the finest level on which the whole images are compared."""
    pixels = 200 if pairs.ndim == 2 else (pairs.sides(scales) / pairs.finest(scales) // 5).clip(40, 96)
    return pairs.resolutions(pixels, scales)


class _Pyramid:
    """The levels that refine some matrices: the whole images first, and then patches."""

    def __init__(self, pairs: PairSet, matrices: Floats, metric: Metric | None) -> None:
        self._pairs, self._matrices, scales = pairs, matrices, pairs.scales(matrices)
        self.finest, surround = pairs.finest(scales), _SURROUND[pairs.ndim]
        self._schedule = pyramid_schedule(_whole_resolutions(pairs, scales), self.finest, _LEVEL_RATIO)
        self._whole = MetricFeatures(metric) if metric else _edges(pairs.ndim)
        self._metric = metric or Orientation(surround=surround)

    def refine(self, recipe: Recipe, trace: Trace) -> Refined:
        settings = _REFINEMENTS[self._pairs.ndim]
        return refine(self._pairs, self._matrices, self._schedule, self.level, settings, recipe, trace)

    def scores(self, matrices: Floats, resolutions: Floats) -> Floats:
        """The (k, pairs) scores of (pairs, k) matrices, on patches where the first of each puts them."""
        level = self.level(self._pairs, matrices[:, 0], resolutions, 1)
        objective = LevelObjective(self._pairs, level, _REFINEMENTS[self._pairs.ndim].samples[1])
        return objective.measure(Candidates.unscored(matrices), weighted=True).values.T

    def level(self, pairs: PairSet, matrices: Floats, resolutions: Floats, index: int) -> FeatureLevel:
        if index == 0:
            return self._whole.level(pairs, resolutions, pairs.scales(matrices))
        overview = self._schedule[self._pairs.rows.ids.searchsorted(pairs.rows.ids), 0]
        return patch_level(pairs, self._metric, matrices, resolutions, overview)


def _reconcile(pairs: PairSet, verified: Floats, recipe: Recipe, verdicts: Verdicts, rows: Integers) -> None:
    """Hold the reliable answers of a method that the user names against those of the edges.

    The verdict was reached on the edges, and vouches only for answers that align them. Where the named
    one clearly does not, the named metric scores both. If it can hardly tell them apart, as on the
    plateau of regional mutual information, the edges break the tie. Otherwise it stands, and is doubted.
    """
    edges = _Pyramid(pairs, verified, None)
    (matrices, resolutions, _), named = edges.refine(Recipe(), Trace()), verdicts.matrices[rows]
    distances = pairs.distances(named[:, None], matrices)[:, 0] / pairs.scales(matrices)
    both, pixels = np.stack([matrices, named], axis=1), distances / edges.finest
    resolutions = np.maximum(resolutions, distances / _PATCH_SLACK)
    best, kept = edges.scores(both, resolutions)
    if not (apart := (pixels > _AGREEING) & (kept < _ALIGNED * best)).any():
        return
    rows, both, pixels = rows[apart], both[apart], pixels[apart]
    ours, theirs = _Pyramid(pairs.take(apart), both[:, 0], recipe.metric).scores(both, resolutions[apart])
    tied = ours >= theirs - TIE * np.abs(theirs)
    verdicts.matrices[rows[tied]] = both[tied, 0]
    for row, tie, apart_by in zip(rows, tied, pixels, strict=True):
        where = f"{apart_by:.1f} px from where the images' edges match best"
        if tie:
            verdicts.reasons[row] += (
                f"; the named method ended {where} but scores that as well, so it is taken"
            )
        else:
            verdicts.doubt(row, f"the metric or optimizer led away, to {where}")
