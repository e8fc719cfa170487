"""The `numpy` backend: the definition that the others are held to, and the last fallback."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from typing import Any

import numpy as np
import scipy.fft
from scipy.special import xlogy

from gpureg.arrays import DeviceArray, Floats, Integers, Pixels, Shape
from gpureg.backends.protocol import (
    BIN_NUDGE,
    CENTRAL_DIFFERENCE,
    LINEAR,
    NEAREST,
    PARTIAL_VOLUME,
    Binning,
    HistogramSums,
    Pairs,
    R,
    T,
    Window,
)
from gpureg.geometry.matrices import project

_BLOCK = 2**18  # pixels handled at once, which bounds the float64 temporaries


class NumpyBackend:
    """Plain NumPy and SciPy, one candidate at a time."""

    name = "numpy"
    hardware = "NumPy, one thread"
    on_gpu = False
    xp: Any = np
    fft: Any = scipy.fft
    batch_bytes = 2**20  # stays in a core's cache

    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    def upload(self, array: Pixels) -> DeviceArray:
        return np.ascontiguousarray(array)

    def download(self, array: DeviceArray) -> Pixels:
        return np.asarray(array)

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return [work(item) for item in items]

    def shrink(
        self, pixels: DeviceArray, mask: DeviceArray | None, weights: Floats, window: Window, factors: Shape
    ) -> DeviceArray:
        shape = [n // factor for n, factor in zip(pixels.shape, factors, strict=False)]
        total, count = np.zeros(shape), np.zeros(shape, np.int32)
        for corner in np.ndindex(*factors):
            part = tuple(slice(c, n * f, f) for c, n, f in zip(corner, shape, factors, strict=True))
            with np.errstate(invalid="ignore"):
                grey = (pixels[part] * weights).sum(axis=-1)
            valid = np.isfinite(grey) & (True if mask is None else mask[part])
            total += np.where(valid, np.clip((grey - window.low) / (window.high - window.low), 0, 1), 0)
            count += valid
        return (total / np.where(count, count, np.nan)).astype(np.float32)

    def filter(self, values: DeviceArray, taps: Floats, axis: int) -> DeviceArray:
        from scipy.ndimage import correlate1d

        return correlate1d(values, taps, axis, mode="nearest")

    def gradient_forms(self, values: DeviceArray, forms: Floats) -> DeviceArray:
        axes = range(values.ndim - 1, 0, -1)
        gradient = np.array([self.filter(values, CENTRAL_DIFFERENCE, axis) for axis in axes]) + 0 * values
        return np.einsum("fij,in...,jn...->nf...", forms.astype(np.float32), gradient, gradient, order="C")

    def warp(
        self, pixels: DeviceArray, matrices: Floats, shape: Shape, order: int, fill: Pixels, nodata: float
    ) -> DeviceArray:
        size = int(np.prod(shape))
        warped = np.empty((len(matrices), size, pixels.shape[-1]), pixels.dtype)
        for start in range(0, size, _BLOCK):
            block = np.arange(start, min(start + _BLOCK, size))
            points = np.stack(np.unravel_index(block, shape)[::-1], axis=-1).astype(float)
            for matrix, target in zip(matrices, warped, strict=True):
                target[block] = _resample(pixels, _positions(matrix, points), order, fill, nodata)
        return warped.reshape(len(matrices), *shape, -1)

    def pair(self, points: DeviceArray, fixed: DeviceArray, moving: DeviceArray) -> Pairs:
        return Pairs(points, fixed, np.moveaxis(moving, 1, -1), moving.shape[2:])

    def histogram_sums(
        self, pairs: Pairs, matrices: Floats, which: Integers, binning: Binning
    ) -> HistogramSums:
        bins, alpha, interpolation = binning
        unit, rows = binning.unit(pairs.fixed.shape[-1]), []

        def binned(values: Floats) -> Integers:
            return np.minimum((values[:, 0] + BIN_NUDGE) * bins, bins - 1).astype(int)

        for pair, (at, fixed, moving) in zip(
            which, _overlaps(pairs, matrices, which, interpolation), strict=True
        ):
            spread = (
                _taps(pairs.moving[pair], at, 1)
                if interpolation == PARTIAL_VOLUME
                else [(np.ones((len(fixed), 1)), moving)]
            )
            joint = np.zeros((bins, bins))
            for weight, values in spread:
                cells = binned(fixed) * bins + binned(np.nan_to_num(values))
                joint += np.bincount(cells, np.floor(weight[:, 0] * unit + 0.5), bins * bins).reshape(
                    bins, bins
                )
            across, down, seen = joint.sum(axis=1), joint.sum(axis=0), joint > 0
            ratio = joint[seen] * joint.sum() / np.outer(across, down)[seen]
            power = joint[seen] @ np.expm1((alpha - 1) * np.log(ratio))
            rows.append([joint.sum(), *(xlogy(c, c).sum() for c in (joint, across, down)), power])
        return HistogramSums.of(np.array(rows), unit)

    def moments(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        tables = (np.column_stack([np.ones(len(f)), f, m]) for _, f, m in _overlaps(pairs, matrices, which))
        return np.array([np.einsum("ni,nj->ij", table, table) for table in tables])

    def gradient_sums(self, pairs: Pairs, matrices: Floats, which: Integers, pullbacks: Floats) -> Floats:
        sums = []
        for pullback, (_, fixed, moving) in zip(pullbacks, _overlaps(pairs, matrices, which), strict=True):
            a, b = fixed[:, 1:], moving[:, 1:] @ pullback.T
            aa, bb, ab = (a * a).sum(axis=1), (b * b).sum(axis=1), (a * b).sum(axis=1)
            sums.append((ab * ab / (aa * bb + 1e-30) * np.sqrt(np.minimum(aa, bb))).sum())
        return np.array(sums)


def _positions(matrix: Floats, points: Floats) -> Floats:
    """Where points land, as (d, n) in array order."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return project(matrix, points).T[::-1]


