"""The grey values of an image that is too large to hold, read from its pyramid at any resolution."""

from dataclasses import replace
from math import prod

import numpy as np

from gpureg.arrays import Floats, Integers, Pixels, as_volume
from gpureg.backends.protocol import Backend
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import from_blocks, project
from gpureg.imaging.grey import Grey, pixel_batch
from gpureg.imaging.resampling import resample
from gpureg.lazy.array import LazyArray
from gpureg.lazy.boxes import BLOCK, Box, chunks_in, overlap, shape_of, within
from gpureg.lazy.cache import Cache, for_boxes
from gpureg.progress import Progress, silence
from gpureg.threads import threaded

_OVERVIEW_PIXELS = 2**21
# A stored level serves only resolutions this much coarser than its own. Files do not say whether a level's
# pixels are means or samples, which lie up to half a pixel apart.
_OVERSAMPLING = 2
_CACHE_BYTES = 2**26  # of decoded chunks, for the seams between neighbouring boxes
_PROBES = 8  # places at which the range of the finest pixels is looked at
_PROBE_SIDE = {2: 96, 3: 24}


class LargeImage:
    """One time point of an image in a file or another lazy array, with its mask and its matched channel.

    Attributes:
        overview: Its grey block means, about two million of them, with NaN where it has no data.
        fineness: The image's own pixels to one of those, along x, y[, z].
    """

    def __init__(
        self,
        image: Image,
        mask: Image | None,
        channel: int | str | None,
        backend: Backend,
        progress: Progress,
    ) -> None:
        self._mask, self._channel, self._backend = mask, channel, backend
        self._levels, self._ready = [image.level(index) for index in range(image.levels)], set[int]()
        self._cache, grid = Cache[Pixels](_CACHE_BYTES), image.grid
        side = (grid.volume / _OVERVIEW_PIXELS) ** (1 / grid.ndim)
        means = self._means(np.minimum(side, grid.size * grid.spacing / 32), progress)
        self.overview = means.loaded()
        self.fineness: Integers = np.rint(means.grid.spacing / grid.spacing).astype(int)

    def on(self, grid: Grid) -> Pixels:
        """Its (*shape, 1) grey values on a grid whose axes are parallel to its own."""
        is_coarse = (grid.spacing >= 0.99 * self.overview.grid.spacing).all()
        means = self.overview if is_coarse else self._means(grid.spacing)
        matrix = means.grid.to_pixels @ grid.to_world
        # The box that the grid covers is read once, whatever its size; interpolation then aligns it.
        ends = project(matrix, np.array([0 * grid.size, grid.size - 1]))
        start = np.floor(ends[0] + 1e-6).clip(0, means.grid.size - 1).astype(int)
        stop = (np.ceil(ends[1] - 1e-6) + 1).clip(start + 1, means.grid.size).astype(int)
        part = means.cropped(tuple(map(slice, start[::-1], stop[::-1]))).loaded()
        return np.asarray(
            resample(part, part.grid.to_pixels @ grid.to_world, grid, "linear", np.nan, self._backend).pixels
        )

    def finest_range(self) -> tuple[float, float]:
        """The range of its own pixels, which is wider than that of their means, from darkest to brightest."""
        values, grid = self.overview.pixels[..., 0], self._levels[0].grid
        order = np.flatnonzero(np.isfinite(values))
        order = order[:: len(order) // 2**14 + 1]
        order = order[values.flat[order].argsort()][np.linspace(0, len(order) - 1, _PROBES).astype(int)]
        middles = np.transpose(np.unravel_index(order, values.shape)) * self.fineness[::-1]
        half, means = _PROBE_SIDE[grid.ndim] // 2, self._means(grid.spacing)
        boxes = (
            tuple(slice(max(min(k, n) - half, 0), k + half) for k, n in zip(own, grid.shape, strict=True))
            for own in middles.tolist()
        )
        samples = np.concatenate([values.flat[order], *(means.cropped(box).pixels.ravel() for box in boxes)])
        low, high = np.nanpercentile(samples, [0.1, 99.9]).tolist()
        return low, high

    def _means(self, spacing: Floats, progress: Progress = silence) -> Image:
        """Lazy block means of about this spacing, from the smallest level that is fine enough."""
        fine = [
            k
            for k, own in enumerate(self._levels)
            if (_OVERSAMPLING * own.grid.spacing <= 1.01 * spacing)[:2].all()
        ]
        index = max(fine, default=0)
        if index not in self._ready:
            self._levels[index] = replace(
                level := self._levels[index], data=for_boxes(level.data, self._cache)
            )
            self._ready.add(index)
        level = self._levels[index]
        factors = (spacing / level.grid.spacing + 0.3).clip(1, level.grid.size).astype(int)
        shape = tuple((level.grid.size // factors).astype(int)[::-1].tolist())
        data = _GreyMeans(level, self._mask, self._channel, factors, self._backend, progress)
        return Image(
            data, level.grid.regridded(shape, from_blocks(factors)), "zyx"[-level.ndim :], name=level.name
        )


class _GreyMeans(LazyArray):
    def __init__(
        self, image: Image, mask: Image | None, channel: int | str | None, factors: Integers,
        backend: Backend, progress: Progress,
    ) -> None:  # fmt: skip
        self._factors = depth, *plane = as_volume(tuple(factors[::-1]))
        super().__init__(
            (1, *(n // f for n, f in zip(image.data.shape[1:4], self._factors, strict=True)), 1), np.float32
        )
        self._step = 1, max(8 // depth, 1), *(-(-BLOCK // f) for f in plane), 1
        self._image, self._mask, self._channel = image, mask, channel
        self._backend, self._progress = backend, progress

    def __getitem__(self, box: Box) -> Pixels:
        parts, values = (
            [overlap(own, box) for own in chunks_in(box, self._step, self.shape)],
            np.empty(shape_of(box), self.dtype),
        )
        for index, (part, means) in enumerate(zip(parts, threaded(self._block, parts), strict=True)):
            values[within(part, box)] = means.reshape(shape_of(part))
            self._progress(f"Reading {self._image.name}", index / len(parts))
        return values

    def whole(self) -> Pixels:
        return self[tuple(slice(0, n) for n in self.shape)]

    def _block(self, box: Box) -> Pixels:
        backend, mask, ndim = self._backend, self._mask, self._image.ndim
        sides = (
            slice(side.start * f, side.stop * f) for side, f in zip(box[1:4], self._factors, strict=True)
        )
        part = self._image.cropped(tuple(sides)[-ndim:]).loaded()
        if mask is not None:
            mask = resample(mask, mask.grid.to_pixels @ part.grid.to_world, part.grid, "nearest", 0, backend)
        with backend.active():
            pixels = pixel_batch([Grey.of_part(part, mask, self._channel).on(backend)])
            return backend.download(
                backend.shrink(pixels, None, np.array([self._factors[: -ndim - 1 : -1]])).values
            )[: prod(shape_of(box))]
