"""How a stage's coordinates relate to the image's, and placing tiles by it."""

import numpy as np
from scipy.spatial import KDTree

from gpureg.arrays import Floats, Integers
from gpureg.geometry.rotations import rotation_angle
from gpureg.stitching.graph import Groups
from gpureg.stitching.scan import ORDERS, USUAL_STEP, grid_cells
from gpureg.stitching.seams import Seam

_SIGNIFICANT = 5.0  # the F ratio above which a fitted stage replaces the stated one
_GRID_MISFIT = 0.1  # of a tile
_WIDEST_GRID = 400


def centres(groups: Groups, sizes: Floats) -> Floats:
    """Each tile's first pixel in its group, were the tile not turned."""
    middles = (sizes - 1) / 2
    return np.asarray(
        np.einsum("nij,nj->ni", groups.poses[:, :2, :2], middles) + groups.poses[:, :2, 2] - middles
    )


def group_means(values: Floats, labels: Integers) -> Floats:
    """For each tile, the mean of the (n, k) values over its group."""
    totals = np.column_stack([np.bincount(labels, column) for column in values.T])
    return totals[labels] / np.bincount(labels)[labels, None]


def stage_miss(seam: Seam, stage: Floats) -> float:
    """How far a seam is from where these positions put it, along the worse axis."""
    shift = seam.matrix[:2] @ [*seam.centre, 1] - seam.centre
    return float(np.abs(shift - stage[seam.first] + stage[seam.second]).max())


def fit_stage(stage: Floats, groups: Groups, sizes: Floats) -> Floats:
    """The 2 x 2 map from stage steps to the steps that were found; the identity unless they call for it."""
    stated, found = (v - group_means(v, groups.labels) for v in (stage, centres(groups, sizes)))
    change, _, rank, _ = np.linalg.lstsq(stated, found - stated, rcond=0.05)
    explained, left = ((stated @ change) ** 2).sum(), ((found - stated - stated @ change) ** 2).sum()
    freedom = 2 * (len(stage) - len(set(groups.labels)) - rank)
    needed = _SIGNIFICANT * 2 * rank * left / freedom if freedom > 0 else 0.01 * (stated**2).sum()
    return np.asarray(np.eye(2) + change.T * (explained > needed))


def grid_in_file_order(groups: Groups, sizes: Floats) -> Floats | None:
    """Stage positions for all the tiles, if those of the largest group lie on a raster or a snake."""
    count, placed = len(sizes), groups.largest
    if placed.sum() < max(count / 2, 4):
        return None
    found, best, least = centres(groups, sizes)[placed], None, _GRID_MISFIT * sizes.min()
    for run in [*range(2, min(count, _WIDEST_GRID)), count]:
        for order in list(ORDERS)[:2]:
            cells = grid_cells(count, run, order)
            design = np.column_stack([cells[placed], np.ones(len(found))])
            if (misfit := np.abs(found - design @ np.linalg.lstsq(design, found)[0]).max()) < least:
                best, least = cells * USUAL_STEP * np.median(sizes, axis=0), misfit / 2
    return best


def offsets_by_stage(stage: Floats, groups: Groups, sizes: Floats, *, measured: bool) -> Floats:
    """How far to move each tile so that its group lies where the stage says.

    A real stage errs afresh at every tile, so its model is the best guess. Rows and columns are only
    a sketch, so a group follows the nearest tile of the largest group, in its own row if it can.
    """
    misses = stage @ fit_stage(stage, groups, sizes).T - centres(groups, sizes)
    if not measured:
        main = np.flatnonzero(groups.largest)
        across_rows = stage * [1, 3]
        misses = misses - misses[main[KDTree(across_rows[main]).query(across_rows)[1]]]
    return group_means(misses, groups.labels)


def describe_stage(stage: Floats, groups: Groups, sizes: Floats, *, measured: bool) -> list[str]:
    """What the seams show to be wrong with the stated layout."""
    linear, notes = fit_stage(stage, groups, sizes), []
    what = "the stage's" if measured else "the layout's"
    if swapped := abs(linear[0, 1] * linear[1, 0]) > abs(linear[0, 0] * linear[1, 1]):
        notes.append(f"{what} x and y are swapped")
    upright = linear[:, ::-1] if swapped else linear
    notes += [
        f"{what} {axis} runs against the image's"
        for axis, gain in zip("xy", np.diag(upright), strict=True)
        if gain < 0
    ]
    upright = upright * np.sign(np.diag(upright))
    if measured and np.abs(np.diag(upright) - 1).max() > 0.01:
        notes.append(
            f"the overlap was misstated: steps are {upright[0, 0]:.3f} times as long in x, "
            f"and {upright[1, 1]:.3f} in y"
        )
    if measured and (tilt := np.degrees(rotation_angle(upright))) > 0.1:
        notes.append(f"the camera is tilted by {tilt:.2f} degrees against the stage")
    return notes
