"""Assess: whether the model or the limits hold an answer back from where the images really match."""

from dataclasses import replace

import numpy as np

from gpureg.alignment.candidates import Candidates
from gpureg.alignment.limits import NO_LIMITS
from gpureg.alignment.objective import LevelObjective
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.passes import BAND_WIDTH, search_passes
from gpureg.alignment.verdict import Verdicts
from gpureg.arrays import Floats
from gpureg.geometry.models import MODELS, Model
from gpureg.optimizers.local import CoordinateAscent

_SAMPLES = 2000
_ASCENT = CoordinateAscent(radius=0.83, steps=3)
_TOLERANCE = 0.4  # probes; an answer that fits ends the ascent with its first step
_MISFIT = 0.015  # of the smaller image's side
_MODEL_GAIN = 1.45  # free parameters always gain a little
_NOISE = 1 / _SAMPLES**0.5  # in a correlation, which is much beside a faint match
_LIMITS_GAIN = 1.05


def check_fit(pairs: PairSet, verdicts: Verdicts) -> None:
    """Optimize on from each reliable answer with less held fixed, and doubt it if that gains much."""
    if pairs.limits != NO_LIMITS and len(rows := np.flatnonzero(verdicts.reliable)):
        own = pairs.take(rows)
        matrices, held, freed = _freed(own, verdicts.matrices[rows], pairs.model)
        beyond = (freed > _LIMITS_GAIN * held) & ~own.allows(matrices, np.arange(len(own)))
        verdicts.doubt(rows[beyond], "a better match lies just beyond the limits")
    rows = np.flatnonzero(verdicts.reliable & (_MODEL_GAIN * verdicts.correlations < 1))
    if len(rows) and not pairs.model.shears:
        own, starts = pairs.take(rows), verdicts.matrices[rows]
        (matrices, held, freed), scales = _freed(own, starts, MODELS["affine"]), own.scales(starts)
        far = own.distances(matrices[:, None], starts)[:, 0] > _MISFIT * own.sides(scales) * scales
        reason = f"a {pairs.model.name} transform fits only part of the images; an affine one fits better"
        verdicts.doubt(rows[far & (freed > _MODEL_GAIN * held + _NOISE)], reason)


def _freed(pairs: PairSet, starts: Floats, model: Model) -> tuple[Floats, Floats, Floats]:
    """Where the starts lead under this model and no limits, and their correlations before and after."""
    first = search_passes(pairs.ndim, pairs.model, pairs.limits)[0]
    # The middle of the nearest band of scales, whose features the search may have made already.
    bands = np.rint(np.log(pairs.scales(starts) / pairs.rows.start_scales) / BAND_WIDTH)
    scales = pairs.rows.start_scales * np.exp(BAND_WIDTH * bands)
    level = first.fine.level(pairs, pairs.resolutions(first.fine_pixels, scales), scales)
    objective = LevelObjective(replace(pairs, model=model, limits=NO_LIMITS), level, _SAMPLES)
    found, _, runs = objective.ascend(Candidates.unscored(starts[:, None]), _ASCENT, tolerance=_TOLERANCE)
    return found.matrices[:, 0], np.maximum(runs.initial, 0), runs.score
