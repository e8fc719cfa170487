"""Assess: whether a mirror image matches clearly better than an answer does."""

from dataclasses import replace
from functools import cache

import numpy as np

from gpureg.alignment import verdict
from gpureg.alignment.candidates import Candidates
from gpureg.alignment.effort import Maps
from gpureg.alignment.limits import NO_LIMITS
from gpureg.alignment.objective import LevelObjective
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.passes import SearchPass, search_passes
from gpureg.alignment.search import coarse_objective, coarse_search, fine_objective
from gpureg.alignment.significance import z_scores
from gpureg.alignment.trace import Trace
from gpureg.alignment.verdict import Verdicts
from gpureg.arrays import Flags, Floats, join_rows, take_rows
from gpureg.geometry.matrices import carrying
from gpureg.geometry.models import MODELS
from gpureg.optimizers.local import CoordinateAscent

_PLANES = 200  # of reflection in 3D, about 10 degrees apart
_CLOSE = 0.8  # of the answer's score on the coarse level: a mirror image with less is not verified
_ASCENT = CoordinateAscent(radius=1.0, steps=3)


def check_mirror(pairs: PairSet, verdicts: Verdicts, support: Floats) -> None:
    """Search the reflections of each answer that one could beat, and doubt it if one does.

    A reliable answer can only be a mirror's rival if the scene is nearly symmetric, and the mirror then
    matches so well that the first pass finds it. A doubtful one gets the next pass, to name the cause.
    `support` is the share of each answer's blocks that match.
    """
    if not pairs.model.rotates or pairs.limits.angle is not None:
        return
    unbeatable = np.tanh(np.arctanh(verdict.BEST_FOR_MIRROR) / verdict.MIRROR_RATIO)
    wanted, reliable = (verdicts.ratios > 0) & (verdicts.correlations < unbeatable), verdicts.reliable.copy()
    wanted &= support < verdict.MIRROR_SUPPORT[pairs.ndim]
    first, second, *_ = search_passes(pairs.ndim, MODELS["rigid"], NO_LIMITS)
    first = replace(first, rotations=28, candidates=3) if pairs.ndim == 2 else first
    for search_pass, chosen in ((first, reliable), (second if pairs.ndim == 2 else first, ~reliable)):
        if len(rows := np.flatnonzero(wanted & chosen)):
            beaten = _is_beaten(pairs.take(rows), verdicts.matrices[rows], search_pass)
            verdicts.doubt(rows[beaten], verdict.MIRRORED)


def _is_beaten(pairs: PairSet, matrices: Floats, search_pass: SearchPass) -> Flags:
    flip, scales = np.diag([-1.0, 1, 1][: pairs.ndim]), pairs.scales(matrices)
    starts = matrices @ carrying(flip, pairs.rows.centres, pairs.rows.centres)
    rows = pairs.rows._replace(starts=starts, start_scales=scales, guided=np.zeros(len(pairs), bool))
    mirrored = PairSet(pairs.images, MODELS["rigid"], NO_LIMITS, rows)
    search_pass = replace(
        search_pass, finalists=2, candidates=min(search_pass.candidates, 6 if pairs.ndim == 3 else 16)
    )
    maps = Maps(flip @ _reflections(), np.eye(3)[None]) if pairs.ndim == 3 else None
    found, beaten = coarse_search(mirrored, search_pass, scales, Trace(), maps), np.zeros(len(pairs), bool)
    resolutions = pairs.resolutions(search_pass.coarse_pixels, scales)
    answers = Candidates.unscored(matrices[:, None])
    own = coarse_objective(mirrored, search_pass, scales, resolutions).measure(answers, weighted=True).values
    if len(close := np.flatnonzero(found.scores[:, 0] > _CLOSE * own[:, 0])):
        objective = fine_objective(mirrored.take(close), search_pass, scales[close])
        beaten[close] = _verified(objective, take_rows(answers, close), take_rows(found, close))
    return beaten


def _verified(objective: LevelObjective, answers: Candidates, mirrors: Candidates) -> Flags:
    found = objective.ascend(mirrors, _ASCENT, weighted=True).candidates
    scores = objective.measure(join_rows([answers, found], axis=1))
    pixels = objective.overlaps(scores) ** (2 * verdict.OVERLAP_POWER) * objective.pixels[:, None]
    z = z_scores(scores.values, pixels, verdict.BEST_FOR_MIRROR)
    least = np.maximum(
        verdict.MIRROR_RATIO * z[:, 0], verdict.CLEAR_RATIO * verdict.CHANCE[objective.pairs.ndim]
    )
    return np.asarray(z[:, 1:].max(axis=1) > least)


@cache
def _reflections() -> Floats:
    """In planes whose normals are spread over a hemisphere, as a sunflower's seeds are."""
    index = np.arange(_PLANES) + 0.5
    height, angle = index / _PLANES, np.pi * (3 - np.sqrt(5)) * index
    normals = np.column_stack(
        [np.sqrt(1 - height**2) * np.cos(angle), np.sqrt(1 - height**2) * np.sin(angle), height]
    )
    return np.asarray(np.eye(3) - 2 * normals[:, :, None] * normals[:, None])
