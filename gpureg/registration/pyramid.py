"""One image at any resolution, on the device."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from math import prod
from operator import floordiv, ge, mod

import numpy as np

from gpureg.arrays import Floats, Shape
from gpureg.backends.protocol import Backend
from gpureg.geometry.matrices import project
from gpureg.imaging.field import Field
from gpureg.memory import require_memory
from gpureg.metrics.comparison import features
from gpureg.metrics.protocol import Metric
from gpureg.registration.exposure import Exposure

_FEATURE_BYTES = {2: 50, 3: 110}  # a pixel, while features are made
_BASE_PIXELS = 2**20  # a larger image is read whole only once, to make a level of about this size


class Pyramid:
    """Block means of an image's content, each made from the coarsest level that divides it.

    Attributes:
        name: What messages call the image.
        grid: The part of the image that is used, at full resolution.
        volume: The area or volume of that part's unmasked pixels.
        finest: The smallest resolution that shows anything new.
    """

    def __init__(self, exposure: Exposure, backend: Backend) -> None:
        self.backend, (self._grey, self.window, self.volume) = backend, exposure
        self.grid, self.name = self._grey.grid, self._grey.name
        self.finest = float(np.sort(self.grid.spacing)[:2].mean())
        self._base = self._blocks(
            (self.grid.volume / _BASE_PIXELS) ** (1 / self.grid.ndim), (1,) * self.grid.ndim
        )
        self._levels: dict[Shape, Field] = {}
        self._made: dict[Hashable, Field] = {}

    def factors(self, resolution: float) -> Shape:
        """The block, in array order, whose mean is a pixel of about this size or a little less."""
        exact = self._blocks(resolution, (1,) * self.grid.ndim)
        return self._blocks(resolution, self._base) if all(map(ge, exact, self._base)) else exact

    def level(self, resolution: float, factors: Shape | None = None) -> Field:
        """The whole image, for filters that take `resolution` as one pixel."""
        return replace(self._level(factors or self.factors(resolution)), resolution=resolution)

    def features(self, metric: Metric, resolution: float, factors: Shape | None = None) -> Field:
        """What `metric` compares at one resolution."""
        return self.remembered(_features, metric, resolution, factors or self.factors(resolution))

    def remembered(self, make: Callable[..., Field], *settings: object) -> Field:
        """`make(self, *settings)`, which is made only once."""
        if (key := (make, *settings)) not in self._made:
            self._made[key] = make(self, *settings)
        return self._made[key]

    def patches(self, centres: Floats, extent: Floats, resolution: float) -> Field:
        """Equal boxes, `extent` pixels of the image wide, around or as near as fits to world points."""
        factors = self._blocks(resolution, (1,) * self.grid.ndim)
        block = np.array(factors[::-1])
        size = np.minimum(np.ceil(extent / block), self.grid.size // block).astype(int) * block
        middles = project(self.grid.to_pixels, centres)
        corners = np.clip(np.round(middles - (size - 1) / 2), 0, self.grid.size - size).astype(int)
        ends = zip(corners[:, ::-1].tolist(), (corners + size)[:, ::-1].tolist(), strict=True)
        boxes = [tuple(map(slice, start, stop)) for start, stop in ends]
        stacked = self._grey.stacked(boxes).field(self.backend, self.window, factors)
        grid = self.grid.cropped(tuple(slice(0, int(n)) for n in size[::-1])).shrunk(factors)
        values = stacked.values.reshape(-1, *grid.shape)
        offsets = corners @ self.grid.to_world[:-1, :-1].T
        return replace(stacked, values=values, grid=grid, offsets=offsets, resolution=resolution)

    def _blocks(self, resolution: float, multiples: Shape) -> Shape:
        axes = zip((resolution / self.grid.spacing[::-1]).tolist(), self.grid.shape, multiples, strict=True)
        return tuple(m * max(min(int(ratio / m + 0.3), n // (4 * m)), 1) for ratio, n, m in axes)

    def _level(self, factors: Shape) -> Field:
        if factors not in self._levels:
            known = [*self._levels, self._base] if prod(self._base) > 1 else self._levels
            finer = [f for f in known if f != factors and not any(map(mod, factors, f))]
            if nearest := max(finer, key=prod, default=None):
                self._levels[factors] = self._level(nearest).shrunk(tuple(map(floordiv, factors, nearest)))
            else:
                self._levels[factors] = self._grey.field(self.backend, self.window, factors)
        return self._levels[factors]


def _features(image: Pyramid, metric: Metric, resolution: float, factors: Shape) -> Field:
    # Only a small image sought in a vast one asks for a large level.
    purpose = f"searching all of {image.name} for so small an image (mask it to a part)"
    require_memory(purpose, _FEATURE_BYTES[image.grid.ndim] * prod(image.grid.shape) / prod(factors))
    return features(metric, image.level(resolution, factors))
