"""Where a fixed image is sampled."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gpureg.arrays import DeviceArray
from gpureg.geometry.matrices import carrying
from gpureg.imaging.field import Field


class Sampling(Protocol):
    """A choice of points."""

    def take(self, features: Field) -> tuple[DeviceArray, DeviceArray]:
        """(d, n) pixel positions, and the (count, channels, n) features there."""


@dataclass(frozen=True)
class PixelSampling:
    """Pixel centres that are not masked: all of them, or a random subset of `count`."""

    count: int | None = None
    seed: int = 0

    def take(self, features: Field) -> tuple[DeviceArray, DeviceArray]:
        backend, shape = features.backend, features.grid.shape
        values = features.values.reshape(*features.values.shape[:2], -1)
        if self.count is None and not features.has_holes:
            return _grid_points(features, shape), values
        absent = backend.download(backend.xp.isnan(values[:, 0]))
        chosen = np.flatnonzero(~absent.all(axis=0))
        if self.count is not None and self.count < len(chosen):
            chosen = np.sort(np.random.default_rng(self.seed).choice(chosen, self.count, replace=False))
        points = np.array(np.unravel_index(chosen, shape)[::-1], np.float32)
        return backend.upload(points), values[:, :, backend.upload(chosen)]


@dataclass(frozen=True)
class LatticeSampling:
    """A lattice about `step` world units apart that drifts evenly across the pixel grid.

    Samples on pixel centres would meet the other image's centres all at once, at whole shifts, and
    ripple the score there. It keeps `margin` from the border, where filters have less to go on.
    """

    step: float
    margin: float = 0.0

    def take(self, features: Field) -> tuple[DeviceArray, DeviceArray]:
        backend, grid = features.backend, features.grid
        span = np.maximum(grid.size - 1 - 2 * np.round(self.margin / grid.spacing), grid.size // 2)
        counts = np.maximum(np.round(span * grid.spacing / self.step), 1)
        # A whole number of samples to each pixel, or of pixels to each sample, would not drift.
        while (locked := (np.gcd(counts.astype(int), span.astype(int)) > 2) & (counts > 3)).any():
            counts -= locked
        steps, shape = span / counts, tuple(counts[::-1].astype(int))
        lattice = carrying(np.diag(steps), (counts - 1) / 2, (grid.size - 1) / 2)
        layers = features.values.reshape(-1, *grid.shape)
        fill = np.full(len(layers), np.nan, np.float32)
        interleaved = backend.xp.ascontiguousarray(backend.xp.moveaxis(layers, 0, -1))
        values = backend.warp(interleaved, lattice[None], shape, 1, fill, np.nan).reshape(-1, len(layers))
        scale, start = (backend.upload(v.astype(np.float32)[:, None]) for v in (steps, lattice[:-1, -1]))
        return _grid_points(features, shape) * scale + start, values.T.reshape(*features.values.shape[:2], -1)


def _grid_points(field: Field, shape: tuple[int, ...]) -> DeviceArray:
    return field.backend.xp.indices(shape, np.float32)[::-1].reshape(len(shape), -1)
