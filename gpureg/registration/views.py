"""What the search looks at: both images' features at one resolution."""

from dataclasses import dataclass, replace
from operator import mul
from typing import NamedTuple

from gpureg.arrays import DeviceArray
from gpureg.imaging.field import Field
from gpureg.metrics.orientation import Orientation
from gpureg.metrics.protocol import Metric
from gpureg.registration.pyramid import Pyramid
from gpureg.registration.scene import Scene

_EDGES = Orientation(surround=0)
_POOLING = 0.5  # pixels of the view: a little blur after the block mean, against aliasing


class View(NamedTuple):
    """Features for candidates that magnify by about `scale`; the moving pixels are that much larger."""

    metric: Metric
    fixed: Field
    moving: Field
    scale: float


@dataclass(frozen=True)
class Plain:
    """A metric's own features."""

    metric: Metric

    def view(self, scene: Scene, pixels: float, scale: float) -> View:
        """The features, with the smaller image `pixels` a side."""
        resolution, metric = scene.resolution(pixels, scale), self.metric
        return View(
            metric,
            scene.fixed.features(metric, resolution),
            scene.moving.features(metric, resolution * scale),
            scale,
        )


@dataclass(frozen=True)
class Guide:
    """Edge directions measured on fine pixels and then averaged over coarse ones.

    Shrinking an image first would wipe out fibres, vessels and roads, which are often all that two
    sensors share. Their averaged direction survives.

    Attributes:
        detail: The pixels a side at which edges are measured, or None for the view's own.
        outline: The weight of the view's own edges, added to those.
        surround: The width of the local mean that is subtracted, in the view's pixels.
    """

    detail: float | None = None
    outline: float = 0.0
    surround: float = 3.5

    def view(self, scene: Scene, pixels: float, scale: float) -> View:
        """The guide, with the smaller image `pixels` a side."""
        coarse = scene.resolution(pixels, scale)
        fine = scene.resolution(self.detail or pixels, scale)
        fixed = scene.fixed.remembered(_guide, self, fine, coarse)
        moving = scene.moving.remembered(_guide, self, fine * scale, coarse * scale)
        return View(_EDGES, fixed, moving, scale)


def _guide(image: Pyramid, guide: Guide, fine: float, coarse: float) -> Field:
    edges, blocks = image.features(_EDGES, fine), image.factors(fine)
    pooling = tuple(max(round(c / f - 0.2), 1) for c, f in zip(image.factors(coarse), blocks, strict=True))
    pooled = replace(edges.shrunk(pooling, (-1, 1)) if max(pooling) > 1 else edges, resolution=coarse)
    grain = (pooled.blurred(_POOLING) if coarse > 1.5 * fine else pooled).without_surround(guide.surround)
    if not guide.outline:
        return grain
    outline = image.features(_EDGES, coarse, tuple(map(mul, pooling, blocks))).without_surround(
        guide.surround
    )
    return grain.holding(_unit_energy(grain) + guide.outline * _unit_energy(outline))


def _unit_energy(field: Field) -> DeviceArray:
    energy = field.holding(field.values * field.values).mean().mean()
    return field.values / field.backend.xp.sqrt(energy + 1e-12)
