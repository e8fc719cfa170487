"""Grey and feature images on a backend's device, and the filters that make one from the other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Index, Integers, take_rows
from gpureg.backends.batches import ImageBatch, PixelBatch
from gpureg.backends.protocol import CENTRAL_DIFFERENCE, CORRELATE, HIGH_PASS, SMOOTH, Backend
from gpureg.geometry.grid import Grid
from gpureg.geometry.grids import Grids

_LEAST_SIGMA = 0.3  # pixels; a narrower Gaussian gives its neighbours under 0.4%
_UNCHANGED = np.ones(1)


class FeatureBatch(NamedTuple):
    """Float32 images of any sizes with their geometry. Each filter is one operation for all of them.

    Missing values neither spread nor leak in a smoothing filter.

    Attributes:
        backend: Where the images are.
        images: Their values.
        grids: Where their pixels lie.
        windows: (n, 2): the intensities that grey values of 0 and 1 stand for.
        resolutions: The world length that filters take as one pixel.
    """

    backend: Backend
    images: ImageBatch
    grids: Grids
    windows: Floats
    resolutions: Floats

    def take(self, rows: Index) -> "FeatureBatch":
        """Some of the images."""
        grids = take_rows(self.grids, rows)
        return FeatureBatch(
            self.backend, self.images.take(rows), grids, self.windows[rows], self.resolutions[rows]
        )

    def holding(self, images: ImageBatch) -> "FeatureBatch":
        """Other values on the same grids."""
        return FeatureBatch(self.backend, images, self.grids, self.windows, self.resolutions)

    def elementwise(self, function: Callable[..., DeviceArray], *others: "FeatureBatch") -> "FeatureBatch":
        """An array operation on all values at once. Each batch must be as a filter returned it."""
        return self.holding(self.images.holding(function(*(own.images.values for own in (self, *others)))))

    def mapped(self, function: Callable[..., DeviceArray], *others: "FeatureBatch") -> "FeatureBatch":
        """Any function of (channels, *shape) arrays, on one image at a time."""
        mapped = None
        for k in range(len(self.windows)):
            result = function(*(own.images.array(k) for own in (self, *others)))
            mapped = mapped or self.backend.allocate(self.grids.sizes, len(result))
            mapped.array(k)[...] = result
        return self.holding(mapped or self.images)

    def with_channels(self, parts: Sequence["FeatureBatch"]) -> "FeatureBatch":
        """The channels of these batches, in turn, on the same grids."""
        return parts[0].mapped(lambda *values: self.backend.xp.concatenate(values), *parts[1:])

    def centred(self) -> "FeatureBatch":
        """Each image less its mean."""
        xp = self.backend.xp

        def centred(values: DeviceArray) -> DeviceArray:
            present = values == values
            count = xp.maximum(present.sum(), 1).astype(np.float32)
            return values - xp.where(present, values, np.float32(0)).sum() / count

        return self.mapped(centred)

    def shrunk(self, factors: Integers) -> "FeatureBatch":
        """The means of blocks of (n, d) `factors` pixels."""
        return self.blocks(np.zeros_like(factors), self.grids.sizes // factors, factors)

    def blocks(self, corners: Integers, sizes: Integers, factors: Integers) -> "FeatureBatch":
        """The means of (n, d) `sizes` blocks of `factors` pixels, which begin at the pixels `corners`."""
        channels = self.images.channels
        each_corner, each_size, each = (
            values.repeat(channels, axis=0) for values in (corners, sizes, factors)
        )
        boxes = PixelBatch.of_planes(self.images.planes()).cropped(each_corner, each_size * each)
        images = self.backend.shrink(boxes, None, each).as_channels(channels)
        return self._replace(images=images, grids=self.grids.blocks(corners, sizes, factors))

    def blurred(self, sigma: float | Floats, mode: int = SMOOTH) -> "FeatureBatch":
        """A Gaussian blur, with one `sigma` or one an image, in units of the resolution."""
        widths = ((sigma * self.resolutions)[:, None] / self.grids.spacings).round(2).ravel().tolist()
        distinct = {width: index for index, width in enumerate(dict.fromkeys(widths))}
        which = np.array([distinct[width] for width in widths]).reshape(self.grids.sizes.shape)
        return self.holding(self.backend.filter(self.images, list(map(gaussian_taps, distinct)), which, mode))

    def high_passed(self, sigma: float) -> "FeatureBatch":
        """The values less their blur."""
        return self.blurred(sigma, HIGH_PASS)

    def box_filtered(self, radius: int, mode: int = SMOOTH) -> "FeatureBatch":
        """The mean over a box of 2 * radius + 1 pixels a side or, with `HIGH_PASS`, the values less that."""
        taps = [np.full(2 * radius + 1, 1 / (2 * radius + 1))]
        return self.holding(self.backend.filter(self.images, taps, np.zeros_like(self.grids.sizes), mode))

    def correlated(self, taps: Sequence[Floats], along: Sequence[int]) -> "FeatureBatch":
        """Correlated with `taps[along[k]]` along axis k. Missing values spread."""
        which = np.tile(along, (len(self.windows), 1))
        return self.holding(self.backend.filter(self.images, taps, which, CORRELATE))

    def gradient(self) -> "FeatureBatch":
        """Of grey images: the change over one resolution along the world's x, y[, z]."""
        axes = np.eye(self.images.ndim, dtype=int).tolist()
        along_pixels = self.with_channels(
            [self.correlated([_UNCHANGED, CENTRAL_DIFFERENCE], k) for k in axes]
        )
        mixing = np.concatenate([np.zeros_like(self._to_world_axes), self._to_world_axes], axis=2)
        same, sizes = np.tile(np.eye(len(axes) + 1), (len(mixing), 1, 1)), self.grids.sizes
        return self.holding(self.backend.resample(along_pixels.images, same, sizes, sizes, mixing, np.nan))

    def orientation(self, noise: float) -> "FeatureBatch":
        """Of grey images: the normalised structure tensor of `Backend.orientation`."""
        return self.holding(self.backend.orientation(self.images, self._to_world_axes, noise))

    def normalized(self, radius: int | None = None) -> "FeatureBatch":
        """With a mean square of one: over each image, or within `radius` pixels of each pixel."""
        if radius is None:
            return self.holding(self.backend.normalize(self.images, None, 1.0))
        local = self.elementwise(lambda values: values * values).box_filtered(radius)
        return self.holding(self.backend.normalize(self.images, local.images, 0.01))

    def stack(self, start: int, stop: int) -> "FeatureImage":
        """Some images of one size, as one array."""
        arrays = [self.images.array(image) for image in range(start, stop)]
        values = arrays[0][None] if len(arrays) == 1 else self.backend.xp.stack(arrays)
        return FeatureImage(self.backend, values, self.grids.grid(start))

    @property
    def _to_world_axes(self) -> Floats:
        """From differences along the pixel axes to changes over one resolution along the world's."""
        return np.asarray(self.resolutions[:, None, None] * self.grids.to_pixels[:, :-1, :-1].swapaxes(1, 2))


