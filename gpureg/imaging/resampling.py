"""Warping a user's image onto another grid."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import Floats, Pixels
from gpureg.backends.protocol import Backend
from gpureg.errors import choose
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import jacobian
from gpureg.geometry.projections import PixelMap
from gpureg.imaging.background import background, checked_fill
from gpureg.imaging.warped import Interpolation, Warped
from gpureg.lazy.cache import for_boxes
from gpureg.lazy.views import converted
from gpureg.memory import fits_in_memory, require_memory

INTERPOLATIONS = {"nearest": 0, "linear": 1, "cubic": 3}
_LEAST_SHARE = 1e-3  # of an interpolated value


def resample(
    image: Image, to_image: Floats | PixelMap, grid: Grid, interpolation: str, fill: ArrayLike | None,
    backend: Backend,
) -> Image:  # fmt: skip
    """The image on `grid`, whose pixels `to_image` takes to the image's. The dtype stays.

    The result is lazy. Labels take the nearest value. A large image that shrinks is read from the smallest
    level of its pyramid that still has the grid's detail.
    """
    order = choose("interpolation", interpolation, INTERPOLATIONS) * (not image.metadata.labels)
    mapping = to_image if isinstance(to_image, PixelMap) else PixelMap((to_image,))
    if order and image.smaller and image.stays_lazy:
        image, mapping = _fitting_level(image, mapping, grid)
    image = (
        replace(image, data=for_boxes(image.data, across_slices=True)) if image.stays_lazy else image.loaded()
    )
    outside = background(image) if fill is None else checked_fill(fill, image)
    nodata, valid = np.nan if image.nodata is None else image.nodata, image.valid
    data = Warped(image.data, mapping, grid.shape, Interpolation(backend, order, outside, nodata))
    if valid is not None:  # a pixel stays valid only if no masked one went into it
        gaps = for_boxes(converted(valid, _as_gaps))
        valid = converted(
            Warped(gaps, mapping, grid.shape, Interpolation(backend, order, np.ones(1), np.nan)), _is_whole
        )
    return replace(image, data=data, grid=grid, valid=valid, smaller=(), path=None, stage=None)


def settled(warped: Image, source: Image, *, device: bool = False) -> Image:
    """A warped image for a user to keep. With `device` it is left in the backend's memory.

    It is computed now, unless it is large and its source is a file or a lazy array. The user may go on to
    change an array in memory.
    """
    if device:
        require_memory(f"the warped copy of {source.name}", warped.nbytes)
        data = warped.data.in_one_launch()
        return warped.loaded() if data is None else replace(warped, data=data)
    may_wait = source.is_lazy or source.path is not None or not fits_in_memory(warped.nbytes)
    return warped if warped.is_large and may_wait else warped.loaded()


def _fitting_level(image: Image, mapping: PixelMap, grid: Grid) -> tuple[Image, PixelMap]:
    steps = jacobian(mapping.near(0 * grid.size, grid.size - 1)[0], (grid.size - 1) / 2)
    least = np.linalg.svd(steps[:2], compute_uv=False).min() if np.isfinite(steps).all() else 0
    levels = (image.level(index) for index in reversed(range(image.levels)))
    level = next(
        (own for own in levels if (own.grid.spacing <= 1.01 * least * image.grid.spacing).all()), image
    )
    return level, PixelMap(
        (*mapping.steps, level.grid.to_pixels @ image.grid.to_world)
    ) if level is not image else mapping


def _as_gaps(valid: Pixels) -> Pixels:
    return (~valid).astype(np.float32)


def _is_whole(gaps: Pixels) -> Pixels:
    return np.asarray(np.abs(gaps) < _LEAST_SHARE)
