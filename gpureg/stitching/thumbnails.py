"""Small copies of every tile, for proposing seams and for the report."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from gpureg.arrays import DeviceArray, Pixels
from gpureg.backends.protocol import Backend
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


def _median(layers: list[Pixels]) -> Pixels:
    """By a sorting network: NumPy's own median would sort each pixel's few values on their own."""
    for i, j in combinations(range(len(layers)), 2):
        if i <= len(layers) // 2:
            layers[i], layers[j] = np.minimum(layers[i], layers[j]), np.maximum(layers[i], layers[j])
    return np.asarray((layers[len(layers) // 2] + layers[(len(layers) - 1) // 2]) / 2)
