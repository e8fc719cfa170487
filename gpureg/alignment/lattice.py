"""Telling a lattice's periods apart by whatever in it does not repeat."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from gpureg.alignment.candidates import Candidates
from gpureg.alignment.levels import MetricFeatures
from gpureg.alignment.objective import LevelObjective
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.pictures import Picture
from gpureg.alignment.pyramids import Pyramids
from gpureg.arrays import Floats, Pixels
from gpureg.backends.protocol import LEAST_OVERLAP, Backend
from gpureg.geometry.matrices import carrying, jacobian, project, translation
from gpureg.geometry.models import Model
from gpureg.geometry.rotations import plane_angle, rotation
from gpureg.metrics.cosine import BandPass
from gpureg.optimizers.local import Newton

_PEAKS = 3  # for each angle
_MOST_ANGLES = 8
_SAMPLES = 20_000
_RIDGE = 0.02  # of a peak's greatest curvature: along stripes or around rings it has less
_APART = 4.0  # pixels between two placements that are not one


class Periods(NamedTuple):
    """The placement that leaves least unexplained, and 1 - r there and at the next best."""

    matrix: Floats
    residual: float
    rival_residual: float


def compare_periods(
    fixed: Picture, moving: Picture, placements: Floats, model: Model, backend: Backend
) -> Periods:
    """Among these 2D placements, the first being precise, and all their shifts.

    Phase correlation gives every frequency one weight, so the few that a lattice has are outvoted by
    those of its flaws. Its peaks and the placements are then compared on their intensities.
    """
    angles = plane_angle(np.linalg.solve(placements[0], placements)) * model.rotates
    # A lattice's symmetries are whole numbers of 30 degrees.
    turns = dict.fromkeys(
        [0, *[3, 6, 9] * model.rotates, *(np.rint(np.degrees(angles) / 30).astype(int) % 12).tolist()]
    )
    centre = fixed.grid.centre
    linear = jacobian(placements[0], centre) @ rotation(
        np.radians(30 * np.array(list(turns)[:_MOST_ANGLES]))[:, None]
    )
    size = [fft.next_fast_len(int(1.75 * max(fixed.values.shape)), real=True)] * 2
    ours = _whitened(fixed.values, size).conj()
    shifted = [
        _shifts(ours, size, fixed, moving, own, backend)
        for own in carrying(linear, centre, moving.grid.centre)
    ]
    starts = Candidates.unscored(np.concatenate([placements, *shifted])[None])
    ranges = [(np.nanmin(own.values), np.nanmax(own.values)) for own in (fixed, moving)]  # no flaw is clipped
    images = Pyramids.of([fixed.as_grey(), moving.as_grey()], np.array(ranges), backend)
    pairs = PairSet.of(images, np.zeros(1, int), np.ones(1, int), model, placements[0])
    scales = pairs.rows.start_scales
    level = MetricFeatures(BandPass(radius=8, sigma=1.5), border=8).level(pairs, pairs.finest(scales), scales)
    objective = LevelObjective(pairs, level, _SAMPLES)
    found, _, runs = objective.ascend(starts, Newton(radius=0.6), tolerance=0.1)
    scores = objective.measure(found)
    found = Candidates(
        found.matrices, np.where(objective.overlaps(scores) > LEAST_OVERLAP, scores.values, -np.inf)
    )
    best = found.distinct(pairs, 2, _APART * level.resolutions * scales)
    residuals = 1 - np.append(best.scores[0], 0).clip(0, 1)
    curvatures = np.linalg.eigvalsh(runs.curvature[found.scores[0].argmax()])
    is_ridge = curvatures[0] < _RIDGE * curvatures[-1] or not _has_detail(fixed.values)  # its own rival
    return Periods(best.matrices[0, 0], float(residuals[0]), float(residuals[0 if is_ridge else 1]))


def _has_detail(values: Pixels) -> bool:
    """Whether a picture differs from a ramp by more than rounding."""
    return bool(np.nanmean(np.abs(np.diff(values, 2))) > 1e-5 * np.nanmax(np.abs(values)))


def _whitened(values: Pixels, size: list[int]) -> Pixels:
    """The phases of a picture that fades to nothing at its edges, less the finest, which are noise."""
    present = np.isfinite(values)
    fade = ndimage.uniform_filter(ndimage.minimum_filter(present, 17, mode="constant").astype(np.float32), 17)
    spectrum = fft.rfft2(np.where(present, values - np.nanmean(values), 0) * fade, size)
    y, x = fft.fftfreq(size[0]).astype(np.float32)[:, None], fft.rfftfreq(size[1]).astype(np.float32)
    return np.asarray(spectrum / (np.abs(spectrum) + 1e-20) * np.exp(-30 * (x * x + y * y)))


def _shifts(
    ours: Pixels, size: list[int], fixed: Picture, moving: Picture, matrix: Floats, backend: Backend
) -> Floats:
    """The matrix after each of the shifts at which the two pictures' phases agree best."""
    grid, spare = fixed.grid, np.array(size[::-1]) - fixed.grid.size
    to_moving = moving.grid.to_pixels @ matrix @ grid.to_world @ translation(-(spare // 2))
    outside = np.full(1, np.nan, np.float32)
    seen = backend.warp(
        backend.upload(moving.values[..., None]), to_moving[None], tuple(size), 1, outside, np.nan
    )
    surface = fft.irfft2(ours * _whitened(backend.download(seen)[0, ..., 0], size), size)
    peaks = backend.peaks(
        backend.upload(surface[None]), backend.upload(np.ones_like(surface[None])), np.zeros(1, int), _PEAKS
    )
    lags = (backend.download(peaks)[0, :, 1:] - spare // 2 + size[0] / 2) % size[0] - size[0] / 2
    return matrix @ translation(project(grid.to_world, lags) - grid.to_world[:2, 2])
