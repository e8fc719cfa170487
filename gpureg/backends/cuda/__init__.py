"""The `cuda` backend: CuPy RawKernels from `kernels/`.

CuPy checks no kernel argument. So every scalar here has an explicit NumPy type, and every array is
made contiguous before a launch.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Integers, Pixels, Shape, as_volume
from gpureg.backends.cuda import sources
from gpureg.backends.protocol import Binning, HistogramSums, Pairs, R, T, Window
from gpureg.backends.reference import representable
from gpureg.errors import TooLargeError

_SHARED_BYTES = 36 * 1024  # for a histogram: the 48 KB that every card has, less the reduction's own
_BLOCKS_A_PROCESSOR = 8  # enough to hide the latency of the gathers
_BLOCK_SAMPLES = 8192  # a block with fewer would spend its time clearing and merging
_MOMENT_SLICES = 64
_SCRATCH_BYTES = 2**27  # of one launch; larger populations take several
_KEPT_CONSTANTS = 512


class CudaBackend:
    """One card. Use it inside `with backend.active():`."""

    on_gpu = True
    batch_bytes = 2**27

    def __init__(self, cupy: Any, device: int = 0) -> None:
        self.name = f"cuda:{device}" if device else "cuda"
        self.xp, self.fft = cupy, cupy.fft
        self._device = device
        properties = cupy.cuda.runtime.getDeviceProperties(device)
        self.hardware = properties["name"].decode()
        self._blocks_to_fill = _BLOCKS_A_PROCESSOR * properties["multiProcessorCount"]
        self._kernels: dict[tuple[sources.Source, str], Any] = {}
        self._constants: dict[tuple[str, bytes], DeviceArray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """On a cluster's worker, it stands for that worker's own card."""
        from gpureg.backends.selection import get_backend

        return get_backend, (self.name,)

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with self.xp.cuda.Device(self._device):
                yield
        except self.xp.cuda.memory.OutOfMemoryError as error:
            raise TooLargeError(
                f"the images do not fit on the {self.hardware}; use the cpu backend"
            ) from error

    def upload(self, array: Pixels) -> DeviceArray:
        return self.xp.asarray(np.ascontiguousarray(array))

    def download(self, array: DeviceArray) -> Pixels:
        return np.asarray(array.get())

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return [work(item) for item in items]

    def shrink(
        self, pixels: DeviceArray, mask: DeviceArray | None, weights: Floats, window: Window, factors: Shape
    ) -> DeviceArray:
        shrunk = self.xp.empty([n // f for n, f in zip(pixels.shape, factors, strict=False)], np.float32)
        masking = ((self._constant(np.ones(1, bool)) if mask is None else mask), np.int32(mask is not None))
        mixing = self._constant(weights), np.int32(len(weights))
        windowing = np.float64(window.low), np.float64(1 / (window.high - window.low))
        sizes = *_xyz(pixels.shape[:-1])[:2], *_xyz(factors)
        source = sources.filtering(pixels.dtype)
        self._each(source, "shrink", shrunk.size, (pixels, *masking, *mixing, *windowing, *sizes), shrunk)
        return shrunk

    def filter(self, values: DeviceArray, taps: Floats, axis: int) -> DeviceArray:
        filtered = self.xp.empty(values.shape, np.float32)
        weights = self._constant(taps.astype(np.float32)), np.int32(len(taps) // 2)
        along = np.int32(values.shape[axis]), np.int64(prod(values.shape[axis + 1 :]))
        self._each(
            sources.filtering(values.dtype), "filter_axis", values.size, (values, *weights, *along), filtered
        )
        return filtered

    def gradient_forms(self, values: DeviceArray, forms: Floats) -> DeviceArray:
        images, *shape = values.shape
        results = self.xp.empty((images, len(forms), *shape), np.float32)
        inputs = values, self._constant(forms.astype(np.float32)), np.int32(len(forms)), *_xyz(tuple(shape))
        self._each(sources.gradient_forms(len(shape)), "gradient_forms", values.size, inputs, results)
        return results

    def warp(
        self, pixels: DeviceArray, matrices: Floats, shape: Shape, order: int, fill: Pixels, nodata: float
    ) -> DeviceArray:
        warped = self.xp.empty((len(matrices), *shape, len(fill)), pixels.dtype)
        image = pixels, *_xyz(pixels.shape[:-1]), np.int32(len(fill))
        values = self._constant(fill), *map(np.float64, (nodata, *representable(pixels.dtype)))
        arguments = *image, self.upload(matrices), *values, *_xyz(shape)
        self._each(
            sources.warp(len(shape), order, pixels.dtype), "warp", warped.size // len(fill), arguments, warped
        )
        return warped

    def pair(self, points: DeviceArray, fixed: DeviceArray, moving: DeviceArray) -> Pairs:
        points, fixed, moving = map(self.xp.ascontiguousarray, (points, fixed, moving))
        return Pairs(points, fixed, moving, moving.shape[2:])

    def histogram_sums(
        self, pairs: Pairs, matrices: Floats, which: Integers, binning: Binning
    ) -> HistogramSums:
        bins, alpha, interpolation = binning
        _, channels, samples = pairs.fixed.shape
        source, unit = sources.histogram(len(pairs.shape), interpolation), binning.unit(samples)
        images = (
            pairs.points,
            pairs.fixed,
            pairs.moving,
            np.int32(channels),
            np.int32(samples),
            *_xyz(pairs.shape),
        )
        shared = 4 * bins * bins if 4 * bins * bins <= _SHARED_BYTES else 0

        def launch(candidates: DeviceArray) -> Pixels:
            count = len(candidates)
            sums = self.xp.empty((count, len(HistogramSums._fields)), np.float64)
            splits = max(min(self._blocks_to_fill // count, samples // _BLOCK_SAMPLES), 1)
            counting = (candidates, *images, np.int32(bins), np.float32(unit))
            reducing = (np.float64(alpha), sums)
            if splits == 1 and shared:
                self._launch(source, "histogram_sums", (count,), (*counting, *reducing), shared)
            else:
                joints = self.xp.zeros((count, bins * bins), np.uint32)
                self._launch(
                    source,
                    "histogram_count",
                    (count, splits),
                    (*counting, np.int32(shared > 0), joints),
                    shared,
                )
                self._launch(source, "histogram_reduce", (count,), (joints, np.int32(bins), *reducing))
            return self.download(sums)

        return HistogramSums.of(self._in_batches(launch, matrices, which, 4 * bins * bins), unit)

    def moments(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        side = 1 + 2 * pairs.fixed.shape[1]
        source = sources.moments(len(pairs.shape), side // 2)
        rows, columns = np.tril_indices(side)
        squares = np.empty((len(matrices), side, side))
        squares[:, rows, columns] = squares[:, columns, rows] = self._float_sums(
            source, "moments", len(rows), pairs, matrices, which
        )
        return squares

    def gradient_sums(self, pairs: Pairs, matrices: Floats, which: Integers, pullbacks: Floats) -> Floats:
        numbers = np.concatenate([m.reshape(len(m), -1) for m in (matrices, pullbacks)], axis=1)
        return self._float_sums(
            sources.gradients(len(pairs.shape)), "gradient_sums", 1, pairs, numbers, which
        )[:, 0]

    def _float_sums(
        self, source: sources.Source, name: str, terms: int, pairs: Pairs, matrices: Floats, which: Integers
    ) -> Floats:
        samples = pairs.fixed.shape[-1]
        images = pairs.points, pairs.fixed, pairs.moving, np.int32(samples), *_xyz(pairs.shape)
        # Set by the samples alone, so that a score's bits do not depend on what shares its launch.
        slices = min(4 * samples // _BLOCK_SAMPLES + 1, _MOMENT_SLICES)

        def launch(candidates: DeviceArray) -> Pixels:
            sums = self.xp.empty((len(candidates), slices, terms), np.float64)
            self._launch(source, name, (len(candidates), slices), (candidates, *images, sums))
            return np.asarray(self.download(sums).sum(axis=1))

        return self._in_batches(launch, matrices, which, 8 * slices * terms)

    def _in_batches(
        self, launch: Callable[[DeviceArray], Pixels], matrices: Floats, which: Integers, scratch: int
    ) -> Floats:
        """Each candidate goes up as one row of words: its pair's index, then its matrix."""
        words = np.empty((len(matrices), matrices[0].size + 1), np.float32)
        words.view(np.int32)[:, 0], words[:, 1:] = which, matrices.reshape(len(matrices), -1)
        batch = max(_SCRATCH_BYTES // scratch, 1)
        return np.concatenate(
            [launch(self.upload(words[i : i + batch])) for i in range(0, len(words), batch)]
        )

    def _constant(self, values: Pixels) -> DeviceArray:
        """A small array that many launches share, uploaded once."""
        key = values.dtype.str, values.tobytes()
        if (constant := self._constants.get(key)) is None:
            if len(self._constants) >= _KEPT_CONSTANTS:
                self._constants.clear()
            constant = self._constants[key] = self.upload(values)
        return constant

    def _each(
        self, source: sources.Source, name: str, size: int, inputs: tuple[Any, ...], out: DeviceArray
    ) -> None:
        self._launch(source, name, (-(-size // source.threads),), (*inputs, np.int64(size), out))

    def _launch(
        self, source: sources.Source, name: str, grid: Shape, arguments: tuple[Any, ...], shared: int = 0
    ) -> None:
        if (source, name) not in self._kernels:
            logging.getLogger("gpureg").info("Loading the CUDA kernel %s; CuPy compiles it once.", name)
            self._kernels[source, name] = self.xp.RawKernel(source.text(), name, options=sources.OPTIONS)
        packed = tuple(a if isinstance(a, np.generic) else self.xp.ascontiguousarray(a) for a in arguments)
        self._kernels[source, name](grid, (source.threads,), packed, shared_mem=shared)


def _xyz(shape: Shape) -> tuple[np.int32, ...]:
    return tuple(map(np.int32, as_volume(shape)[::-1]))
