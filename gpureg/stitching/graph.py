"""Tiles as a graph: which are neighbours, and which seams agree with each other."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gpureg.arrays import Flags, Floats, Integers
from gpureg.stitching.seams import Seam

Pair = tuple[int, int]

_SIDE = 0.3  # of a tile: an overlap that is shorter both ways is a corner
_AGREEMENT = 1.5  # pixels
_NEAREST = 4


class Groups(NamedTuple):
    """Tiles joined by seams.

    Attributes:
        seams: The seams that were kept.
        labels: Each tile's group, as the index of one of its tiles.
        poses: Each tile's matrix from its pixels to its group's.
    """

    seams: list[Seam]
    labels: Integers
    poses: Floats

    @property
    def sizes(self) -> Integers:
        """The size of each tile's group."""
        return np.bincount(self.labels)[self.labels]

    @property
    def largest(self) -> Flags:
        """Which tiles are in the largest group."""
        return np.asarray(self.labels == np.bincount(self.labels).argmax())

    def apart(self, pairs: list[Pair]) -> list[Pair]:
        """The pairs that are not joined yet."""
        return [(i, j) for i, j in pairs if self.labels[i] != self.labels[j]]


def neighbours(places: Floats, sizes: Floats, *, corners: bool = False) -> list[Pair]:
    """The pairs that overlap along a side at these places, or else those that do at a corner."""
    pairs = KDTree((places + sizes / 2) / sizes.max(axis=0)).query_pairs(1, p=np.inf, output_type="ndarray")
    i, j = pairs.T
    shared = (
        np.minimum(places[i] + sizes[i], places[j] + sizes[j]) - np.maximum(places[i], places[j])
    ) / np.minimum(sizes[i], sizes[j])
    chosen = (shared.min(axis=1) > 0) & ((shared.max(axis=1) > _SIDE) != corners)
    return sorted(map(tuple, pairs[chosen].tolist()))


def nearest(places: Floats) -> list[Pair]:
    """The pairs that are closest to each other, whatever the unit of the places."""
    distances, others = KDTree(places).query(places, min(_NEAREST + 1, len(places)))
    close = distances <= 1.38 * np.maximum(distances[:, 1:2], np.median(distances[:, 1]))
    close[:, :3] = True
    return sorted(
        {
            (min(i, j), max(i, j))
            for i, row in enumerate(others.tolist())
            for j, near in zip(row, close[i], strict=True)
            if near and i != j
        }
    )


def join(seams: list[Seam], sizes: Floats) -> Groups:
    """Take the strongest seams first, and drop any that contradicts them.

    Lens distortion is worst in the corners, so a corner's seam only joins what nothing else does.
    """
    labels, poses = np.arange(len(sizes)), np.tile(np.eye(3), (len(sizes), 1, 1))
    members, kept = {k: [k] for k in range(len(sizes))}, []
    tolerance = max(4, 0.01 * sizes.min())
    at_corner = {
        seam[:2]: bool((np.abs(2 * seam.centre / sizes[seam.first] - 1) > 1 - _SIDE).all()) for seam in seams
    }
    for seam in sorted(seams, key=lambda seam: (at_corner[seam[:2]], -seam.z_score)):
        first, second = labels[seam.first], labels[seam.second]
        implied = poses[seam.second] @ seam.matrix  # what the second tile says of the first one's pose
        if first != second:
            change = implied @ np.linalg.inv(poses[seam.first])
            if len(members[first]) > len(members[second]):
                first, second, change = second, first, np.linalg.inv(change)
            moved = members.pop(first)
            poses[moved], labels[moved] = change @ poses[moved], second
            members[second] += moved
        elif (
            at_corner[seam[:2]]
            or np.linalg.norm((implied - poses[seam.first]) @ [*seam.centre, 1]) > tolerance
        ):
            continue
        kept.append(seam)
    return Groups(kept, labels, poses)


def corroborated(faint: list[Seam], groups: Groups, enough: float) -> list[Seam]:
    """Seams too faint to stand alone, where two put one group in the same place against another."""
    between: dict[Pair, list[tuple[Seam, Floats]]] = {}
    for seam in faint:
        first, second = groups.labels[[seam.first, seam.second]].tolist()
        change = groups.poses[seam.second] @ seam.matrix @ np.linalg.inv(groups.poses[seam.first])
        if first != second:
            between.setdefault((min(first, second), max(first, second)), []).append(
                (seam, change if first < second else np.linalg.inv(change))
            )
    return [
        seam
        for offers in between.values()
        for (one, there), (other, here) in combinations(offers, 2)
        if np.abs(there - here).max() < _AGREEMENT and one.z_score + other.z_score > enough
        for seam in (one, other)
    ]
