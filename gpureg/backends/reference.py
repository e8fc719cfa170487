"""The `numpy` backend: the definition that the others are held to, and the last fallback."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from typing import Any

import numpy as np
import scipy.fft
from scipy.special import xlogy

from gpureg.arrays import DeviceArray, Floats, Integers, Pixels, Shape
from gpureg.backends.protocol import BIN_NUDGE, HistogramSums, Pairs, R, T, Window
from gpureg.geometry.matrices import project

_BLOCK = 2**18  # pixels handled at once, which bounds the float64 temporaries


class NumpyBackend:
    """Plain NumPy and SciPy, one candidate at a time."""

    name = "numpy"
    hardware = "NumPy, one thread"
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
        self, pairs: Pairs, matrices: Floats, which: Integers, bins: int, alpha: float
    ) -> HistogramSums:
        rows = []
        for samples in _overlaps(pairs, matrices, which):
            fixed, moving = (np.minimum((v[:, 0] + BIN_NUDGE) * bins, bins - 1).astype(int) for v in samples)
            joint = np.bincount(fixed * bins + moving, minlength=bins * bins).reshape(bins, bins)
            across, down, seen = joint.sum(axis=1), joint.sum(axis=0), joint > 0
            ratio = joint[seen] * len(fixed) / np.outer(across, down)[seen]
            power = joint[seen] @ np.expm1((alpha - 1) * np.log(ratio))
            rows.append([len(fixed), *(xlogy(c, c).sum() for c in (joint, across, down)), power])
        return HistogramSums(*np.array(rows).T)

    def moments(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        tables = (np.column_stack([np.ones(len(f)), f, m]) for f, m in _overlaps(pairs, matrices, which))
        return np.array([np.einsum("ni,nj->ij", table, table) for table in tables])


def _positions(matrix: Floats, points: Floats) -> Floats:
    """Where points land, as (d, n) in array order."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return project(matrix, points).T[::-1]


def _overlaps(pairs: Pairs, matrices: Floats, which: Integers) -> Iterator[tuple[Floats, Floats]]:
    """For each candidate, the (n, channels) fixed and moving values of the samples that count."""
    last = np.array(pairs.shape)[:, None] - 1
    for matrix, pair in zip(matrices.astype(np.float32), which, strict=True):
        at = _positions(matrix, pairs.points[pair].T).astype(float)
        inside = ((at >= 0) & (at <= last)).all(axis=0)
        fixed = pairs.fixed[pair].T[inside].astype(float)
        moving = _interpolate(pairs.moving[pair], at[:, inside], 1, np.nan, skip_weightless=True)
        present = ~np.isnan(fixed[:, 0] + moving[:, 0])
        yield fixed[present], moving[present]


def _resample(pixels: Pixels, at: Floats, order: int, fill: Pixels, nodata: float) -> Pixels:
    inside = ((at >= -0.5) & (at < np.array(pixels.shape[:-1])[:, None] - 0.5)).all(axis=0)
    at = np.where(inside, at, 0)
    values = pixels[tuple(np.floor(at + 0.5).astype(int))]
    if order:
        smooth = _interpolate(pixels, at, order, nodata, skip_weightless=False)
        usable = np.isfinite(smooth)
        if pixels.dtype.kind != "f":
            smooth = np.clip(np.rint(smooth), *representable(pixels.dtype))
        values[usable] = smooth[usable]
    return np.where(inside[:, None], values, fill)


def _interpolate(pixels: Pixels, at: Floats, order: int, nodata: float, *, skip_weightless: bool) -> Floats:
    cell = np.floor(at).astype(int)
    t, last = at - cell, np.array(pixels.shape[:-1])[:, None] - 1
    taps = {0: 1 - t, 1: t} if order == 1 else {k: _catmull_rom(np.abs(t - k)) for k in range(-1, 3)}
    total = np.zeros((at.shape[1], pixels.shape[-1]))
    for corner in product(taps, repeat=len(at)):
        weight = np.prod([taps[k][axis] for axis, k in enumerate(corner)], axis=0)[:, None]
        value = pixels[tuple(np.clip(cell + np.array(corner)[:, None], 0, last))].astype(float)
        value[(value == nodata) | np.isinf(value)] = np.nan
        total += np.where(weight == 0, 0, weight * value) if skip_weightless else weight * value
    return total


def _catmull_rom(d: Floats) -> Floats:
    return np.where(d <= 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)


def representable(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The float64 range that converts to `dtype` without overflow; infinite for floats."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    limits = np.iinfo(dtype)
    return float(limits.min), float(np.floor(np.nextafter(float(limits.max + 1), 0)))
