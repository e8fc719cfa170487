"""From the search's finalists to one answer a pair, heeding the user's start, metric and optimizer."""

import numpy as np

from gpureg.alignment.candidates import Candidates
from gpureg.alignment.hypotheses import Hypotheses, are_same
from gpureg.alignment.levels import MetricFeatures, PooledStructureTensor
from gpureg.alignment.objective import LevelObjective
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.verdict import Verdicts
from gpureg.arrays import Floats, Integers, join_rows
from gpureg.optimizers.local import CoordinateAscent
from gpureg.recipe import Recipe

_PIXELS = {2: 100, 3: 32}
_SAMPLES = 4000
_SEARCH_RADIUS = 3.0  # pixels
_EVALUATIONS = 150  # a parameter
_ASCENT = CoordinateAscent(radius=1.0, steps=6)
TIE = 0.1  # of a named metric's score: within this it has no preference, and the edges' choice stands


def select_answers(pairs: PairSet, hypotheses: Hypotheses, recipe: Recipe) -> Verdicts:
    """A user's start wins a tie. Else a named metric ranks the finalists and a named optimizer moves them."""
    verdicts = hypotheses.verdicts()
    found = verdicts.ratios > 0
    tied = found & pairs.rows.guided & ~verdicts.reliable
    if len(rows := np.flatnonzero(tied)):
        ties = hypotheses.ties(rows)
        distances = pairs.take(rows).distances(ties.matrices, pairs.rows.starts[rows])
        verdicts.matrices[rows] = Candidates(ties.matrices, ties.scores - distances).best
    if (recipe.metric or recipe.optimizer) and len(rows := np.flatnonzero(found & ~tied)):
        starts = Candidates.unscored(verdicts.matrices[rows, None])
        starts = join_rows([starts, hypotheses.matches(rows)], axis=1) if recipe.metric else starts
        ranked = _ranked(pairs.take(rows), starts, recipe)
        scored = ranked.valid.any(axis=1)
        favoured = verdicts.reliable[rows] & ranked.valid[:, 0]
        ranked.scores[favoured, 0] += TIE * np.abs(ranked.scores[favoured, 0])
        adopt(pairs, verdicts, rows[scored], ranked.best[scored], recipe)
    return verdicts


def adopt(pairs: PairSet, verdicts: Verdicts, rows: Integers, matrices: Floats, recipe: Recipe) -> None:
    """Take the matrices that later steps made for some pairs, and doubt any that a named method led away.

    The default refinement follows the search's own metric to finer levels, and its blocks judge it.
    """
    if len(rows) == 0 or not any(recipe):
        verdicts.matrices[rows] = matrices
        return
    strayed = (
        ~are_same(pairs.take(rows), matrices[:, None], verdicts.matrices[rows])[:, 0]
        & verdicts.reliable[rows]
    )
    verdicts.doubt(rows[strayed], "the metric or optimizer led away from where the images' edges match best")
    verdicts.matrices[rows] = matrices


def _ranked(pairs: PairSet, starts: Candidates, recipe: Recipe) -> Candidates:
    metric, optimizer, surrogate, sampling = recipe
    features, scales = (
        MetricFeatures(metric) if metric else PooledStructureTensor(),
        pairs.scales(starts.matrices[:, 0]),
    )
    level = features.level(pairs, pairs.resolutions(_PIXELS[pairs.ndim], scales), scales)
    objective = LevelObjective(pairs, level, _SAMPLES, sampling=sampling)
    if optimizer is None:
        return objective.ascend(starts, _ASCENT, weighted=True).candidates
    budget = _EVALUATIONS * pairs.model.size(pairs.ndim)
    return objective.optimize(
        starts, optimizer, _SEARCH_RADIUS, budget, weighted=True, surrogate=surrogate
    ).candidates
