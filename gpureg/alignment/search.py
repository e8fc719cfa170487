"""The global search: passes of proposing, optimizing and verifying, until each pair has a clear winner."""

import numpy as np

from gpureg.alignment.candidates import Candidates
from gpureg.alignment.effort import BUDGET, Maps, about_slabs, affordable_resolutions, are_slabs, too_coarse
from gpureg.alignment.hypotheses import Finalists, Hypotheses, same_answer_radii, weigh
from gpureg.alignment.levels import MetricFeatures
from gpureg.alignment.limits import NO_LIMITS
from gpureg.alignment.objective import Improved, LevelObjective
from gpureg.alignment.pairs import PairSet, magnification
from gpureg.alignment.passes import SearchPass, linear_maps, search_passes
from gpureg.alignment.proposals import propose_by_centres, propose_by_correlation
from gpureg.alignment.trace import Trace
from gpureg.arrays import Floats, join_rows
from gpureg.backends.protocol import LEAST_OVERLAP
from gpureg.metrics.information import MutualInformation
from gpureg.optimizers.local import CoordinateAscent

_PEAKS = 2  # for each rotation; the second is what shows a periodic pattern to be ambiguous
_BASIN = 3.0  # pixels of a level: proposals nearer to each other would end on one peak
_SAME_PEAK = 2.5  # pixels of a level
_COARSE_SAMPLES = {2: 24, 3: 40}  # for each pixel of the level's side
_FINE_SAMPLES = {2: 40, 3: 80}
_MOST_FINALISTS = 7
_NEAR_BAND = 0.3  # log scale within which a band's level can verify a match
_INTENSITIES = MetricFeatures(MutualInformation(bins=16))
_CROSS_CHECK_PIXELS = {2: 64, 3: 24}
_CROSS_CHECK_SAMPLES = 4000


def search(pairs: PairSet, trace: Trace, most_passes: int | None = None) -> Hypotheses:
    """Run passes on the pairs that are still undecided. Those that stay so get a cross-check."""
    hypotheses, passes = Hypotheses(pairs), search_passes(pairs.ndim, pairs.model, pairs.limits)[:most_passes]
    rows = np.arange(len(pairs))
    for index, search_pass in enumerate(passes):
        own = rows[are_slabs(pairs.take(rows))] if search_pass.slab_maps else rows
        if len(own) == 0:
            continue
        undecided = pairs.take(own)
        scales = undecided.rows.start_scales * search_pass.scale
        trace.progress(f"Searching by {search_pass.name}", 0.8 * index / len(passes))
        found = coarse_search(undecided, search_pass, scales, trace)
        leaders = hypotheses.leaders(own)
        if leaders.scores.size:
            ratios = magnification(leaders.matrices, undecided.rows.centres[:, None]) / scales[:, None]
            near = leaders.valid & (np.abs(np.log(ratios)) < _NEAR_BAND)
            found = join_rows([found, Candidates.unscored(leaders.matrices, near)], axis=1)
        trace.progress(f"Verifying by {search_pass.name}", 0.8 * (index + 0.6) / len(passes))
        finalists = _verify(undecided, search_pass, scales, found, trace)
        rows = np.setdiff1d(
            rows, own[hypotheses.add(search_pass.name, own, finalists, search_pass.least_ratio)]
        )
        if len(rows) == 0:
            return hypotheses
    if len(rows := rows[hypotheses.leaders(rows).valid.any(axis=1)]):
        chosen = hypotheses.verdicts().matrices[rows]
        hypotheses.cross_check(rows, _intensity_objective(pairs.take(rows), chosen), chosen)
    return hypotheses


