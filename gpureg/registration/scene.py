"""A registration problem as the search sees it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpureg.arrays import Flags, Floats
from gpureg.geometry.matrices import jacobian, project
from gpureg.geometry.models import Model
from gpureg.registration.limits import Limits
from gpureg.registration.pyramid import Pyramid

_NEARLY_FINEST = 1.4  # a level this close to full resolution would cost as much and show less


@dataclass(frozen=True, eq=False)
class Scene:
    """Two images and the motions allowed between them.

    Attributes:
        fixed: The image that is sampled: the smaller of the user's two.
        moving: The other.
        model: The answer is `start` after a motion of this model.
        start: The user's initial matrix, or the identity.
        hinted: Whether the user gave `start`.
        limits: How far from `start` the answer may be.
        anchor: The point whose shift the limits bound.
        seed: Of every random choice.
    """

    fixed: Pyramid
    moving: Pyramid
    model: Model
    start: Floats
    hinted: bool
    limits: Limits
    anchor: Floats
    seed: int

    @property
    def ndim(self) -> int:
        """2 or 3."""
        return self.fixed.grid.ndim

    @property
    def centre(self) -> Floats:
        """The point that the fixed image turns about."""
        return self.fixed.grid.centre

    @cached_property
    def start_linear(self) -> Floats:
        """What `start` does near the centre."""
        return jacobian(self.start, self.centre)

    @cached_property
    def start_scale(self) -> float:
        """How much `start` magnifies."""
        return float(abs(np.linalg.det(self.start_linear)) ** (1 / self.ndim))

    def scale_of(self, matrices: Floats) -> Floats:
        """How much each matrix magnifies."""
        return np.asarray(np.abs(np.linalg.det(jacobian(matrices, self.centre))) ** (1 / self.ndim))

    def side(self, scale: float) -> float:
        """The side of a square or cube as large as the smaller image, in the fixed image's world."""
        return float(min(self.fixed.volume, self.moving.volume / scale**self.ndim) ** (1 / self.ndim))

    def finest(self, scale: float) -> float:
        """The smallest resolution at which both images show something new."""
        return max(self.fixed.finest, self.moving.finest / scale)

    def resolution(self, pixels: float, scale: float) -> float:
        """The resolution that gives the smaller image this many pixels a side, if it has them."""
        resolution, finest = self.side(scale) / pixels, self.finest(scale)
        return resolution if resolution > _NEARLY_FINEST * finest else finest

    def allows(self, matrices: Floats) -> Flags:
        """Which matrices are within the limits."""
        return self.limits.allow(matrices, self.start, self.anchor)

    def moved(self, matrices: Floats, parameters: Floats) -> Floats:
        """Each of (runs,) matrices after each of its (runs, population) motions about the centre."""
        return matrices[:, None] @ self.model.matrices(parameters, self.centre, self.fixed.grid.radius)

    def landmarks(self, matrices: Floats) -> Floats:
        """A vector for each matrix, such that their distances are root mean square displacements."""
        probes = self._probes
        return np.asarray(project(matrices, probes).reshape(len(matrices), probes.size) / len(probes) ** 0.5)

    @cached_property
    def _probes(self) -> Floats:
        """Points with the same mean and covariance as the fixed image's pixels."""
        return np.asarray(self.centre + (self.fixed.grid.corners - self.centre) / np.sqrt(3))
