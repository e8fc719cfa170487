"""Small copies of images on the host, for the steps that few pairs need."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Flags, Integers, Pixels, to_host
from gpureg.backends.protocol import Backend
from gpureg.geometry.grid import Grid
from gpureg.geometry.grids import Grids
from gpureg.geometry.matrices import from_blocks
from gpureg.imaging.grey import Grey, pixel_batch


class Picture(NamedTuple):
    """The float32 means of an image's blocks of `factors` pixels along x, y[, z]; NaN where it has none."""

    values: Pixels
    source: Grey
    factors: Integers

    @property
    def grid(self) -> Grid:
        """Where they lie."""
        return self.source.grid.regridded(self.values.shape, from_blocks(self.factors.astype(float)))

    def as_grey(self, kept: Flags | bool = True) -> Grey:
        """The picture as an image to match, of which only the pixels that are `kept` count."""
        values = np.where(kept, self.values, np.float32(np.nan))[..., None]
        return Grey(values, np.ones(1), None, self.grid, self.source.name)

    def source_without(self, left_out: Flags) -> Grey:
        """The whole image, with the pixels masked that lie in these of the picture's."""
        shape, mask = self.source.grid.shape, self.source.mask
        cells = (
            np.minimum(np.arange(n) // f, m - 1)
            for n, f, m in zip(shape, self.factors[::-1], left_out.shape, strict=True)
        )
        kept = ~left_out[np.ix_(*cells)]
        return self.source._replace(mask=kept if mask is None else kept & to_host(mask))


def pictures(greys: Sequence[Grey], most_pixels: int, backend: Backend) -> list[Picture]:
    """Each image in at most about this many pixels, in its own intensities, from one launch."""
    grids = Grids.of([grey.grid for grey in greys])
    sides = (grids.volumes / most_pixels) ** (1 / grids.sizes.shape[1])
    factors = (
        np.ceil(sides[:, None] / grids.spacings - 0.2).clip(1, np.maximum(grids.sizes // 8, 1)).astype(int)
    )
    means = backend.shrink(pixel_batch([grey.on(backend) for grey in greys]), None, factors)
    parts = np.split(backend.download(means.values), means.pixels.cumsum())
    return [
        Picture(values.reshape(size[::-1]), grey, own)
        for values, size, grey, own in zip(parts, means.sizes, greys, factors, strict=False)
    ]


def noise_of(values: Pixels) -> float:
    """The deviation of an image's pixel-to-pixel noise, from the smaller steps between neighbours."""
    rows = values.reshape(-1, values.shape[-1])
    steps = np.abs(np.diff(rows[:: len(rows) // 64 + 1])).ravel()
    steps = steps[steps > 0] if (steps == 0).mean() < 0.9 else steps[np.isfinite(steps)]  # fill has no noise
    return float(np.median(steps)) / 0.954 if len(steps) else 0.0
