"""The `cpu` backend: vectorised Numba kernels on every core.

The cost that goes with each kernel is its rough time in nanoseconds, which decides among how many
threads it is split.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import xlogy

from gpureg.arrays import DeviceArray, Floats, Integers, Pixels, Shape, as_volume
from gpureg.backends.arguments import as_volumes, orientation_forms, part_tables, taps_table, window_bounds
from gpureg.backends.batches import PIXEL_TYPES, ImageBatch, PixelBatch
from gpureg.backends.cpu import correlation, filtering, fusion, sampling, scoring, warping
from gpureg.backends.cpu.colour_warping import warp_rgb
from gpureg.backends.cpu.threads import split, thread_count, thread_map
from gpureg.backends.protocol import Binning, HistogramSums, Pairs, R, T, TilePart
from gpureg.backends.reference import NumpyBackend
from gpureg.backends.reference.interpolation import representable
from gpureg.geometry.tensors import traceless_basis

_C_LOG_C = xlogy(*[np.arange(4096.0)] * 2)
_LIKE = [np.empty(0, dtype) for dtype in PIXEL_TYPES]
_WIDE = np.array([np.result_type(dtype, np.float32) == np.float64 for dtype in PIXEL_TYPES])
_NO_ROWS = np.empty((0, 4), np.int64)
_NO_FLAT_FIELD = np.empty((0, 0, 0), np.float32)
_dense = np.ascontiguousarray


class CpuBackend(NumpyBackend):
    """Shares its arrays and FFT with the reference, and replaces every loop."""

    name = "cpu"
    hardware = f"Numba, {thread_count()} threads"
    lanes = min(thread_count(), 2)

    def __init__(self) -> None:
        # glibc returns freed memory to the system, and faults it in again for the next temporary
        # array, until it has seen a block this large freed. That can double the time of a filter.
        np.empty(2**25 - 2**16, np.uint8)

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return thread_map(work, items)

    def grey_samples(self, pixels: PixelBatch, count: int) -> DeviceArray:
        lattice, kinds = (count,) * pixels.ndim, pixels.table[:, 8]
        samples = np.empty((len(kinds), 2, *as_volume(lattice)))
        for kind in set(kinds.tolist()):
            rows = np.flatnonzero(kinds == kind)
            inputs = _LIKE[kind], _dense(pixels.table), _dense(pixels.weights), rows
            split(sampling.grey_samples, len(rows), 2 * len(rows) * samples[0].size, *inputs, samples)
        return samples.reshape(len(kinds), 2, *lattice)

    def shrink(self, pixels: PixelBatch, windows: Floats | None, factors: Integers) -> ImageBatch:
        shrunk, blocks = self.allocate(pixels.sizes // factors, 1), as_volumes(factors, 1)
        windows, bounds = window_bounds(windows, len(blocks))
        # Single precision is twice as fast, and serves unless the pixels or their window are extreme.
        wide = _WIDE[pixels.table[:, 8]] | (np.abs(np.log10(windows[:, 1] - windows[:, 0])) > 18)
        variants = 2 * pixels.table[:, 8] + wide
        for variant in set(variants.tolist()):
            rows = variants == variant
            sources, targets = pixels.table[rows], shrunk.table[rows]
            weights = pixels.weights[rows].astype(np.float64 if variant % 2 else np.float32)
            lines, cost = targets[:, 2] @ targets[:, 3], 0.4 * (sources[:, 2] * sources[:, 3] @ sources[:, 4])
            settings = weights, windows[rows], bounds, blocks[rows]
            split(filtering.shrink, int(lines), cost, _LIKE[variant // 2], sources, *settings, targets)
        return shrunk

    def filter(self, images: ImageBatch, taps: Sequence[Floats], which: Integers, mode: int) -> ImageBatch:
        filtered, (table, lengths) = self.allocate(images.sizes, images.channels), taps_table(taps)
        cost = filtered.values.size * images.ndim * (0.1 + 0.02 * table.shape[1])
        inputs = _dense(images.table), images.channels, table, lengths, _dense(which), mode
        split(filtering.filter_planes, len(which) * images.channels, cost, *inputs, filtered.table)
        return filtered

    def orientation(self, images: ImageBatch, axes: Floats, noise: float) -> ImageBatch:
        forms = orientation_forms(axes)
        tensors = self.allocate(images.sizes, forms.shape[1] - 1)
        inputs = _dense(images.table), (0,) * images.ndim, forms, float(noise)
        split(filtering.orientation, len(forms), 0.7 * tensors.values.size, *inputs, tensors.table)
        return tensors

    def normalize(self, images: ImageBatch, local: ImageBatch | None, share: float) -> ImageBatch:
        results = self.allocate(images.sizes, images.channels)
        energies = _NO_ROWS if local is None else _dense(local.table)
        inputs = _dense(images.table), energies, images.channels, float(share)
        split(filtering.normalize, len(images.table), 0.5 * results.values.size, *inputs, results.table)
        return results

    def resample(
        self, images: ImageBatch, matrices: Floats, sizes: Integers, extents: Integers, mixing: Floats,
        fill: float,
    ) -> ImageBatch:  # fmt: skip
        results = self.allocate(sizes, mixing.shape[1])
        inputs = _dense(images.table), (0,) * images.ndim, _dense(matrices), _dense(extents)
        settings = mixing.astype(np.float32, order="C"), float(fill)
        split(sampling.resample, len(sizes), 1.5 * results.values.size, *inputs, *settings, results.table)
        return results

    def cross_spectra(self, templates: DeviceArray, targets: DeviceArray, which: Integers) -> DeviceArray:
        products = np.empty((len(which), *targets.shape[2:]), np.complex64)
        first, second = (_dense(s).view(np.float32).reshape(*s.shape[:2], -1) for s in (templates, targets))
        flat = products.view(np.float32).reshape(len(which), -1)
        split(correlation.cross_spectra, len(which), 0.2 * flat.size, first, second, _dense(which), flat)
        return products

    def peaks(self, surfaces: DeviceArray, weights: DeviceArray, which: Integers, count: int) -> DeviceArray:
        found = np.empty((len(surfaces), count, surfaces.ndim), np.float32)
        flat = (_dense(values).reshape(len(values), -1) for values in (surfaces, weights))
        size = as_volume(surfaces.shape[1:])[::-1]
        split(correlation.peaks, len(found), 0.3 * surfaces.size, *flat, _dense(which), size, found)
        return found

    def warp(
        self, pixels: DeviceArray, matrices: Floats, shape: Shape, order: int, fill: Pixels, nodata: float
    ) -> DeviceArray:
        depth, height, width = as_volume(shape)
        warped = np.empty((len(matrices), depth, height, width * len(fill)), pixels.dtype)
        is_photograph = pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) and min(pixels.shape) > 1
        if is_photograph and order == 1 and np.isnan(nodata) and (matrices[:, 2] == (0, 0, 1)).all():
            flat, outside = _frozen(pixels.reshape(-1)), int.from_bytes(fill.tobytes(), "little")
            for matrix, target in zip(np.array(matrices, float, order="C"), warped[:, 0], strict=True):
                split(warp_rgb, height, target.size / 2, flat, *pixels.shape[:2], matrix, outside, target)
            return warped.reshape(len(matrices), *shape, -1)
        source = _frozen(pixels.reshape(-1)), pixels.shape[:-1], np.array(matrices, order="C")
        settings = (0,) * (order + 1), fill, float(nodata), *representable(pixels.dtype)
        like = np.empty(0, np.result_type(pixels.dtype, np.float32))
        cost = warped.size * (order + 1) ** len(shape)
        split(warping.warp, len(matrices) * depth * height, cost, *source, *settings, like, warped)
        return warped.reshape(len(matrices), *shape, -1)

    def fuse(
        self, parts: Sequence[TilePart], flat_field: DeviceArray | None, shape: Shape, *, feather: bool
    ) -> DeviceArray:
        block = np.empty(shape, parts[0].pixels.dtype)
        flat = _frozen(_NO_FLAT_FIELD if flat_field is None else flat_field)
        settings = flat, feather, *representable(block.dtype)
        split(fusion.fuse, len(block), block.size, *part_tables(parts), *settings, block)
        return block

    def pack_cells(self, images: ImageBatch) -> ImageBatch:
        sizes = images.sizes
        # The last cell's far corners have no weight, but are read: in 3D, a whole plane of them.
        spare = 2 + (2 * int((sizes[:, 0] * sizes[:, 1]).max()) if images.ndim == 3 else 0)
        cells = self.allocate(sizes, 2 * images.channels, spare)
        inputs = _dense(images.table), images.channels
        split(scoring.interleave, len(sizes) * images.channels, 0.2 * cells.values.size, *inputs, cells.table)
        return cells

    def histogram_sums(
        self, pairs: Pairs, matrices: Floats, which: Integers, binning: Binning
    ) -> HistogramSums:
        sums = np.empty((len(matrices), len(HistogramSums._fields)))
        settings = int(binning.bins), float(binning.alpha), binning.interpolation
        _score(scoring.histogram_sums, pairs, matrices, which, *settings, _C_LOG_C, sums)
        return HistogramSums.of(sums, pairs, which, binning)

    def moments(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        sums = np.zeros((len(matrices), 1 + 2 * pairs.channels, 1 + 2 * pairs.channels))
        _score(scoring.moments, pairs, matrices, which, sums)
        return sums

    def cosine_sums(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        sums, basis = np.zeros((len(matrices), 4)), traceless_basis(pairs.cells.ndim)
        _score(scoring.cosine_sums, pairs, matrices, which, (0,) * pairs.channels, basis, sums)
        return sums

    def gradient_sums(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        sums = np.zeros(len(matrices))
        _score(scoring.gradient_sums, pairs, matrices, which, sums)
        return sums


def _score(kernel: Callable[..., None], pairs: Pairs, matrices: Floats, which: Integers, *rest: Any) -> None:
    ndim, candidates = pairs.cells.ndim, (_frozen(matrices), _dense(which))
    cost = len(which) * int(pairs.table[which[0], 1]) * pairs.channels * (ndim - 1)
    split(kernel, len(which), cost, *candidates, pairs.table, pairs.frames, (0,) * ndim, *rest)


def _frozen(array: Pixels) -> Pixels:
    """A read-only view: Numba would compile once for arrays that are and once for those that are not."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
