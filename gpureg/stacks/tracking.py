"""Aligning many frames in one launch, each from near where the one before it lay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len

from gpureg.arrays import Floats, Pixels
from gpureg.geometry.grid import Grid
from gpureg.geometry.matrices import carrying, translation
from gpureg.geometry.models import Model
from gpureg.imaging.correlation import highest_peaks
from gpureg.imaging.field import Field, ladder
from gpureg.imaging.resampling import warp_layers
from gpureg.metrics.sampling import LatticeSampling
from gpureg.optimizers.newton import newton
from gpureg.stitching.matching import Matcher, correlation

_COARSEST = 96  # pixels a side
_JUMP = 2.5  # at most, between levels
_BAND = (1.0, 8)  # pixels: a blur against noise, and the radius of the mean that holds the shading
_SAMPLES = (6000, 70_000)  # at the coarser levels, and at the finest
_CLOUD = 0.7  # pixels
_SETTLED = 0.15  # cloud radii


class Track(NamedTuple):
    """From a reference's pixels to a frame's, and how well they match on the coarsest level."""

    matrix: Floats
    correlation: float
    evidence: float


@dataclass(frozen=True)
class Tracker:
    """One FFT finds each shift, and Newton's method on the correlation does the rest."""

    matcher: Matcher
    model: Model

    def track(self, references: Sequence[Pixels], frames: Sequence[Pixels], near: Floats) -> list[Track]:
        """Each frame against its own reference, or all against one; `near` is a matrix close to theirs."""
        shape, count = frames[0].shape[:2], len(frames)
        coarsest = max(min(round(np.sqrt(shape[0] * shape[1]) / _COARSEST), min(shape) // 16), 1)
        whole, which = Grid.of_pixels(shape), np.arange(count)
        for factor in map(round, ladder(coarsest, 1, _JUMP)):
            fixed, moving = self._bands(references, factor, count), self._bands(frames, factor, count)
            if factor == coarsest:
                matrices = self._shifts(fixed, moving, near)
            step = max(np.sqrt(fixed.grid.size.prod() / _SAMPLES[factor == 1]), 0.9)
            comparison = correlation(fixed, moving, LatticeSampling(factor * step))
            objective = comparison.objective(self.model.motions(matrices, whole.centre, whole.radius), which)
            summit = newton(objective, count, self.model.size(2), _CLOUD * factor, _SETTLED)
            matrices = matrices @ self.model.matrices(summit.parameters, whole.centre, whole.radius)
            if factor == coarsest:
                correlations, samples = comparison.score(matrices, which)
                correlations = correlations.clip(0, 0.999) * (np.linalg.eigvalsh(summit.curvature)[:, 0] > 0)
                independent = samples * step**2 / (4 * np.pi * _BAND[0] ** 2)
                evidence = np.arctanh(correlations) * np.sqrt(independent)
        return list(map(Track, matrices, correlations.tolist(), evidence.tolist()))

    def _bands(self, pictures: Sequence[Pixels], factor: int, count: int) -> Field:
        field = self.matcher.field(
            [picture[: len(picture) // factor * factor] for picture in pictures], factor
        )
        band = field.blurred(_BAND[0]).values - field.averaged(_BAND[1]).values
        # Near the border the local mean depends on where the frame happens to end.
        box = tuple(slice(margin := min(_BAND[1], n // 8), n - margin) for n in field.grid.shape)
        band, field = band[(slice(None), *box)], replace(field, grid=field.grid.cropped(box))
        repeated = band if len(pictures) == count else self.matcher.backend.xp.concatenate([band] * count)
        return replace(field, values=repeated, offsets=np.zeros((count, 2)))

    def _shifts(self, fixed: Field, moving: Field, near: Floats) -> Floats:
        backend, grid = fixed.backend, fixed.grid
        # Only the turn and the scale are taken from `near`, so that any shift can be found.
        upright = carrying(near[:2, :2], grid.centre, grid.centre)
        turned = warp_layers(backend, moving.filled(), grid.to_pixels @ upright @ grid.to_world)
        size = tuple(next_fast_len(n * 3 // 2, real=True) for n in grid.shape)
        ours, theirs = (backend.fft.rfftn(values, size, (1, 2)) for values in (fixed.filled(), turned))
        surfaces = backend.fft.irfftn(theirs * ours.conj(), size, (1, 2))
        peaks = highest_peaks(backend, surfaces, 2, 1).positions[:, 0]
        lags = (peaks + np.array(size) // 2) % size - np.array(size) // 2
        return upright @ translation(lags[:, ::-1] * grid.spacing)
