"""Matching parts of two images, so that a fine level costs the same at any image size."""

from functools import cache

import numpy as np

from gpureg.alignment.levels import FeatureLevel
from gpureg.alignment.pairs import PairSet
from gpureg.arrays import Flags, Floats, Integers, take_rows
from gpureg.backends.batches import PixelBatch
from gpureg.geometry.matrices import homogeneous, jacobian, project
from gpureg.metrics.protocol import Metric

_PATCHES = 16
_WIDTH = {2: 36, 3: 14}  # of a patch, in pixels of its level
_SLACK = 3  # pixels around a moving patch, for the search and for the filters' edges
_TEXTURE_PIXELS = {2: 48, 3: 14}  # a side of the map that patches are placed by; less would blur spots away
LEAST_OVERLAP_WIDTH = 5  # pixels of a level


def patch_level(
    pairs: PairSet, metric: Metric, matrices: Floats, resolutions: Floats, overview: Floats
) -> FeatureLevel:
    """Patches of each fixed image where it has edges, and of the moving image where `matrices` take them.

    The edges are looked for on the whole level that has the resolution `overview`.
    """
    pyramids, scales, ndim = pairs.images, pairs.scales(matrices), pairs.ndim
    fixed, moving = (take_rows(pyramids.grids, images) for images in (pairs.rows.fixed, pairs.rows.moving))
    to_moving = moving.to_pixels @ matrices @ fixed.to_world
    middles, distinct = _textured_places(pairs, to_moving, overview)

    def boxes(images: Integers, middles: Floats, extents: Floats, resolutions: Floats) -> list[Integers]:
        """Equal boxes, as near to these pixels as fits: their corners, sizes in blocks, and blocks."""
        blocks, room = pyramids.block_sizes(images, resolutions)[:, None], pyramids.grids.sizes[images, None]
        sizes = np.minimum(np.ceil(extents[:, None] / blocks).astype(int), room // blocks)
        corners = np.rint(middles - (sizes * blocks - 1) / 2).clip(0, room - sizes * blocks).astype(int)
        return [corners, sizes, blocks]

    corners, sizes, blocks = ours = boxes(
        pairs.rows.fixed, middles, _WIDTH[ndim] * resolutions[:, None] / fixed.spacings, resolutions
    )
    middles = corners + (sizes * blocks - 1) / 2
    extents = (np.abs(jacobian(to_moving, middles.mean(axis=1))) @ (sizes * blocks).swapaxes(1, 2))[..., 0]
    extents += 2 * _SLACK * (resolutions * scales)[:, None] / moving.spacings
    theirs = boxes(pairs.rows.moving, project(to_moving, middles), extents, resolutions * scales)

    corners, sizes, blocks = (np.concatenate(both) for both in zip(ours, theirs, strict=True))
    rows, patches = np.concatenate([distinct, distinct]).nonzero()
    resolutions = np.concatenate([resolutions, resolutions * scales])[rows]
    grey = pyramids.boxes(
        pairs.both[rows], corners[rows, patches], sizes[rows, 0], blocks[rows, 0], resolutions
    )
    return FeatureLevel.of(metric, metric.features(grey), scales, distinct.sum(axis=1))


def overlap_level(pairs: PairSet, metric: Metric, matrices: Floats, resolutions: Floats) -> FeatureLevel:
    """The box that both images show, for images in pixels under nearly upright `matrices`."""
    factors = pairs.images.block_sizes(pairs.rows.fixed, resolutions)
    corners, widths = overlap_boxes(pairs, matrices)
    room = pairs.images.grids.sizes[pairs.both].reshape(corners.shape)
    sizes = np.minimum(np.maximum(widths // factors, LEAST_OVERLAP_WIDTH), room.min(axis=0) // factors)
    corners = (corners + (widths - sizes * factors) // 2).clip(0, room - sizes * factors)
    sizes, factors = np.tile(sizes, (2, 1)), np.tile(factors, (2, 1))
    grey = pairs.images.boxes(pairs.both, np.concatenate(corners), sizes, factors, np.tile(resolutions, 2))
    return FeatureLevel.of(metric, metric.features(grey), np.ones(len(pairs)))


def overlap_boxes(pairs: PairSet, matrices: Floats) -> tuple[Integers, Integers]:
    """The (2, n, d) first pixels of those overlaps in the fixed and the moving image, and their sizes."""
    fixed, moving = (pairs.images.grids.sizes[images] for images in (pairs.rows.fixed, pairs.rows.moving))
    middles = (moving - 1) / 2
    steps = project(np.linalg.inv(matrices), middles[:, None])[:, 0] - middles
    for _ in range(2):  # for images that turn, the step depends on where it is taken
        whole = np.rint(steps).astype(int)
        low, high = np.maximum(whole, 0), np.minimum(fixed, whole + moving)
        middles = (low + high - 1) / 2
        steps = middles - project(matrices, middles[:, None])[:, 0]
    return np.array([low, low - whole]), high - low


def _textured_places(pairs: PairSet, to_moving: Floats, overview: Floats) -> tuple[Floats, Flags]:
    """(n, patches, d) fixed pixels spread over the edges in the overlap, and which are not repeats.

    Strong edges get no more than their share: they are often an outline or the end of the field of
    view, which the two images place differently.
    """
    pyramids, fixed, count, ndim = pairs.images, pairs.rows.fixed, len(pairs), pairs.ndim
    side, factors = _TEXTURE_PIXELS[ndim], pyramids.factors(fixed, overview)
    whole = pyramids.level(fixed, factors, overview).images
    pooling = np.maximum(whole.sizes // side, 1)
    level, factors = pairs.backend.shrink(PixelBatch.of_planes(whole), None, pooling), factors * pooling
    strides = level.sizes / side
    lattices, sizes = (
        homogeneous(strides[:, None] * np.eye(ndim), (strides - 1) / 2),
        np.full((count, ndim), side),
    )
    grey = pairs.backend.resample(level, lattices, sizes, sizes, np.eye(ndim + 1)[[[ndim]] * count], np.nan)
    strength = _squared_gradient(pairs.backend.download(grey.values).reshape(count, *(side,) * ndim))

    to_pixels = homogeneous((strides * factors)[:, None] * np.eye(ndim), (strides * factors - 1) / 2)
    *landed, weight = ((to_moving @ to_pixels).astype(np.float32) @ _lattice(side, ndim)).swapaxes(0, 1)
    weights = np.minimum(strength, strength.mean(axis=1, keepdims=True))
    for along, length in zip(
        landed, pyramids.grids.sizes[pairs.rows.moving].T.astype(np.float32), strict=True
    ):
        weights *= (along >= 0) & (along <= length[:, None] * weight)
    totals, shares = weights.cumsum(axis=1), (np.arange(_PATCHES, dtype=np.float32) + 0.5) / _PATCHES
    chosen = np.array([row.searchsorted(shares * row[-1]) for row in totals])
    distinct = np.diff(chosen, axis=1, prepend=-1) > 0
    return project(to_pixels, _lattice(side, ndim)[:ndim].T[chosen]), distinct


def _squared_gradient(images: Floats) -> Floats:
    """Of (n, *shape) images, as (n, pixels); zero along the border and beside a missing pixel."""
    inner, squares = [slice(None), *[slice(1, -1)] * (images.ndim - 1)], np.zeros_like(images)
    for axis in range(1, images.ndim):
        after, before = ((*inner[:axis], side, *inner[axis + 1 :]) for side in (slice(2, None), slice(-2)))
        squares[tuple(inner)] += (images[after] - images[before]) ** 2
    return np.fmax(squares, 0).reshape(len(images), -1)


@cache
def _lattice(side: int, ndim: int) -> Floats:
    """The (d + 1, side**d) homogeneous x, y[, z] of every point of a square or cube."""
    points = np.indices((side,) * ndim, np.float32)[::-1].reshape(ndim, -1)
    return np.concatenate([points, np.ones_like(points[:1])])
