"""Grey images on a backend's device, and the filters that features are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, log

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Shape
from gpureg.backends.protocol import CENTRAL_DIFFERENCE, Backend, Window
from gpureg.geometry.grid import Grid
from gpureg.geometry.matrices import translation

_LEAST_SIGMA = 0.3  # pixels; a narrower Gaussian gives its neighbours under 0.4%


@dataclass(frozen=True, eq=False)
class Field:
    """A stack of equally shaped grey images, windowed to [0, 1].

    Attributes:
        backend: Where the values are.
        values: (count, *shape) float32, NaN where missing.
        grid: The geometry that the images share.
        offsets: (count, d) world shifts of the images from the grid.
        window: The intensities that 0 and 1 stand for.
        resolution: The world length that filters take as one pixel.
        has_holes: False if no value is missing, which lets filters take a shorter way.
    """

    backend: Backend
    values: DeviceArray
    grid: Grid
    offsets: Floats
    window: Window
    resolution: float
    has_holes: bool

    @property
    def to_world(self) -> Floats:
        """Each image's matrix from pixels to the world."""
        return translation(self.offsets) @ self.grid.to_world

    @property
    def to_pixels(self) -> Floats:
        """Each image's matrix from the world to pixels."""
        return self.grid.to_pixels @ translation(-self.offsets)

    def holding(self, values: DeviceArray) -> "Field":
        """Other values on the same grids; they may have channels after the first axis."""
        return Field(
            self.backend, values, self.grid, self.offsets, self.window, self.resolution, self.has_holes
        )

    def shrunk(self, factors: Shape, bounds: tuple[float, float] = (0, 1)) -> "Field":
        """The means of blocks of pixels, with `bounds` stretched to [0, 1]."""
        grid, ndim = self.grid.shrunk(factors), self.grid.ndim
        # Whole blocks of every layer, laid end to end, make one image for the kernel.
        layers = self.values.reshape(-1, *self.grid.shape)[:, : grid.shape[0] * factors[0]]
        pixels = self.backend.xp.ascontiguousarray(layers).reshape(-1, *self.grid.shape[1:], 1)
        values = self.backend.shrink(pixels, None, np.ones(1), Window(*bounds), factors)
        return replace(self, values=values.reshape(*self.values.shape[:-ndim], *grid.shape), grid=grid)

    def blurred(self, sigma: float) -> "Field":
        """A Gaussian blur, `sigma` in units of `resolution`. Holes neither spread nor leak."""
        widths = (round(sigma * self.resolution / spacing, 2) for spacing in self.grid.spacing.tolist())
        return self._smoothed([gaussian_taps(width) if width >= _LEAST_SIGMA else None for width in widths])

    def without_surround(self, sigma: float) -> "Field":
        """The values less their blur."""
        return self.holding(self.values - self.blurred(sigma).values)

    def averaged(self, radius: int) -> "Field":
        """The mean over a box of 2 * radius + 1 pixels a side. Holes neither spread nor leak."""
        return self._smoothed([np.full(2 * radius + 1, 1 / (2 * radius + 1))] * self.grid.ndim)

    def gradient(self) -> list[DeviceArray]:
        """The change over one `resolution` along the world's x, y[, z]."""
        last = self.values.ndim - 1
        along = [
            self.backend.filter(self.values, CENTRAL_DIFFERENCE, last - k) for k in range(self.grid.ndim)
        ]
        return [
            sum(w * part for w, part in zip(row, along, strict=True) if w) for row in self._steps.T.tolist()
        ]

    def gradient_forms(self, forms: Floats) -> DeviceArray:
        """g' F g for that gradient g and each symmetric matrix F, as (count, forms, *shape)."""
        return self.backend.gradient_forms(self.values, self._steps @ forms @ self._steps.T)

    def mean(self) -> DeviceArray:
        """Each image's mean over the values that are there, shaped to broadcast."""
        xp, axes = self.backend.xp, tuple(range(-self.grid.ndim, 0))
        if not self.has_holes:
            return self.values.mean(axis=axes, keepdims=True)
        count = (~xp.isnan(self.values)).sum(axis=axes, keepdims=True).astype(np.float32)
        return self.filled().sum(axis=axes, keepdims=True) / xp.maximum(count, 1)

    def filled(self) -> DeviceArray:
        """The values with zero where they are missing."""
        xp = self.backend.xp
        return xp.where(xp.isnan(self.values), np.float32(0), self.values) if self.has_holes else self.values

    @property
    def _steps(self) -> Floats:
        """Its columns are one `resolution` along each of the world's axes, in pixels."""
        return self.resolution * self.grid.to_pixels[:-1, :-1]

    def _smoothed(self, taps: Sequence[Floats | None]) -> "Field":
        def smooth(values: DeviceArray) -> DeviceArray:
            for k, along in enumerate(taps):
                values = values if along is None else self.backend.filter(values, along, values.ndim - 1 - k)
            return values

        if not self.has_holes:
            return self.holding(smooth(self.values))
        xp = self.backend.xp
        missing = xp.isnan(self.values)
        weight = smooth((~missing).astype(np.float32))
        return self.holding(smooth(self.filled()) / xp.where(missing, np.float32(np.nan), weight))


@lru_cache(maxsize=1024)
def gaussian_taps(sigma: float) -> Floats:
    """A Gaussian out to three deviations, summing to one."""
    reach = int(3 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum())


def ladder(coarsest: float, finest: float, jump: float) -> list[float]:
    """The fewest evenly stepped resolutions between two, such that no step is more than `jump` times."""
    steps = ceil(log(coarsest / finest) / log(jump) - 1e-9)
    return [finest * (coarsest / finest) ** (k / max(steps, 1)) for k in range(steps, -1, -1)]
