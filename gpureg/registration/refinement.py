"""From the search's winner down to full resolution."""

from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats
from gpureg.imaging.field import ladder
from gpureg.metrics.orientation import Orientation
from gpureg.optimizers.newton import newton
from gpureg.optimizers.protocol import Optimizer
from gpureg.recipe import Recipe
from gpureg.registration.patches import patch_view, textured_places
from gpureg.registration.scene import Scene
from gpureg.registration.stage import Stage
from gpureg.registration.trace import Trace
from gpureg.registration.views import Guide, Plain
from gpureg.surrogates.schedule import Surrogate

_SURROUND = {2: 1.5, 3: 2.0}  # pixels; narrower than the search's, which sharpens the peak
_JUMP = 4.5  # at most, between levels: each level's answer is good to well under a fifth of its pixel
_SAMPLES = {2: (8000, 32_000), 3: (6000, 12_000)}  # at the coarser levels, and at the finest
_MARGIN = 2.0  # pixels left out along the fixed border, beyond which the other image may be padded
_CLOUD = 0.5  # pixels
_ROUGHLY, _FINELY = 0.8, 0.3  # cloud radii: a climb ends with a step this short
_FAINT = 0.25  # a correlation; below it, noise moves the top by more than a fine step
_REACH = 2.0  # pixels, for an optimizer that the user names
_EVALUATIONS = 500  # for each parameter and level, likewise
_BEST_CORRELATION = 0.95  # beyond this, resampling and not noise limits the accuracy
# Volumes that correlate less show different tissues. A few patches, which hold a sliver of a
# volume, would follow those local differences and do worse than the whole at a coarser level.
_ALIKE = {2: 0.0, 3: 0.75}


class _Top(NamedTuple):
    """The best matrix of one level, its score, and the samples that the score rests on."""

    matrix: Floats
    score: float
    samples: float


def refine(scene: Scene, matrix: Floats, recipe: Recipe, trace: Trace) -> Floats:
    """Climb at ever finer levels, for as long as they pin the answer down better."""
    scale, metric = float(scene.scale_of(matrix)), recipe.metric
    doubt, faint, places = np.inf, False, None
    surround = _SURROUND[scene.ndim]
    look = Plain(metric) if metric else Guide(surround=surround)
    view = look.view(scene, _whole_pixels(scene, scale), scale)
    levels = ladder(view.fixed.resolution, scene.finest(scale), _JUMP)
    for index, resolution in enumerate(levels):
        if index:
            places = textured_places(scene, matrix) if places is None else places
            if len(places) == 0:
                break
            view = patch_view(scene, metric or Orientation(surround=surround), matrix, places, resolution)
        trace.begin(f"Refining at {resolution:.3g} {scene.fixed.grid.unit}", 0.8 + 0.2 * index / len(levels))
        last = index == len(levels) - 1
        stage = Stage(scene, view, _SAMPLES[scene.ndim][last], _MARGIN, recipe.sampling)
        if recipe.optimizer is None:
            top = _by_newton(stage, matrix, _FINELY if last and not faint else _ROUGHLY, trace)
        else:
            top = _by_optimizer(stage, matrix, recipe.optimizer, recipe.surrogate, trace)
        trace.record(top.score)
        if metric is None and not (level_doubt := _standard_error(stage, top)) < doubt:
            break
        matrix = top.matrix if np.isfinite(top.score) else matrix
        if metric is None:
            doubt, faint = level_doubt, top.score < _FAINT
            if top.score < _ALIKE[scene.ndim]:
                break
    return matrix


def _whole_pixels(scene: Scene, scale: float) -> float:
    """A side of the last level that takes the whole images."""
    return 200 if scene.ndim == 2 else float(np.clip(scene.side(scale) / scene.finest(scale) // 5, 40, 96))


def _standard_error(stage: Stage, top: _Top) -> float:
    """How far noise leaves the answer open at this level, up to a constant factor."""
    if not top.score > 0:
        return np.inf
    return float(stage.resolution * np.sqrt((min(top.score, _BEST_CORRELATION) ** -2 - 1) / top.samples))


def _by_newton(stage: Stage, matrix: Floats, settled: float, trace: Trace) -> _Top:
    scene, samples = stage.scene, []

    def objective(parameters: Floats) -> Floats:
        scores = stage.measure(scene.moved(matrix[None], parameters)[0])
        trace.record(scores.values[0])
        samples.append(scores.samples.max())
        return scores.values[None]

    summit = newton(objective, 1, scene.model.size(scene.ndim), _CLOUD * stage.resolution, settled)
    best = scene.moved(matrix[None], summit.parameters[None])[0]
    return _Top(best[0], summit.height[0] if scene.allows(best)[0] else -np.inf, samples[-1])


def _by_optimizer(
    stage: Stage, matrix: Floats, optimizer: Optimizer, surrogate: Surrogate | None, trace: Trace
) -> _Top:
    budget = _EVALUATIONS * stage.scene.model.size(stage.scene.ndim)
    best = stage.climb(
        matrix[None], optimizer, _REACH, budget, plain=True, surrogate=surrogate, watch=trace.record
    )
    (score,), (samples,) = stage.measure(best.matrices)
    return _Top(best.matrices[0], score, samples)
