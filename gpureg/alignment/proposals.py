"""Propose: candidates from all over the search space, with no start needed."""

import numpy as np

from gpureg.alignment.candidates import Candidates
from gpureg.alignment.correlation import Shifts, Views, correlation_peaks, fft_sizes
from gpureg.alignment.levels import FeatureLevel
from gpureg.alignment.objective import LevelObjective
from gpureg.alignment.pairs import PairSet
from gpureg.arrays import Floats, Integers
from gpureg.geometry.matrices import carrying, jacobian, project
from gpureg.geometry.tensors import tensor_steering
from gpureg.imaging.features import FeatureBatch

_TEMPLATE_RADIUS = 0.9  # of the distance to the corners, which hold few pixels and cost a larger FFT
_ELONGATED = 2.5  # an image whose quarter turns need this many times the FFT gets a size for each turn


def propose_by_correlation(
    pairs: PairSet,
    level: FeatureLevel,
    least_overlaps: Floats,
    *,
    changes: Floats | None = None,
    turns: Floats | None = None,
    padding: Floats | float = 0.5,
    peaks: int = 1,
    rectangular: bool = False,
    least_shifts: Floats | float = 0.0,
) -> Candidates:
    """The best shifts for every linear map `start @ turn @ change`: one FFT scores them all.

    A score is the sum of the features' products over the root of the overlap. The changes apply to the
    fixed image and the quarter turns to the moving one, so that their product costs only their sum in
    warps and forward FFTs.

    Args:
        pairs: The problems.
        level: Their features, one part a pair.
        least_overlaps: In pixels of the level; smaller overlaps count for less, and then for nothing.
        changes: (t, d, d) small linear maps, or such for each pair; by default the identity.
        turns: (q, d, d) quarter turns; by default the identity.
        padding: Of the FFT, as a share of the smaller side, perhaps for each pair and axis. At a half,
            only overlaps of under a half wrap around.
        peaks: How many shifts are proposed for each linear map.
        rectangular: The images have few holes and hardly turn, so their overlap needs no measuring.
        least_shifts: Shifts nearer to the start than this are left out.
    """
    count, ndim, (_, fixed, moving, _, pixels, scales, _) = len(pairs), pairs.ndim, level
    changes, turns = (np.eye(ndim)[None] if maps is None else maps for maps in (changes, turns))
    frames = _start_linear(pairs, scales)[:, None] @ turns
    undone, owners = np.linalg.inv(frames), np.arange(count).repeat(len(turns))
    radius = 1.0 if rectangular or changes.shape[-3] == 1 else _TEMPLATE_RADIUS
    templates = _views(fixed, changes + np.zeros((count, 1, 1, 1)), pixels, radius).take(owners)
    targets = _views(moving.take(owners), undone.reshape(-1, 1, ndim, ndim), pixels[owners], 1.0)

    extents = templates.extents.reshape(count, -1, ndim), targets.extents.reshape(count, -1, ndim)
    spare = (np.minimum(*extents) * (padding + np.zeros((count, ndim)))[:, None]).astype(int)
    own = fft_sizes(np.maximum(*extents) + spare)
    common = own.max(axis=1, keepdims=True)
    sizes = np.where((common.prod(axis=2) >= _ELONGATED * own[:, :1].prod(axis=2))[..., None], own, common)

    ours, theirs = fixed.grids.centres, moving.grids.centres
    origins = undone @ (project(pairs.rows.starts, ours[:, None])[:, 0] - theirs)[:, None, :, None]
    radii = np.column_stack([least_shifts + np.zeros(count), _greatest_shifts(pairs, level)])
    boxes = rectangular * np.stack([fixed.grids.sizes, moving.grids.sizes], axis=1)
    origins = origins.reshape(-1, ndim) / pixels[owners, None]
    shifts = Shifts(least_overlaps[owners], boxes[owners], origins, (radii / pixels[:, None])[owners])

    heights, steps = correlation_peaks(
        pairs.backend, templates, targets, sizes.reshape(-1, ndim), shifts, peaks
    )
    steps = steps.reshape(count, len(turns), -1, ndim) * pixels[:, None, None, None]
    linear = (frames[:, :, None] @ changes[..., None, :, :, :]).repeat(peaks, axis=2)
    matrices = carrying(linear, ours[:, None, None], theirs[:, None, None] + steps @ frames.swapaxes(2, 3))
    return Candidates(matrices.reshape(count, -1, ndim + 1, ndim + 1), heights.reshape(count, -1))


def propose_by_centres(objective: LevelObjective, changes: Floats, turns: Floats) -> Candidates:
    """Every linear map `start @ turn @ change`, scored with the two foregrounds' centres laid together."""
    pairs, level = objective.pairs, objective.level
    linear = _start_linear(pairs, level.scales)[:, None] @ (turns[:, None] @ changes).reshape(
        -1, *turns.shape[1:]
    )
    matrices = carrying(linear, *_foreground_centres(level)[:, :, None])
    return Candidates(matrices, objective.measure(Candidates.unscored(matrices), weighted=True).values)


def _start_linear(pairs: PairSet, scales: Floats) -> Floats:
    """What each start does near the centre, at these magnifications."""
    return jacobian(pairs.rows.starts, pairs.rows.centres) * (scales / pairs.rows.start_scales)[:, None, None]


def _views(features: FeatureBatch, linear: Floats, pixels: Floats, radius: float) -> Views:
    """Each image after each of its (n, copies, d, d) linear maps, to `radius` of the way to its corners."""
    grids, channels = features.grids, features.images.channels
    half_widths = np.abs(linear @ grids.half_axes[:, None]).sum(axis=3).max(axis=1)
    extents: Integers = np.rint(2 * radius * half_widths / pixels[:, None]).astype(int) + 1
    to_image = grids.to_pixels[:, None, :-1, :-1] @ np.linalg.inv(linear) * pixels[:, None, None, None]
    matrices = carrying(to_image, (extents[:, None] - 1) / 2, (grids.sizes[:, None] - 1) / 2)
    steering = tensor_steering(linear) if channels > 1 else np.ones((*linear.shape[:2], 1, 1))
    return Views(features.images, matrices, steering, extents)


def _greatest_shifts(pairs: PairSet, level: FeatureLevel) -> Floats:
    """How far the limits let the fixed image's centre move, at any angle, in that image's world."""
    if pairs.limits.shift is None:
        return np.full(len(pairs), np.inf)
    slack = np.linalg.norm(pairs.rows.anchors - pairs.rows.centres, axis=1) + level.resolutions
    return np.asarray(pairs.limits.shift / level.scales + 2 * slack)


def _foreground_centres(level: FeatureLevel) -> Floats:
    """(2, n, d): the centres of the brighter parts of the fixed and of the moving images."""
    backend, images = level.both.backend, level.both.images
    arrays = [images.array(image)[0] for image in range(len(images.table))]
    values = np.nan_to_num(backend.download(backend.xp.concatenate([array.reshape(-1) for array in arrays])))
    centres = []
    for array, own in zip(
        arrays, np.split(values, np.cumsum([array.size for array in arrays])), strict=False
    ):
        centres.append(np.argwhere(own.reshape(array.shape) >= own.mean() / 2).mean(axis=0)[::-1])
    return project(level.both.grids.to_world, np.array(centres)[:, None]).reshape(2, len(level.parts), -1)