@dataclass(frozen=True, eq=False)
class FeatureImage:
    """What a `Sampling` draws from: a fixed image's features, whole or as patches of one size.

    Attributes:
        backend: Where the values are.
        values: (count, channels, *shape) float32, NaN where missing.
        grid: That of the first.
    """

    backend: Backend
    values: DeviceArray
    grid: Grid

    @cached_property
    def has_holes(self) -> bool:
        """Whether any value is missing."""
        return bool(np.isnan(self.backend.download(self.values.min())))

    @cached_property
    def present(self) -> Integers:
        """The flat indices of the pixels that any of the images has; pixel 0 if there are none."""
        absent = self.backend.download(self.backend.xp.isnan(self.values[:, 0])).all(axis=0)
        return np.zeros(1, int) if absent.all() else np.flatnonzero(~absent)

    def at(self, pixels: Integers) -> tuple[DeviceArray, DeviceArray]:
        """The (d, n) positions of pixels with these flat indices, and the (count, channels, n) values."""
        points = np.array(np.unravel_index(pixels, self.grid.shape)[::-1], np.float32)
        flat = self.values.reshape(*self.values.shape[:2], -1)
        return self.backend.upload(points), flat[:, :, self.backend.upload(pixels)]


def grey_batch(
    backend: Backend, pixels: PixelBatch, grids: Grids, windows: Floats, factors: Integers
) -> FeatureBatch:
    """Users' pixels, windowed to [0, 1] and averaged over blocks of (n, d) `factors`."""
    grids = grids.blocks(0, grids.sizes // factors, factors)
    return FeatureBatch(
        backend, backend.shrink(pixels, windows, factors), grids, windows, grids.spacings.min(axis=1)
    )


@lru_cache(maxsize=1024)
def gaussian_taps(sigma: float) -> Floats:
    """A Gaussian out to three deviations, summing to one."""
    if sigma < _LEAST_SIGMA:
        return _UNCHANGED
    radius = int(3 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum())
