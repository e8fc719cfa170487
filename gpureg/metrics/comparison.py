"""Image pairs, prepared once for a metric and then scored again and again."""

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.imaging.field import Field
from gpureg.metrics.protocol import Metric, Population, Scores
from gpureg.metrics.sampling import Sampling

_LAUNCH = 2**16  # candidates; bounds the memory of their matrices and sums


class Comparison:
    """Each image of `fixed` against the image of `moving` with the same index.

    The fields hold `metric`'s features: see `features`.
    """

    def __init__(self, metric: Metric, fixed: Field, moving: Field, sampling: Sampling) -> None:
        backend = fixed.backend
        points, values = sampling.take(fixed)
        points = backend.xp.broadcast_to(points, (len(values), *points.shape))
        self.metric, self.backend = metric, backend
        self.pairs = backend.pair(points, values, moving.values)
        self._from_fixed, self._to_moving = fixed.to_world, moving.to_pixels
        self._centre = fixed.grid.centre + fixed.offsets.mean(axis=0)
        self._windows = fixed.window, moving.window

    @property
    def samples(self) -> int:
        """The number of points in each pair, with or without a value."""
        return int(self.pairs.fixed.shape[-1])

    def score(self, matrices: Floats, which: Integers | None = None) -> Scores:
        """Score (n, d+1, d+1) world matrices, each on pair `which`. With no overlap: -inf."""
        which = np.zeros(len(matrices), int) if which is None else which
        values, samples = np.empty((2, len(matrices)))
        for start in range(0, len(matrices), _LAUNCH):
            part = slice(start, start + _LAUNCH)
            values[part], samples[part] = self._launch(matrices[part], which[part])
        return Scores(np.where((samples > 0) & ~np.isnan(values), values, -np.inf), samples)

    def _launch(self, matrices: Floats, which: Integers) -> Scores:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            in_pixels = self._to_moving[which] @ matrices @ self._from_fixed[which]
            return self.metric.score(
                Population(self.backend, self.pairs, in_pixels, which, matrices, self._centre, self._windows)
            )


def features(metric: Metric, field: Field) -> Field:
    """The field of what `metric` compares."""
    return field.holding(metric.features(field))
