"""Aligning pairs of images: all in lock step, and then a second look at each whose answer may mislead.

A global score cannot see where its evidence lies. Each look is for one kind of ordinary data that fools it.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy import ndimage

from gpureg.alignment import verdict
from gpureg.alignment.answers import Answer, ImagePair, Options, another_answer, first_answers, pair_set
from gpureg.alignment.frame import find_frame
from gpureg.alignment.intensities import match_intensities
from gpureg.alignment.lattice import compare_periods
from gpureg.alignment.limits import NO_LIMITS, Limits
from gpureg.alignment.pictures import Picture, pictures
from gpureg.alignment.spots import Spots, find_spots, is_sparse, match_patterns
from gpureg.alignment.stated import where_geometry_says
from gpureg.alignment.trace import Trace
from gpureg.alignment.vast import is_vast, locate
from gpureg.arrays import Flags, Floats
from gpureg.geometry.grid import Grid
from gpureg.geometry.matrices import carrying, project
from gpureg.imaging.grey import Grey
from gpureg.imaging.matched import Matched
from gpureg.lazy.boxes import shape_of

# The most pixels of the pictures that each look works on.
_FRAME_PIXELS = _LATTICE_PIXELS = 2**19
_SPOT_PIXELS, _PIECE_PIXELS, _GLANCE_PIXELS = 2**22, 2**17, 2**13
_FAINT_SUPPORT = 0.3  # of the blocks; between sensors that share so little, many blocks match nowhere


def align_pairs(pairs: Sequence[ImagePair], options: Options, trace: Trace) -> list[Answer]:
    """Each pair's answer. The pairs are of one dimension."""
    with options.backend.active():
        located = {k: locate(pair, options, trace) for k, pair in enumerate(pairs) if is_vast(pair)}
        usual = [pair for k, pair in enumerate(pairs) if k not in located]
        found = iter(first_answers(usual, options, trace) if usual else ())
        pairs, answers = zip(
            *(located.get(k) or (pair, next(found)) for k, pair in enumerate(pairs)), strict=True
        )
        thin = [
            k
            for k, answer in enumerate(answers)
            if not answer.reliable or answer.likeness < verdict.CLEAR_LIKENESS
        ]
        spotted = set(compress(thin, _have_spots([pairs[k] for k in thin], options) if thin else ()))
        return [_looked_over(pair, answers[k], options, k in spotted) for k, pair in enumerate(pairs)]


def _have_spots(pairs: Sequence[ImagePair], options: Options) -> list[bool]:
    small = pictures(
        [_middle(own.grey) for pair in pairs for own in pair[:2]], _GLANCE_PIXELS, options.backend
    )
    return [is_sparse(a.values) and is_sparse(b.values) for a, b in zip(small[::2], small[1::2], strict=True)]


def _looked_over(pair: ImagePair, answer: Answer, options: Options, has_spots: bool) -> Answer:
    if answer.ratio > 0:
        bare, answer = _without_the_frame(pair, answer, options)
        pair, has_spots = bare, has_spots or (bare is not pair and _have_spots([bare], options)[0])
    answer = where_geometry_says(pair, answer, options)
    if not any(options.recipe):
        answer = _as_spots(pair, answer, options) if has_spots else answer
        answer = _among_periods(pair, answer, options)
        answer = _by_intensities(pair, answer, options)
    answer = _with_other_pieces(pair, answer, options)
    if options.mirror and not answer.reliable:
        flip = np.diag([-1.0, 1, 1][: pair.fixed.grid.ndim])
        flipped = pair._replace(
            start=pair.start @ carrying(flip, *[pair.fixed.grid.centre] * 2), guided=False
        )
        other = another_answer(flipped, options) or answer
        other = _looked_over(flipped, other, options._replace(mirror=False), has_spots)
        if other.reliable or answer.reason == verdict.MIRRORED:
            return other._replace(notes=(*other.notes, "the images are mirror images of each other"))
    return answer


