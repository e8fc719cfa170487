"""Warping a user's image onto another grid."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import DeviceArray, Flags, Floats, Pixels, computable
from gpureg.backends.protocol import Backend
from gpureg.backends.reference import representable
from gpureg.errors import InputError, choose
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.memory import require_memory

INTERPOLATIONS = {"nearest": 0, "linear": 1, "cubic": 3}
_EVEN = 0.03  # of an image's range: a border that mostly keeps within this is background


def resample(
    image: Image,
    pixel_matrix: Floats,
    grid: Grid,
    interpolation: str,
    fill: ArrayLike | None,
    backend: Backend,
) -> Image:
    """The image on `grid`, whose pixels `pixel_matrix` takes to the image's. The dtype stays."""
    order, dtype = choose("interpolation", interpolation, INTERPOLATIONS), image.pixels.dtype
    require_memory(
        f"the warped copy of {image.name}", prod(grid.shape) * image.pixels.shape[-1] * dtype.itemsize
    )
    pixels = computable(image.pixels)
    outside = (background(image) if fill is None else _checked_fill(fill, image)).astype(pixels.dtype)
    nodata = np.nan if image.nodata is None else image.nodata
    with backend.active():
        warped = backend.warp(backend.upload(pixels), pixel_matrix[None], grid.shape, order, outside, nodata)
        return replace(
            image, pixels=backend.download(warped)[0].astype(dtype, copy=False), grid=grid, path=None
        )


def warp_layers(backend: Backend, layers: DeviceArray, matrix: Floats) -> DeviceArray:
    """(count, *shape) float32 images, all through one pixel matrix, with zero outside."""
    xp, outside = backend.xp, np.zeros(len(layers), np.float32)
    interleaved = xp.ascontiguousarray(xp.moveaxis(layers, 0, -1))
    return xp.moveaxis(
        backend.warp(interleaved, matrix[None], layers.shape[1:], 1, outside, np.nan)[0], -1, 0
    )


def background(image: Image) -> Pixels:
    """What lies outside an image, for each channel.

    That is its no-data value; else its border's value, if the border is mostly even; else zero, or
    the image's least value if that is negative, as air is in CT. Opacity is always zero.
    """
    channels = image.pixels.shape[-1]
    if image.nodata is not None:
        return np.full(channels, image.nodata).astype(image.pixels.dtype)
    shape = np.array(image.grid.shape)
    lines = np.ix_(*(np.linspace(0, n - 1, min(n, int(2 ** (14 / image.ndim)))).astype(int) for n in shape))
    sample = image.pixels[lines]
    inner = np.zeros(sample.shape[:-1], bool)
    inner[(slice(1, -1),) * image.ndim] = True
    values = np.array([_background(sample[..., c], ~inner) for c in range(channels)])
    if image.has_alpha:
        values[-1] = 0
    return values


def _background(sample: Pixels, on_border: Flags) -> Any:
    finite = np.isfinite(sample)
    everything, border = np.sort(sample[finite]), np.sort(sample[finite & on_border])
    if len(border) == 0:
        return sample.flat[0]
    middle, span = border[len(border) // 2], float(everything[-1]) - float(everything[0])
    is_even = np.mean(np.abs(border - np.float64(middle)) <= _EVEN * span) > 0.5
    return middle if is_even else min(everything[0], sample.dtype.type(0))


def _checked_fill(fill: ArrayLike, image: Image) -> Floats:
    dtype, channels = image.pixels.dtype, image.pixels.shape[-1]
    try:
        values = np.broadcast_to(np.asarray(fill, float), channels)
    except (TypeError, ValueError) as error:
        raise InputError(f"fill must be one number, or one for each of {channels} channels") from error
    low, high = (0, 1) if dtype.kind == "b" else representable(dtype)
    if dtype.kind != "f" and not ((values >= low) & (values <= high) & (values == np.round(values))).all():
        raise InputError(f"fill {fill!r} cannot be stored in {image.name}, which is {dtype}")
    return values
