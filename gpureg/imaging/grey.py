"""From a user's image and mask to the grey values that are matched."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from gpureg.arrays import DeviceArray, Floats, computable, is_on_gpu, to_host
from gpureg.backends.batches import PixelBatch
from gpureg.backends.protocol import Backend, Window
from gpureg.errors import InputError
from gpureg.geometry.grid import PIXEL, Grid
from gpureg.geometry.image import Image
from gpureg.lazy.boxes import Box

LUMINANCE = np.array([0.2125, 0.7154, 0.0721])  # ITU-R BT.709
_ONE_CHANNEL = np.ones(1)


class Grey(NamedTuple):
    """The pixels to match, in their own dtype, on the host or on a card.

    Attributes:
        pixels: (*shape, channels).
        weights: How the channels mix into grey.
        mask: Which pixels count, or None for all that are finite.
        grid: Where the pixels lie.
        name: What messages call the image.
    """

    pixels: DeviceArray
    weights: Floats
    mask: DeviceArray | None
    grid: Grid
    name: str

    @classmethod
    def of(cls, image: Image, mask: Image | None = None, channel: int | str | None = None) -> "Grey":
        """One channel if it is named, else the luminance of colour, else the mean of the channels."""
        grey = cls.of_part(image, mask, channel)
        count = -1 if grey.mask is None else int(to_host(grey.mask.sum()))
        if count == 0 and mask is not None and not to_host(_mask_values(mask).any()):
            raise InputError(f"{mask.name} is empty: it must be non-zero on the pixels to use")
        if count == 0:
            raise InputError(f"{image.name} has no pixel left: all are masked, transparent or no-data")
        return grey._replace(mask=None) if count == prod(image.grid.shape) else grey

    @classmethod
    def of_part(cls, image: Image, mask: Image | None, channel: int | str | None) -> "Grey":
        """As `of`, for a part of an image, in which it may be that no pixel counts."""
        pixels, weights, count = image.pixels, _ONE_CHANNEL, image.channels - image.has_alpha
        if channel is not None and count > 1:
            index = channel_index(channel, count, image.channel_names, image.colour, image.name)
            pixels = pixels[..., index, None]
        elif image.channels > 1:
            weights = LUMINANCE if image.colour and count == 3 else np.full(count, 1 / count)
            weights = np.append(weights, 0) if image.has_alpha else weights
        present = _both(image.present(), None if mask is None else _mask_values(mask))
        return cls(pixels, weights, present, image.grid, image.name)

    def cropped(self, box: Box) -> "Grey":
        """A view of part of the image."""
        mask = None if self.mask is None else self.mask[box]
        return self._replace(pixels=self.pixels[box], mask=mask, grid=self.grid.cropped(box))

    def on(self, backend: Backend) -> "Grey":
        """The image in the backend's memory, contiguous and in a dtype that its kernels take."""
        mask = None if self.mask is None else backend.upload(self.mask)
        return Grey(backend.upload(computable(self.pixels)), self.weights, mask, self.grid, self.name)

    def shows_something(self) -> bool:
        """Whether the pixels that count differ, going by a sample of some thousands."""
        sample = tuple(slice(None, None, max(n * self.grid.ndim**2 // 400, 1)) for n in self.grid.shape)
        values = to_host(self.pixels[sample]) @ self.weights
        values = values[np.isfinite(values) & (True if self.mask is None else to_host(self.mask[sample]))]
        return bool(len(values) and values.min() < values.max())

    def full_range(self, backend: Backend) -> Window:
        """The least and greatest value that counts, of an image that is `on` this backend."""
        xp, weights = backend.xp, backend.upload(self.weights)
        rows, lows, highs = max(backend.batch_bytes // 8 // prod(self.pixels.shape[1:]), 1), [], []
        for part in (slice(start, start + rows) for start in range(0, len(self.pixels), rows)):
            with np.errstate(invalid="ignore"):
                grey = sum(self.pixels[part][..., k] * weights[k : k + 1] for k in range(len(self.weights)))
            counts = xp.isfinite(grey) if self.mask is None else xp.isfinite(grey) & self.mask[part]
            lows.append(xp.where(counts, grey, np.inf).min())
            highs.append(xp.where(counts, grey, -np.inf).max())
        extremes = backend.download(xp.stack(lows + highs))
        low, high = float(extremes[: len(lows)].min()), float(extremes[len(lows) :].max())
        if low > high:
            raise InputError(f"{self.name} has no pixel left: all are masked, NaN or infinite")
        if low == high:
            where = "" if self.mask is None else " wherever it is not masked"
            raise InputError(f"{self.name} is constant ({low:g}){where}, so there is nothing to align")
        return Window(low, high)


def pixel_batch(greys: Sequence[Grey]) -> PixelBatch:
    """Images that are `on` one backend."""
    pixels, weights, masks, _, _ = zip(*greys, strict=True)
    return PixelBatch.of(pixels, masks, weights)


def bounding_box(flags: DeviceArray) -> Box:
    """The least box that holds every true value."""
    axes = range(flags.ndim)
    lines = (to_host(flags.any(axis=tuple(k for k in axes if k != axis))) for axis in axes)
    return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in map(np.flatnonzero, lines))


def channel_index(channel: int | str, count: int, names: Sequence[str], colour: bool, owner: str) -> int:
    """A channel's index from its index or its name, in any letter case."""
    names = names or ("red", "green", "blue") * colour
    lowered = [name.lower() for name in names]
    if str(channel).isdecimal() and int(channel) < count:
        return int(channel)
    if str(channel).lower() in lowered:
        return lowered.index(str(channel).lower())
    known = f" or {', '.join(names)}" if names else ""
    raise InputError(f"{owner} has no channel {channel!r}; choose from 0 to {count - 1}{known}")


def check_channel(channel: int | str | None, fixed: Image, moving: Image) -> None:
    """Raise if a channel is asked of two images that have none, as when channels were taken for slices."""
    if channel is None or any(image.channels * image.times > 1 for image in (fixed, moving)):
        return
    may_be_channels = fixed.ndim == 3 and fixed.grid.unit == PIXEL
    own = {"0", *(name.lower() for image in (fixed, moving) for name in image.channel_names)}
    if may_be_channels or str(channel).lower() not in own:
        raise InputError(
            f"neither image has channels, so there is no channel {channel!r}; if the first axis of "
            f"{fixed.grid.shape} holds them, pass --axes cyx, or axes= to gpureg.read or Image.from_array"
        )


def _mask_values(mask: Image) -> DeviceArray:
    values = mask.opaque
    return _both(((values > 0) | (values < 0)).any(axis=-1), mask.present())


def _both(first: DeviceArray | None, second: DeviceArray | None) -> DeviceArray:
    """Where two masks are true; None stands for everywhere."""
    if first is None or second is None:
        return second if first is None else first
    return first & second if is_on_gpu(first) == is_on_gpu(second) else to_host(first) & to_host(second)
