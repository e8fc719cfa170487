"""The `cpu` backend: vectorised Numba kernels on every core."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from scipy.special import xlogy

from gpureg.arrays import DeviceArray, Floats, Integers, Pixels, Shape, as_volume
from gpureg.backends.cpu import filtering, scoring, warping
from gpureg.backends.cpu.threads import split, thread_count, thread_map
from gpureg.backends.protocol import Binning, HistogramSums, Pairs, R, T, Window
from gpureg.backends.reference import NumpyBackend, representable

_C_LOG_C = xlogy(*[np.arange(4096.0)] * 2)


class CpuBackend(NumpyBackend):
    """Shares its arrays and FFT with the reference, and replaces every loop."""

    name = "cpu"
    hardware = f"Numba, {thread_count()} threads"

    def __init__(self) -> None:
        # glibc returns freed memory to the system, and faults it in again for the next temporary
        # array, until it has seen a block this large freed. That can double the time of a filter.
        np.empty(2**25 - 2**16, np.uint8)

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return thread_map(work, items)

    def shrink(
        self, pixels: DeviceArray, mask: DeviceArray | None, weights: Floats, window: Window, factors: Shape
    ) -> DeviceArray:
        shape = tuple(n // factor for n, factor in zip(pixels.shape, factors, strict=False))
        shrunk = np.empty(as_volume(shape), np.float32)
        lines = as_volume(pixels.shape[:-1])[:2]
        mask = np.empty((*lines, 0), bool) if mask is None else mask.reshape(*lines, -1)
        # Single precision is twice as fast, and serves unless the pixels or their window are extreme.
        plain = 1e-18 < window.high - window.low < 1e18
        real = np.result_type(pixels.dtype, np.float32 if plain else np.float64)
        inputs = _frozen(pixels.reshape(*lines, -1)), _frozen(mask), weights.astype(real)
        settings = float(window.low), 1 / (window.high - window.low), as_volume(factors)
        split(filtering.shrink, prod(shape[:-1]), 0.4 * pixels.size, *inputs, *settings, shrunk)
        return shrunk.reshape(shape)

    def filter(self, values: DeviceArray, taps: Floats, axis: int) -> DeviceArray:
        rows = np.ascontiguousarray(values).reshape(prod(values.shape[:axis]), -1)
        filtered, stride = np.empty_like(rows), rows.shape[1] // values.shape[axis]
        cost = values.size * (0.15 + 0.03 * len(taps))
        split(filtering.filter_axis, len(rows), cost, rows, stride, taps.astype(np.float32), filtered)
        return filtered.reshape(values.shape)

    def gradient_forms(self, values: DeviceArray, forms: Floats) -> DeviceArray:
        images, shape = len(values), values.shape[1:]
        lines = np.ascontiguousarray(values).reshape(-1, shape[-1])
        results = np.empty((images, len(forms), len(lines) // images, shape[-1]), np.float32)
        settings = shape, forms.astype(np.float32, order="C")
        split(filtering.gradient_forms, len(lines), 0.3 * results.size, lines, *settings, results)
        return results.reshape(images, len(forms), *shape)

    def warp(
        self, pixels: DeviceArray, matrices: Floats, shape: Shape, order: int, fill: Pixels, nodata: float
    ) -> DeviceArray:
        depth, height, width = as_volume(shape)
        warped = np.empty((len(matrices), depth, height, width * len(fill)), pixels.dtype)
        source = _frozen(pixels.reshape(-1)), pixels.shape[:-1], np.array(matrices, order="C")
        settings = (0,) * (order + 1), fill, float(nodata), *representable(pixels.dtype)
        like = np.empty(0, np.result_type(pixels.dtype, np.float32))
        cost = warped.size * (order + 1) ** len(shape)
        split(warping.warp, len(matrices) * depth * height, cost, *source, *settings, like, warped)
        return warped.reshape(len(matrices), *shape, -1)

    def pair(self, points: DeviceArray, fixed: DeviceArray, moving: DeviceArray) -> Pairs:
        shape = moving.shape[2:]
        planes = np.ascontiguousarray(moving).reshape(-1, *shape[-2:])
        # The last cell's far corners have no weight, but are read: in 3D, a whole plane of them.
        packed = np.empty(2 * (planes.size + (len(shape) - 2) * planes[0].size + 1), np.float32)
        packed[2 * planes.size :] = 0
        split(scoring.interleave, len(planes) * shape[-2], 0.4 * planes.size, planes, packed)
        return Pairs(self.upload(points), self.upload(fixed), packed, shape)

    def histogram_sums(
        self, pairs: Pairs, matrices: Floats, which: Integers, binning: Binning
    ) -> HistogramSums:
        sums = np.empty((len(matrices), len(HistogramSums._fields)))
        unit = binning.unit(pairs.fixed.shape[-1])
        settings = int(binning.bins), float(binning.alpha), binning.interpolation, unit
        _score(scoring.histogram_sums, pairs, matrices, which, *settings, _C_LOG_C, sums)
        return HistogramSums.of(sums, unit)

    def gradient_sums(self, pairs: Pairs, matrices: Floats, which: Integers, pullbacks: Floats) -> Floats:
        sums = np.zeros(len(matrices))
        _score(scoring.gradient_sums, pairs, matrices, which, pullbacks.astype(np.float32, order="C"), sums)
        return sums

    def moments(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        side = 1 + 2 * pairs.fixed.shape[1]
        sums = np.zeros((len(matrices), side, side))
        _score(scoring.moments, pairs, matrices, which, sums)
        return sums


def _score(kernel: Callable[..., None], pairs: Pairs, matrices: Floats, which: Integers, *rest: Any) -> None:
    candidates = matrices.astype(np.float32, order="C"), which.astype(np.int64)
    cost = len(matrices) * pairs.fixed[0].size * (len(pairs.shape) - 1)
    split(
        kernel, len(matrices), cost, *candidates, pairs.points, pairs.fixed, pairs.moving, pairs.shape, *rest
    )


def _frozen(array: Pixels) -> Pixels:
    """A read-only view: Numba would compile once for arrays that are and once for those that are not."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
