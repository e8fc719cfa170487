"""Stars and beads: images of small spots on an even ground, matched as patterns of points."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special
from scipy.spatial import KDTree

from gpureg.alignment.pictures import Picture
from gpureg.arrays import Floats, Integers, Pixels
from gpureg.geometry.matrices import carrying, homogeneous, project
from gpureg.geometry.models import Model

_DETECTED = 5.0  # deviations of the smoothed noise
_LARGEST = 0.06  # of a picture's side: a wider object is no spot
_BRIGHTEST = 60  # spots that make triangles
_NEIGHBOURS = 6  # of each of those, itself included
_SHAPE_TOLERANCE = 0.02  # in the ratios of a triangle's sides
_RADIUS = 2.5  # pixels within which two spots are one
_FLOOR = 0.01  # pixels of error that even the brightest centroid has


class Spots(NamedTuple):
    """(n, d) centroids in the world, brightest first, and the variance of each."""

    points: Floats
    variances: Floats


class PatternMatch(NamedTuple):
    """How one pattern of spots lies on another.

    Attributes:
        matrix: From the first's points to the second's.
        matched: How many have a partner.
        share: Of those that could have one.
        log_chance: Of so many partners, for unrelated patterns, on any of the tries.
        rival: The most partners under any other placement that was tried.
        misfit: Of the partners, as a root mean square, less what their noise explains.
        standard_error: Of the matrix, as a distance.
    """

    matrix: Floats
    matched: int
    share: float
    log_chance: float
    rival: int
    misfit: float
    standard_error: float


def find_spots(picture: Picture) -> Spots | None:
    """The spots of a picture, or None if it shows anything larger."""
    present = np.isfinite(picture.values)
    values = np.where(present, picture.values, np.float32(0))
    if not present.all():  # a lone missing pixel takes its neighbours' mean
        weights = ndimage.uniform_filter(present.astype(np.float32), 3)
        beside = ndimage.uniform_filter(values, 3) / np.maximum(weights, 0.5)
        values = np.where(present, values, np.where(weights > 0.7, beside, np.median(values[present][::13])))
        present |= weights > 0.7
    side = values.size ** (1 / values.ndim)
    ground = ndimage.uniform_filter(
        np.minimum(values, np.percentile(values.ravel()[::13], 90)), int(side / 8) | 1
    )
    smooth = ndimage.gaussian_filter(values - ground, 1.2)
    low, middle = np.percentile(smooth[present][::7], [16, 50]).tolist()
    noise = max(middle - low, 1e-4 * (float(smooth.max()) - middle))
    excess = smooth - np.float32(middle + _DETECTED * noise)
    labels, count = ndimage.label(excess > 0)
    at = np.flatnonzero(labels)
    owners, weights = labels.flat[at] - 1, excess.flat[at].astype(float)
    areas, masses = np.bincount(owners), np.bincount(owners, weights)
    if count == 0 or masses[areas > (_LARGEST * side) ** values.ndim].sum() > masses.sum() / 2:
        return None
    cut = np.zeros(count + 1, bool)  # a spot that the border or a mask cuts has a false centroid
    cut[labels[~ndimage.minimum_filter(present, 5, mode="constant")]] = True
    centroids = np.column_stack(
        [np.bincount(owners, weights * own) / masses for own in np.unravel_index(at, values.shape)[::-1]]
    )
    variances = (_FLOOR**2 + (noise * areas / masses) ** 2) * picture.grid.pixel_volume ** (2 / values.ndim)
    order = [k for k in np.argsort(-masses).tolist() if not cut[k + 1]]
    return Spots(project(picture.grid.to_world, centroids[order]), variances[order])


def match_patterns(first: Spots, second: Spots, model: Model, guess: Floats, pixel: float) -> PatternMatch:
    """What gives most spots a partner: `guess` or, in 2D, a matrix that lays a triangle on its like."""
    tree, radius, ndim = KDTree(second.points), _RADIUS * pixel, len(guess) - 1
    tries = np.concatenate(
        [guess[None], _by_triangles(first.points, second.points, model)] if ndim == 2 else [guess[None]]
    )
    probes = first.points[:_BRIGHTEST]
    counts = np.isfinite(tree.query(project(tries, probes), distance_upper_bound=2 * radius)[0]).sum(axis=1)
    matrix = tries[counts.argmax()]
    others = (
        np.linalg.norm(project(tries, probes) - project(matrix, probes), axis=2).mean(axis=1) > 12 * radius
    )
    for reach in (2 * radius, 2 * radius, radius, radius):
        distances, partners = tree.query(project(matrix, first.points), distance_upper_bound=reach)
        found = np.flatnonzero(np.isfinite(distances))
        variances = first.variances[found] + second.variances[partners[found]]
        # Cauchy's weights, so that a blend of two spots does not pull.
        squares = distances[found] ** 2
        weights = 1 / (variances + squares / 4 + (np.median(squares) if len(found) else 0) / 4)
        if len(found) > model.size(ndim) // ndim:
            matrix = _fitted(first.points[found], second.points[partners[found]], weights, model)
    low, high = second.points.min(axis=0) - radius, second.points.max(axis=0) + radius
    landed = project(matrix, first.points)
    candidates = max(min(int(((landed >= low) & (landed <= high)).all(axis=1).sum()), len(second.points)), 1)
    squares = ((landed[found] - second.points[partners[found]]) ** 2).sum(axis=1)
    nearness = np.clip(2 * np.sqrt(squares.max(initial=0)), pixel / 4, radius)
    expected = candidates * len(second.points) * (2 * nearness) ** ndim / np.prod(high - low)
    free = len(found) - -(-model.size(ndim) // ndim)  # the model can give so many a partner anyway
    chance = special.gammainc(free, expected) * len(tries) if free > 0 else 1
    misfit = (
        np.sqrt(max(np.average(squares - ndim * variances, weights=1 / variances), 0))
        if len(found)
        else np.inf
    )
    spread = model.size(ndim) * (weights * squares).mean() / weights.sum() if len(found) else np.inf
    rival = round(counts[others].max(initial=0) / max(counts.max(), 1) * len(found))
    return PatternMatch(
        matrix,
        len(found),
        len(found) / candidates,
        float(np.log(max(chance, 1e-300))),
        rival,
        float(misfit),
        float(np.sqrt(spread)),
    )


def _by_triangles(first: Floats, second: Floats, model: Model) -> Floats:
    """A matrix for each two triangles of neighbouring bright spots that have one shape."""
    if min(len(first), len(second)) < 3:
        return np.empty((0, 3, 3))
    (ours, our_shapes), (theirs, their_shapes) = (_triangles(own[:_BRIGHTEST]) for own in (first, second))
    tolerance = _SHAPE_TOLERANCE * (1 + model.shears)
    alike = KDTree(our_shapes).sparse_distance_matrix(KDTree(their_shapes), tolerance, output_type="ndarray")
    a, b = (
        points[corners] @ [1, 1j]
        for points, corners in ((first, ours[alike["i"]]), (second, theirs[alike["j"]]))
    )
    source, target = a.mean(axis=1), b.mean(axis=1)
    a, b = a - source[:, None], b - target[:, None]
    factors = (b * a.conj()).sum(axis=1) / np.maximum(
        (a * a.conj()).real.sum(axis=1), 1e-30
    )  # turn and scale
    fits = np.abs(b - factors[:, None] * a).max(axis=1) < 3 * tolerance * np.abs(b).max(axis=1)
    fits &= np.abs(np.log(np.abs(factors) + 1e-30)) < (np.log(2.1) if model.scales else tolerance)
    fits &= model.rotates | (np.abs(np.angle(factors)) < tolerance)
    factors = factors[fits] if model.scales else np.exp(1j * np.angle(factors[fits]) * model.rotates)
    linear = np.stack([factors.real, -factors.imag, factors.imag, factors.real], axis=1).reshape(-1, 2, 2)
    return carrying(linear, *(np.column_stack([own[fits].real, own[fits].imag]) for own in (source, target)))


def _triangles(points: Floats) -> tuple[Integers, Floats]:
    """Their corners, in the order of the sides opposite, and the two shorter sides over the longest."""
    near = KDTree(points).query(points, min(_NEIGHBOURS, len(points)))[1]
    corners = np.unique(np.sort(near[:, list(combinations(range(near.shape[1]), 3))].reshape(-1, 3)), axis=0)
    sides = np.linalg.norm(points[np.roll(corners, 1, axis=1)] - points[np.roll(corners, 2, axis=1)], axis=2)
    corners, sides = np.take_along_axis(corners, sides.argsort(axis=1), axis=1), np.sort(sides, axis=1)
    return corners, sides[:, :2] / np.maximum(sides[:, 2:], 1e-30)


def _fitted(source: Floats, target: Floats, weights: Floats, model: Model) -> Floats:
    """The weighted least-squares matrix of the model, by Umeyama's method unless it shears."""
    ours, theirs = (np.average(own, axis=0, weights=weights) for own in (source, target))
    a, b = ((own - middle) * np.sqrt(weights)[:, None] for own, middle in ((source, ours), (target, theirs)))
    linear: Floats = np.eye(len(ours))
    if model.shears and np.linalg.matrix_rank(a) == len(ours):
        linear = np.linalg.lstsq(a, b)[0].T
    elif model.rotates:
        u, singular, vt = np.linalg.svd(b.T @ a)
        signs = np.append(np.ones(len(ours) - 1), np.sign(np.linalg.det(u @ vt)))
        linear = u * signs @ vt * (singular @ signs / (a * a).sum() if model.scales else 1)
    return homogeneous(linear, theirs - linear @ ours)


def is_sparse(small: Pixels) -> bool:
    """Whether a small picture is an even ground, of which a few pixels in a hundred are far brighter."""
    values = np.sort(small[np.isfinite(small)])
    if len(values) == 0:
        return False
    low, high, top = values[
        [len(values) // 20, int(0.85 * len(values)), -2 if len(values) > 1 else 0]
    ].tolist()
    return bool(top - high > 3 * (high - low))
