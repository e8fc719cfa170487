"""From the search's winner down to full resolution."""

import numpy as np

from gpureg.arrays import Floats
from gpureg.metrics.orientation import Orientation
from gpureg.optimizers.newton import newton
from gpureg.recipe import Recipe
from gpureg.registration.patches import patch_view, textured_places
from gpureg.registration.scene import Scene
from gpureg.registration.stage import Stage
from gpureg.registration.trace import Trace
from gpureg.registration.views import Guide, Plain

_SURROUND = 2.0  # pixels; narrower than the search's, which sharpens the peak
_JUMP = 4.5  # at most, between levels: each level's answer is good to well under a fifth of its pixel
_SAMPLES = {2: 32_000, 3: 12_000}  # at full resolution; other levels take half
_MARGIN = 2.0  # pixels left out along the fixed border, beyond which the other image may be padded
_CLOUD = 0.5  # pixels
_REACH = 2.0  # pixels, for an optimizer that the user names
_EVALUATIONS = 500  # for each parameter and level, likewise
_BEST_CORRELATION = 0.95  # beyond this, resampling and not noise limits the accuracy
# Volumes that correlate less show different tissues. A few patches, which hold a sliver of a
# volume, would follow those local differences and do worse than the whole at a coarser level.
_ALIKE = {2: 0.0, 3: 0.75}


def refine(scene: Scene, matrix: Floats, recipe: Recipe, trace: Trace) -> Floats:
    """Climb at ever finer levels, for as long as they pin the answer down better."""
    scale, doubt, places, metric = float(scene.scale_of(matrix)), np.inf, None, recipe.metric
    view = (Plain(metric) if metric else Guide(surround=_SURROUND)).view(
        scene, _whole_pixels(scene, scale), scale
    )
    levels = _levels(view.fixed.resolution, scene.finest(scale))
    for index, resolution in enumerate(levels):
        if index:
            places = textured_places(scene, matrix) if places is None else places
            if len(places) == 0:
                break
            view = patch_view(scene, metric or Orientation(surround=_SURROUND), matrix, places, resolution)
        trace.begin(f"Refining at {resolution:.3g} {scene.fixed.grid.unit}", 0.8 + 0.2 * index / len(levels))
        stage = Stage(
            scene,
            view,
            _SAMPLES[scene.ndim] // (1 if index == len(levels) - 1 else 2),
            _MARGIN,
            recipe.sampling,
        )
        climbed, (score, samples) = _climb(stage, matrix, recipe, trace)
        if metric is None and not (level_doubt := _standard_error(stage, score, samples)) < doubt:
            break
        matrix = climbed
        if metric is None:
            doubt = level_doubt
            if score < _ALIKE[scene.ndim]:
                break
    return matrix


def _whole_pixels(scene: Scene, scale: float) -> float:
    """A side of the last level that takes the whole images."""
    return 200 if scene.ndim == 2 else float(np.clip(scene.side(scale) / scene.finest(scale) // 5, 40, 96))


def _levels(coarsest: float, finest: float) -> Floats:
    return np.geomspace(coarsest, finest, 1 + int(np.ceil(np.log(coarsest / finest) / np.log(_JUMP) - 1e-9)))


def _standard_error(stage: Stage, correlation: float, samples: float) -> float:
    """How far noise leaves the answer open at this level, up to a constant factor."""
    if not correlation > 0:
        return np.inf
    return float(stage.resolution * np.sqrt((min(correlation, _BEST_CORRELATION) ** -2 - 1) / samples))


def _climb(stage: Stage, matrix: Floats, recipe: Recipe, trace: Trace) -> tuple[Floats, Floats]:
    """The best matrix near this one, and its score and samples."""
    scene, size = stage.scene, stage.scene.model.size(stage.scene.ndim)

    def moved(parameters: Floats) -> Floats:
        return np.asarray(scene.moved(matrix[None], parameters)[0])

    def objective(parameters: Floats) -> Floats:
        scores = stage.measure(moved(parameters)).values
        trace.record(scores[0])
        return scores[None]

    if recipe.optimizer is None:
        best = moved(newton(objective, 1, size, _CLOUD * stage.resolution).parameters[None])
    else:
        best = stage.climb(
            matrix[None],
            recipe.optimizer,
            _REACH,
            _EVALUATIONS * size,
            plain=True,
            surrogate=recipe.surrogate,
            watch=trace.record,
        ).matrices
    (score,), (samples,) = stage.measure(best)
    trace.record(score)
    return best[0] if np.isfinite(score) else matrix, np.array([score, samples])
