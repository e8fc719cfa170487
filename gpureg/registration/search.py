"""The default global search: rounds of proposing, climbing and judging, until one is clear."""

import numpy as np

from gpureg.arrays import Floats
from gpureg.metrics.information import MutualInformation
from gpureg.optimizers.local import ParabolicClimb
from gpureg.registration.proposals import propose_by_centres, propose_by_correlation
from gpureg.registration.rivals import Rivals
from gpureg.registration.scene import Scene
from gpureg.registration.schedule import Round, rounds
from gpureg.registration.stage import Stage
from gpureg.registration.trace import Trace
from gpureg.registration.verdict import APART, Contest, Matches, weigh
from gpureg.registration.views import Plain

_CLIMB = ParabolicClimb()
_PADDING = (1 / 2, 1 / 3)  # at a half, only overlaps too small to count wrap; a hasty round risks more
_FINALISTS = 6
_REACH = 3.0  # pixels of the view that is climbed
_SAME_PEAK = 2.5  # pixels of that view
_SCOUT_SAMPLES = {2: 24, 3: 40}  # for each pixel of the view's side
_JUDGE_SAMPLES = {2: 40, 3: 80}
_BEYOND_DOUBT = 2.4  # over a hasty round's best rival: it may miss one, and a shared aperture reaches 2.2
_NEAR_BAND = 0.3  # log scale within which a band's view can judge a match
_WITNESS = Plain(MutualInformation(bins=16))
_WITNESS_PIXELS = {2: 64, 3: 24}
_WITNESS_SAMPLES = 4000


def search(scene: Scene, trace: Trace) -> Contest:
    """Play rounds until a match is clearly the best. If none is, hear mutual information too."""
    contest, schedule = Contest(scene), rounds(scene)
    for index, round_ in enumerate(schedule):
        trace.begin(f"Searching by {round_.name}", 0.8 * index / len(schedule))
        leaders = contest.leaders()
        known = leaders[np.abs(np.log(scene.scale_of(leaders) / round_.scale(scene))) < _NEAR_BAND]
        starts = np.concatenate([_scout(scene, round_, trace).matrices, known])
        if len(starts):
            trace.begin(f"Judging by {round_.name}", 0.8 * (index + 0.6) / len(schedule))
            if matches := _judge(scene, round_, starts, trace):
                contest.add(round_.name, matches)
        if contest.is_decided(_BEYOND_DOUBT if round_.hasty else 0):
            return contest
        if round_.hasty:
            contest = Contest(scene)
    if contest.looks:
        leader = contest.verdict().matrix
        contest.hear(_witness(scene, float(scene.scale_of(leader))), leader)
    return contest


def _scout(scene: Scene, round_: Round, trace: Trace) -> Rivals:
    changes, turns = round_.linear_maps(scene)
    view = round_.scout.view(scene, round_.pixels, round_.scale(scene))
    stage = Stage(scene, view, round_.pixels * _SCOUT_SAMPLES[scene.ndim])
    starts = np.array([scene.start] if round_.band == 0 else np.empty((0, *scene.start.shape)))
    if len(changes):
        if round_.by_centres:
            proposals = propose_by_centres(stage, view, changes, turns)
        else:
            proposals = propose_by_correlation(stage, view, changes, turns, _PADDING[round_.hasty])
        proposals = proposals.take(np.flatnonzero(scene.allows(proposals.matrices)))
        best = proposals.distinct(scene, round_.rivals * (1 + scene.model.scales), _REACH * stage.pixel)
        starts = np.concatenate([starts, best.matrices])
    climbed = _climb(stage, starts, trace, extra=-round_.hasty)
    best = climbed.distinct(scene, _FINALISTS - 2 * round_.hasty, _SAME_PEAK * stage.pixel)
    return Rivals.join([best, climbed.take(slice(1))]) if scene.hinted and round_.band == 0 else best


def _judge(scene: Scene, round_: Round, starts: Floats, trace: Trace) -> Matches | None:
    scale = round_.scale(scene)
    view = round_.judge.view(scene, round_.judge_pixels, scale)
    stage = Stage(scene, view, round_.judge_pixels * _JUDGE_SAMPLES[scene.ndim])
    apart = max(APART * scene.side(scale) * scale, _SAME_PEAK * stage.pixel)
    finalists = _climb(stage, starts, trace, extra=-1 if round_.hasty else 1).distinct(
        scene, _FINALISTS + 1, apart
    )
    return weigh(stage, finalists.matrices) if len(finalists.matrices) else None


def _witness(scene: Scene, scale: float) -> Stage:
    """Intensities, on which no round has picked its finalists."""
    return Stage(scene, _WITNESS.view(scene, _WITNESS_PIXELS[scene.ndim], scale), _WITNESS_SAMPLES)


def _climb(stage: Stage, starts: Floats, trace: Trace, extra: int) -> Rivals:
    size = stage.scene.model.size(stage.scene.ndim)
    budget = _CLIMB.evaluations(size, 2 + size // 3 + extra)
    return stage.climb(starts, _CLIMB, _REACH, budget, watch=trace.record)
