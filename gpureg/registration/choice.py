"""From the search's contest to one answer, heeding the user's start, metric and optimizer."""

import numpy as np

from gpureg.arrays import Floats
from gpureg.optimizers.local import ParabolicClimb
from gpureg.recipe import Recipe
from gpureg.registration.scene import Scene
from gpureg.registration.stage import Stage
from gpureg.registration.verdict import CLEAR_MARGIN, Contest, Verdict
from gpureg.registration.views import Guide, Plain

_PIXELS = {2: 100, 3: 32}
_SAMPLES = 4000
_REACH = 3.0  # pixels
_EVALUATIONS = 150  # a parameter


def choose_answer(scene: Scene, contest: Contest, recipe: Recipe) -> Verdict:
    """A named metric ranks the finalists, and a named optimizer climbs from them."""
    verdict, (metric, optimizer, surrogate, sampling) = contest.verdict(), recipe
    if not contest.looks:
        return verdict
    if scene.hinted and not verdict.reliable:
        return verdict._replace(matrix=_nearest_the_start(scene, contest))
    if metric is None and optimizer is None:
        return verdict
    finalists = np.concatenate(
        [verdict.matrix[None], *(matches.matrices for matches in contest.looks.values())]
    )
    view = (Plain(metric) if metric else Guide()).view(
        scene, _PIXELS[scene.ndim], float(scene.scale_of(verdict.matrix))
    )
    budget = _EVALUATIONS * scene.model.size(scene.ndim)
    ranked = Stage(scene, view, _SAMPLES, sampling=sampling).climb(
        finalists if metric else finalists[:1],
        optimizer or ParabolicClimb(),
        _REACH,
        budget,
        surrogate=surrogate,
    )
    if not np.isfinite(ranked.scores.max()):
        return verdict
    best = ranked.matrices[ranked.scores.argmax()]
    return heed(contest, verdict, best)


def heed(contest: Contest, verdict: Verdict, matrix: Floats) -> Verdict:
    """The verdict on a matrix that later steps made of the one that was judged."""
    if not verdict.reliable or contest.same(matrix[None], verdict.matrix)[0]:
        return verdict._replace(matrix=matrix)
    return Verdict(
        matrix,
        False,
        verdict.margin,
        "the metric or optimizer led away from where the images' edges match best",
    )


def _nearest_the_start(scene: Scene, contest: Contest) -> Floats:
    """Of matches that the images cannot tell apart, the one that the user pointed at."""
    looks = contest.looks.values()
    tied = np.concatenate([m.matrices[CLEAR_MARGIN * m.evidence >= m.evidence.max()] for m in looks])
    return np.asarray(
        tied[np.linalg.norm(scene.landmarks(tied) - scene.landmarks(scene.start[None]), axis=1).argmin()]
    )
