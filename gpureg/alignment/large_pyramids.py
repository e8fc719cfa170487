"""Pyramids of which some are too large to hold, so that their levels and patches are read on demand."""

from collections.abc import Sequence

import numpy as np

from gpureg.alignment.pyramids import Pyramids
from gpureg.arrays import Integers, take_rows
from gpureg.backends.batches import ImageBatch, PixelBatch
from gpureg.imaging.large import LargeImage


class LargePyramids(Pyramids):
    """The pyramids of some overviews, continued down to their images' own pixels.

    The core sees only whole images. It asks for a coarse level and for patches, and no more is read.
    """

    def __init__(self, overviews: Pyramids, large: Sequence[LargeImage | None]) -> None:
        coarse, windows = overviews.grids, overviews.windows.copy()
        fineness = np.array([own.fineness if own else np.ones_like(coarse.sizes[0]) for own in large])
        for window, own in zip(windows, large, strict=True):
            ends = [*window, *(own.finest_range() if own else ())]
            window[:] = min(ends), max(ends)
        grids = coarse.blocks(0, coarse.sizes * fineness, 1 / fineness)
        super().__init__(
            overviews.backend, overviews.pixels, grids, windows, overviews.names, overviews.volumes
        )
        self._large = large

    def _shrink(
        self, images: Integers, factors: Integers, box: tuple[Integers, Integers] | None = None
    ) -> ImageBatch:
        corners, sizes = box or (0 * factors, self.grids.sizes[images] // factors)
        grids, parts = take_rows(self.grids, images).blocks(corners, sizes, factors), []
        for row, image in enumerate(images.tolist()):
            own = slice(row, row + 1)
            if large := self._large[image]:
                grey = PixelBatch.of([self.backend.upload(large.on(grids.grid(row)))], [None], [np.ones(1)])
                parts.append(self.backend.shrink(grey, self.windows[images[own]], np.ones_like(factors[own])))
            else:
                parts.append(super()._shrink(images[own], factors[own], (corners[own], sizes[own])))
        joined = self.backend.allocate(sizes, 1)  # filters take a batch that lies end to end
        self.backend.xp.concatenate([part.array(0).ravel() for part in parts], out=joined.values)
        return joined
