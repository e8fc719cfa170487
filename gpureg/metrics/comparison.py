"""Image pairs, prepared once for a metric and then scored again and again."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.imaging.field import Field
from gpureg.metrics.protocol import Metric, Population, Scores
from gpureg.metrics.sampling import FreshPixels, Samples, Sampling

_LAUNCH_SUMS = 2**22  # bounds the memory of the matrices and sums of one launch


class Comparison:
    """Each image of `fixed` against the image of `moving` with the same index.

    The fields hold `metric`'s features: see `features`. If `noisy`, each call scores on new samples.
    """

    def __init__(
        self, metric: Metric, fixed: Field, moving: Field, sampling: Sampling, seed: int = 0
    ) -> None:
        self.metric, self.backend, self._draws = metric, fixed.backend, sampling.draws(fixed, seed)
        self.noisy = isinstance(sampling, FreshPixels)
        self.pairs = self.backend.pair(*self._draw(), moving.values)
        self._batch = max(_LAUNCH_SUMS // (2 * fixed.values.shape[1] + 6) ** 2, 1)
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
        if self.noisy:
            points, fixed = self._draw()
            self.pairs = replace(self.pairs, points=points, fixed=fixed)
        if 0 < len(matrices) <= self._batch:
            values, samples = self._launch(matrices, which)
        else:
            values, samples = np.empty((2, len(matrices)))
            for part in (slice(start, start + self._batch) for start in range(0, len(matrices), self._batch)):
                values[part], samples[part] = self._launch(matrices[part], which[part])
        return Scores(np.where(samples > 0, np.fmax(values, -np.inf), -np.inf), samples)

    def objective(
        self, matrices_of: Callable[[Floats, Integers], Floats], which: Integers
    ) -> Callable[[Floats], Floats]:
        """What an optimizer maximizes, with run i on pair `which[i]`. NaN candidates cost nothing."""

        def scores(parameters: Floats) -> Floats:
            live = ~np.isnan(parameters[..., 0])
            values, runs = np.full(live.shape, -np.inf), np.nonzero(live)[0]
            values[live] = self.score(matrices_of(parameters[live], runs), which[runs]).values
            return values

        return scores

    def _draw(self) -> Samples:
        (points, values), xp = next(self._draws), self.backend.xp
        each = points[None] if len(values) == 1 else xp.stack([points] * len(values))
        return xp.ascontiguousarray(each), xp.ascontiguousarray(values)

    def _launch(self, matrices: Floats, which: Integers) -> Scores:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            in_pixels = self._to_moving[which] @ matrices @ self._from_fixed[which]
            return self.metric.score(
                Population(self.backend, self.pairs, in_pixels, which, matrices, self._centre, self._windows)
            )


def features(metric: Metric, field: Field) -> Field:
    """The field of what `metric` compares."""
    return field.holding(metric.features(field))
