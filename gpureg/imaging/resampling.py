"""Warping a user's image onto another grid."""

from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import Floats, Pixels, computable, to_host
from gpureg.backends.protocol import Backend
from gpureg.backends.reference.interpolation import representable
from gpureg.errors import InputError, choose
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.worlds import are_comparable, in_world_of
from gpureg.memory import require_memory

INTERPOLATIONS = {"nearest": 0, "linear": 1, "cubic": 3}
_LEAST_SHARE = 1e-3  # of an interpolated value
_EVEN = 0.03  # of an image's range: a border that mostly keeps within this is background


def resample(
    image: Image,
    pixel_matrix: Floats,
    grid: Grid,
    interpolation: str,
    fill: ArrayLike | None,
    backend: Backend,
    *,
    device: bool = False,
) -> Image:
    """The image on `grid`, whose pixels `pixel_matrix` takes to the image's. The dtype stays.

    With `device` the result is left in the backend's memory.
    """
    order, dtype = choose("interpolation", interpolation, INTERPOLATIONS), image.pixels.dtype
    require_memory(
        f"the warped copy of {image.name}", prod(grid.shape) * image.pixels.shape[-1] * dtype.itemsize
    )
    nodata = np.nan if image.nodata is None else image.nodata
    with backend.active():
        pixels = backend.upload(computable(image.pixels))
        outside = (background(image) if fill is None else _checked_fill(fill, image)).astype(pixels.dtype)
        warped = backend.warp(pixels, pixel_matrix[None], grid.shape, order, outside, nodata)[0]
        warped = warped if device else backend.download(warped)
        pixels = warped.astype(dtype, copy=False)
    valid = image.valid
    if valid is not None:  # a pixel stays valid only if no masked one went into it
        gaps = resample(
            Image((~valid[..., None]).astype(np.float32), image.grid),
            pixel_matrix,
            grid,
            interpolation,
            1,
            backend,
        )
        valid = np.abs(gaps.pixels[..., 0]) < _LEAST_SHARE
    return replace(image, pixels=pixels, grid=grid, path=None, valid=valid)


def background(image: Image) -> Pixels:
    """What lies outside an image, for each channel.

    That is its no-data value; else its border's value, if the border is mostly even; else zero, or
    the image's least value if that is negative, as air is in CT. Opacity is always zero.
    """
    channels = image.pixels.shape[-1]
    if image.nodata is not None:
        return np.full(channels, image.nodata).astype(image.pixels.dtype)
    # About 16,000 pixels, evenly spread, and the border at the same spacing.
    steps = [-(-n // int(2 ** (14 / image.ndim))) for n in image.grid.shape]
    sample = to_host(image.pixels[tuple(slice(None, None, step) for step in steps)])
    faces = []
    for axis, end in product(range(image.ndim), (0, -1)):
        face = tuple(end if k == axis else slice(None, None, step) for k, step in enumerate(steps))
        faces.append(to_host(image.pixels[face]).reshape(-1, channels))
    border = np.concatenate(faces)
    values = np.array([_background(sample[..., c], border[:, c]) for c in range(channels)])
    if image.has_alpha:
        values[-1] = 0
    return values


def _background(sample: Pixels, border: Pixels) -> Any:
    border = np.sort(border[np.isfinite(border)])
    everything = np.concatenate([sample[np.isfinite(sample)], border])
    if len(border) == 0:
        return sample.flat[0]
    middle, span = border[len(border) // 2], float(everything.max()) - float(everything.min())
    is_even = np.mean(np.abs(border - np.float64(middle)) <= _EVEN * span) > 0.5
    return middle if is_even else min(everything.min(), sample.dtype.type(0))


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


def mask_on(mask: Image | None, image: Image, backend: Backend) -> Image | None:
    """A mask of another shape, brought onto the image's grid through their geometry."""
    if (
        mask is None
        or mask.ndim != image.ndim
        or mask.grid.shape == image.grid.shape
        or not are_comparable(mask.grid, image.grid)
    ):
        return mask
    pixel_matrix = in_world_of(image.grid, mask, image.name).to_pixels @ image.grid.to_world
    return replace(resample(mask, pixel_matrix, image.grid, "nearest", 0, backend), name=mask.name)
