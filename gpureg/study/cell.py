"""One cell of a study: all the runs of one setting on one distorted pair."""

import time
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.backends.batches import ImageBatch
from gpureg.backends.protocol import Backend
from gpureg.backends.selection import get_backend
from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import project
from gpureg.geometry.models import get_model
from gpureg.imaging.grey import Grey
from gpureg.memory import require_memory
from gpureg.metrics.comparison import Comparison
from gpureg.metrics.information import MutualInformation
from gpureg.metrics.sampling import AllPixels, DrawnSamples
from gpureg.optimizers.driver import Objective, Optimum, maximize
from gpureg.optimizers.protocol import Problem
from gpureg.optimizers.random import Streams
from gpureg.registration.many import register_many
from gpureg.scorer import whole_image
from gpureg.study.distortion import Distortion
from gpureg.study.plan import Pair, Plan, Setting

CHECKPOINTS = 30  # of a convergence curve
_WIDER = 1.2  # the default search range, over the distortion's
_TRAINING, _TESTING = 1000, 500  # points of the task `approximate`, as in the thesis

Outcome = dict[str, list[Any]]
"""Each run's `error`, `score`, `evaluations` and `seconds`, and its error at each checkpoint."""


@dataclass(frozen=True)
class Cell:
    """All that decides a cell's outcome. `plan` holds only the study's own settings."""

    plan: Plan
    pair: Pair
    distortion: Distortion
    setting: Setting


def run_cell(cell: Cell, images: tuple[Image, Image], backend: str | Backend) -> Outcome:
    """Advance all the runs together, at one launch a generation."""
    device = get_backend(backend)
    with device.active():
        trial = _Trial(cell, images, device)
        start = time.perf_counter()
        if cell.plan.task == "approximate":
            outcome = trial.approximate()
        else:
            outcome = trial.search() if cell.setting.recipe.optimizer else trial.search_by_default()
        return outcome | {"seconds": [(time.perf_counter() - start) / cell.plan.runs] * cell.plan.runs}


