"""Whether the model or the limits hold the answer back from where the images really match."""

from dataclasses import replace

import numpy as np

from gpureg.arrays import Floats
from gpureg.geometry.models import MODELS
from gpureg.optimizers.local import ParabolicClimb
from gpureg.registration.limits import NO_LIMITS
from gpureg.registration.rivals import Rivals
from gpureg.registration.scene import Scene
from gpureg.registration.schedule import rounds
from gpureg.registration.stage import Stage
from gpureg.registration.verdict import Verdict

_SAMPLES = 2000
_REACH = 2.5  # pixels of the view
_STEPS = 3
_SETTLED = 0.4  # probes; an answer that fits ends the climb with its first step
_MISFIT = 0.015  # of the smaller image's side
_MODEL_GAIN = 1.45  # free parameters always gain a little
_NOISE = 1 / _SAMPLES**0.5  # in a correlation, which is much beside a faint match
_LIMITS_GAIN = 1.05


def check_fit(scene: Scene, verdict: Verdict) -> Verdict:
    """Climb on from a reliable answer with less held fixed, and doubt it if that gains much."""
    limited = scene.limits != NO_LIMITS
    if not verdict.reliable or (scene.model.stretches and not limited):
        return verdict
    start, scale = verdict.matrix[None], float(scene.scale_of(verdict.matrix))
    nearest = min(rounds(scene), key=lambda round_: abs(np.log(round_.scale(scene) / scale)))
    view = nearest.judge.view(scene, nearest.judge_pixels, nearest.scale(scene))
    stage = Stage(replace(scene, limits=NO_LIMITS), view, _SAMPLES)
    held = max(stage.measure(start).values[0], 0)
    if limited:
        matrices, (score,) = _climb(stage, start)
        if score > _LIMITS_GAIN * held and not scene.allows(matrices)[0]:
            return verdict._replace(reliable=False, reason="a better match lies just beyond the limits")
    if not scene.model.stretches and _MODEL_GAIN * held < 1:
        matrices, (score,) = _climb(stage.under(MODELS["affine"]), start)
        distance = np.linalg.norm(scene.landmarks(matrices) - scene.landmarks(start))
        if score > _MODEL_GAIN * held + _NOISE and distance > _MISFIT * scene.side(scale) * scale:
            reason = f"a {scene.model.name} transform fits only part of the images; an affine one fits better"
            return verdict._replace(reliable=False, reason=reason)
    return verdict


def _climb(stage: Stage, start: Floats) -> Rivals:
    budget = ParabolicClimb.evaluations(stage.scene.model.size(stage.scene.ndim), _STEPS)
    return stage.climb(start, ParabolicClimb(settled=_SETTLED), _REACH, budget, plain=True)
