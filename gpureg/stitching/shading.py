"""Evening out brightness, from how overlapping tiles differ at the same points of the scene."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from gpureg.arrays import Floats, Pixels
from gpureg.geometry.matrices import project, unit_corners
from gpureg.stitching.graph import neighbours

_POINTS = 150  # of each overlap
_TERMS = 6
_OUTLIER = 0.05  # a log ratio; beyond it a point counts for less, as where something moved


class Shading(NamedTuple):
    """One channel's brightness: a flat field that all tiles share, times a gain for each.

    Attributes:
        coefficients: Of the flat field's logarithm, a polynomial over the tile.
        gains: Each tile's exposure, about 1.
    """

    coefficients: Floats
    gains: Floats

    def flat_field(self, shape: Sequence[int]) -> Pixels:
        """(height, width) factors with a mean of 1."""
        y, x = np.ix_(*(np.linspace(-1, 1, n, dtype=np.float32) for n in shape[:2]))
        field = np.exp(
            sum(np.float32(c) * term for c, term in zip(self.coefficients, _terms(x, y), strict=True))
        )
        return np.asarray(field / field.mean())


def estimate_shading(
    overviews: Sequence[Pixels], factor: int, poses: Floats, sizes: Floats, *, flat: bool = True
) -> Shading:
    """Fit the log ratios in the overlaps. Unless `flat`, the tiles differ by their gains alone.

    A slope across every tile and a ramp of gains across the scan give the same ratios, so a ramp in
    the exposures is taken for a slope, and stays in the mosaic.
    """
    count, pairs = len(sizes), neighbours(poses[:, :2, 2], sizes)
    parts = [part for pair in pairs if len((part := _ratios(pair, overviews, factor, poses, sizes))[0])]
    if not parts:
        return Shading(np.zeros(_TERMS), np.ones(count))
    ratios, terms, tiles = map(np.concatenate, zip(*parts, strict=True))
    rows = np.arange(len(ratios)).repeat(2)
    exposure = sparse.csr_array(
        (np.tile([1.0, -1.0], len(ratios)), (rows, tiles.ravel())), shape=(len(ratios), count)
    )
    design = sparse.hstack([sparse.csr_array(terms * flat), exposure], format="csr")
    ridge = sparse.diags_array(np.array([1e-3] * (_TERMS - 1) + [0.1] + [0.02] * count))
    weights = np.ones(len(ratios))
    for _ in range(3):
        weighted = design.T @ sparse.diags_array(weights)
        solution = spsolve((weighted @ design + ridge).tocsc(), weighted @ ratios)
        weights = 1 / np.maximum(np.abs(design @ solution - ratios) / _OUTLIER, 1)
    return Shading(solution[:_TERMS], np.exp(solution[_TERMS:] - solution[_TERMS:].mean()))


def _terms(x: Floats, y: Floats) -> list[Floats]:
    return [x, y, x * x, x * y, y * y, (x * x + y * y) ** 2]


def _ratios(
    pair: tuple[int, int], overviews: Sequence[Pixels], factor: int, poses: Floats, sizes: Floats
) -> tuple[Floats, Floats, Pixels]:
    """At points of an overlap: the log ratio, the difference of the polynomial's terms, and the pair."""
    i, j = pair
    matrix, shape = np.linalg.solve(poses[j], poses[i]), np.array(overviews[i].shape)
    outline = project(np.linalg.inv(matrix), unit_corners(2) * sizes[j])[:, ::-1] / factor
    low, high = np.clip([outline.min(axis=0) - 1, outline.max(axis=0) + 1], 0, shape).astype(int)
    cells = np.mgrid[low[0] : high[0], low[1] : high[1]].reshape(2, -1)
    here = cells[::-1].T * factor + (factor - 1) / 2
    there = project(matrix, here)
    at = (there[:, ::-1] - (factor - 1) / 2) / factor
    inside = np.flatnonzero(((at >= 0) & (at <= np.array(overviews[j].shape) - 1)).all(axis=1))
    inside = inside[np.linspace(0, len(inside) - 1, min(len(inside), _POINTS)).astype(int)]
    first = overviews[i][tuple(cells[:, inside])]
    second = ndimage.map_coordinates(overviews[j], at[inside].T, order=1)
    lit = (first > 0) & (second > 0)
    terms = [
        np.column_stack(_terms(*(2 * points[inside[lit]] / (sizes[k] - 1) - 1).T))
        for points, k in ((here, i), (there, j))
    ]
    return np.log(first[lit] / second[lit]), terms[0] - terms[1], np.tile(pair, (int(lit.sum()), 1))
