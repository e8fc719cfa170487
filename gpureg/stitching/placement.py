"""From seams to every tile's place."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from gpureg.alignment.verdict import PERFECT
from gpureg.arrays import Flags, Floats, Integers
from gpureg.geometry.matrices import homogeneous
from gpureg.geometry.rotations import plane_angle, rotation
from gpureg.stitching.graph import Groups
from gpureg.stitching.scan import Scan
from gpureg.stitching.seams import Seam
from gpureg.stitching.stage import (
    centres,
    describe_stage,
    fit_stage,
    grid_in_file_order,
    group_means,
    offsets_by_stage,
)

_ROUNDS = 5
_HUBER = 3.0  # deviations
_FIRST_FLOOR, _LEAST_FLOOR = 0.1, 0.003  # pixels of error that no seam's own covariance shows
_FEW_JOINED = 0.6  # of the tiles; with fewer in the largest group, the mosaic is doubtful
_MOVED = 0.1  # of a tile: further from its stated place than a stage errs
_SHORTENED = 0.8  # of the stated steps; a shared frame pulls tiles closer than that
_LOOSE = 0.003  # of a tile, plus a pixel: a typical residual above this shows in the mosaic


@dataclass(frozen=True)
class Placement:
    """Where the tiles lie, and how far to trust it.

    Attributes:
        poses: Each tile's matrix from its pixels to the mosaic's.
        placed_by: For each tile: `seams`, `stage` or `nothing`.
        seams: Those that were used.
        residuals: How far each seam is from closing, in pixels.
        reliable: False when tiles may be misplaced.
        reason: Why.
        notes: What was found to be wrong with the stated layout.
        is_as_stated: False if imperfect seams overrule measured positions, by more than one simple error.
    """

    poses: Floats
    placed_by: list[str]
    seams: list[Seam]
    residuals: Floats
    reliable: bool
    reason: str
    notes: tuple[str, ...] = ()
    is_as_stated: bool = True


def place_tiles(scan: Scan, groups: Groups, *, turned: bool, confirmed: bool) -> Placement:
    """Solve each group by robust least squares, and let the stage put the groups together.

    If the seams have `confirmed` the stage, a group that no seam joins to the rest is as good as any.
    """
    if len(scan.tiles) == 1:
        return as_given(scan)
    groups, residuals = _solve(groups, scan.typical.min())
    stage, notes, poses, main = scan.stage, [], groups.poses, groups.largest
    if stage is not None:
        notes = describe_stage(stage, groups, scan.sizes, measured=scan.measured)
    elif not main.all():
        stage = grid_in_file_order(groups, scan.sizes)
    if stage is None:
        poses[:, :2, 2] += _set_aside(groups, scan.sizes)
    else:
        poses[:, :2, 2] += offsets_by_stage(stage, groups, scan.sizes, measured=scan.measured)
    joined, otherwise = groups.sizes > 1, "nothing" if stage is None else "stage"
    placed_by = np.where(joined & (main | (stage is not None)), "seams", otherwise).tolist()
    reliable, reason = _verdict(scan, placed_by, (main | confirmed) & joined, residuals)
    is_as_stated = stage is None or not scan.measured or _follows(stage, groups, scan)
    if turned:
        reliable, reason = False, "the tiles are turned against each other; use --transform rigid"
    return Placement(
        _from_zero(poses, scan.sizes),
        placed_by,
        groups.seams,
        residuals,
        reliable,
        reason,
        tuple(notes),
        is_as_stated,
    )


def _follows(stage: Floats, groups: Groups, scan: Scan) -> bool:
    """Whether the tiles lie where the stage says, give or take a flip, a swap or a misstated overlap."""
    if np.percentile([1, *(seam.correlation for seam in groups.seams)], 25) > PERFECT:
        return True  # such seams may overrule any stage
    linear = fit_stage(stage, groups, scan.sizes)
    moves = centres(groups, scan.sizes) - stage @ linear.T
    is_close = np.abs(moves - np.median(moves, axis=0)).max() < _MOVED * scan.typical.min()
    return bool(is_close and np.linalg.svd(linear)[1].min() > _SHORTENED)


def as_given(scan: Scan) -> Placement:
    """The scan's own positions, taken as they are."""
    poses = homogeneous(rotation(np.radians(scan.angles)[:, None]), 0.0 if scan.stage is None else scan.stage)
    placed_by, reason = ["stage"] * len(poses), "the positions were taken as given"
    return Placement(_from_zero(poses, scan.sizes), placed_by, [], np.empty(0), True, reason)


def corners(poses: Floats, sizes: Floats) -> Floats:
    """The (n, 4, 2) corner pixels of the tiles, in the mosaic."""
    own = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (sizes[:, None] - 1)
    return np.asarray(own @ poses[:, :2, :2].swapaxes(1, 2) + poses[:, None, :2, 2])


def _from_zero(poses: Floats, sizes: Floats) -> Floats:
    poses[:, :2, 2] -= corners(poses, sizes).min(axis=(0, 1))
    return poses


