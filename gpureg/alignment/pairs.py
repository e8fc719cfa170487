"""Registration problems, one a row."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpureg.alignment.limits import NO_LIMITS, Limits
from gpureg.alignment.pyramids import Pyramids
from gpureg.arrays import Flags, Floats, Index, Integers, take_rows
from gpureg.backends.protocol import Backend
from gpureg.geometry.matrices import jacobian, project
from gpureg.geometry.models import Model

LEVEL_PIXELS = {2: 2**22, 3: 2**21}
"""The most that a whole level of the larger image has: a quarter of a gigabyte while features are made."""
_NEARLY_FINEST = 1.4  # a level this close to full resolution would cost as much and show less


@dataclass(frozen=True, eq=False)
class PairSet:
    """Pairs of images, and the motions that are allowed between them.

    Attributes:
        images: Both images of every pair.
        model: An answer is its pair's start composed with a transform of this model.
        limits: How far from its start an answer may be.
        rows: What each pair has of its own.
    """

    class Rows(NamedTuple):
        """One row a pair.

        Attributes:
            ids: Its place in the set that the job began with.
            fixed: The index of the image that is sampled.
            moving: Of the image that is interpolated.
            starts: The matrix that the search starts from.
            guided: Whether the user gave that matrix.
            anchors: The point whose shift the limits bound.
            seeds: Of every random choice.
            centres: The point that the fixed image turns about.
            radii: The fixed image's root mean square distance from that.
            probes: (n, 2**d, d) points with the mean and covariance of the fixed image's pixels.
            start_scales: How much the start magnifies.
        """

        ids: Integers
        fixed: Integers
        moving: Integers
        starts: Floats
        guided: Flags
        anchors: Floats
        seeds: Integers
        centres: Floats
        radii: Floats
        probes: Floats
        start_scales: Floats

    images: Pyramids
    model: Model
    limits: Limits
    rows: Rows

    @classmethod
    def of(
        cls, images: Pyramids, fixed: Integers, moving: Integers, model: Model, starts: Floats, *,
        limits: Limits = NO_LIMITS, anchors: Floats | None = None, guided: Flags | bool = False,
        seeds: Integers | int = 0,
    ) -> "PairSet":  # fmt: skip
        """Pairs of these images. `starts`, `guided` and `seeds` are one for all, or one a pair."""
        grids, count = take_rows(images.grids, fixed), len(fixed)
        centres, starts = grids.centres, starts + np.zeros((count, 1, 1))
        rows = cls.Rows(
            ids=np.arange(count),
            fixed=fixed,
            moving=moving,
            starts=starts,
            guided=np.full(count, guided),
            anchors=centres if anchors is None else anchors,
            seeds=np.full(count, seeds),
            centres=centres,
            radii=grids.radii,
            probes=centres[:, None] + grids.corner_offsets / np.sqrt(3),
            start_scales=magnification(starts, centres),
        )
        return cls(images, model, limits, rows)

    def __len__(self) -> int:
        return len(self.rows.ids)

    @property
    def backend(self) -> Backend:
        """Where the images are."""
        return self.images.backend

    @property
    def ndim(self) -> int:
        """2 or 3."""
        return int(self.rows.centres.shape[1])

    @property
    def both(self) -> Integers:
        """The indices of all the fixed images, and then of all the moving ones."""
        return np.concatenate([self.rows.fixed, self.rows.moving])

    def take(self, rows: Index) -> "PairSet":
        """Some of the pairs."""
        return PairSet(self.images, self.model, self.limits, take_rows(self.rows, rows))

    def scales(self, matrices: Floats) -> Floats:
        """How much each pair's matrix magnifies."""
        return magnification(matrices, self.rows.centres)

    def sides(self, scales: Floats) -> Floats:
        """The side of a square or cube as large as the smaller image, in the fixed image's world."""
        fixed, moving = (self.images.volumes[images] for images in (self.rows.fixed, self.rows.moving))
        return np.asarray(np.minimum(fixed, moving / scales**self.ndim) ** (1 / self.ndim))

    def finest(self, scales: Floats) -> Floats:
        """The smallest resolution at which both images show something new."""
        return np.asarray(
            np.maximum(self.images.finest[self.rows.fixed], self.images.finest[self.rows.moving] / scales)
        )

    def resolutions(self, pixels: Floats | float, scales: Floats) -> Floats:
        """The resolution that gives the smaller image this many pixels a side, if it has them."""
        fixed, moving = (self.images.volumes[images] for images in (self.rows.fixed, self.rows.moving))
        held = (np.maximum(fixed, moving / scales**self.ndim) / LEVEL_PIXELS[self.ndim]) ** (1 / self.ndim)
        wanted, finest = np.maximum(self.sides(scales) / pixels, held), self.finest(scales)
        return np.where(wanted > _NEARLY_FINEST * finest, wanted, finest)

    def allows(self, matrices: Floats, owners: Integers) -> Flags:
        """Which of the matrices are within the limits of the pairs that own them."""
        return self.limits.allow(matrices, self.rows.starts[owners], self.rows.anchors[owners])

    def embedded(self, matrices: Floats) -> Floats:
        """A vector for each of (n, k) matrices, such that distances are root mean square displacements."""
        probes = self.rows.probes[:, None]
        return np.asarray(project(matrices, probes).reshape(*matrices.shape[:2], -1) / probes.shape[2] ** 0.5)

    def distances(self, matrices: Floats, others: Floats) -> Floats:
        """How far each of (n, k) matrices puts the fixed image from where its pair's other one does."""
        places = self.embedded(np.concatenate([others[:, None], matrices], axis=1))
        return np.asarray(np.sqrt(((places[:, 1:] - places[:, :1]) ** 2).sum(axis=2)))


def magnification(matrices: Floats, points: Floats) -> Floats:
    """By how much matrices scale lengths near points. It is rounded, so that rigid ones share levels."""
    return np.asarray((np.abs(np.linalg.det(jacobian(matrices, points))) ** (1 / points.shape[-1])).round(9))
