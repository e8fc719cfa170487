"""What seams are matched on: one grey picture a tile, with its shading removed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Pixels
from gpureg.backends.protocol import Backend, Window
from gpureg.geometry.grid import Grid
from gpureg.imaging.field import Field
from gpureg.imaging.grey import LUMINANCE, Grey, channel_index
from gpureg.parallel import in_order
from gpureg.progress import Progress
from gpureg.stitching.scan import Scan
from gpureg.stitching.tiles import Tile, TileCache

THUMBNAIL = 256  # pixels a side
_FEW_TILES = 64  # a scan of no more gets sharper overviews
_STEPS = 24  # of a stored thumbnail to one deviation
_LEVEL_RADIUS = 7
_PATTERN_TILES = 11
_LEAST_FOR_PATTERN = 4


@dataclass(frozen=True)
class Matcher:
    """Turns tiles into grey fields: one channel's greatest value over depth, at the first time."""

    backend: Backend
    cache: TileCache
    planes: tuple[int, ...]
    weights: Floats
    window: Window

    @classmethod
    def of(cls, scan: Scan, channel: int | str | None, backend: Backend) -> "Matcher":
        """For the named channel, or else for the first that shows structure; colour is its luminance."""
        tile = scan.tiles[0]
        (_, channels, depths), samples = tile.extent, tile.shape[2]

        def on(index: int, weights: Floats) -> "Matcher":
            planes = tuple(range(index * depths, (index + 1) * depths))
            return cls(backend, scan.cache, planes, weights, _window(scan, planes))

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
        structure = np.array(
            [
                sum(
                    max(_smoothness(backend.download(option.levelled(tile, _factor(scan)))), 0)
                    for tile in sampled
                )
                for option in options
            ]
        )
        return options[np.argmax(structure >= structure.max() / 2)]

    def levelled(self, tile: Tile, factor: int) -> DeviceArray:
        """A tile's detail at unit local contrast."""
        band = detail(self.field([self.pixels(tile)], factor), 2)
        return band.holding(levelled(band)).filled()[0]

    def pixels(self, tile: Tile) -> Pixels:
        """The tile's (height, width, samples) picture."""
        return self.cache.get(tile, self.planes)

    def field(self, pictures: Sequence[Pixels], factor: int) -> Field:
        """Equal pictures, each a whole number of blocks high, shrunk by `factor`."""
        joined = np.concatenate(pictures) if len(pictures) > 1 else pictures[0]
        grey = Grey(joined, self.weights, None, Grid.of_pixels(joined.shape[:2]), "a tile").field(
            self.backend, self.window, (factor, factor)
        )
        grid = Grid.of_pixels(pictures[0].shape[:2]).shrunk((factor, factor))
        return replace(
            grey, values=grey.values.reshape(-1, *grid.shape), grid=grid, offsets=np.zeros((len(pictures), 2))
        )


def detail(field: Field, radius: int) -> Field:
    """The square root, which evens out shot noise, less its local mean, which holds the shading."""
    root = field.holding(field.backend.xp.sqrt(field.values))
    return field.holding(root.values - root.averaged(radius).values)


def levelled(band: Field) -> DeviceArray:
    """Unit local contrast, so that one bright object cannot carry a match."""
    energy = band.holding(band.values * band.values)
    return band.values / band.backend.xp.sqrt(
        energy.averaged(_LEVEL_RADIUS).values + (0.01 * energy.mean() + 1e-13)
    )


@dataclass(frozen=True)
class Thumbnails:
    """Small copies of every tile, on the host.

    Attributes:
        factor: Tile pixels to one of a thumbnail.
        overview_factor: Tile pixels to one of an overview.
        details: The levelled detail, as int8.
        overviews: Smaller still, and plain grey from 0 to 1.
    """

    factor: int
    overview_factor: int
    details: list[Pixels]
    overviews: list[Pixels]

    def is_blank(self, index: int) -> bool:
        """Whether a tile's detail is as unrelated from pixel to pixel as noise is."""
        return _smoothness(self.details[index].astype(np.float32)) <= 0

    def upload(self, backend: Backend, details: Pixels) -> DeviceArray:
        """Stored details as float32 of deviation 1."""
        return backend.upload(details).astype(np.float32) * (1 / _STEPS)


def make_thumbnails(scan: Scan, matcher: Matcher, client: Any, progress: Progress) -> Thumbnails:
    """Read every tile once. What most tiles show in the same place, such as dust, is taken out."""
    backend, count = matcher.backend, len(scan.tiles)
    factor = _factor(scan)
    step = 2 if count <= _FEW_TILES else 4
    alike = [tile for tile in scan.tiles if tile.shape == scan.tiles[count // 2].shape]
    sampled = alike[:: -(-len(alike) // _PATTERN_TILES)] if len(alike) >= _LEAST_FOR_PATTERN else []

    def band(tile: Tile) -> Pixels:
        return backend.download(detail(matcher.field([matcher.pixels(tile)], factor), 2).filled())

    pattern = _median(list(in_order(band, sampled, backend, client))) if sampled else np.empty(0)

    def thumbnail(tile: Tile) -> tuple[Pixels, Pixels]:
        field = matcher.field([matcher.pixels(tile)], factor)
        own = detail(field, 2)
        own = own.holding(own.values - backend.upload(pattern)) if own.values.shape == pattern.shape else own
        stored = (own.holding(levelled(own)).filled() * _STEPS).clip(-127, 127).astype(np.int8)
        return backend.download(stored)[0], backend.download(field.shrunk((step, step)).values)[0]

    made = []
    for pair in in_order(thumbnail, scan.tiles, backend, client):
        made.append(pair)
        progress("Reading tiles", 0.35 * len(made) / count)
    return Thumbnails(factor, factor * step, *map(list, zip(*made, strict=True)))


def _factor(scan: Scan) -> int:
    return int(max(min(round(np.sqrt(scan.typical.prod()) / THUMBNAIL), scan.sizes.min() // 16), 1))


def _smoothness(details: Pixels) -> float:
    """The covariance of neighbouring pixels, which for the detail of noise is just under zero."""
    return float((details[1:] * details[:-1]).mean() + (details[:, 1:] * details[:, :-1]).mean())


def _median(layers: list[Pixels]) -> Pixels:
    """By a sorting network: NumPy's own median would sort each pixel's few values on their own."""
    for i, j in combinations(range(len(layers)), 2):
        if i <= len(layers) // 2:
            layers[i], layers[j] = np.minimum(layers[i], layers[j]), np.maximum(layers[i], layers[j])
    return np.asarray((layers[len(layers) // 2] + layers[(len(layers) - 1) // 2]) / 2)


def _window(scan: Scan, planes: tuple[int, ...]) -> Window:
    """Wide enough to clip no tile: an integer type's range, or far beyond what a few tiles hold."""
    dtype = scan.tiles[0].dtype
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return Window(0.0, float(np.iinfo(dtype).max))
    sample = np.concatenate(
        [scan.cache.get(tile, planes)[::4, ::4].ravel() for tile in scan.tiles[:: len(scan.tiles) // 8 + 1]]
    ).astype(float)
    low, high = (
        np.percentile(sample[np.isfinite(sample)], [0.1, 99.9]) if np.isfinite(sample).any() else (0, 1)
    )
    span = (high - low) or abs(high) or 1
    return Window(float(low - 0.5 * span), float(high + 300 * span))
