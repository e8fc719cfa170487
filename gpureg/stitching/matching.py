"""What seams are matched on: one grey picture a tile, with its shading removed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpureg.alignment.frame import find_frame
from gpureg.alignment.pictures import pictures
from gpureg.alignment.pyramids import Pyramids
from gpureg.alignment.significance import CONTRAST_RADIUS
from gpureg.arrays import DeviceArray, Floats, Pixels, to_host
from gpureg.backends.protocol import Backend, Window
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.imaging.features import FeatureBatch
from gpureg.imaging.grey import LUMINANCE, Grey, channel_index
from gpureg.lazy.cache import Cache
from gpureg.metrics.cosine import BandPass
from gpureg.stitching.scan import Scan
from gpureg.stitching.tiles import Plane, extent, picture, plane_dtype, plane_shape

DETAIL = BandPass(radius=2, sigma=0, root=True)
"""What a thumbnail keeps."""
_THUMBNAIL = 256  # pixels a side
_FRAME_PIXELS = 2**19


@dataclass(frozen=True)
class MatchedChannel:
    """What tiles are matched on: one channel's greatest value over depth, at the first time.

    With a `mask`, only those pixels of the pictures that have its shape count.
    """

    backend: Backend
    cache: Cache[Pixels]
    plane: Plane
    weights: Floats
    window: Window
    mask: DeviceArray | None = None

    @classmethod
    def of(cls, scan: Scan, channel: int | str | None, backend: Backend) -> "MatchedChannel":
        """For the named channel, or else for the first that shows structure; colour is its luminance."""
        tile = scan.tiles[0]
        channels, samples = extent(tile)[1], plane_shape(tile)[2]

        def on(index: int, weights: Floats) -> "MatchedChannel":
            return cls(backend, scan.cache, Plane(0, index), weights, _window(scan, Plane(0, index)))

        if channel is not None:
            index = channel_index(
                channel, channels * samples, tile.channel_names, samples == 3 and channels == 1, "the scan"
            )
            return on(index // samples, np.eye(samples)[index % samples])
        options = [
            on(index, LUMINANCE if samples == 3 else np.full(samples, 1 / samples))
            for index in range(channels)
        ]
        if channels == 1:
            return options[0]
        sampled = scan.tiles[len(scan.tiles) // 8 :: -(-len(scan.tiles) // 4)]
        factor = thumbnail_factor(scan)
        structure = np.array([sum(option.structure(tile, factor) for tile in sampled) for option in options])
        return options[np.argmax(structure >= structure.max() / 2)]

    def structure(self, tile: Image, factor: int) -> float:
        """How much of a tile's detail is more than noise."""
        detail = DETAIL.features(self.shrunk([tile], factor)).normalized(CONTRAST_RADIUS)
        return max(smoothness(np.nan_to_num(self.backend.download(detail.images.array(0)[0]))), 0)

    def pixels(self, tile: Image) -> DeviceArray:
        """The tile's (height, width, samples) picture."""
        return picture(tile, self.plane, self.cache)

    def grey(self, pixels: DeviceArray) -> Grey:
        """Such a picture on the device, with how its samples mix."""
        mask = self.mask if self.mask is not None and self.mask.shape == pixels.shape[:2] else None
        return Grey(pixels, self.weights, mask, Grid.of_pixels(pixels.shape[:2]), "a tile").on(self.backend)

    def without_frame(self, pixels: Sequence[DeviceArray]) -> list["Unframed"]:
        """The channel without what these pictures of one shape have in the same pixels.

        First comes one without all that may be no scene, and last one without only what is certainly none.
        Each masks more than the next.
        """
        seen = pictures([self.grey(own) for own in pixels], _FRAME_PIXELS, self.backend)
        frame = find_frame([own.values for own in seen])
        frames = [(frame._replace(likely=frame.possible), False)] * bool(
            (frame.possible & ~frame.everything).any()
        )
        frames += [(frame, False)] * bool((frame.likely & ~frame.certain).any())
        frames += [(frame._replace(likely=frame.certain), True)] * bool(frame.certain.any())
        return [
            Unframed(
                replace(self, mask=self.backend.upload(seen[0].source_without(own.everything).mask)),
                own.note(),
                is_certain,
            )
            for own, is_certain in frames
        ]

    def pyramids(self, greys: Sequence[Grey]) -> Pyramids:
        """Whole pictures, for the alignment core."""
        return Pyramids.of(greys, np.array(self.window), self.backend)

    def shrunk(self, tiles: Sequence[Image], factor: int) -> FeatureBatch:
        """The tiles' pictures, shrunk by `factor`."""
        count, images = len(tiles), self.pyramids([self.grey(self.pixels(tile)) for tile in tiles])
        factors = np.full((count, 2), factor)
        return images.boxes(
            np.arange(count),
            0 * factors,
            images.grids.sizes // factor,
            factors,
            np.full(count, float(factor)),
        )


class Unframed(NamedTuple):
    """A channel with something masked, a note that says so, and whether all of that is surely no scene."""

    channel: MatchedChannel
    note: str
    is_certain: bool


def thumbnail_factor(scan: Scan) -> int:
    """Tile pixels to one of a thumbnail."""
    return int(max(min(round(np.sqrt(scan.typical.prod()) / _THUMBNAIL), scan.sizes.min() // 16), 1))


def smoothness(details: Pixels) -> float:
    """The covariance of neighbouring pixels, which for the detail of noise is just under zero."""
    return float((details[1:] * details[:-1]).mean() + (details[:, 1:] * details[:, :-1]).mean())


def _window(scan: Scan, plane: Plane) -> Window:
    """Wide enough to clip no tile: an integer type's range, or far beyond what a few tiles hold."""
    dtype = plane_dtype(scan.tiles[0])
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return Window(0.0, float(np.iinfo(dtype).max))
    sample = np.concatenate(
        [
            to_host(picture(tile, plane, scan.cache)[::4, ::4]).ravel()
            for tile in scan.tiles[:: len(scan.tiles) // 8 + 1]
        ]
    ).astype(float)
    low, high = (
        np.percentile(sample[np.isfinite(sample)], [0.1, 99.9]) if np.isfinite(sample).any() else (0, 1)
    )
    span = (high - low) or abs(high) or 1
    return Window(float(low - 0.5 * span), float(high + 300 * span))
