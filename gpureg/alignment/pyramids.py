"""Many images at any resolution, on the device."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from gpureg.arrays import Floats, Integers, row_keys, take_rows
from gpureg.backends.batches import ImageBatch, PixelBatch
from gpureg.backends.protocol import Backend
from gpureg.geometry.grids import Grids
from gpureg.imaging.features import FeatureBatch
from gpureg.imaging.grey import Grey, pixel_batch

_BASE_PIXELS = 2**20  # a larger image is read whole only once, to make a level of about this size


class Pyramids:
    """The block means of images, each made once, when it is first asked for.

    Methods take `images`, the indices of some of them, and arrays with a row for each of those.

    Attributes:
        backend: Where the images are.
        pixels: The images themselves.
        grids: The part of each image that is used, at full resolution.
        windows: (n, 2): the intensities that become 0 and 1. With none given, values are kept.
        names: What messages call the images.
        volumes: The area or volume of each one's unmasked pixels.
        finest: The smallest resolution at which each shows anything new.
    """

    def __init__(
        self, backend: Backend, pixels: PixelBatch, grids: Grids, windows: Floats | None,
        names: Sequence[str], volumes: Floats | None = None,
    ) -> None:  # fmt: skip
        self.backend, self.grids, self.names = backend, grids, names
        self.pixels, self._clips = pixels, windows is not None
        self.windows = np.tile([0.0, 1.0], (len(names), 1)) if windows is None else windows
        self.volumes = grids.volumes if volumes is None else volumes
        self.finest = np.sort(grids.spacings)[:, :2].sum(axis=1) / 2
        self._bases = self.block_sizes(slice(None), (grids.volumes / _BASE_PIXELS) ** (1 / pixels.ndim))
        self._rows: dict[Hashable, dict[bytes, list[int]]] = {}
        self._made: dict[Hashable, ImageBatch] = {}

    @classmethod
    def of(cls, greys: Sequence[Grey], windows: Floats, backend: Backend) -> "Pyramids":
        """Whole images, under one window or one each."""
        pixels, grids = (
            pixel_batch([grey.on(backend) for grey in greys]),
            Grids.of([grey.grid for grey in greys]),
        )
        return cls(backend, pixels, grids, np.zeros((len(greys), 2)) + windows, [grey.name for grey in greys])

    def block_sizes(
        self, images: Integers | slice, resolutions: Floats, multiples: Integers | int = 1
    ) -> Integers:
        """(n, d) blocks of about these sizes or a little less, which leave 4 or more along each side."""
        wanted = (resolutions[:, None] / (self.grids.spacings[images] * multiples) + 0.3).astype(int)
        most = self.grids.sizes[images] // (4 * multiples)
        return np.asarray(multiples * np.maximum(np.minimum(wanted, most), 1))

    def factors(self, images: Integers, resolutions: Floats) -> Integers:
        """As `block_sizes`, but whole numbers of a large image's base level where that is fine enough."""
        exact, bases = self.block_sizes(images, resolutions), self._bases[images]
        if bases.max() == 1:
            return exact
        return np.where(
            (exact >= bases).all(axis=1, keepdims=True), self.block_sizes(images, resolutions, bases), exact
        )

    def level(self, images: Integers, factors: Integers, resolutions: Floats) -> FeatureBatch:
        """Whole grey images, for filters that take `resolutions` as one pixel."""
        return self.placed(self._means(images, factors), images, factors, resolutions)

    def placed(
        self,
        values: ImageBatch,
        images: Integers,
        factors: Integers,
        resolutions: Floats,
        corners: Integers | int = 0,
    ) -> FeatureBatch:
        """Values on the grids of a level, which begin at the pixels `corners`."""
        grids = take_rows(self.grids, images).blocks(corners, values.sizes, factors)
        return FeatureBatch(self.backend, values, grids, self.windows[images], resolutions)

    def boxes(
        self, images: Integers, corners: Integers, sizes: Integers, factors: Integers, resolutions: Floats
    ) -> FeatureBatch:
        """Grey parts of images: (n, d) `sizes` blocks of `factors` pixels, from the pixels `corners` on."""
        values = self._shrink(images, factors, (corners, sizes))
        return self.placed(values, images, factors, resolutions, corners)

    def cached(
        self, kind: Hashable, keys: Sequence[Floats | Integers], make: Callable[[Integers], ImageBatch]
    ) -> ImageBatch:
        """An image for each row of `keys`. `make` is given the rows whose image of this kind is new."""
        known, names = self._rows.setdefault(kind, {}), row_keys(*keys)
        if new := {name: row for row, name in enumerate(names) if name not in known}:
            made = make(np.array(list(new.values())))
            known.update(zip(new, made.table.tolist(), strict=True))
            earlier = self._made[kind].memory if kind in self._made else ()
            self._made[kind] = made._replace(memory=earlier + made.memory)
        return self._made[kind]._replace(table=np.array([known[name] for name in names]))

    def _shrink(
        self, images: Integers, factors: Integers, box: tuple[Integers, Integers] | None = None
    ) -> ImageBatch:
        """The block means of whole images, or of a box of each: its first pixel, and its size in blocks."""
        pixels = self.pixels.take(images)
        pixels = pixels.cropped(box[0], box[1] * factors) if box else pixels
        return self.backend.shrink(pixels, self.windows[images] if self._clips else None, factors)

    def _means(self, images: Integers, factors: Integers) -> ImageBatch:
        def make(rows: Integers) -> ImageBatch:
            own, blocks, bases = images[rows], factors[rows], self._bases[images[rows]]
            nested = (
                (bases.max(axis=1) > 1) & (blocks % bases == 0).all(axis=1) & (blocks != bases).any(axis=1)
            )
            if not nested.any():
                return self._shrink(own, blocks)
            base = PixelBatch.of_planes(self._means(own[nested], bases[nested]))
            parts = [self.backend.shrink(base, None, (blocks // bases)[nested])]
            parts += [] if nested.all() else [self._means(own[~nested], blocks[~nested])]
            return ImageBatch.join(parts).take(np.argsort(np.argsort(~nested, kind="stable")))

        return self.cached("grey", (images, factors), make)


def pyramid_schedule(coarsest: Floats, finest: Floats, ratio: float) -> Floats:
    """The fewest evenly stepped resolutions between two, no step being more than `ratio` times.

    Gives (n, levels), coarsest first, with NaN after each row's last.

    Example:
        >>> pyramid_schedule(np.array([9.0, 2.0]), np.ones(2), 4).tolist()
        [[9.0, 3.0, 1.0], [2.0, 1.0, nan]]
    """
    spans = (coarsest / finest)[:, None]
    steps = np.ceil(np.log(spans) / np.log(ratio) - 1e-9)
    left = steps - np.arange(steps.max() + 1)
    between = np.where(
        left == steps, coarsest[:, None], finest[:, None] * spans ** (left / np.maximum(steps, 1))
    )
    return np.where(left >= 0, between, np.nan)
