"""What lies outside an image."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import Floats, Pixels, to_host
from gpureg.backends.reference.interpolation import representable
from gpureg.errors import InputError
from gpureg.geometry.image import Image

_EVEN = 0.03  # of an image's range: a border that mostly keeps within this is background
_LATTICE = {
    2: (8, 16),
    3: (4, 6),
}  # boxes along each axis of an image that is not held, and their pixels a side


def background(image: Image) -> Pixels:
    """What lies outside an image, for each channel.

    That is its no-data value; else its border's value, if the border is mostly even; else zero, or
    the image's least value if that is negative, as air is in CT. Opacity is always zero.
    """
    channels, first = image.channels, image.frame(0)
    if image.nodata is not None:
        return np.full(channels, image.nodata).astype(image.dtype)
    pixels = _lattice(first) if first.is_lazy and first.is_large else first.pixels
    # About 16,000 pixels, evenly spread, and the border at the same spacing.
    steps = [-(-n // int(2 ** (14 / image.ndim))) for n in pixels.shape[:-1]]
    sample = to_host(pixels[tuple(slice(None, None, step) for step in steps)])
    faces = []
    for axis, end in product(range(image.ndim), (0, -1)):
        face = tuple(end if k == axis else slice(None, None, step) for k, step in enumerate(steps))
        faces.append(to_host(pixels[face]).reshape(-1, channels))
    border = np.concatenate(faces)
    values = np.array([_background(sample[..., c], border[:, c]) for c in range(channels)])
    if image.has_alpha:
        values[-1] = 0
    return values


def _lattice(image: Image) -> Pixels:
    """Small boxes from edge to edge of the image, side by side."""
    count, side = _LATTICE[image.ndim]
    starts = [np.linspace(0, max(n - side, 0), count).astype(int).tolist() for n in image.grid.shape]
    boxes = [image.cropped(tuple(slice(k, k + side) for k in own)).pixels for own in product(*starts)]
    tiled = np.reshape(boxes, (count,) * image.ndim + boxes[0].shape)
    order = [axis for k in range(image.ndim) for axis in (k, image.ndim + k)]
    return tiled.transpose(*order, -1).reshape(*(count * n for n in boxes[0].shape[:-1]), -1)


def _background(sample: Pixels, border: Pixels) -> Any:
    border = np.sort(border[np.isfinite(border)])
    everything = np.concatenate([sample[np.isfinite(sample)], border])
    if len(border) == 0:
        return sample.flat[0]
    middle, span = border[len(border) // 2], float(everything.max()) - float(everything.min())
    is_even = np.mean(np.abs(border - np.float64(middle)) <= _EVEN * span) > 0.5
    return middle if is_even else min(everything.min(), sample.dtype.type(0))


def checked_fill(fill: ArrayLike, image: Image) -> Floats:
    """The user's value for outside, for each channel, if the image can store it."""
    dtype, channels = image.dtype, image.channels
    try:
        values = np.broadcast_to(np.asarray(fill, float), channels)
    except (TypeError, ValueError) as error:
        raise InputError(f"fill must be one number, or one for each of {channels} channels") from error
    low, high = (0, 1) if dtype.kind == "b" else representable(dtype)
    if dtype.kind != "f" and not ((values >= low) & (values <= high) & (values == np.round(values))).all():
        raise InputError(f"fill {fill!r} cannot be stored in {image.name}, which is {dtype}")
    return values
