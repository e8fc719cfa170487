"""Many images of any sizes, as one argument of one launch.

A batch is a host table of device addresses and sizes, like the pointer arrays of batched BLAS.
Choosing, repeating, cropping or joining its images changes the table and copies no pixel. Sizes are
in the order x, y[, z]. `kernels/common.cuh` mirrors the tables' rows.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Index, Integers, address_of, as_volume

PIXEL_TYPES = tuple(map(np.dtype, ("f4", "f8", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8")))
_ITEM_BYTES = np.array([dtype.itemsize for dtype in PIXEL_TYPES])


class ImageBatch(NamedTuple):
    """Contiguous float32 images, each indexed channel, [z, ]y, x. NaN marks a missing value.

    Attributes:
        table: (n, 4): each image's address, width, height and depth.
        channels: Of every image.
        ndim: 2 or 3.
        memory: The device arrays that hold the images, kept so that the addresses stay valid.
    """

    table: Integers
    channels: int
    ndim: int
    memory: tuple[DeviceArray, ...]

    @classmethod
    def of(cls, stack: DeviceArray) -> "ImageBatch":
        """The images of a contiguous (n, channels, *shape) array."""
        count, channels, *shape = stack.shape
        table = np.empty((count, 4), np.int64)
        table[:, 0] = address_of(stack) + 4 * channels * prod(shape) * np.arange(count)
        table[:, 1:] = as_volume(tuple(shape))[::-1]
        return cls(table, channels, len(shape), (stack,))

    @classmethod
    def join(cls, batches: Sequence["ImageBatch"]) -> "ImageBatch":
        """The images of several batches in turn."""
        memory = tuple(array for batch in batches for array in batch.memory)
        return cls(np.concatenate([batch.table for batch in batches]), *batches[0][1:3], memory)

    @property
    def sizes(self) -> Integers:
        """(n, d) pixels along each axis."""
        return self.table[:, 1 : 1 + self.ndim]

    @property
    def pixels(self) -> Integers:
        """The number of pixels of each image."""
        return self.table[:, 1] * self.table[:, 2] * self.table[:, 3]

    @property
    def values(self) -> DeviceArray:
        """All the values end to end, for elementwise work. Only a batch as a backend made it has them."""
        (values,) = self.memory
        return values

    def holding(self, values: DeviceArray) -> "ImageBatch":
        """Other values, which are laid out as `values` are."""
        table = self.table.copy()
        table[:, 0] += address_of(values) - address_of(self.values)
        return ImageBatch(table, self.channels, self.ndim, (values,))

    def take(self, images: Index) -> "ImageBatch":
        """Some of the images."""
        return ImageBatch(self.table[images], self.channels, self.ndim, self.memory)

    def planes(self) -> "ImageBatch":
        """Each channel of each image as an image of its own."""
        table = self.table.repeat(self.channels, axis=0)
        table[:, 0] += np.multiply.outer(4 * self.pixels, np.arange(self.channels)).ravel()
        return ImageBatch(table, 1, self.ndim, self.memory)

    def as_channels(self, channels: int) -> "ImageBatch":
        """The reverse of `planes`, for planes that lie end to end."""
        return ImageBatch(self.table[::channels], channels, self.ndim, self.memory)

    def array(self, image: int) -> DeviceArray:
        """A (channels, *shape) view of one image."""
        address, *size = self.table[image, : 1 + self.ndim].tolist()
        for array in self.memory:
            if 0 <= (start := (address - address_of(array)) // 4) < array.size:
                return array.reshape(-1)[start : start + self.channels * prod(size)].reshape(-1, *size[::-1])
        raise LookupError("a batch does not hold its own image")


class PixelBatch(NamedTuple):
    """Boxes of users' images, in their own dtypes and indexed [z, ]y, x, channel.

    Attributes:
        table: (n, 9): the address of each box and of its mask, or 0 for none; its width, height and
            depth; the pixels from one row to the next and from one slice to the next; its channels;
            and its index in `PIXEL_TYPES`.
        weights: (n, channels): how each one's channels mix into grey.
        ndim: 2 or 3.
        memory: The device arrays that hold the pixels and the masks.
    """

    table: Integers
    weights: Floats
    ndim: int
    memory: tuple[DeviceArray, ...]

    @classmethod
    def of(
        cls, images: Sequence[DeviceArray], masks: Sequence[DeviceArray | None], weights: Sequence[Floats]
    ) -> "PixelBatch":
        """Whole contiguous images, each with its boolean mask or None and its channels' weights."""
        rows, mixes = [], np.zeros((len(images), max(map(len, weights))))
        for pixels, mask, own, mix in zip(images, masks, weights, mixes, strict=True):
            depth, height, width = as_volume(pixels.shape[:-1])
            addresses = address_of(pixels), 0 if mask is None else address_of(mask)
            layout = width, width * height, len(own), PIXEL_TYPES.index(pixels.dtype)
            rows.append((*addresses, width, height, depth, *layout))
            mix[: len(own)] = own
        return cls(np.array(rows, np.int64), mixes, images[0].ndim - 1, (*images, *masks))

    @classmethod
    def of_planes(cls, images: ImageBatch) -> "PixelBatch":
        """Images of one channel."""
        table = np.zeros((len(images.table), 9), np.int64)
        table[:, 0], table[:, 2:5], table[:, 7] = images.table[:, 0], images.table[:, 1:], 1
        table[:, 5:7] = images.table[:, 1:3].cumprod(axis=1)
        return cls(table, np.ones((len(table), 1)), images.ndim, images.memory)

    @property
    def sizes(self) -> Integers:
        """(n, d) pixels along each axis."""
        return self.table[:, 2 : 2 + self.ndim]

    def take(self, images: Index) -> "PixelBatch":
        """Some of the boxes."""
        return PixelBatch(self.table[images], self.weights[images], self.ndim, self.memory)

    def cropped(self, corners: Integers, sizes: Integers) -> "PixelBatch":
        """A box of each box, by its (n, d) first pixel and size."""
        table = self.table.copy()
        skipped = corners[:, 0] + (corners[:, 1:] * table[:, 5 : 4 + self.ndim]).sum(axis=1)
        table[:, 0] += skipped * table[:, 7] * _ITEM_BYTES[table[:, 8]]
        table[:, 1] += skipped * (table[:, 1] != 0)
        table[:, 2 : 2 + self.ndim] = sizes
        return PixelBatch(table, self.weights, self.ndim, self.memory)