class _Trial:
    def __init__(self, cell: Cell, images: tuple[Image, Image], backend: Backend) -> None:
        self.cell, self.recipe, plan = cell, cell.setting.recipe, cell.plan
        greys = (Grey.of(image.with_grid(Grid.of_pixels(image.grid.shape))) for image in images)
        fixed, moving = (whole_image(grey, backend) for grey in greys)
        self.grid, self.model = fixed.grids.grid(0), get_model(plan.transform, fixed.images.ndim)
        self.start = (
            np.eye(self.grid.ndim + 1) if cell.pair.truth is None else np.array(cell.pair.truth, float)
        )
        if not len(self.start) - 1 == self.grid.ndim == moving.images.ndim:
            raise InputError(f"the pair {cell.pair.name} mixes 2D and 3D")
        draws = min(cell.distortion.draws, plan.runs)
        require_memory(f"{draws} draws of {cell.pair.name}", 40 * draws * int(moving.images.pixels[0]))
        key = zlib.crc32(f"{cell.pair.name}/{cell.distortion.name}".encode(errors="replace"))
        randoms = (np.random.default_rng([plan.seed, key, draw]) for draw in range(draws))
        distorted, motions = zip(
            *(cell.distortion.apply(moving, r, uniform_scale=not self.model.shears) for r in randoms),
            strict=True,
        )
        # The runs of one draw lie together, so that its images stay in the cache between them.
        self.which: Integers = np.arange(plan.runs) * draws // plan.runs
        self.truths = (np.array(motions) @ self.start)[self.which]
        self.fixed, self.distorted = fixed.take(np.zeros(draws, int)), backend.upload(np.array(distorted))
        self.moving = moving.take(np.zeros(draws, int)).holding(ImageBatch.of(self.distorted[:, None]))

    def search(self) -> Outcome:
        """The bare method over the whole range."""
        objective, problem = self._problem()
        _, optimizer, surrogate, _ = self.recipe
        assert optimizer is not None
        snapshots: list[Floats] = []

        def watch(best: Optimum, spent: int) -> None:
            while len(snapshots) < min(spent * CHECKPOINTS // problem.evaluations, CHECKPOINTS):
                snapshots.append(best.parameters.copy())

        screen = surrogate.screen(optimizer, problem, on_gpu=self.fixed.backend.on_gpu) if surrogate else None
        best = maximize(objective, optimizer, problem, screen, watch)
        watch(best, problem.evaluations)
        curves = np.array([self._errors(self._matrices(parameters)) for parameters in snapshots]).T
        errors = self._errors(self._matrices(best.parameters))
        return {
            "error": errors.tolist(),
            "score": best.scores.tolist(),
            "evaluations": best.evaluations.tolist(),
            "curves": curves.round(4).tolist(),
        }

    def search_by_default(self) -> Outcome:
        """`register`, with all its help."""
        plan, (metric, _, _, sampling) = self.cell.plan, self.recipe
        options: dict[str, Any] = {"metric": metric, "sampling": sampling, "backend": self.fixed.backend}
        fixed, draws = (
            self.fixed.images.array(0)[0],
            [Image.from_array(own, name="the distorted image") for own in self.distorted],
        )
        seeds = range(plan.seed, plan.seed + plan.runs)
        found = register_many(
            fixed, [draws[draw] for draw in self.which], plan.transform, seed=seeds, **options
        )
        return {"error": self._errors(np.array([result.pixel_matrix for result in found])).tolist()}

    def approximate(self) -> Outcome:
        """A surrogate's mean absolute error on scores that it has not seen, a random split a run."""
        (objective, problem), surrogate = self._problem(), self.recipe.surrogate
        assert surrogate is not None
        candidates, errors = problem.anywhere(_TRAINING + _TESTING), []
        for points, scores in zip(candidates, objective(candidates), strict=True):
            points, scores = points[np.isfinite(scores)], scores[np.isfinite(scores)]
            predict = surrogate.fit(points[:-_TESTING], scores[:-_TESTING], on_gpu=self.fixed.backend.on_gpu)
            errors.append(float(np.abs(predict(points[-_TESTING:]) - scores[-_TESTING:]).mean()))
        return {"error": errors, "evaluations": [_TRAINING] * problem.runs}

    def _problem(self) -> tuple[Objective, Problem]:
        metric, plan = self.recipe.metric or MutualInformation(), self.cell.plan
        fixed, moving = metric.features(self.fixed.take(slice(1))), metric.features(self.moving)
        fixed, draws = fixed.take(np.zeros(len(moving.windows), int)), np.array([len(moving.windows)])
        samples = DrawnSamples(self.recipe.sampling or AllPixels(), fixed, draws, np.array([plan.seed]))
        comparison = Comparison(metric, fixed, moving, samples)

        def objective(parameters: Floats) -> Floats:
            live = ~np.isnan(parameters[..., 0])  # the candidates of runs that are done cost nothing
            scores = np.full(live.shape, -np.inf)
            scores[live] = comparison.score(
                self._matrices(parameters[live]), self.which[live.nonzero()[0]]
            ).values
            return scores

        reach, streams = self._reach(), Streams(plan.seed, np.arange(plan.runs))
        full_turn = (np.arange(len(reach)) == 2) & (reach >= np.pi * self.grid.radius) & (self.grid.ndim == 2)
        periodic, budget = full_turn if full_turn.any() else None, self.cell.setting.evaluations
        return objective, Problem(plan.runs, reach, budget, streams, periodic, comparison.noisy)

    def _reach(self) -> Floats:
        limits, distortion = (self.cell.plan.search, self.cell.distortion)
        ndim = self.grid.ndim
        shift = _WIDER * distortion.shift + 1 if limits.shift is None else limits.shift
        angle = min(_WIDER * distortion.angle + 1 if limits.angle is None else limits.angle, 180)
        scale = -_WIDER * np.log(0.99 - distortion.scale) if limits.scale is None else np.log(limits.scale)
        turns = [np.radians(angle) * self.grid.radius] * (ndim * (ndim - 1) // 2)
        return np.array([shift] * ndim + turns + [scale * self.grid.radius] * 6)[: self.model.size(ndim)]

    def _matrices(self, parameters: Floats) -> Floats:
        return self.start @ self.model.matrices(parameters, self.grid.centre, self.grid.radius)

    def _errors(self, matrices: Floats) -> Floats:
        """Each run's mean distance from the truth over the fixed image, in pixels."""
        points = self.grid.points(5)
        return np.asarray(
            np.linalg.norm(project(matrices, points) - project(self.truths, points), axis=-1).mean(axis=-1)
        )
