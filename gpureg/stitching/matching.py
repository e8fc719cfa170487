"""What seams are matched on: one grey picture a tile, with its shading removed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Pixels
from gpureg.backends.protocol import Backend, Window
from gpureg.geometry.grid import Grid
from gpureg.imaging.field import Field
from gpureg.imaging.grey import LUMINANCE, Grey, channel_index
from gpureg.metrics.comparison import Comparison
from gpureg.metrics.intensity import Correlation
from gpureg.metrics.sampling import LatticeSampling
from gpureg.stitching.scan import Scan
from gpureg.stitching.tiles import Tile, TileCache

_THUMBNAIL = 256  # pixels a side
_LEVEL_RADIUS = 7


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
        factor = thumbnail_factor(scan)
        structure = np.array([sum(option.structure(tile, factor) for tile in sampled) for option in options])
        return options[np.argmax(structure >= structure.max() / 2)]

    def structure(self, tile: Tile, factor: int) -> float:
        """How much of a tile's detail is more than noise."""
        band = detail(self.field([self.pixels(tile)], factor), 2)
        return max(smoothness(self.backend.download(band.holding(levelled(band)).filled()[0])), 0)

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


def correlation(first: Field, second: Field, lattice: LatticeSampling) -> Comparison:
    """Of two stacks of detail, which have no mean to take away."""
    first, second = (band.holding(band.values[:, None]) for band in (first, second))
    return Comparison(Correlation(), first, second, lattice)


def levelled(band: Field) -> DeviceArray:
    """Unit local contrast, so that one bright object cannot carry a match."""
    energy = band.holding(band.values * band.values)
    return band.values / band.backend.xp.sqrt(
        energy.averaged(_LEVEL_RADIUS).values + (0.01 * energy.mean() + 1e-13)
    )


def thumbnail_factor(scan: Scan) -> int:
    """Tile pixels to one of a thumbnail."""
    return int(max(min(round(np.sqrt(scan.typical.prod()) / _THUMBNAIL), scan.sizes.min() // 16), 1))


def smoothness(details: Pixels) -> float:
    """The covariance of neighbouring pixels, which for the detail of noise is just under zero."""
    return float((details[1:] * details[:-1]).mean() + (details[:, 1:] * details[:, :-1]).mean())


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
