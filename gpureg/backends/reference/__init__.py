"""The `numpy` backend: the definition that the others are held to, and the last fallback."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import scipy.fft
from scipy.special import xlogy

from gpureg.arrays import DeviceArray, Floats, Integers, Pixels, Shape, to_host
from gpureg.backends.batches import ImageBatch, PixelBatch
from gpureg.backends.protocol import (
    BIN_NUDGE,
    CENTRAL_DIFFERENCE,
    CORRELATE,
    HIGH_PASS,
    LINEAR,
    NEAREST,
    PARTIAL_VOLUME,
    PEAK_RADIUS,
    ROUNDING,
    Backend,
    Binning,
    HistogramSums,
    Pairs,
    TilePart,
)
from gpureg.backends.reference.interpolation import in_range, interpolate, positions, taps
from gpureg.backends.reference.memory import arrays, grey_boxes
from gpureg.geometry.matrices import jacobian
from gpureg.geometry.tensors import tensor_steering, traceless_basis

_BLOCK = 2**18  # pixels handled at once, which bounds the float64 temporaries


class NumpyBackend(Backend):
    """Plain NumPy and SciPy, one image or candidate at a time."""

    name = "numpy"
    hardware = "NumPy, one thread"
    on_gpu = False
    xp: Any = np
    fft: Any = scipy.fft
    batch_bytes = 2**20  # stays in a core's cache
    working_bytes = 2**31

    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    def upload(self, array: Pixels | DeviceArray) -> DeviceArray:
        return np.ascontiguousarray(to_host(array))

    def grey_samples(self, pixels: PixelBatch, count: int) -> DeviceArray:
        samples = np.empty((len(pixels.table), 2, *(count,) * pixels.ndim))
        for box, both in zip(grey_boxes(pixels), samples, strict=True):
            lines = np.ix_(*(np.arange(count) * (n - 1) // count for n in box.shape))
            both[0], both[1] = box[lines], box[tuple(line + 1 for line in lines)]
        return samples

    def shrink(self, pixels: PixelBatch, windows: Floats | None, factors: Integers) -> ImageBatch:
        shrunk = self.allocate(pixels.sizes // factors, 1)
        for index, (box, (target,)) in enumerate(zip(grey_boxes(pixels), arrays(shrunk), strict=True)):
            total, count, block = np.zeros(target.shape), np.zeros(target.shape), factors[index, ::-1]
            for corner in np.ndindex(*block):
                grey = box[tuple(map(slice, corner, block * target.shape, block))]
                if windows is not None:
                    grey = np.clip((grey - windows[index, 0]) / np.diff(windows[index]), 0, 1)
                total += np.nan_to_num(grey)
                count += ~np.isnan(grey)
            target[:] = total / np.where(count, count, np.nan)
        return shrunk

    def filter(self, images: ImageBatch, taps: Sequence[Floats], which: Integers, mode: int) -> ImageBatch:
        filtered = self.allocate(images.sizes, images.channels)
        for source, target, chosen in zip(arrays(images), arrays(filtered), which, strict=True):
            values, missing = source, np.isnan(source)
            for axis, along in enumerate((taps[k] for k in chosen[::-1]), 1):
                if mode == CORRELATE:
                    values = _correlate(values, along, axis)
                else:
                    weight = np.where(missing, np.nan, _correlate(1.0 - missing, along, axis))
                    values = _correlate(np.nan_to_num(values), along, axis) / weight
            target[:] = source - values if mode == HIGH_PASS else values
            target[(np.abs(target) < ROUNDING * np.abs(source)) & (mode == HIGH_PASS)] = 0
        return filtered

    def orientation(self, images: ImageBatch, axes: Floats, noise: float) -> ImageBatch:
        basis = traceless_basis(images.ndim)
        tensors = self.allocate(images.sizes, len(basis))
        for (grey,), target, own in zip(arrays(images), arrays(tensors), axes, strict=True):
            differences = [_correlate(grey, CENTRAL_DIFFERENCE, -1 - k) + 0 * grey for k in range(grey.ndim)]
            gradient = np.einsum("ij,j...->i...", own, differences)
            squared = (gradient * gradient).sum(axis=0)
            floor = noise * _mean(np.sqrt(squared))
            target[:] = np.einsum("cij,i...,j...->c...", basis, gradient, gradient) / (
                squared + floor**2 + 1e-12
            )
        return tensors

    def normalize(self, images: ImageBatch, local: ImageBatch | None, share: float) -> ImageBatch:
        normalized = self.allocate(images.sizes, images.channels)
        energies: list[Any] = [0] * len(images.table) if local is None else arrays(local)
        for values, energy, target in zip(arrays(images), energies, arrays(normalized), strict=True):
            target[:] = values / np.sqrt(energy + np.float32(share * _mean(values * values) + 1e-13))
        return normalized

    def resample(
        self, images: ImageBatch, matrices: Floats, sizes: Integers, extents: Integers, mixing: Floats,
        fill: float,
    ) -> ImageBatch:  # fmt: skip
        results = self.allocate(sizes, mixing.shape[1])
        for source, target, matrix, extent, mix in zip(
            arrays(images), arrays(results), matrices, extents, mixing, strict=True
        ):
            at = positions(matrix, np.indices(extent[::-1], float)[::-1].reshape(images.ndim, -1).T)
            values = interpolate(np.moveaxis(source, 0, -1), at, 1, np.nan).T
            mixed = np.where(np.isnan(values[0]), fill, mix @ np.concatenate([at[::-1], values]))
            target[:] = fill
            target[:, *map(slice, extent[::-1])] = mixed.reshape(-1, *extent[::-1])
        return results

    def cross_spectra(self, templates: DeviceArray, targets: DeviceArray, which: Integers) -> DeviceArray:
        return (templates[which[:, 0]].conj() * targets[which[:, 1]]).sum(axis=1)

    def peaks(self, surfaces: DeviceArray, weights: DeviceArray, which: Integers, count: int) -> DeviceArray:
        found = np.empty((len(surfaces), count, surfaces.ndim), np.float32)
        for surface, rows in zip(np.maximum(surfaces * weights[which], 0), found, strict=True):
            left, steps = surface.copy(), np.eye(surface.ndim, dtype=int)
            for row in rows:
                at = np.array(np.unravel_index(left.argmax(), left.shape))
                top, before, after = (surface[*((at + k * steps) % left.shape).T] for k in (0, -1, 1))
                offsets = (after - before) / np.maximum(2 * (2 * top - before - after), 1e-9)
                row[:] = top[0], *(at + offsets.clip(-0.5, 0.5))[::-1]
                near = at[:, None] + np.arange(-PEAK_RADIUS, PEAK_RADIUS + 1)
                left[np.ix_(*(near % np.array(left.shape)[:, None]))] = -1
        return found

    def warp(
        self, pixels: DeviceArray, matrices: Floats, shape: Shape, order: int, fill: Pixels, nodata: float
    ) -> DeviceArray:
        size = int(np.prod(shape))
        warped = np.empty((len(matrices), size, pixels.shape[-1]), pixels.dtype)
        for start in range(0, size, _BLOCK):
            block = np.arange(start, min(start + _BLOCK, size))
            points = np.stack(np.unravel_index(block, shape)[::-1], axis=-1).astype(float)
            for matrix, target in zip(matrices, warped, strict=True):
                target[block] = interpolate(pixels, positions(matrix, points), order, fill, nodata)
        return warped.reshape(len(matrices), *shape, -1)

    def fuse(
        self, parts: Sequence[TilePart], flat_field: DeviceArray | None, shape: Shape, *, feather: bool
    ) -> DeviceArray:
        points = np.indices(shape[:2], float)[::-1].reshape(2, -1).T
        total, weight = np.zeros((len(points), shape[2])), np.zeros((len(points), 1))
        for pixels, (x, y), size, to_tile, gains in parts:
            at, middle = positions(to_tile, points), (size[::-1, None] - 1) / 2
            flat = 1 if flat_field is None else flat_field[y : y + len(pixels), x : x + pixels.shape[1]]
            values = interpolate(pixels / (flat * gains), at - [[y], [x]], 1, np.nan)
            depth = np.maximum(middle + 0.5 - np.abs(at - middle), 0).prod(axis=0)[:, None]
            covered = np.flatnonzero((depth > (0 if feather else weight)) & ~np.isnan(values[:, :1]))
            earlier, depth = weight[covered] * feather, depth[covered]
            weight[covered] = earlier + depth
            mixed = total[covered] + (values[covered] - total[covered]) * depth / (earlier + depth)
            total[covered] = np.where(earlier > 0, mixed, values[covered])
        return in_range(total, parts[0].pixels.dtype).astype(parts[0].pixels.dtype).reshape(shape)

    def pack_samples(self, samples: ImageBatch, ndim: int) -> ImageBatch:
        return samples

    def pack_cells(self, images: ImageBatch) -> ImageBatch:
        return images

    def histogram_sums(
        self, pairs: Pairs, matrices: Floats, which: Integers, binning: Binning
    ) -> HistogramSums:
        (bins, alpha, interpolation), rows = binning, []

        def binned(values: Floats) -> Integers:
            return np.minimum((values[:, 0] + BIN_NUDGE) * bins, bins - 1).astype(int)

        for pair, overlap in zip(which, _overlaps(pairs, matrices, which, interpolation), strict=True):
            spread: list[tuple[Floats, Floats]] = [(np.ones((len(overlap.fixed), 1)), overlap.moving)]
            unit = 1
            if interpolation == PARTIAL_VOLUME:
                spread, unit = list(taps(overlap.image, overlap.at, 1)), pairs.table[pair, 6]
            joint = np.zeros((bins, bins))
            for weight, values in spread:
                cells = binned(overlap.fixed) * bins + binned(np.nan_to_num(values))
                joint += np.bincount(cells, np.floor(weight[:, 0] * unit + 0.5), bins**2).reshape(bins, bins)
            across, down, seen = joint.sum(axis=1), joint.sum(axis=0), joint > 0
            ratio = joint[seen] * joint.sum() / np.outer(across, down)[seen]
            power = joint[seen] @ np.expm1((alpha - 1) * np.log(ratio))
            rows.append([joint.sum(), *(xlogy(c, c).sum() for c in (joint, across, down)), power])
        return HistogramSums.of(np.array(rows), pairs, which, binning)

    def moments(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        overlaps = _overlaps(pairs, matrices, which)
        tables = (np.column_stack([np.ones(len(o.fixed)), o.fixed, o.moving]) for o in overlaps)
        return np.array([np.einsum("ni,nj->ij", table, table) for table in tables])

    def cosine_sums(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        sums = []
        for overlap in _overlaps(pairs, matrices, which):
            f, m = overlap.fixed, overlap.moving
            steered = f @ tensor_steering(overlap.linear()).T if pairs.channels > 1 and len(f) else f
            sums.append([len(f), (steered * m).sum(), (f * f).sum(), (m * m).sum()])
        return np.array(sums)

    def gradient_sums(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        sums = []
        for overlap in _overlaps(pairs, matrices, which):
            a, b = overlap.fixed[:, 1:], overlap.moving[:, 1:] @ overlap.linear()
            aa, bb, ab = (a * a).sum(axis=1), (b * b).sum(axis=1), (a * b).sum(axis=1)
            sums.append(np.nansum(ab * ab / (aa * bb + 1e-30) * np.sqrt(np.minimum(aa, bb))))
        return np.array(sums)


class _Overlap:
    """The samples that count for one candidate: where they land, and their values in both images."""

    def __init__(self, pairs: Pairs, pair: int, matrix: Floats, interpolation: int) -> None:
        ndim, frames = pairs.cells.ndim, pairs.frames[pair]
        from_fixed, to_moving = frames[:-ndim].reshape(2, ndim + 1, ndim + 1)
        (samples,), (image,) = (arrays(batch.take(slice(pair, pair + 1))) for batch in pairs[:2])
        samples, self.image = samples.reshape(len(samples), -1).T, np.moveaxis(image, 0, -1)
        at = positions((to_moving @ matrix @ from_fixed).astype(np.float32), samples[:, :ndim]).astype(float)
        inside = ((at >= 0) & (at <= np.array(image.shape[1:])[:, None] - 1)).all(axis=0)
        at = np.floor(at[:, inside] + 0.5) if interpolation == NEAREST else at[:, inside]
        fixed = samples[inside, ndim:].astype(float)
        moving = np.sum([np.where(w == 0, 0, w * v) for w, v in taps(self.image, at, 1)], axis=0)
        present = ~np.isnan(fixed[:, 0] + moving[:, 0])
        self.at, self.fixed, self.moving = at[:, present], fixed[present], moving[present]
        self._matrix, self._centre = matrix, frames[-ndim:]

    def linear(self) -> Floats:
        return jacobian(self._matrix, self._centre)


def _overlaps(
    pairs: Pairs, matrices: Floats, which: Integers, interpolation: int = LINEAR
) -> Iterator[_Overlap]:
    for matrix, pair in zip(matrices, which, strict=True):
        yield _Overlap(pairs, pair, matrix, interpolation)


def _correlate(values: Floats, taps: Floats, axis: int) -> Floats:
    from scipy.ndimage import correlate1d

    return np.asarray(correlate1d(values, taps, axis, mode="nearest"))


def _mean(values: Floats) -> float:
    """Of the values that are there."""
    return float(np.nansum(values, dtype=float) / max(np.count_nonzero(~np.isnan(values)), 1))
