"""Aligning whole images from any sensors with no start: every part of the core in turn."""

from typing import NamedTuple

import numpy as np

from gpureg.alignment.fit import check_fit
from gpureg.alignment.levels import FeatureLevel, MetricFeatures, PooledStructureTensor
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.patches import patch_level
from gpureg.alignment.pyramids import pyramid_schedule
from gpureg.alignment.refinement import Refinement, refine
from gpureg.alignment.search import search
from gpureg.alignment.selection import adopt, select_answers
from gpureg.alignment.trace import Trace
from gpureg.alignment.verdict import Hypotheses, Verdicts
from gpureg.arrays import Floats
from gpureg.metrics.cosine import Orientation
from gpureg.recipe import Recipe

_SURROUND = {2: 1.5, 3: 2.0}  # pixels; narrower than the search's, which sharpens the peak
_LEVEL_RATIO = 4.5  # at most, between levels: each level's answer is good to well under a fifth of its pixel
_REFINEMENTS = {
    2: Refinement(samples=(8000, 32_000), stencil=0.5, tolerances=(0.8, 0.3), margin=2),
    # Volumes that correlate less show different tissues. A few patches, which hold a sliver of a
    # volume, would follow those local differences and do worse than the whole at a coarser level.
    3: Refinement(
        samples=(6000, 12_000), stencil=0.5, tolerances=(0.8, 0.3), margin=2, least_correlation=0.75
    ),
}


class Alignments(NamedTuple):
    """Each pair's answer, and the finalists that it was chosen from."""

    verdicts: Verdicts
    hypotheses: Hypotheses


def align_globally(pairs: PairSet, recipe: Recipe, trace: Trace) -> Alignments:
    """Search, select, refine, and check the fit."""
    hypotheses = search(pairs, trace)
    verdicts = select_answers(pairs, hypotheses, recipe)
    if len(rows := np.flatnonzero(verdicts.ratios > 0)):
        refined = _refine(pairs.take(rows), verdicts.matrices[rows], recipe, trace)
        adopt(pairs, verdicts, rows, refined)
        check_fit(pairs, verdicts)
    return Alignments(verdicts, hypotheses)


def _refine(pairs: PairSet, matrices: Floats, recipe: Recipe, trace: Trace) -> Floats:
    """On the whole images first, and then on patches."""
    scales, surround = pairs.scales(matrices), _SURROUND[pairs.ndim]
    finest = pairs.finest(scales)
    pixels = 200 if pairs.ndim == 2 else (pairs.sides(scales) / finest // 5).clip(40, 96)
    schedule = pyramid_schedule(pairs.resolutions(pixels, scales), finest, _LEVEL_RATIO)
    whole = MetricFeatures(recipe.metric) if recipe.metric else PooledStructureTensor(surround=surround)
    metric, ids = recipe.metric or Orientation(surround=surround), pairs.rows.ids

    def levels(pairs: PairSet, matrices: Floats, resolutions: Floats, index: int) -> FeatureLevel:
        if index == 0:
            return whole.level(pairs, resolutions, pairs.scales(matrices))
        return patch_level(pairs, metric, matrices, resolutions, schedule[ids.searchsorted(pairs.rows.ids), 0])

    return refine(pairs, matrices, schedule, levels, _REFINEMENTS[pairs.ndim], recipe, trace).matrices