def _overlaps(
    pairs: Pairs, matrices: Floats, which: Integers, interpolation: int = LINEAR
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """For each candidate, where the samples that count land, and their values in both images."""
    last = np.array(pairs.shape)[:, None] - 1
    for matrix, pair in zip(matrices.astype(np.float32), which, strict=True):
        at = _positions(matrix, pairs.points[pair].T).astype(float)
        inside = ((at >= 0) & (at <= last)).all(axis=0)
        at = np.floor(at[:, inside] + 0.5) if interpolation == NEAREST else at[:, inside]
        fixed = pairs.fixed[pair].T[inside].astype(float)
        moving = np.sum([np.where(w == 0, 0, w * v) for w, v in _taps(pairs.moving[pair], at, 1)], axis=0)
        present = ~np.isnan(fixed[:, 0] + moving[:, 0])
        yield at[:, present], fixed[present], moving[present]


def _resample(pixels: Pixels, at: Floats, order: int, fill: Pixels, nodata: float) -> Pixels:
    inside = ((at >= -0.5) & (at < np.array(pixels.shape[:-1])[:, None] - 0.5)).all(axis=0)
    at = np.where(inside, at, 0)
    values = pixels[tuple(np.floor(at + 0.5).astype(int))]
    if order:
        smooth = np.zeros(values.shape)
        for weight, tap in _taps(pixels, at, order):
            smooth += weight * np.where((tap == nodata) | np.isinf(tap), np.nan, tap)
        usable = np.isfinite(smooth)
        if pixels.dtype.kind != "f":
            smooth = np.clip(np.rint(smooth), *representable(pixels.dtype))
        values[usable] = smooth[usable]
    return np.where(inside[:, None], values, fill)


def _taps(pixels: Pixels, at: Floats, order: int) -> Iterator[tuple[Floats, Floats]]:
    """The (n, 1) weights and (n, channels) values of each neighbour in turn."""
    cell = np.floor(at).astype(int)
    t, last = at - cell, np.array(pixels.shape[:-1])[:, None] - 1
    taps = {0: 1 - t, 1: t} if order == 1 else {k: _catmull_rom(np.abs(t - k)) for k in range(-1, 3)}
    for corner in product(taps, repeat=len(at)):
        weight = np.prod([taps[k][axis] for axis, k in enumerate(corner)], axis=0)[:, None]
        yield weight, pixels[tuple(np.clip(cell + np.array(corner)[:, None], 0, last))].astype(float)


def _catmull_rom(d: Floats) -> Floats:
    return np.where(d <= 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)


def representable(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The float64 range that converts to `dtype` without overflow; infinite for floats."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    limits = np.iinfo(dtype)
    return float(limits.min), float(np.floor(np.nextafter(float(limits.max + 1), 0)))