def coarse_search(
    pairs: PairSet, search_pass: SearchPass, scales: Floats, trace: Trace, maps: Maps | None = None,
    budget: float | None = None,
) -> Candidates:  # fmt: skip
    """A pass's finalists, among these maps or else its own.

    A pair that would cost more than the budget is searched on a coarser level. If that is not enough, it is
    searched with no quarter turns, and then with no turns at all.
    """
    maps = maps or linear_maps(search_pass, pairs.ndim, pairs.model, pairs.limits)
    resolutions, identity = pairs.resolutions(search_pass.coarse_pixels, scales), np.eye(pairs.ndim)[None]
    tried = about_slabs(pairs, maps) if search_pass.slab_maps else maps
    if search_pass.by_centres or len(maps.changes) == 0:
        return _coarse_search(pairs, search_pass, scales, trace, tried, resolutions)
    least = affordable_resolutions(pairs, scales, tried, search_pass.padding, budget or BUDGET[pairs.ndim])
    costly = too_coarse(pairs, scales, least)
    if not costly.any() or len(maps.changes) * len(maps.turns) == 1:
        resolutions = np.maximum(resolutions, np.where(costly, 0, least))
        return _coarse_search(pairs, search_pass, scales, trace, tried, resolutions)
    fewer = Maps(maps.changes if len(maps.turns) > 1 else identity, identity)
    shape = len(pairs), search_pass.finalists + 1
    found = Candidates.unscored(pairs.rows.starts[:, None].repeat(shape[1], axis=1), False)
    for rows, own in ((np.flatnonzero(costly), fewer), (np.flatnonzero(~costly), maps)):
        if len(rows):
            part = coarse_search(pairs.take(rows), search_pass, scales[rows], trace, own, budget)
            width = part.scores.shape[1]
            found.matrices[rows, :width], found.scores[rows, :width] = part
    return found


def _coarse_search(
    pairs: PairSet, search_pass: SearchPass, scales: Floats, trace: Trace, maps: Maps, resolutions: Floats
) -> Candidates:
    objective = coarse_objective(pairs, search_pass, scales, resolutions)
    level, (changes, turns) = objective.level, maps
    starts = Candidates.unscored(pairs.rows.starts[:, None], search_pass.band == 0)
    pixels = level.resolutions * scales
    if changes.size:
        if search_pass.by_centres:
            proposals = propose_by_centres(objective, changes, turns)
        else:
            proposals = propose_by_correlation(
                pairs, level, LEAST_OVERLAP * objective.pixels,
                changes=changes, turns=turns, padding=search_pass.padding, peaks=_PEAKS,
            )  # fmt: skip
        proposals = proposals if pairs.limits == NO_LIMITS else proposals.within_limits(pairs)
        best = proposals.distinct(pairs, search_pass.candidates * (1 + pairs.model.scales), _BASIN * pixels)
        starts = join_rows([starts, best], axis=1)
    found, history, _ = _optimize(objective, starts, search_pass.coarse_steps)
    trace.record(pairs, f"Searching by {search_pass.name}", history)
    # Where a user's start leads is always verified, so that it can win a tie.
    guided = Candidates.unscored(found.matrices[:, :1], pairs.rows.guided[:, None] & starts.valid[:, :1])
    return join_rows([found.distinct(pairs, search_pass.finalists, _SAME_PEAK * pixels), guided], axis=1)


def coarse_objective(
    pairs: PairSet, search_pass: SearchPass, scales: Floats, resolutions: Floats
) -> LevelObjective:
    """What a pass proposes its candidates on."""
    level = search_pass.coarse.level(pairs, resolutions, scales)
    return LevelObjective(pairs, level, search_pass.coarse_pixels * _COARSE_SAMPLES[pairs.ndim])


def fine_objective(pairs: PairSet, search_pass: SearchPass, scales: Floats) -> LevelObjective:
    """What a pass verifies its finalists on."""
    level = search_pass.fine.level(pairs, pairs.resolutions(search_pass.fine_pixels, scales), scales)
    return LevelObjective(pairs, level, search_pass.fine_pixels * _FINE_SAMPLES[pairs.ndim])


def _verify(
    pairs: PairSet, search_pass: SearchPass, scales: Floats, starts: Candidates, trace: Trace
) -> Finalists:
    objective = fine_objective(pairs, search_pass, scales)
    found, history, _ = _optimize(objective, starts, search_pass.fine_steps)
    trace.record(pairs, f"Verifying by {search_pass.name}", history)
    apart = np.maximum(same_answer_radii(pairs, scales), _SAME_PEAK * objective.level.resolutions * scales)
    return weigh(objective, found.distinct(pairs, _MOST_FINALISTS, apart))


def _optimize(objective: LevelObjective, starts: Candidates, steps: int) -> Improved:
    more = objective.pairs.model.size(objective.pairs.ndim) // 3
    return objective.ascend(starts, CoordinateAscent(radius=_BASIN / 3, steps=steps + more), weighted=True)


def _intensity_objective(pairs: PairSet, matrices: Floats) -> LevelObjective:
    """Mutual information on a coarse level, as a check that is independent of the edge metric."""
    scales = pairs.scales(matrices)
    level = _INTENSITIES.level(pairs, pairs.resolutions(_CROSS_CHECK_PIXELS[pairs.ndim], scales), scales)
    return LevelObjective(pairs, level, _CROSS_CHECK_SAMPLES)