def _solve(groups: Groups, side: float) -> tuple[Groups, Floats]:
    """Gauss-Newton, each seam weighted by its covariance plus a floor learnt from how the loops close."""
    if not groups.seams:
        return groups, np.empty(0)
    first, second, matrices, own, covariances, *_ = map(np.array, zip(*groups.seams, strict=True))
    count, size = len(groups.labels), covariances.shape[-1]
    tiles = np.array([first, second])
    points = np.array([own, np.einsum("sij,sj->si", matrices[:, :2, :2], own) + matrices[:, :2, 2]])
    state = np.column_stack([groups.poses[:, :2, 2], plane_angle(groups.poses)])
    turns, reach = plane_angle(matrices), np.array([1, 1, 3 / side])[:size]
    # Each group may drift as a whole; holding its first tile removes that freedom.
    held = sparse.diags_array(np.outer(groups.labels == np.arange(count), reach**-2.0).ravel())

    def misses() -> tuple[Floats, Floats]:
        arms = np.einsum("tsij,tsj->tsi", rotation(state[tiles, 2:]), points)
        ends = np.concatenate([arms + state[tiles, :2], state[tiles, 2:]], axis=2)
        return (ends[0] - ends[1] - np.outer(turns, [0, 0, 1]))[:, :size], arms

    def whitening(floor: float) -> Floats:
        return np.linalg.inv(np.linalg.cholesky(covariances + np.diag((floor * reach) ** 2)))

    (miss, arms), weights = misses(), whitening(_FIRST_FLOOR)
    for _ in range(_ROUNDS):
        jacobians = homogeneous(np.eye(2), arms[..., ::-1] * [-1, 1])[..., :size, :size]
        design = _design(weights @ jacobians, tiles, count)
        pull = design.T @ (weights @ miss[..., None]).ravel()
        state[:, :size] -= spsolve((design.T @ design + held).tocsc(), pull).reshape(count, size)
        miss, arms = misses()
        weights = whitening(max(float(np.median(np.linalg.norm(miss[:, :2], axis=1))), _LEAST_FLOOR))
        deviations = np.linalg.norm(weights @ miss[..., None], axis=1, keepdims=True)
        weights /= np.sqrt(np.maximum(deviations / _HUBER, 1))
    upright = homogeneous(rotation(-group_means(state[:, 2:], groups.labels)))
    poses = upright @ homogeneous(rotation(state[:, 2:]), state[:, :2])
    return groups._replace(poses=poses), np.linalg.norm(miss[:, :2], axis=1)


def _design(blocks: Floats, tiles: Integers, count: int) -> sparse.csc_array:
    """The matrix in which each seam's rows hold its first tile's block, less its second tile's."""
    _, seams, size, _ = blocks.shape
    columns = np.broadcast_to((tiles[..., None] * size + np.arange(size))[:, :, None], blocks.shape)
    rows = np.broadcast_to(np.arange(seams * size).reshape(-1, size, 1), blocks.shape)
    values = np.array([blocks[0], -blocks[1]]).ravel()
    return sparse.csc_array((values, (rows.ravel(), columns.ravel())), shape=(seams * size, count * size))


def _set_aside(groups: Groups, sizes: Floats) -> Floats:
    """With nothing to go by, other groups go in rows under the largest, where they hide nothing."""
    outlines, offsets = corners(groups.poses, sizes), np.zeros(sizes.shape)
    labels = sorted(set(groups.labels.tolist()), key=lambda label: -np.sum(groups.labels == label))
    gap, x, top, bottom, width = 0.05 * sizes.min(), 0.0, 0.0, 0.0, 0.0
    for label in labels:
        points = outlines[groups.labels == label].reshape(-1, 2)
        extent = np.ptp(points, axis=0) + gap
        width = width or max(extent[0], np.sqrt(sizes.prod(axis=1).sum()))
        if x and (x + extent[0] > width or label == labels[1]):
            x, top = 0, bottom
        offsets[groups.labels == label] = np.round([x, top] - points.min(axis=0))
        x, bottom = x + extent[0], max(bottom, top + extent[1])
    return offsets


def _verdict(scan: Scan, placed_by: list[str], main: Flags, residuals: Floats) -> tuple[bool, str]:
    count, lost, by_stage = len(placed_by), placed_by.count("nothing"), placed_by.count("stage")
    causes = (
        "they may be blank, out of focus, turned (--transform rigid) or overlap too little, "
        "or another channel may show more"
    )
    if lost:
        apart = f"{lost} of {count} tiles are not joined to the rest, and are set aside below it"
        return False, f"{apart}: they may show another place, or {causes}"
    if main.sum() < _FEW_JOINED * count:
        return False, f"many seams failed, and only {main.sum()} of {count} tiles are joined: {causes}"
    if (typical := np.median(residuals)) > 1 + _LOOSE * scan.typical.min():
        return (
            False,
            f"the seams disagree by {typical:.1f} px: tiles may be distorted or turned (--transform rigid)",
        )
    has_loops = len(residuals) >= count - by_stage
    agreeing = f" that agree to {typical:.2g} px, and the worst to {residuals.max():.2g}" * has_loops
    staged = f", and {by_stage} with no seam by the stage" * (by_stage > 0)
    seams = f"{len(residuals)} seams" if len(residuals) > 1 else "one seam"
    return True, f"{count - by_stage} tiles are placed by {seams}{agreeing}{staged}"
