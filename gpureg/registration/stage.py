"""Scoring and improving candidates on one view of the images."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from gpureg.arrays import Floats
from gpureg.geometry.models import Model
from gpureg.metrics.comparison import Comparison
from gpureg.metrics.protocol import Scores
from gpureg.metrics.sampling import LatticeSampling, Sampling
from gpureg.optimizers.driver import maximize
from gpureg.optimizers.protocol import Optimizer, Problem
from gpureg.optimizers.random import Streams
from gpureg.registration.limits import NO_LIMITS
from gpureg.registration.rivals import Rivals
from gpureg.registration.scene import Scene
from gpureg.registration.views import View
from gpureg.surrogates.schedule import Surrogate

LEAST_OVERLAP = 0.2  # of the smaller image: the promised quarter, less what coarse pixels lose at the edge
_DENSEST = 0.9  # pixels between samples; closer ones would repeat each other


class Stage:
    """A view with about `samples` points in all, or on an area as large as the smaller image.

    They keep `margin` pixels from the border. A `sampling` replaces them.

    Attributes:
        resolution: One pixel of the view in the fixed image's world.
        pixel: The same in the moving image's world.
        pixels: How many such pixels the smaller image has.
    """

    def __init__(
        self, scene: Scene, view: View, samples: int, margin: float = 0, sampling: Sampling | None = None
    ) -> None:
        self.scene = scene
        self.resolution = view.fixed.resolution
        self.pixel = view.moving.resolution
        self._patches = len(view.fixed.values)
        sampled = self._patches * view.fixed.grid.volume
        whole = min(scene.side(view.scale) ** scene.ndim, sampled)
        self.pixels = whole / self.resolution**scene.ndim
        step = max((whole / samples) ** (1 / scene.ndim), _DENSEST * self.resolution)
        self._comparison = Comparison(
            view.metric,
            view.fixed,
            view.moving,
            sampling or LatticeSampling(step, margin * self.resolution),
            scene.seed,
        )
        self._full_overlap = self._patches * self._comparison.samples * whole / sampled
        self._chance: float | None = getattr(view.metric, "chance", 0.0)

    def under(self, model: Model) -> "Stage":
        """The same samples, for motions of another model."""
        stage = copy(self)
        stage.scene = replace(self.scene, model=model)
        return stage

    def measure(self, matrices: Floats, *, limited: bool = True) -> Scores:
        """The plain metric, averaged over the view's patches; if `limited`, -inf outside the limits."""
        if self._patches == 1:
            values, samples = self._comparison.score(matrices)
        else:
            which = np.repeat(np.arange(self._patches), len(matrices))
            each, counts = self._comparison.score(np.tile(matrices, (self._patches, 1, 1)), which)
            total = (np.where(counts > 0, each, 0) * counts).reshape(self._patches, -1).sum(axis=0)
            samples = counts.reshape(self._patches, -1).sum(axis=0)
            values = np.where(samples > 0, total / np.maximum(samples, 1), -np.inf)
        return Scores(
            np.where(self.scene.allows(matrices), values, -np.inf)
            if limited and self.scene.limits != NO_LIMITS
            else values,
            samples,
        )

    def overlap(self, scores: Scores) -> Floats:
        """The share of the smaller image that each score rests on."""
        return np.asarray(np.minimum(scores.samples / self._full_overlap, 1))

    def score(self, matrices: Floats) -> Floats:
        """The metric, weighted so that chance does about as well on any overlap."""
        scores = self.measure(matrices)
        values, overlap = scores.values, self.overlap(scores)
        counts = overlap >= LEAST_OVERLAP
        if self._chance is not None:
            values = (np.where(counts, values, 0) - self._chance) * np.sqrt(overlap)
        return np.where(counts, values, -np.inf)

    def rank(self, matrices: Floats) -> Rivals:
        """The matrices with their scores."""
        return Rivals(matrices, self.score(matrices))

    def climb(
        self,
        starts: Floats,
        optimizer: Optimizer,
        reach: float,
        evaluations: int,
        *,
        plain: bool = False,
        surrogate: Surrogate | None = None,
        watch: Callable[[float], None] | None = None,
    ) -> Rivals:
        """Search within `reach` pixels of every start, all at one launch a generation.

        The score is the `plain` metric or the weighted one; `watch` is told each generation's best.
        """
        scene, runs = self.scene, np.arange(len(starts))
        if len(runs) == 0:
            return Rivals(starts, np.empty(0))

        def objective(parameters: Floats) -> Floats:
            matrices = scene.moved(starts, parameters).reshape(-1, *starts.shape[1:])
            scores = self.measure(matrices).values if plain else self.score(matrices)
            if watch:
                watch(scores.max())
            return scores.reshape(len(runs), -1)

        box = np.full(scene.model.size(scene.ndim), reach * self.resolution)
        problem = Problem(
            len(runs), box, evaluations, Streams(scene.seed, runs), noisy=self._comparison.noisy
        )
        screen = (
            surrogate.screen(optimizer, problem, on_gpu=scene.fixed.backend.on_gpu) if surrogate else None
        )
        best = maximize(objective, optimizer, problem, screen)
        return Rivals(scene.moved(starts, best.parameters[:, None])[:, 0], best.scores)
