"""Small copies of every tile, for proposing seams and for the report."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, combinations, groupby, islice
from math import prod
from typing import Any

import numpy as np

from gpureg.alignment.pyramids import Pyramids
from gpureg.alignment.significance import CONTRAST_RADIUS
from gpureg.arrays import DeviceArray, Integers, Pixels
from gpureg.backends.batches import PixelBatch
from gpureg.backends.protocol import Backend
from gpureg.geometry.grid import Grid
from gpureg.geometry.grids import Grids
from gpureg.geometry.image import Image
from gpureg.imaging.features import FeatureBatch
from gpureg.parallel import in_order
from gpureg.progress import Progress
from gpureg.stitching.matching import DETAIL, MatchedChannel, smoothness, thumbnail_factor
from gpureg.stitching.scan import Scan

_FEW_TILES = 64  # a scan of no more gets sharper overviews
_STEPS = 24  # of a stored thumbnail to one deviation
_BATCH_PIXELS = 2**22  # at least; their thumbnails still fit in a core's cache
_PATTERN_TILES = 11
_LEAST_FOR_PATTERN = 4


@dataclass(frozen=True)
class Thumbnails:
    """Small copies of every tile, on the host.

    Attributes:
        factor: Tile pixels to one of a thumbnail.
        overview_factor: Tile pixels to one of an overview.
        details: The detail at unit local contrast, as int8.
        overviews: Smaller still, and plain grey from 0 to 1.
    """

    factor: int
    overview_factor: int
    details: list[Pixels]
    overviews: list[Pixels]

    def is_blank(self, index: int) -> bool:
        """Whether a tile's detail is as unrelated from pixel to pixel as noise is."""
        return smoothness(self.details[index].astype(np.float32)) <= 0

    def pyramids(self, tiles: Integers, backend: Backend) -> Pyramids:
        """These tiles' details with a deviation of one, placed in the tiles' own pixels."""
        details, count = [self.details[tile] for tile in tiles], len(tiles)
        joined = backend.upload(np.concatenate([own.ravel() for own in details]))
        ends = accumulate(own.size for own in details)
        arrays = [
            joined[end - own.size : end].reshape(*own.shape, 1)
            for own, end in zip(details, ends, strict=True)
        ]
        pixels = PixelBatch.of(arrays, [None] * count, [np.array([1 / _STEPS])] * count)
        grids = Grids.of([Grid.of_pixels(own.shape) for own in details])
        grids = grids.blocks(0, grids.sizes, np.full((count, 2), self.factor))
        return Pyramids(backend, pixels, grids, None, ["a thumbnail"] * count)


def make_thumbnails(scan: Scan, channel: MatchedChannel, client: Any, progress: Progress) -> Thumbnails:
    """Read every tile once. What most tiles show in the same place, such as dust, is taken out."""
    backend, count = channel.backend, len(scan.tiles)
    factor = thumbnail_factor(scan)
    step = 2 if count <= _FEW_TILES else 4
    alike = [tile for tile in scan.tiles if tile.grid.shape == scan.tiles[count // 2].grid.shape]
    sampled = alike[:: -(-len(alike) // _PATTERN_TILES)] if len(alike) >= _LEAST_FOR_PATTERN else []

    def details(tiles: list[Image]) -> Pixels:
        return backend.download(_stacked(DETAIL.features(channel.shrunk(tiles, factor)), filled=True))

    layers = list(chain.from_iterable(in_order(details, _batches(sampled, backend), backend, client)))
    pattern = _median(layers) if layers else np.empty(0)

    def thumbnails(tiles: list[Image]) -> tuple[Pixels, Pixels]:
        detail = DETAIL.features(grey := channel.shrunk(tiles, factor))
        if (values := _stacked(detail)).shape[1:] == pattern.shape:
            values -= backend.upload(pattern)
        stored = (_stacked(detail.normalized(CONTRAST_RADIUS), filled=True) * _STEPS).clip(-127, 127)
        overviews = _stacked(grey.shrunk(np.full((len(tiles), 2), step)))
        return backend.download(stored.astype(np.int8)), backend.download(overviews)

    made = Thumbnails(factor, factor * step, [], [])
    for stored, overviews in in_order(thumbnails, _batches(scan.tiles, backend), backend, client):
        made.details.extend(stored)
        made.overviews.extend(overviews)
        progress("Reading tiles", 0.35 * len(made.details) / count)
    return made


def _stacked(batch: FeatureBatch, *, filled: bool = False) -> DeviceArray:
    """Images of one size, as a filter returned them, as (n, height, width); if `filled`, with no NaN."""
    values = batch.images.values.reshape(-1, *batch.grids.sizes[0, ::-1].tolist())
    return batch.backend.xp.where(values == values, values, np.float32(0)) if filled else values


def _batches(tiles: list[Image], backend: Backend) -> Iterator[list[Image]]:
    """Runs of tiles of one shape, as many as are best taken in one launch."""
    pixels = max(backend.batch_bytes // 4, _BATCH_PIXELS)
    for shape, run in groupby(tiles, key=lambda tile: tile.grid.shape[-2:]):
        while batch := list(islice(run, max(pixels // prod(shape), 1))):
            yield batch


def _median(layers: list[Pixels]) -> Pixels:
    """By a sorting network: NumPy's own median would sort each pixel's few values on their own."""
    for i, j in combinations(range(len(layers)), 2):
        if i <= len(layers) // 2:
            layers[i], layers[j] = np.minimum(layers[i], layers[j]), np.maximum(layers[i], layers[j])
    return np.asarray((layers[len(layers) // 2] + layers[(len(layers) - 1) // 2]) / 2)
