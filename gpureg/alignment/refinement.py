"""Refine: from a rough transform down a pyramid, for as long as finer levels pin it down better."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from gpureg.alignment.candidates import Candidates
from gpureg.alignment.levels import FeatureLevel
from gpureg.alignment.limits import NO_LIMITS
from gpureg.alignment.objective import Improved, LevelObjective
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.significance import PeakQuality, standard_errors, z_scores
from gpureg.alignment.trace import Trace
from gpureg.arrays import Flags, Floats, put_rows, take_rows
from gpureg.optimizers.local import Newton
from gpureg.recipe import Recipe

_FAINT = 0.25  # a correlation; below it, noise moves the peak by more than a fine step

Levels: TypeAlias = Callable[[PairSet, Floats, Floats, int], FeatureLevel]
"""From some pairs, their matrices so far, their resolutions and the level's index, to their features."""


@dataclass(frozen=True, kw_only=True)
class Refinement:
    """How one kind of pair is refined. Lengths are in pixels of each level.

    Attributes:
        samples: A pair's points on the coarser levels, and on its finest.
        stencil: The radius of Newton's finite differences.
        tolerances: The step, in stencil radii, that ends the work on a coarser level and on the finest.
        margin: What is left out along the fixed image's border, beyond which the other may be padded.
        least_correlation: A pair that correlates less on one level goes no finer.
        least_z_score: Nor does one whose peak is weaker than this, and that level's answer is dropped: on
            noise, Newton's method wanders wherever rounding sends it.
        search_radius: For an optimizer that the user names.
        evaluations: For each parameter and level, likewise.
        crowded: The pairs always come in numbers, so that any such optimizer fills its launches.
        assess: What judges each level's peaks, if anything does.
    """

    samples: tuple[int, int]
    stencil: float
    tolerances: tuple[float, float]
    margin: float = 0.0
    least_correlation: float = 0.0
    least_z_score: float = -np.inf
    search_radius: float = 2.0
    evaluations: int = 500
    crowded: bool = False
    assess: Callable[[LevelObjective, Improved], PeakQuality] | None = None


class Refined(NamedTuple):
    """Where each pair ended.

    Attributes:
        matrices: Its answer.
        resolutions: Of the level that gave that answer, or of its first level.
        quality: That of its peak, with the best z-score of any level; zeros if nothing assessed it.
    """

    matrices: Floats
    resolutions: Floats
    quality: PeakQuality


def refine(
    pairs: PairSet, matrices: Floats, schedule: Floats, levels: Levels, settings: Refinement,
    recipe: Recipe = Recipe(), trace: Trace | None = None,  # noqa: B008
) -> Refined:  # fmt: skip
    """Maximize on each of the (pairs, levels) resolutions in turn; NaN skips a level.

    A level's answer stands if its standard error is less than the level's before. A metric that the
    user names has no such measure, and goes through every level.
    """
    count, size, trace = len(pairs), pairs.model.size(pairs.ndim), trace or Trace()
    quality = PeakQuality(
        np.zeros(count),
        np.zeros(count),
        pairs.rows.centres.copy(),
        np.zeros((count, size, size)),
        np.zeros(count),
    )
    matrices, finest, settled = matrices.copy(), np.fmin.reduce(schedule, axis=1), schedule[:, 0].copy()
    going, faint, errors = np.ones(count, bool), np.zeros(count, bool), np.full(count, np.inf)
    for index, resolutions in enumerate(schedule.T):
        if len(rows := np.flatnonzero(going & ~np.isnan(resolutions))) == 0:
            continue
        trace.progress("Refining", 0.8 + 0.2 * index / schedule.shape[1])
        own, last = pairs.take(rows), resolutions[rows] == finest[rows]
        level = levels(own, matrices[rows], resolutions[rows], index)
        margins = np.minimum(
            settings.margin, level.fixed.grids.sizes[level.parts.cumsum() - 1, :2].min(axis=1) // 10
        )
        objective = LevelObjective(
            own, level, np.where(last, *settings.samples[::-1]), margins, recipe.sampling
        )
        found = _maximize(objective, matrices[rows], settings, recipe, last & ~faint[rows])
        trace.record(own, f"Refining on level {index + 1}", found.history)
        scores = found.candidates.scores[:, 0]
        better = scores > -np.inf
        if recipe.metric is None:
            level_errors = standard_errors(scores, found.runs.samples, level.resolutions)
            significant = z_scores(scores, found.runs.samples, 0.99) >= settings.least_z_score
            better = significant & (level_errors < errors[rows])
            unstarted = significant & np.isinf(errors[rows]) & ~better  # a finer level may yet show a peak
            going[rows] = (better & (scores >= settings.least_correlation)) | unstarted
            errors[rows[better]], faint[rows] = level_errors[better], scores < _FAINT
        matrices[rows[better]] = found.candidates.matrices[better, 0]
        settled[rows[better]] = level.resolutions[better]
        if settings.assess:
            peaks = settings.assess(objective, found)
            best = np.maximum(peaks.z_scores, quality.z_scores[rows])
            put_rows(quality, rows[better], take_rows(peaks._replace(z_scores=best), better))
    return Refined(matrices, settled, quality)


def _maximize(
    objective: LevelObjective, matrices: Floats, settings: Refinement, recipe: Recipe, finely: Flags
) -> Improved:
    pairs, starts = objective.pairs, Candidates.unscored(matrices[:, None])
    if recipe.optimizer is not None:
        budget = settings.evaluations * pairs.model.size(pairs.ndim)
        return objective.optimize(
            starts,
            recipe.optimizer,
            settings.search_radius,
            budget,
            surrogate=recipe.surrogate,
            crowded=settings.crowded,
        )
    tolerances = np.where(finely, *settings.tolerances[::-1])
    found = objective.ascend(starts, Newton(radius=settings.stencil), tolerance=tolerances)
    # The last step is not scored, and may cross a limit.
    return (
        found
        if pairs.limits == NO_LIMITS
        else found._replace(candidates=found.candidates.within_limits(pairs))
    )
