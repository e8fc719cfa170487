"""The rounds of the default search, cheapest first. The next one runs only on doubt."""

from dataclasses import dataclass, replace

import numpy as np

from gpureg.arrays import Floats
from gpureg.geometry.matrices import stretches
from gpureg.geometry.rotations import quarter_turns, small_turns
from gpureg.metrics.information import MutualInformation
from gpureg.registration.limits import DEFAULT_SCALE
from gpureg.registration.scene import Scene
from gpureg.registration.views import Guide, Plain

_SCALE_STEP = 0.154  # log; three steps make a band, and three bands a factor of two either way
_STRETCH_STEP = 0.13  # log, of one axis against the mean


@dataclass(frozen=True)
class Round:
    """One global search: propose, let many rivals climb a coarse view, then a few a finer one.

    Attributes:
        name: What the round looks at; rounds of one name differ only in their band.
        scout: What proposals are made and first climbed on.
        pixels: A side of the smaller image in that view.
        rotations: How many are tried.
        rivals: How many proposals climb.
        judge: What the finalists are compared on.
        judge_pixels: A side of the smaller image in that view.
        by_centres: Lay the images' centres of mass together instead of trying every shift.
        shears: Also try stretches along the diagonals.
        hasty: Pad less and take fewer steps, and let the round count only if its winner is beyond doubt.
        band: Which band of scales is searched; 0 is the one around the start.
    """

    name: str
    scout: Guide | Plain
    pixels: int
    rotations: int
    rivals: int
    judge: Guide
    judge_pixels: int
    by_centres: bool = False
    shears: bool = False
    hasty: bool = False
    band: int = 0

    def scale(self, scene: Scene) -> float:
        """The magnification in the middle of the band."""
        return scene.start_scale * float(np.exp(3 * _SCALE_STEP * self.band))

    def linear_maps(self, scene: Scene) -> tuple[Floats, Floats]:
        """Small changes and quarter turns whose products cover the band within the limits."""
        model, ndim, limits = scene.model, scene.ndim, scene.limits
        identity = np.eye(ndim)[None]
        if not model.turns:
            return identity, identity
        shapes = [np.eye(ndim)]
        if model.scales:
            shapes += [np.eye(ndim) * np.exp(step) for step in (-_SCALE_STEP, _SCALE_STEP)]
        if model.stretches and ndim == 2:
            axes = np.sqrt(2) * stretches(2)[: 1 + self.shears]
            shapes += [np.eye(2) + step * axis for axis in axes for step in (-_STRETCH_STEP, _STRETCH_STEP)]
        changes = (small_turns(ndim, self.rotations) @ np.array(shapes)[:, None]).reshape(-1, ndim, ndim)
        turns = quarter_turns(ndim)
        allowed = limits.allow_linear(turns @ changes[:, None] * (self.scale(scene) / scene.start_scale))
        return changes[allowed.any(axis=1)], turns[allowed.any(axis=0)]


_GRAIN, _FINE_GRAIN, _OUTLINE = Guide(200, outline=0.6), Guide(400), Guide()
_QUICK_GRAIN = Guide(200)
_PLANE = (
    Round("a first look", _QUICK_GRAIN, 32, 40, 6, _QUICK_GRAIN, 100, hasty=True),
    Round("edges", _GRAIN, 44, 64, 16, _GRAIN, 100),
    Round("fine texture", _FINE_GRAIN, 64, 96, 32, _FINE_GRAIN, 160, shears=True),
    Round("outlines", _OUTLINE, 24, 40, 32, _OUTLINE, 56, shears=True),
)
_SURFACES = Guide(surround=2)
_VOLUME = (
    Round("intensities", Plain(MutualInformation(bins=12)), 18, 3000, 32, _SURFACES, 40, by_centres=True),
    Round("edges", _SURFACES, 14, 2400, 64, _SURFACES, 40),
    Round("fine edges", _SURFACES, 17, 4000, 96, _SURFACES, 56),
)


def rounds(scene: Scene) -> list[Round]:
    """Each kind of round on the near band of scales, then on the bands further out."""
    widest = np.log(scene.limits.scale or DEFAULT_SCALE) if scene.model.scales else 0
    far = int(np.ceil(widest / (3 * _SCALE_STEP) - 0.51))
    bands = sorted(range(-far, far + 1), key=abs)
    return [
        replace(kind, band=band)
        for kind in (_PLANE if scene.ndim == 2 else _VOLUME)
        for band in bands[: 1 if kind.hasty else None]
    ]
