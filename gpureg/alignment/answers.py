"""From pairs of grey images to their answers: the core's rows, in the terms that callers have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpureg.alignment.global_alignment import align_globally
from gpureg.alignment.hypotheses import Hypotheses
from gpureg.alignment.large_pyramids import LargePyramids
from gpureg.alignment.limits import NO_LIMITS, Limits
from gpureg.alignment.pairs import PairSet, magnification
from gpureg.alignment.regions import regions_of_interest
from gpureg.alignment.trace import Trace
from gpureg.arrays import Flags, Floats
from gpureg.backends.protocol import Backend
from gpureg.errors import InputError
from gpureg.geometry.grids import Grids
from gpureg.geometry.matrices import project
from gpureg.geometry.models import Model
from gpureg.imaging.matched import Matched
from gpureg.recipe import Recipe


class Options(NamedTuple):
    """What all the pairs of a job share.

    With `mirror`, an answer may be a reflection. A `quick` search runs only its first pass.
    """

    model: Model
    backend: Backend
    recipe: Recipe = Recipe()
    limits: Limits = NO_LIMITS
    mirror: bool = False
    quick: bool = False


class ImagePair(NamedTuple):
    """Two images in one world.

    Attributes:
        fixed: What is matched of the one.
        moving: Of the other.
        start: The answer is this matrix composed with a transform of the model.
        guided: Whether the start says where the answer is, so that ties go to the match nearest to it.
        seed: Of every random choice.
    """

    fixed: Matched
    moving: Matched
    start: Floats
    guided: bool = False
    seed: int = 0


class Answer(NamedTuple):
    """One pair's matrix from the fixed world to the moving one, and what is known of it.

    Attributes:
        matrix: The transform.
        reliable: The verdict.
        reason: Why.
        ratio: The peak ratio; zero if no placement overlaps.
        error: The root mean square misfit, in the fixed world.
        side: Of the smaller image, in that world.
        support: The share of the overlap's blocks that match where the answer puts them.
        likeness: Their mean correlation there.
        strays: How many match elsewhere.
        unexplained: The middles, in that world, of blocks that show as much as those but match nowhere.
        block: The side of a block.
        likes: (k, d+1, d+1) other placements that correlate well, as a lattice's periods do.
        rivals: For each pass of the search, the z-scores of its distinct matches, best first.
        notes: What the user should know of how it was found.
    """

    matrix: Floats
    reliable: bool
    reason: str
    ratio: float
    error: float
    side: float
    support: float
    likeness: float
    strays: int
    unexplained: Floats
    block: float
    likes: Floats
    rivals: dict[str, list[float]]
    notes: tuple[str, ...] = ()

    def doubted(self, reason: str) -> "Answer":
        """The same answer, not reliable."""
        return self._replace(reliable=False, reason=reason)

    def distance(self, matrix: Floats, pair: ImagePair) -> float:
        """The root mean square distance, in the fixed world, from where this puts the smaller image."""
        fixed, moving = pair.fixed.grid, pair.moving.grid
        points = (
            fixed.points(3)
            if fixed.volume <= moving.volume
            else project(np.linalg.inv(self.matrix), moving.points(3))
        )
        offsets = project(np.linalg.solve(self.matrix, matrix), points) - points
        return float(np.sqrt((offsets**2).sum(axis=1).mean()))


def first_answers(images: Sequence[ImagePair], options: Options, trace: Trace | None = None) -> list[Answer]:
    """Align pairs of one dimension in lock step, taking all of each image for scene."""
    pairs, swapped = pair_set(images, options)
    verdicts, hypotheses, local = align_globally(pairs, options.recipe, trace or Trace(), quick=options.quick)
    found = verdicts.matrices
    matrices = np.where(swapped[:, None, None], np.linalg.inv(found), found)
    scales = pairs.scales(found)
    lengths = np.where(swapped, scales, 1)  # from the sampled image's world to the fixed one's
    centres = np.where(swapped[:, None, None], project(found, local.centres), local.centres)
    likes = hypotheses.likes(found)
    others = np.where(swapped[:, None, None, None], np.linalg.inv(likes.matrices), likes.matrices)
    columns = (
        matrices / matrices[:, -1:, -1:],
        verdicts.reliable.tolist(),
        verdicts.reasons,
        verdicts.ratios.tolist(),
        (local.errors * lengths).tolist(),
        (pairs.sides(scales) * lengths).tolist(),
        local.support.tolist(),
        local.likeness.tolist(),
        local.strays.tolist(),
        (own[chosen] for own, chosen in zip(centres, local.unexplained, strict=True)),
        (local.widths * lengths).tolist(),
        (own[chosen] for own, chosen in zip(others, likes.valid, strict=True)),
        _rivals(hypotheses, len(pairs)),
    )
    return list(map(Answer, *columns))


def another_answer(pair: ImagePair, options: Options) -> Answer | None:
    """The answer for other images or another start; None if nothing is left of them to match."""
    try:
        return first_answers([pair], options)[0]
    except InputError:
        return None


def pair_set(images: Sequence[ImagePair], options: Options) -> tuple[PairSet, Flags]:
    """The pairs, and which have their images swapped: the smaller of each is the one that is sampled."""
    known: dict[int, tuple[int, Matched]] = {}  # each image once, however many pairs share it
    indices = np.array(
        [[known.setdefault(id(own), (len(known), own))[0] for own in pair[:2]] for pair in images]
    )
    matched, (fixed, moving) = [own for _, own in known.values()], indices.T
    pyramids = regions_of_interest([own.grey for own in matched], options.backend)
    if any(large := [own.large for own in matched]):
        pyramids = LargePyramids(pyramids, large)
    centres, starts = (
        Grids.of([own.grid for own in matched]).centres,
        np.array([pair.start for pair in images]),
    )
    covered = pyramids.volumes[fixed] * magnification(starts, centres[fixed]) ** centres.shape[1]
    swapped = pyramids.volumes[moving] < 0.99 * covered
    starts = np.where(swapped[:, None, None], np.linalg.inv(starts), starts)
    fixed, moving = np.where(swapped, [moving, fixed], [fixed, moving])
    guided, seeds = np.array([(pair.guided, pair.seed) for pair in images]).T
    pairs = PairSet.of(
        pyramids, fixed, moving, options.model, starts,
        limits=options.limits, anchors=centres[fixed], guided=guided > 0, seeds=seeds,
    )  # fmt: skip
    return pairs, swapped


def _rivals(hypotheses: Hypotheses, count: int) -> list[dict[str, list[float]]]:
    rivals: list[dict[str, list[float]]] = [{} for _ in range(count)]
    for name, finalists in hypotheses.finalists.items():
        for own, z_scores in zip(rivals, (-np.sort(-finalists.z_scores)).tolist(), strict=True):
            if z_scores[0] >= 0:
                own[name] = [z for z in z_scores if z >= 0]
    return rivals
