"""From a user's two images and their masks to what is matched of them, in one world."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Pixels, to_host
from gpureg.backends.protocol import Backend
from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.projections import PixelMap, differ_in_projection
from gpureg.geometry.worlds import are_comparable, in_world_of, share_world
from gpureg.imaging.grey import Grey, channel_index, check_channel
from gpureg.imaging.large import LargeImage
from gpureg.imaging.resampling import resample
from gpureg.lazy.array import LazyArray
from gpureg.lazy.boxes import Box, shape_of
from gpureg.lazy.cache import for_boxes
from gpureg.progress import Progress, share_of


class Matched(NamedTuple):
    """What is matched of one image.

    Attributes:
        grey: Its grey values or, if it is `large`, those of its overview.
        grid: Its own pixels' grid in the shared world.
        large: What reads finer values, for an image that is not held.
    """

    grey: Grey
    grid: Grid
    large: LargeImage | None = None

    @classmethod
    def held(cls, grey: Grey) -> "Matched":
        """Grey values that are all there is of an image."""
        return cls(grey, grey.grid)


def matched_pair(
    images: tuple[Image, Image], masks: tuple[Image | None, Image | None], channel: int | str | None,
    backend: Backend, progress: Progress | None = None,
) -> tuple[tuple[Matched, Matched], tuple[str, ...]]:  # fmt: skip
    """Both images ready to match, and what the user should know of that.

    With `progress`, a large image stays in its file, and the making of its overview is reported.
    """
    *placed, notes = share_world(*images)
    check_channel(channel, *images)
    first, second = (
        matched(
            images[k],
            placed[k].grid,
            masks[k],
            channel,
            backend,
            progress and share_of(progress, k / 2, (k + 1) / 2),
        )
        for k in range(2)
    )
    series = (image for image in images if image.times > 1 and not _names_time(channel, image))
    notes += tuple(
        f"{image.name} is matched on the mean of its {image.times} time points" for image in series
    )
    return (first, second), (*images[0].notes, *images[1].notes, *notes)


def matched(
    image: Image, grid: Grid, mask: Image | None, channel: int | str | None, backend: Backend,
    progress: Progress | None = None,
) -> Matched:  # fmt: skip
    """One image, whose pixels lie on `grid` in the shared world."""
    own, mask = image.grid, mask and _mask_on(_one_time(mask, None), image, backend)
    image, channel = _one_time(image, channel), None if _names_time(channel, image) else channel
    if differ_in_projection(grid, own):
        mapping = PixelMap.of((grid, own))
        image = resample(image, mapping, grid, "linear", None, backend)
        mask = mask and replace(resample(mask, mapping, grid, "nearest", 0, backend), name=mask.name)
    image = image.with_grid(grid)
    if progress and image.stays_lazy:
        mask = mask and mask.with_grid(grid)
        large = LargeImage(
            image, mask if not mask or mask.stays_lazy else mask.loaded(), channel, backend, progress
        )
        return Matched(Grey.of(large.overview), grid, large)
    with backend.active():  # masks that are on a card are combined there
        return Matched(Grey.of(image.loaded(), mask, channel), grid)


def _names_time(channel: int | str | None, image: Image) -> bool:
    """In a series of one channel, such as a diffusion scan, `channel` counts the volumes."""
    return channel is not None and image.channels == 1 < image.times


def _one_time(image: Image, channel: int | str | None) -> Image:
    if channel is not None and _names_time(channel, image):
        return image.frame(channel_index(channel, image.times, (), False, image.name))
    if image.times == 1:
        return image
    return replace(
        image, data=_MeanOverTime(image), axes=image.axes.replace("t", ""), nodata=None, smaller=()
    )


class _MeanOverTime(LazyArray):
    def __init__(self, image: Image) -> None:
        super().__init__((1, *image.data.shape[1:]), np.result_type(image.dtype, np.float32))
        self._data, self._nodata = for_boxes(image.data), image.nodata

    def __getitem__(self, box: Box) -> Pixels:
        total, times = np.zeros(shape_of(box), self.dtype), self._data.shape[0]
        for time in range(times):
            frame = to_host(self._data[(slice(time, time + 1), *box[1:])])
            total += frame if self._nodata is None else np.where(frame == self._nodata, np.nan, frame)
        return np.asarray(total / times)


def _mask_on(mask: Image, image: Image, backend: Backend) -> Image:
    """The mask on the image's pixels. One of another shape is brought there through their geometry."""
    if mask.grid.shape == image.grid.shape:
        return mask
    if mask.ndim != image.ndim or not are_comparable(mask.grid, image.grid):
        raise InputError(f"{mask.name} has shape {mask.grid.shape}, but {image.name} has {image.grid.shape}")
    placed = in_world_of(image.grid, mask, image.name)
    mapping = PixelMap.of(placed.to_pixels @ image.grid.to_world, (placed, mask.grid))
    return resample(mask, mapping, image.grid, "nearest", 0, backend)
