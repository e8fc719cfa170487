"""From the search's winner down to full resolution."""

import numpy as np

from gpureg.arrays import Floats
from gpureg.metrics.information import MutualInformation
from gpureg.metrics.orientation import Orientation
from gpureg.metrics.protocol import Metric
from gpureg.optimizers.protocol import Optimizer
from gpureg.registration.newton import newton
from gpureg.registration.patches import busiest_places, patch_view
from gpureg.registration.scene import Scene
from gpureg.registration.stage import Stage
from gpureg.registration.trace import Trace
from gpureg.registration.views import Guide, Plain, View

_SURROUND = 2.0  # pixels; narrower than the search's, which sharpens the peak
_WHOLE_PIXELS = {2: 200, 3: 64}  # a side of the last level that takes the whole images
_JUMP = (
    3.0  # at most, between levels: each level's answer is good to well under a third of its pixel
)
_SAMPLES = {2: 32_000, 3: 20_000}  # at full resolution; other levels take half
_CLOUD = 0.5  # pixels
_REACH = 2.0  # pixels, for an optimizer that the user names
_EVALUATIONS = 500  # for each parameter and level, likewise
_BEST_CORRELATION = 0.95  # beyond this, resampling and not noise limits the accuracy


def refine(
    scene: Scene, matrix: Floats, metric: Metric | None, optimizer: Optimizer | None, trace: Trace
) -> Floats:
    """Climb at ever finer levels, for as long as they pin the answer down better."""
    scale, doubt = float(scene.scale_of(matrix)), np.inf
    look = Plain(metric) if metric else Guide(surround=_SURROUND)
    view = look.view(scene, _WHOLE_PIXELS[scene.ndim], scale)
    levels = _levels(view.fixed.resolution, scene.finest(scale))
    places = busiest_places(scene, matrix) if len(levels) > 1 else np.empty(0)
    for index, resolution in enumerate(levels if len(places) else levels[:1]):
        trace.begin(
            f"Refining at {resolution:.3g} {scene.fixed.grid.unit}", 0.8 + 0.2 * index / len(levels)
        )
        if index:
            view = patch_view(
                scene, metric or Orientation(surround=_SURROUND), matrix, places, resolution
            )
        stage = Stage(scene, view, _SAMPLES[scene.ndim] // (1 if index == len(levels) - 1 else 2))
        climbed = _climb(stage, matrix, optimizer, trace)
        if metric is None and (doubt := _lesser_doubt(stage, climbed, doubt)) == np.inf:
            break
        matrix = climbed
    return matrix


def _levels(coarsest: float, finest: float) -> Floats:
    return np.geomspace(
        coarsest, finest, 1 + int(np.ceil(np.log(coarsest / finest) / np.log(_JUMP) - 1e-9))
    )


def _lesser_doubt(stage: Stage, matrix: Floats, before: float) -> float:
    """The standard error that noise leaves at this level, up to a factor; infinite if it has grown."""
    (correlation,), (samples,) = stage.measure(matrix[None])
    if not correlation > 0:
        return np.inf
    doubt = stage.resolution * np.sqrt((min(correlation, _BEST_CORRELATION) ** -2 - 1) / samples)
    return float(doubt) if doubt < before else np.inf


def _climb(stage: Stage, matrix: Floats, optimizer: Optimizer | None, trace: Trace) -> Floats:
    scene, size = stage.scene, stage.scene.model.size(stage.scene.ndim)
    if optimizer is not None:
        best = stage.climb(matrix[None], optimizer, _REACH, _EVALUATIONS * size, plain=True)
        trace.record(best.scores[0])
        return np.asarray(best.matrices[0]) if np.isfinite(best.scores[0]) else matrix

    def moved(parameters: Floats) -> Floats:
        return np.asarray(scene.moved(matrix[None], parameters[None])[0])

    def objective(parameters: Floats) -> Floats:
        scores = stage.measure(moved(parameters)).values
        trace.record(scores[0])
        return scores

    climbed = moved(newton(objective, size, _CLOUD * stage.resolution)[None])
    return np.asarray(climbed[0]) if scene.allows(climbed)[0] else matrix
