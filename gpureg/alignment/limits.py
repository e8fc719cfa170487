"""How far to search."""

from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Flags, Floats
from gpureg.geometry.matrices import jacobian, project
from gpureg.geometry.rotations import rotation_angle
from gpureg.settings import require_number

DEFAULT_SCALE = 2.0
_ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How far the answer may be from `initial`, or from the identity. None sets no limit.

    Attributes:
        shift: How far the centre of the smaller image may move, in the unit of the result.
        angle: How far the image may turn either way, in degrees.
        scale: The factor by which it may grow or shrink along any direction. With none, the
            search covers a factor of 2.
    """

    shift: float | None = None
    angle: float | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        for name, least, most in (("shift", 0, np.inf), ("angle", 0, 360), ("scale", 1, 16)):
            if getattr(self, name) is not None:
                require_number(f"the {name} limit", getattr(self, name), least, most)

    def allow(self, matrices: Floats, starts: Floats, anchors: Floats) -> Flags:
        """Which (n, d+1, d+1) matrices are within the limits of their starts, at their (n, d) anchors."""
        allowed = np.ones(len(matrices), bool)
        if self.shift is not None:
            moved = project(matrices, anchors[:, None]) - project(starts, anchors[:, None])
            allowed &= np.linalg.norm(moved[:, 0], axis=-1) <= self.shift + _ROUNDING
        if self.angle is not None or self.scale is not None:
            allowed &= self.allow_linear(
                np.linalg.solve(jacobian(starts, anchors), jacobian(matrices, anchors))
            )
        return allowed

    def allow_linear(self, linear: Floats) -> Flags:
        """Which (..., d, d) changes to the start turn and scale no more than is allowed."""
        allowed = np.ones(linear.shape[:-2], bool)
        if self.angle is not None:
            allowed &= rotation_angle(linear) <= np.radians(self.angle) + _ROUNDING
        if self.scale is not None:
            stretch = np.abs(np.log(np.linalg.svd(linear, compute_uv=False))).max(axis=-1)
            allowed &= stretch <= np.log(self.scale) + _ROUNDING
        return allowed


NO_LIMITS = Limits()
