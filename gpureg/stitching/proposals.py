"""Where one tile may lie against another, from their thumbnails."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len

from gpureg.arrays import DeviceArray, Floats, Integers, Shape
from gpureg.backends.protocol import Backend
from gpureg.geometry.matrices import carrying, from_blocks, translation
from gpureg.geometry.rotations import rotation
from gpureg.imaging.correlation import highest_peaks
from gpureg.imaging.resampling import warp_layers
from gpureg.stitching.thumbnails import Thumbnails

_MARGIN = 0.1  # of a tile: how far from the stage's overlap a near search looks
_GUARD = 0.03  # of a tile: smaller steps would match the camera's own pattern
_TURNS = np.radians(np.arange(-10, 11))  # between two tiles that may turn
_KEPT_SPECTRA = 200  # of whole thumbnails, about 1 MB each
_BATCH_BYTES = 4  # times the backend's own, since these batches hold few arrays


class Proposal(NamedTuple):
    """A matrix from the pixels of tile `first` to those of `second`, and its peak in deviations."""

    first: int
    second: int
    matrix: Floats
    height: float


class _Job(NamedTuple):
    shape: Shape
    pair: tuple[int, int]
    corners: Integers  # (2, 2): where the two windows start, in array order


@dataclass(frozen=True)
class Proposer:
    """Correlates windows of thumbnails, many pairs a launch."""

    thumbnails: Thumbnails
    backend: Backend
    turns: bool
    _kept: dict[tuple[int, Shape], DeviceArray] = field(default_factory=dict)

    def near(self, pairs: Sequence[tuple[int, int]], places: Floats) -> list[Proposal]:
        """Around the overlap that each pair has at these (n, 2) places."""
        jobs = []
        for i, j in pairs:
            sizes = np.array([self.thumbnails.details[k].shape for k in (i, j)])
            step = np.round((places[j] - places[i])[::-1] / self.thumbnails.factor).astype(int)
            low, high, least = np.maximum(step, 0), np.minimum(sizes[0], step + sizes[1]), sizes.min(axis=0)
            shape = np.minimum(-(-(np.maximum(high - low, 0) + _MARGIN * least) // 8) * 8, least).astype(int)
            corners = np.clip((low + high - shape) // 2 - np.outer([0, 1], step), 0, sizes - shape)
            jobs.append(_Job(tuple(shape.tolist()), (i, j), corners))
        return self._run(jobs)

    def anywhere(self, pairs: Sequence[tuple[int, int]]) -> list[Proposal]:
        """Over every shift at which each pair overlaps."""
        shapes = (tuple(map(max, *(self.thumbnails.details[k].shape for k in pair))) for pair in pairs)
        return self._run(
            [_Job(shape, pair, np.zeros((2, 2), int)) for shape, pair in zip(shapes, pairs, strict=True)]
        )

    def _run(self, jobs: list[_Job]) -> list[Proposal]:
        batches = []
        for shape, alike in groupby(sorted(jobs, key=lambda job: job.shape), key=lambda job: job.shape):
            group = list(alike)
            count = max(_BATCH_BYTES * self.backend.batch_bytes // (48 * shape[0] * shape[1]), 1)
            batches += [group[start : start + count] for start in range(0, len(group), count)]
        found = chain.from_iterable(self.backend.map(self._correlate, batches))
        return sorted(found, key=lambda proposal: proposal[:2])

    def _windows(self, jobs: list[_Job], side: int) -> DeviceArray:
        windows = np.zeros((len(jobs), *jobs[0].shape), np.int8)
        for window, (shape, pair, corners) in zip(windows, jobs, strict=True):
            (y, x), details = corners[side], self.thumbnails.details[pair[side]]
            part = details[y : y + shape[0], x : x + shape[1]]
            window[: part.shape[0], : part.shape[1]] = part
        return self.thumbnails.upload(self.backend, windows)

    def _correlate(self, jobs: list[_Job]) -> list[Proposal]:
        backend, shape, factor = self.backend, jobs[0].shape, self.thumbnails.factor
        # Along a seam the shift is small, so less padding keeps the lags that matter from wrapping.
        near = min(shape) < 0.6 * max(shape) and shape != self.thumbnails.details[jobs[0].pair[0]].shape
        size = tuple(
            next_fast_len(2 * n - 1 if n < 0.6 * max(shape) or not near else n + n // 4, real=True)
            for n in shape
        )
        spectra, middle = self._spectra(jobs, 0, size), (np.array(shape[::-1]) - 1) / 2
        lags = [(np.arange(n) + n // 2) % n - n // 2 for n in size]
        # Over the root of the area, chance has one spread at every shift.
        roots = [
            np.where(n - abs(lag) > 1, np.maximum(n - abs(lag), 1) ** -0.5, 0)
            for n, lag in zip(shape, lags, strict=True)
        ]
        weights = backend.upload(np.outer(*roots).astype(np.float32))
        turns = carrying(rotation(_TURNS[:, None] if self.turns else np.zeros((1, 1))), middle, middle)
        best: list[Proposal] = [Proposal(*job.pair, np.eye(3), -np.inf) for job in jobs]
        blocks = from_blocks(np.full(2, float(factor)))
        for turn in turns:
            turned = self._spectra(jobs, 1, size, turn if self.turns else None)
            surfaces = backend.fft.irfftn(spectra * turned.conj(), size, (1, 2))
            surfaces *= weights
            for index, job in enumerate(jobs):
                self._guard(surfaces[index], job, lags)
            heights, shifts = _summits(backend, surfaces, lags)
            for index, job in enumerate(jobs):
                if heights[index] > best[index].height:
                    first, second = job.corners[:, ::-1].astype(float)
                    small = translation(second) @ turn @ translation(-shifts[index] - first)
                    matrix = blocks @ small @ np.linalg.inv(blocks)
                    best[index] = Proposal(*job.pair, matrix, float(heights[index]))
        return best

    def _spectra(self, jobs: list[_Job], side: int, size: Shape, turn: Floats | None = None) -> DeviceArray:
        backend, xp = self.backend, self.backend.xp
        keys = [(job.pair[side], job.shape) for job in jobs]
        whole = turn is None and all(self.thumbnails.details[tile].shape == shape for tile, shape in keys)
        if whole and all(key in self._kept for key in keys):
            return xp.stack([self._kept[key] for key in keys])
        windows = self._windows(jobs, side)
        windows = windows if turn is None else warp_layers(backend, windows, turn)
        spectra = backend.fft.rfftn(windows, size, (1, 2))
        if whole and len(self._kept) < _KEPT_SPECTRA:
            self._kept.update({key: spectra[k].copy() for k, key in enumerate(keys)})
        return spectra

    def _guard(self, surface: DeviceArray, job: _Job, lags: list[Integers]) -> None:
        reach = _GUARD * np.array(self.thumbnails.details[job.pair[0]].shape)
        rows, columns = (
            np.flatnonzero(abs(lag + start) <= r)
            for lag, start, r in zip(lags, job.corners[0] - job.corners[1], reach, strict=True)
        )
        if len(rows) and len(columns):
            surface[self.backend.upload(rows[:, None]), self.backend.upload(columns)] = 0


def _summits(backend: Backend, surfaces: DeviceArray, lags: list[Integers]) -> tuple[Floats, Floats]:
    """Each surface's height, and the x and y lag of its top by a parabola along each axis."""
    peaks = highest_peaks(backend, surfaces, 2, 1)
    top, at = peaks.heights, peaks.positions[:, 0]
    around = (at[:, None] + np.array([[0, -1], [-1, 0], [0, 1], [1, 0]])) % surfaces.shape[1:]
    cells = np.ravel_multi_index((np.arange(len(at))[:, None], *np.moveaxis(around, -1, 0)), surfaces.shape)
    before, after = np.split(backend.download(surfaces.reshape(-1)[backend.upload(cells)]), 2, axis=1)
    whole = np.column_stack([lags[1][at[:, 1]], lags[0][at[:, 0]]])
    return top[:, 0], whole + (after - before) / np.maximum(2 * (2 * top - before - after), 1e-9)
