"""A search on mutual information, for images that share few edges, such as a head in SPECT and in CT."""

import numpy as np

from gpureg.alignment.candidates import Candidates
from gpureg.alignment.levels import MetricFeatures
from gpureg.alignment.objective import LevelObjective
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.proposals import propose_by_centres
from gpureg.arrays import Floats, join_rows
from gpureg.geometry.matrices import translation
from gpureg.geometry.rotations import quarter_turns, small_turns
from gpureg.metrics.information import MutualInformation
from gpureg.optimizers.local import CoordinateAscent

_FEATURES = MetricFeatures(MutualInformation(bins=16))
_PIXELS, _SAMPLES, _KEPT = (64, 128), (1500, 8000), (16, 6)  # on the coarse level and on the fine
_ROTATIONS = 72
_OFFSETS = 3.0 * np.array([(x, y) for x in range(-2, 3) for y in range(-2, 3) if abs(x * y) < 4])  # pixels
_ASCENT = CoordinateAscent(radius=1.5, steps=8)
_LEAST_INFORMATION = 0.1  # nats; unrelated images share about so much
_BASIN = 3.0  # pixels


def match_intensities(pair: PairSet, answer: Floats) -> tuple[Floats, float]:
    """For a set of one 2D pair: every rotation, with the centres of mass together and a little apart.

    Returns the best matrix, and its mutual information over the best that is near the given answer.
    """
    scales = pair.rows.start_scales
    coarse, fine = (
        LevelObjective(pair, _FEATURES.level(pair, pair.resolutions(pixels, scales), scales), samples)
        for pixels, samples in zip(_PIXELS, _SAMPLES, strict=True)
    )
    turns = (small_turns(2, _ROTATIONS), quarter_turns(2)) if pair.model.rotates else (np.eye(2)[None],) * 2
    matrices = propose_by_centres(coarse, *turns).matrices[:, :, None] @ translation(
        _OFFSETS * coarse.level.resolutions
    )
    tried = Candidates.unscored(matrices.reshape(1, -1, 3, 3))
    found = tried._replace(scores=coarse.measure(tried, weighted=True).values)
    given = Candidates.unscored(answer[None, None])
    for objective, kept in zip((coarse, fine), _KEPT, strict=True):
        starts = join_rows(
            [given, found.distinct(pair, kept, _BASIN * coarse.level.resolutions * scales)], axis=1
        )
        found = objective.ascend(starts, _ASCENT, weighted=True).candidates
    # Not weighted by their overlaps: the answer's may be small and right.
    own, best = fine.measure(Candidates.unscored(np.array([[found.matrices[0, 0], found.best[0]]]))).values[0]
    return found.best[0], float(best / max(own, _LEAST_INFORMATION))
