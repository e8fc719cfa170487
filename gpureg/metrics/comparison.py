"""Image pairs, prepared once for a metric and then scored again and again."""

import numpy as np

from gpureg.arrays import Floats, Integers, join_rows
from gpureg.backends.batches import ImageBatch
from gpureg.imaging.features import FeatureBatch
from gpureg.metrics.protocol import Metric, Population, Scores
from gpureg.metrics.sampling import DrawnSamples

_LAUNCH_SUMS = 2**22  # bounds the memory of the matrices and sums of one launch


class Comparison:
    """Each image of `fixed` against the image of `moving` with the same index.

    Both hold `metric`'s features, and `samples` are the fixed images'.

    Attributes:
        pairs: As the backend scores them.
        noisy: Whether each call of `score` uses new samples.
    """

    def __init__(
        self, metric: Metric, fixed: FeatureBatch, moving: FeatureBatch, samples: ImageBatch | DrawnSamples
    ) -> None:
        self.metric, self.backend, self._windows = metric, fixed.backend, (fixed.windows, moving.windows)
        self._draws = samples if isinstance(samples, DrawnSamples) and samples.varies else None
        self.noisy, count = self._draws is not None, len(fixed.windows)
        frames = (
            fixed.grids.to_world.reshape(count, -1),
            moving.grids.to_pixels.reshape(count, -1),
            fixed.grids.centres,
        )
        self._cells = (
            self.backend.pack_cells(moving.images),
            moving.images.channels,
            np.concatenate(frames, axis=1),
        )
        self.pairs = self.backend.pair(
            samples.current if isinstance(samples, DrawnSamples) else samples, *self._cells
        )
        self._batch = max(_LAUNCH_SUMS // (2 * moving.images.channels + 6) ** 2, 1)

    def score(self, matrices: Floats, which: Integers) -> Scores:
        """Score (n, d+1, d+1) world matrices, each on pair `which`. With no overlap: -inf."""
        if len(matrices) == 0:
            return Scores(np.empty(0), np.empty(0))
        parts = (slice(start, start + self._batch) for start in range(0, len(matrices), self._batch))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            scores = [
                self.metric.score(
                    Population(self.backend, self.pairs, matrices[part], which[part], self._windows)
                )
                for part in parts
            ]
        if self._draws is not None:
            self._draws.advance(which)
            self.pairs = self.backend.pair(self._draws.current, *self._cells)
        values, samples = scores[0] if len(scores) == 1 else join_rows(scores)
        return Scores(np.where(samples > 0, np.fmax(values, -np.inf), -np.inf), samples)
