"""Scoring and improving candidates on one level of every pair."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpureg.alignment.candidates import Candidates
from gpureg.alignment.levels import FeatureLevel
from gpureg.alignment.limits import NO_LIMITS
from gpureg.alignment.pairs import PairSet
from gpureg.arrays import Floats, Integers, ranks
from gpureg.backends.protocol import LEAST_OVERLAP, AscentRuns
from gpureg.imaging.features import FeatureBatch
from gpureg.metrics.comparison import Comparison
from gpureg.metrics.cosine import CosineSimilarity
from gpureg.metrics.protocol import Scores
from gpureg.metrics.sampling import DrawnSamples, Sampling, lattice_samples
from gpureg.optimizers.driver import maximize
from gpureg.optimizers.local import LocalMethod, LocalObjective, LocalOptimum
from gpureg.optimizers.protocol import Optimizer, Problem
from gpureg.optimizers.random import Streams
from gpureg.surrogates.schedule import Surrogate

_DENSEST = 0.9  # pixels between samples; closer ones would repeat each other
# A method that makes one candidate at a time runs this many times side by side from each start, each
# run with this share of the budget. Fewer runs would leave a launch empty, and shorter ones end early.
_RUNS_A_START, _BUDGET_A_RUN = 8, 1 / 3


class Improved(NamedTuple):
    """Where candidates ended.

    Attributes:
        candidates: In the places that they started in.
        history: (pairs, launches): each pair's best score in each launch, or NaN.
        runs: The end of each run, in the order of the valid places. Its unit is a pixel of the level.
    """

    candidates: Candidates
    history: Floats
    runs: LocalOptimum


class LevelObjective:
    """A level's metric on about `samples` points a pair, or on an area as large as its smaller image.

    The points keep `margins` pixels from the border. A `sampling` replaces them. A pair's parts are
    averaged by their samples.

    Attributes:
        pairs: The problems.
        level: Their features.
        pixels: How many pixels of the level each pair's smaller image has.
        full_overlaps: How many samples count when all of the smaller image overlaps.
        centres: The points that motions turn about: the middle of the one part, or of the whole image.
        radii: The root mean square distance from those.
    """

    def __init__(
        self, pairs: PairSet, level: FeatureLevel, samples: Integers | int, margins: Floats | float = 0,
        sampling: Sampling | None = None,
    ) -> None:  # fmt: skip
        self.pairs, self.level, (metric, fixed, moving, parts, resolutions, scales, _) = pairs, level, level
        self._sampling = samples, margins, sampling
        self._first_parts, self._in_parts = parts.cumsum() - parts, len(fixed.windows) > len(parts)
        sampled = parts * fixed.grids.volumes[self._first_parts]
        whole = np.minimum(pairs.sides(scales) ** pairs.ndim, sampled)
        self.pixels = whole / resolutions**pairs.ndim
        if sampling is None:
            steps = np.maximum((whole / samples) ** (1 / pairs.ndim), _DENSEST * resolutions)
            drawn = lattice_samples(fixed, steps.repeat(parts), (margins * resolutions).repeat(parts))
            self._comparison = Comparison(metric, fixed, moving, drawn)
        else:
            self._comparison = Comparison(
                metric, fixed, moving, DrawnSamples(sampling, fixed, parts, pairs.rows.seeds)
            )
        self.full_overlaps = (
            parts * self._comparison.pairs.samples.pixels[self._first_parts] * whole / sampled
        )
        self.centres = np.where(
            parts[:, None] > 1, pairs.rows.centres, fixed.grids.centres[self._first_parts]
        )
        self.radii = np.where(parts > 1, pairs.rows.radii, fixed.grids.radii[self._first_parts])
        self._chance: float | None = getattr(metric, "chance", 0.0)

    def on_features(self, change: Callable[[FeatureBatch], FeatureBatch]) -> "LevelObjective":
        """The same objective after a further filter of the features."""
        level = self.level
        return LevelObjective(
            self.pairs,
            FeatureLevel.of(level.metric, change(level.both), level.scales, level.parts),
            *self._sampling,
        )

    def measure(self, candidates: Candidates, *, weighted: bool = False, limited: bool = True) -> Scores:
        """The (pairs, k) scores, as `_scores` defines them, and the samples that they rest on."""
        valid = candidates.valid
        values, samples = np.full(valid.shape, -np.inf), np.zeros(valid.shape)
        values[valid], samples[valid] = self._scores(
            candidates.matrices[valid], valid.nonzero()[0], weighted, limited
        )
        return Scores(values, samples)

    def overlaps(self, scores: Scores) -> Floats:
        """The share of the smaller image that each of (pairs, k) scores rests on."""
        return np.asarray(np.minimum(scores.samples / self.full_overlaps[:, None], 1))

    def ascend(
        self,
        starts: Candidates,
        method: LocalMethod,
        *,
        weighted: bool = False,
        tolerance: Floats | float = 0,
    ) -> Improved:
        """Maximize locally from every start at once. A card does the default metrics all on its own."""
        model, runs = self.pairs.model, self._runs(starts, weighted, tolerance)
        size, owners = model.size(self.pairs.ndim), starts.valid.nonzero()[0]
        found = None if len(owners) else LocalOptimum.at_zero(0, size, method.steps)
        plain = isinstance(self.level.metric, CosineSimilarity) and not self._comparison.noisy
        if found is None and plain and self.pairs.limits == NO_LIMITS:
            found = self.pairs.backend.ascend(self._comparison.pairs, runs, model, method)
        if found is None:
            found = method.maximize(self._objective(runs, owners, weighted), size, runs.tolerances)
        return self._improved(starts, runs, found)

    def optimize(
        self, starts: Candidates, optimizer: Optimizer, radius: float, evaluations: int, *,
        weighted: bool = False, surrogate: Surrogate | None = None, crowded: bool = False,
    ) -> Improved:  # fmt: skip
        """Search within `radius` pixels of every start by a user's optimizer, at one launch a generation.

        A `crowded` job has starts enough to fill its launches with one run each.
        """
        runs, owners = self._runs(starts, weighted, 0), starts.valid.nonzero()[0]
        count, size = len(owners), self.pairs.model.size(self.pairs.ndim)
        if count == 0:
            return self._improved(starts, runs, LocalOptimum.at_zero(0, size, 0))
        copies = _RUNS_A_START if getattr(optimizer, "one_at_a_time", False) and not crowded else 1
        budget = evaluations if copies == 1 else int(evaluations * _BUDGET_A_RUN)
        starts_of, scored, history = (
            np.arange(count).repeat(copies),
            self._objective(runs, owners, weighted),
            [],
        )

        def objective(parameters: Floats) -> Floats:
            scores = scored(parameters, starts_of)[0]
            history.append(scores.reshape(count, -1).max(axis=1))
            return scores

        keys = ranks(starts.valid.sum(axis=1) * copies)
        streams = Streams(self.pairs.rows.seeds[owners[starts_of]], keys)
        problem = Problem(len(keys), np.full(size, radius), budget, streams, noisy=self._comparison.noisy)
        screen = surrogate.screen(optimizer, problem, on_gpu=self.pairs.backend.on_gpu) if surrogate else None
        best = maximize(objective, optimizer, problem, screen)
        scores, samples = (own.reshape(count, copies) for own in scored(best.parameters[:, None], starts_of))
        winners = np.arange(count), scores.argmax(axis=1)
        found = LocalOptimum.at_zero(count, size, 0)._replace(
            parameters=best.parameters.reshape(count, copies, size)[winners],
            score=scores[winners],
            samples=samples[winners],
            history=np.array(history).reshape(-1, count).T,
        )
        return self._improved(starts, runs, found)

    def _runs(self, starts: Candidates, weighted: bool, tolerance: Floats | float) -> AscentRuns:
        valid = starts.valid
        owners = valid.nonzero()[0]
        return AscentRuns(
            starts=starts.matrices[valid],
            centres=self.centres[owners],
            radii=self.radii[owners],
            units=self.level.resolutions[owners],
            full_overlaps=self.full_overlaps[owners] * weighted,
            tolerances=np.full(len(valid), tolerance, float)[owners],
            first_pairs=self._first_parts[owners],
            pairs=self.level.parts[owners],
        )

    def _moved(self, runs: AscentRuns, rows: Integers | slice, parameters: Floats) -> Floats:
        """The starts of some runs after each of their (rows, points, size) motions."""
        centres, radii, units = (
            runs.centres[rows, None],
            runs.radii[rows, None, None],
            runs.units[rows, None, None],
        )
        return runs.starts[rows, None] @ self.pairs.model.matrices(parameters * units, centres, radii)

    def _objective(self, runs: AscentRuns, owners: Integers, weighted: bool) -> LocalObjective:
        def objective(parameters: Floats, rows: Integers) -> tuple[Floats, Floats]:
            live = ~np.isnan(parameters[..., 0])
            values, samples = np.full(live.shape, -np.inf), np.zeros(live.shape)
            matrices = self._moved(runs, rows, parameters)[live]
            values[live], samples[live] = self._scores(
                matrices, owners[rows[live.nonzero()[0]]], weighted, True
            )
            return values, samples

        return objective

    def _improved(self, starts: Candidates, runs: AscentRuns, found: LocalOptimum) -> Improved:
        valid, matrices = starts.valid, starts.matrices.copy()
        scores, history = (
            np.full(valid.shape, -np.inf),
            np.full((*valid.shape, found.history.shape[1]), np.nan),
        )
        matrices[valid] = self._moved(runs, slice(None), found.parameters[:, None])[:, 0]
        scores[valid], history[valid] = found.score, found.history
        return Improved(Candidates(matrices, scores), np.fmax.reduce(history, axis=1), found)

    def _scores(self, matrices: Floats, owners: Integers, weighted: bool, limited: bool) -> Scores:
        """The metric; if `limited`, -inf outside the limits.

        If `weighted`, it is scaled so that chance does about as well on any overlap, and too small an
        overlap scores -inf.
        """
        if self._in_parts and len(owners):
            parts = self.level.parts[owners]
            which, firsts = self._first_parts[owners].repeat(parts) + ranks(parts), parts.cumsum() - parts
            each, counts = self._comparison.score(matrices.repeat(parts, axis=0), which)
            totals, samples = (
                np.add.reduceat(own, firsts) for own in (np.where(counts > 0, each, 0) * counts, counts)
            )
            means = np.where(samples > 0, totals / np.maximum(samples, 1), -np.inf)
            values = np.where(parts > 1, means, each[firsts])
        else:
            values, samples = self._comparison.score(matrices, owners)
        if limited and self.pairs.limits != NO_LIMITS:
            values = np.where(self.pairs.allows(matrices, owners), values, -np.inf)
        if weighted:
            overlaps = np.minimum(samples / self.full_overlaps[owners], 1)
            if self._chance is not None:
                values = (values - self._chance) * np.sqrt(np.maximum(overlaps, LEAST_OVERLAP))
            values = np.where(overlaps >= LEAST_OVERLAP, values, -np.inf)
        return Scores(values, samples)
