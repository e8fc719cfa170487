"""Small copies of every tile, for proposing seams and for the report."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, combinations, groupby, islice
from math import prod
from typing import Any

import numpy as np

from gpureg.arrays import DeviceArray, Pixels
from gpureg.backends.protocol import Backend
from gpureg.imaging.field import Field
from gpureg.parallel import in_order
from gpureg.progress import Progress
from gpureg.stitching.matching import Matcher, detail, levelled, smoothness, thumbnail_factor
from gpureg.stitching.scan import Scan
from gpureg.stitching.tiles import Tile

_FEW_TILES = 64  # a scan of no more gets sharper overviews
_STEPS = 24  # of a stored thumbnail to one deviation
_PATTERN_TILES = 11
_LEAST_FOR_PATTERN = 4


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
        return smoothness(self.details[index].astype(np.float32)) <= 0

    def upload(self, backend: Backend, details: Pixels) -> DeviceArray:
        """Stored details as float32 of deviation 1."""
        return backend.upload(details).astype(np.float32) * (1 / _STEPS)


def make_thumbnails(scan: Scan, matcher: Matcher, client: Any, progress: Progress) -> Thumbnails:
    """Read every tile once. What most tiles show in the same place, such as dust, is taken out."""
    backend, count = matcher.backend, len(scan.tiles)
    factor = thumbnail_factor(scan)
    step = 2 if count <= _FEW_TILES else 4
    alike = [tile for tile in scan.tiles if tile.shape == scan.tiles[count // 2].shape]
    sampled = alike[:: -(-len(alike) // _PATTERN_TILES)] if len(alike) >= _LEAST_FOR_PATTERN else []

    def shrunk(tiles: list[Tile]) -> Field:
        pictures = (matcher.pixels(tile) for tile in tiles)
        return matcher.field([picture[: len(picture) // factor * factor] for picture in pictures], factor)

    def bands(tiles: list[Tile]) -> Pixels:
        return backend.download(detail(shrunk(tiles), 2).filled())

    layers = list(chain.from_iterable(in_order(bands, _batches(sampled, backend), backend, client)))
    pattern = _median(layers) if layers else np.empty(0)

    def thumbnails(tiles: list[Tile]) -> tuple[Pixels, Pixels]:
        own = detail(field := shrunk(tiles), 2)
        if own.grid.shape == pattern.shape:
            own = own.holding(own.values - backend.upload(pattern))
        stored = (own.holding(levelled(own)).filled() * _STEPS).clip(-127, 127).astype(np.int8)
        return backend.download(stored), backend.download(field.shrunk((step, step)).values)

    made = Thumbnails(factor, factor * step, [], [])
    for details, overviews in in_order(thumbnails, _batches(scan.tiles, backend), backend, client):
        made.details.extend(details)
        made.overviews.extend(overviews)
        progress("Reading tiles", 0.35 * len(made.details) / count)
    return made


def _batches(tiles: list[Tile], backend: Backend) -> Iterator[list[Tile]]:
    """Runs of tiles of one shape, as many as are best taken in one launch."""
    for shape, run in groupby(tiles, key=lambda tile: tile.shape):
        while batch := list(islice(run, max(backend.batch_bytes // (4 * prod(shape)), 1))):
            yield batch


def _median(layers: list[Pixels]) -> Pixels:
    """By a sorting network: NumPy's own median would sort each pixel's few values on their own."""
    for i, j in combinations(range(len(layers)), 2):
        if i <= len(layers) // 2:
            layers[i], layers[j] = np.minimum(layers[i], layers[j]), np.maximum(layers[i], layers[j])
    return np.asarray((layers[len(layers) // 2] + layers[(len(layers) - 1) // 2]) / 2)