def _middle(grey: Grey) -> Grey:
    """No more of an image than it takes to tell what kind it is."""
    half = round(_SPOT_PIXELS ** (1 / grey.grid.ndim)) // 2
    box = tuple(slice(max(n // 2 - half, 0), min(n // 2 + half + 1, n)) for n in grey.grid.shape)
    return grey if shape_of(box) == grey.grid.shape else grey.cropped(box)


def _without_the_frame(pair: ImagePair, answer: Answer, options: Options) -> tuple[ImagePair, Answer]:
    """Leave out what both images have in the same pixels while their scenes differ.

    That shows as an answer which lays the frame on itself along some axis, or as blocks that do not follow.
    """
    fixed, moving = pair.fixed.grey, pair.moving.grey
    is_clear = answer.support >= verdict.WIDE_SUPPORT and not (answer.strays or len(answer.unexplained))
    if fixed.grid.shape != moving.grid.shape or is_clear:
        return pair, answer
    if (
        answer.reliable
        and not answer.strays
        and not _keeps_the_frame(moving.grid.to_pixels @ answer.matrix @ fixed.grid.to_world, fixed.grid)
    ):
        return pair, answer
    both = pictures([fixed, moving._replace(grid=fixed.grid)], _FRAME_PIXELS, options.backend)
    frame = find_frame([own.values for own in both])
    is_unmoved = _is_unmoved(pair, answer)
    if not frame.everything.any() or (frame.is_still and answer.reliable and not frame.certain.any()):
        return pair, answer
    fixed, bare = (own.source_without(frame.everything) for own in both)
    without = pair._replace(fixed=Matched.held(fixed), moving=Matched.held(bare._replace(grid=moving.grid)))
    other = another_answer(without, options)
    if other is None or (not other.reliable and frame.is_still and answer.reliable):
        return pair, answer
    if other.reason.startswith(verdict.MISFITS) and is_unmoved:  # a bend leaves some parts in place
        return pair, answer if not answer.reliable else other
    if not other.reliable and is_unmoved:
        other = other.doubted(verdict.ONLY_THE_FRAME)
    return without, other._replace(notes=(frame.note(),))


def _is_unmoved(pair: ImagePair, answer: Answer) -> bool:
    """Whether the answer lays every pixel on the same pixel of the other image."""
    return (
        answer.distance(pair.moving.grid.to_world @ pair.fixed.grid.to_pixels, pair)
        < verdict.MISFIT * answer.side
    )


def _keeps_the_frame(matrix: Floats, grid: Grid) -> bool:
    """Whether a matrix of pixels leaves the middle in place, or slides the frame along its own edges."""
    middle = (grid.size - 1) / 2
    still = np.abs(project(matrix, middle[None])[0] - middle) < 0.01 * grid.size + 1
    is_square = np.abs(matrix[:-1, :-1] - np.rint(matrix[:-1, :-1])).max() < 0.03
    return bool(still.all() or (still.any() and is_square))


def _as_spots(pair: ImagePair, answer: Answer, options: Options) -> Answer:
    """Match stars or beads as points. Between them is only noise, on which edges mean nothing."""
    both = pictures([pair.fixed.grey, pair.moving.grey], _SPOT_PIXELS, options.backend)
    first = find_spots(both[0])
    second = first and find_spots(both[1])
    if not first or not second or min(len(first.points), len(second.points)) < 2 or options.model.perspective:
        return answer
    undone, pixel = np.linalg.inv(pair.start), max(own.grid.spacing[:2].mean() for own in both)
    second = Spots(project(undone, second.points), second.variances)
    found = match_patterns(first, second, options.model, undone @ answer.matrix, pixel)
    matrix, reason = (
        pair.start @ found.matrix,
        verdict.judge_spots(found.matched, found.share, found.log_chance, found.rival),
    )
    if not options.limits.allow(matrix[None], pair.start[None], pair.fixed.grid.centre[None])[0]:
        return answer
    if reason is None:
        is_few = verdict.rests_on_few_spots(found.matched, (len(first.points), len(second.points)))
        return answer.doubted(verdict.FEW_FEATURES) if answer.reliable and is_few else answer
    if answer.reliable and answer.distance(matrix, pair) < 3 * found.standard_error:
        return answer
    error, ratio = float(np.hypot(found.misfit, found.standard_error)), found.matched / max(found.rival, 1)
    if error > verdict.MISFIT * answer.side:
        return answer
    return answer._replace(
        matrix=matrix,
        reliable=True,
        reason=reason,
        error=error,
        ratio=ratio,
        support=1,
        unexplained=answer.unexplained[:0],
        likes=answer.likes[:0],
    )


def _among_periods(pair: ImagePair, answer: Answer, options: Options) -> Answer:
    """Where other placements correlate well too, let the flaws of the pattern choose."""
    is_free = pair.fixed.grid.ndim == 2 and options.limits == NO_LIMITS and not options.model.perspective
    if not (is_free and len(answer.likes) and answer.support >= verdict.WIDE_SUPPORT):
        return answer
    fixed, moving = pictures([pair.fixed.grey, pair.moving.grey], _LATTICE_PIXELS, options.backend)
    found = compare_periods(
        fixed, moving, np.concatenate([answer.matrix[None], answer.likes]), options.model, options.backend
    )
    if found.rival_residual > verdict.LATTICE_RESIDUAL:  # the likeness was only coarse
        return answer
    ratio = (found.rival_residual + verdict.RESIDUAL_FLOOR) / (found.residual + verdict.RESIDUAL_FLOOR)
    if ratio < verdict.PERIOD_RATIO:
        return answer.doubted(verdict.AMBIGUOUS)
    matrix = answer.matrix if answer.distance(found.matrix, pair) < fixed.grid.spacing.min() else found.matrix
    reason = f"the pattern repeats, but its flaws match {ratio:.1f} times as well here as at any other period"
    return answer._replace(
        matrix=matrix, reliable=True, reason=reason, ratio=ratio, unexplained=answer.unexplained[:0]
    )


def _by_intensities(pair: ImagePair, answer: Answer, options: Options) -> Answer:
    """Where edges find nothing, mutual information may offer a far better guess."""
    is_free = pair.fixed.grid.ndim == 2 and options.limits == NO_LIMITS and not pair.guided
    if not is_free or answer.reason != verdict.UNRELATED:
        return answer
    pairs, (swapped,) = pair_set([pair], options)
    matrix, gain = match_intensities(pairs, np.linalg.inv(answer.matrix) if swapped else answer.matrix)
    if gain < verdict.INTENSITY_GAIN:
        return answer
    matrix, same = np.linalg.inv(matrix) if swapped else matrix, verdict.SAME_ANSWER * answer.side
    limits = Limits(shift=same, angle=10, scale=1.15)
    near = another_answer(pair._replace(start=matrix, guided=True), options._replace(limits=limits))
    matrix = near.matrix if near and near.distance(matrix, pair) < same else matrix  # edges are more precise
    return answer._replace(matrix=matrix, reason=verdict.BY_INTENSITIES)


def _with_other_pieces(pair: ImagePair, answer: Answer, options: Options) -> Answer:
    """Search for what a reliable answer leaves unexplained. If that is found, the scene has two pieces."""
    if not answer.reliable or len(answer.unexplained) == 0:
        return answer
    fixed, moving = pictures([pair.fixed.grey, pair.moving.grey], _PIECE_PIXELS, options.backend)
    rest = Matched.held(fixed.as_grey(_near(fixed, answer))), Matched.held(moving.as_grey())
    model = replace(options.model, scales=False, shears=False, perspective=False)
    other = another_answer(
        ImagePair(*rest, answer.matrix, seed=pair.seed),
        Options(model, options.backend, quick=answer.support < _FAINT_SUPPORT),
    )
    if other is None or not (other.reliable or other.reason.startswith(verdict.MISFITS)):
        return answer
    if (
        _is_unmoved(pair, other)
        and (bare := _without_the_frame(pair, answer._replace(strays=1), options))[0] is not pair
    ):
        return bare[1]  # that piece is the frame
    offsets = project(np.linalg.solve(answer.matrix, other.matrix), answer.unexplained) - answer.unexplained
    error = float(np.sqrt((offsets**2).sum(axis=1).mean() * (1 - answer.support)))
    if error < verdict.MISFIT * answer.side:
        return answer
    return answer.doubted(verdict.two_pieces(error / answer.side))._replace(error=error)


def _near(picture: Picture, answer: Answer) -> Flags:
    """Which of the picture's pixels lie in the blocks that the answer leaves unexplained."""
    grid, marks = picture.grid, np.zeros(picture.values.shape, bool)
    pixels = np.rint(project(grid.to_pixels, answer.unexplained)).clip(0, grid.size - 1).astype(int)
    marks[tuple(pixels.T[::-1])] = True
    return np.asarray(
        ndimage.maximum_filter(marks, np.ceil(1.1 * answer.block / grid.spacing).astype(int)[::-1])
    )
