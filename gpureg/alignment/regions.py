"""Each image's intensity window and region of interest, from a sparse sample of it."""

from collections.abc import Sequence

import numpy as np

from gpureg.alignment.pyramids import Pyramids
from gpureg.arrays import Integers, join_rows
from gpureg.backends.batches import PixelBatch
from gpureg.backends.protocol import Backend
from gpureg.backends.statistics import ImageStatistics
from gpureg.geometry.grids import Grids
from gpureg.imaging.grey import Grey, bounding_box, pixel_batch

_SAMPLES_A_SIDE = {2: 64, 3: 16}
_MOST_SAMPLES = 2**22
_ENOUGH = 400  # samples that differ from the background; with fewer, an image is sampled more densely
_MARGIN = 0.08  # of the content's size, kept around it so that its outline stays visible


def regions_of_interest(greys: Sequence[Grey], backend: Backend, *, crop: bool = True) -> Pyramids:
    """The images without their masked margins and, if `crop`, without an even background."""
    greys = [
        (grey if grey.mask is None else grey.cropped(bounding_box(grey.mask))).on(backend) for grey in greys
    ]
    pixels, grids = pixel_batch(greys), Grids.of([grey.grid for grey in greys])
    windows, volumes = np.empty((len(greys), 2)), grids.volumes
    corners, sizes = np.zeros_like(grids.sizes), grids.sizes.copy()
    rows, count = np.arange(len(greys)), _SAMPLES_A_SIDE[pixels.ndim]
    while len(rows):
        found = _statistics(backend, pixels.take(rows), count)
        denser = (found.varied < _ENOUGH) & (count < grids.sizes[rows].max(axis=1) - 1)
        denser &= (2 * count) ** pixels.ndim <= _MOST_SAMPLES
        windows[rows] = found.windows
        volumes[rows] = grids.volumes[rows] * np.maximum(found.present, 1 / count**pixels.ndim)
        for image in rows[~denser & ~(found.windows[:, 0] < found.windows[:, 1])]:
            windows[image] = greys[image].full_range(backend)
        if crop:
            corners[rows], sizes[rows] = _content_boxes(found, grids.sizes[rows])
        rows, count = rows[denser], 2 * count
    grids, names = grids.cropped(corners, sizes), [grey.name for grey in greys]
    return Pyramids(
        backend, pixels.cropped(corners, sizes), grids, windows, names, np.minimum(volumes, grids.volumes)
    )


def _statistics(backend: Backend, pixels: PixelBatch, count: int) -> ImageStatistics:
    batch = max(backend.batch_bytes // (16 * count**pixels.ndim), 1)
    starts = range(0, len(pixels.table), batch)
    return join_rows(
        [backend.statistics(pixels.take(slice(start, start + batch)), count) for start in starts]
    )


def _content_boxes(found: ImageStatistics, sizes: Integers) -> tuple[Integers, Integers]:
    """The first pixel and the size of the box around each image's content; with none, the whole image."""
    count = found.content.shape[-1]
    first = found.content.argmax(axis=2) * (sizes - 1) // count
    last = (count - found.content[..., ::-1].argmax(axis=2)) * (sizes - 1) // count
    margins = (_MARGIN * (last - first)).astype(int) + sizes // count + 5
    corners = np.maximum(first - margins, 0)
    return corners, np.minimum(last + margins, sizes) - corners
