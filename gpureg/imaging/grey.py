"""From a user's image and mask to the grey values that are matched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from gpureg.arrays import Flags, Floats, Pixels, Shape, computable
from gpureg.backends.protocol import Backend, Window
from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.imaging.field import Field

LUMINANCE = np.array([0.2125, 0.7154, 0.0721])  # ITU-R BT.709
Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Grey:
    """The pixels to match, still on the host and in their own dtype.

    Attributes:
        pixels: (*shape, channels).
        weights: How the channels mix into grey.
        mask: Which pixels count, or None for all that are finite.
        grid: Where the pixels lie.
        name: What messages call the image.
    """

    pixels: Pixels
    weights: Floats
    mask: Flags | None
    grid: Grid
    name: str

    @classmethod
    def of(cls, image: Image, mask: Image | None = None, channel: int | str | None = None) -> "Grey":
        """One channel if it is named, else the luminance of colour, else the mean of the channels."""
        pixels, count = image.pixels, image.opaque.shape[-1]
        weights = LUMINANCE if image.colour and count == 3 else np.full(count, 1 / count)
        if channel is not None and count > 1:
            index = channel_index(channel, count, image.channel_names, image.colour, image.name)
            pixels, weights = pixels[..., index, None], np.ones(1)
        elif image.has_alpha:
            weights = np.append(weights, 0)
        present = image.present()
        if mask is not None:
            chosen = _mask_values(mask, image)
            present = chosen if present is None else chosen & present
        if present is not None and not present.any():
            raise InputError(f"{image.name} has no pixel left: all are masked, transparent or no-data")
        return cls(
            pixels, weights, None if present is None or present.all() else present, image.grid, image.name
        )

    def cropped(self, box: Box) -> "Grey":
        """A view of part of the image."""
        mask = None if self.mask is None else self.mask[box]
        return replace(self, pixels=self.pixels[box], mask=mask, grid=self.grid.cropped(box))

    def stacked(self, boxes: list[Box]) -> "Grey":
        """Equal parts of the image, joined along the first axis."""
        pixels = np.concatenate([self.pixels[box] for box in boxes])
        mask = None if self.mask is None else np.concatenate([self.mask[box] for box in boxes])
        return replace(self, pixels=pixels, mask=mask, grid=replace(self.grid, shape=pixels.shape[:-1]))

    def values(self, index: Any) -> Floats:
        """The grey values of `pixels[index]` on the host, NaN where they do not count."""
        with np.errstate(invalid="ignore"):
            grey = np.einsum("...c,c->...", self.pixels[index], self.weights, casting="unsafe", dtype=float)
        counts = np.isfinite(grey) if self.mask is None else np.isfinite(grey) & self.mask[index]
        return np.where(counts, grey, np.nan)

    def full_range(self) -> Window:
        """The least and greatest value that counts."""
        rows = max(2**18 // prod(self.grid.shape[1:]), 1)
        low = high = np.nan
        for start in range(0, len(self.pixels), rows):
            values = self.values(slice(start, start + rows))
            low = np.fmin.reduce(values, None, initial=low)
            high = np.fmax.reduce(values, None, initial=high)
        if np.isnan(low):
            raise InputError(f"{self.name} has no pixel left: all are masked, NaN or infinite")
        if low == high:
            where = "" if self.mask is None else " wherever it is not masked"
            raise InputError(f"{self.name} is constant ({low:g}){where}, so there is nothing to align")
        return Window(float(low), float(high))

    def field(self, backend: Backend, window: Window, factors: Shape | None = None) -> Field:
        """The image on the device, with blocks of `factors` pixels averaged."""
        factors = factors or (1,) * self.grid.ndim
        mask = None if self.mask is None else backend.upload(self.mask)
        values = backend.shrink(backend.upload(computable(self.pixels)), mask, self.weights, window, factors)
        may_lack = self.mask is not None or self.pixels.dtype.kind == "f"
        has_holes = may_lack and bool(np.isnan(backend.download(values.min())))
        grid = self.grid.shrunk(factors)
        return Field(
            backend, values[None], grid, np.zeros((1, grid.ndim)), window, grid.spacing.min(), has_holes
        )


def bounding_box(flags: Flags) -> Box:
    """The least box that holds every true value."""
    axes = range(flags.ndim)
    spans = (np.flatnonzero(flags.any(axis=tuple(k for k in axes if k != axis))) for axis in axes)
    return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)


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


def _mask_values(mask: Image, image: Image) -> Flags:
    if mask.grid.shape != image.grid.shape:
        raise InputError(f"{mask.name} has shape {mask.grid.shape}, but {image.name} has {image.grid.shape}")
    values = mask.opaque
    chosen = np.asarray(((values > 0) | (values < 0)).any(axis=-1))
    if (present := mask.present()) is not None:
        chosen &= present
    if not chosen.any():
        raise InputError(f"{mask.name} is empty: it must be non-zero on the pixels to use")
    return chosen
