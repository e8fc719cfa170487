"""Bounding the cost of a search pass, which grows with the box that both images need at every rotation."""

from typing import NamedTuple

import numpy as np

from gpureg.alignment.pairs import PairSet
from gpureg.arrays import Flags, Floats, take_rows
from gpureg.geometry.matrices import jacobian

BUDGET = {2: 1e8, 3: 6e7}
"""The placements that one pass scores for a pair, at most: about a second on two cores."""
_LEAST_PIXELS = {2: 12, 3: 9}  # a side of the smaller image; with fewer, no match stands out
_THIN = 0.3  # of its width, at most, is a slab's thickness


class Maps(NamedTuple):
    """The linear maps that a pass tries: every product of a quarter turn and a change.

    Attributes:
        changes: (t, d, d), or (pairs, t, d, d).
        turns: (q, d, d).
    """

    changes: Floats
    turns: Floats


def affordable_resolutions(
    pairs: PairSet, scales: Floats, maps: Maps, padding: float, budget: float
) -> Floats:
    """The finest at which each pair's search keeps to the budget."""
    fixed, moving = (take_rows(pairs.images.grids, own) for own in (pairs.rows.fixed, pairs.rows.moving))
    frames = (
        jacobian(pairs.rows.starts, pairs.rows.centres) * (scales / pairs.rows.start_scales)[:, None, None]
    )
    ours = 2 * np.abs(maps.changes @ fixed.half_axes[:, None]).sum(axis=3).max(axis=1, keepdims=True)
    theirs = 2 * np.abs(np.linalg.solve(frames[:, None] @ maps.turns, moving.half_axes[:, None])).sum(axis=3)
    boxes = (np.maximum(ours, theirs) + padding * np.minimum(ours, theirs)).prod(axis=2).sum(axis=1)
    return np.asarray((boxes * maps.changes.shape[-3] / budget) ** (1 / pairs.ndim))


def too_coarse(pairs: PairSet, scales: Floats, resolutions: Floats) -> Flags:
    """Whether the smaller image would have too few pixels to match."""
    return resolutions > np.maximum(pairs.sides(scales) / _LEAST_PIXELS[pairs.ndim], pairs.finest(scales))


def are_slabs(pairs: PairSet) -> Flags:
    """Whether each fixed volume is thin, so that it hardly overlaps itself when it is tilted."""
    grids = take_rows(pairs.images.grids, pairs.rows.fixed)
    extents = np.sort(grids.sizes * grids.spacings)
    return np.asarray((extents[:, 0] < _THIN * extents[:, 1]) & (pairs.ndim == 3))


def about_slabs(pairs: PairSet, maps: Maps) -> Maps:
    """Maps that are given for a slab in the xy plane, for each pair's own."""
    axes = take_rows(pairs.images.grids, pairs.rows.fixed).half_axes
    frames = np.linalg.svd(axes)[0][:, None]  # the longest axis first
    return Maps(frames @ maps.changes @ frames.swapaxes(2, 3), maps.turns)
