"""The `cuda` backend: CuPy RawKernels from `kernels/`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
from numpy import float32, float64, int32, int64

from gpureg.arrays import DeviceArray, Floats, Integers, Pixels, Shape, as_volume, is_on_gpu
from gpureg.backends.arguments import as_volumes, orientation_forms, part_tables, taps_table, window_bounds
from gpureg.backends.batches import ImageBatch, PixelBatch
from gpureg.backends.cuda import sources
from gpureg.backends.cuda.launcher import Launcher, slices_of
from gpureg.backends.protocol import (
    HIGH_PASS,
    SMOOTH,
    AscentRuns,
    Backend,
    Binning,
    HistogramSums,
    Pairs,
    TilePart,
)
from gpureg.backends.reference.interpolation import representable
from gpureg.errors import TooLargeError
from gpureg.geometry.matrices import is_affine
from gpureg.geometry.models import Model
from gpureg.geometry.tensors import traceless_basis
from gpureg.optimizers.local import LocalMethod, LocalOptimum, Newton, stencil

_SHARED_BYTES = 36 * 1024  # for a histogram: the 48 KB that every card has, less the reduction's own
_BLOCK_SAMPLES = 8192  # of a histogram: a block with fewer would spend its time clearing and merging
_SCRATCH_BYTES = 2**27  # of one scoring launch; larger populations take several


class CudaBackend(Backend):
    """One card. Use it inside `with backend.active():`."""

    on_gpu = True

    def __init__(self, cupy: Any, device: int = 0) -> None:
        self.name = f"cuda:{device}" if device else "cuda"
        self.xp, self.fft = cupy, cupy.fft
        self._device = device
        properties = cupy.cuda.runtime.getDeviceProperties(device)
        self.hardware = properties["name"].decode()
        self.working_bytes = properties["totalGlobalMem"] // 4
        self.batch_bytes = min(self.working_bytes // 16, 2**29)
        self._launch = Launcher(cupy, properties["multiProcessorCount"])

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

    def upload(self, array: Pixels | DeviceArray) -> DeviceArray:
        return self.xp.ascontiguousarray(
            self.xp.asarray(array if is_on_gpu(array) else np.ascontiguousarray(array))
        )

    def grey_samples(self, pixels: PixelBatch, count: int) -> DeviceArray:
        samples = self.xp.empty((len(pixels.table), 2, *(count,) * pixels.ndim), float64)
        each = np.full(len(samples), 2 * count**pixels.ndim)
        settings = int32(pixels.ndim), int32(count)
        self._launch.over_pixels(sources.pixels(), "grey_samples", each, *_boxes(pixels), *settings, samples)
        return samples

    def shrink(self, pixels: PixelBatch, windows: Floats | None, factors: Integers) -> ImageBatch:
        shrunk, (windows, bounds) = (
            self.allocate(pixels.sizes // factors, 1),
            window_bounds(windows, len(factors)),
        )
        settings = windows, *map(float32, bounds), as_volumes(factors, 1)
        self._launch.over_pixels(
            sources.pixels(), "shrink", shrunk.pixels, *_boxes(pixels), *settings, shrunk.table
        )
        return shrunk

    def filter(self, images: ImageBatch, taps: Sequence[Floats], which: Integers, mode: int) -> ImageBatch:
        (table, lengths), source, done = taps_table(taps), sources.filtering(images.ndim), images
        unit = (lengths == 1) & (table[:, 0] == 1)
        for axis in (
            axis for axis in reversed(range(images.ndim)) if axis == 0 or not unit[which[:, axis]].all()
        ):
            target = self.allocate(images.sizes, images.channels)
            inputs = (
                done.table,
                images.table,
                int32(images.channels),
                table,
                int32(table.shape[1]),
                lengths,
                which,
            )
            own = int32(axis), int32(SMOOTH if mode == HIGH_PASS and axis > 0 else mode)
            self._launch.over_pixels(source, "filter_axis", images.pixels, *inputs, *own, target.table)
            done = target
        return done

    def orientation(self, images: ImageBatch, axes: Floats, noise: float) -> ImageBatch:
        source, forms = sources.filtering(images.ndim), orientation_forms(axes)
        tensors = self.allocate(images.sizes, forms.shape[1] - 1)
        mean = self._image_sums("sum_gradients", images, forms)
        inputs = images.table, forms, *mean, float32(noise)
        self._launch.over_pixels(source, "orientation", images.pixels, *inputs, tensors.table)
        return tensors

    def normalize(self, images: ImageBatch, local: ImageBatch | None, share: float) -> ImageBatch:
        results, channels = self.allocate(images.sizes, images.channels), int32(images.channels)
        energies = (images if local is None else local).table, int32(local is not None)
        inputs = images.table, *energies, channels, *self._image_sums("sum_squares", images, channels)
        source = sources.filtering(images.ndim)
        self._launch.over_pixels(source, "normalize", images.pixels, *inputs, float32(share), results.table)
        return results

    def resample(
        self, images: ImageBatch, matrices: Floats, sizes: Integers, extents: Integers, mixing: Floats,
        fill: float,
    ) -> ImageBatch:  # fmt: skip
        results, source = self.allocate(sizes, mixing.shape[1]), sources.resampling(images.ndim)
        inputs = images.table, int32(images.channels), matrices.astype(float32), extents
        settings = mixing.astype(float32), int32(results.channels), float32(fill)
        self._launch.over_pixels(source, "resample", results.pixels, *inputs, *settings, results.table)
        return results

    def cross_spectra(self, templates: DeviceArray, targets: DeviceArray, which: Integers) -> DeviceArray:
        _, channels, *shape = targets.shape
        products, length = self.xp.empty((len(which), *shape), np.complex64), prod(shape)
        inputs = templates, targets, which, int32(channels), int32(length)
        each = np.full(len(which), length)
        self._launch.over_pixels(sources.correlation(len(shape)), "cross_spectra", each, *inputs, products)
        return products

    def peaks(self, surfaces: DeviceArray, weights: DeviceArray, which: Integers, count: int) -> DeviceArray:
        found = self.xp.empty((len(surfaces), count, surfaces.ndim), float32)
        inputs = surfaces, weights, which, *_xyz(surfaces.shape[1:]), int32(count)
        self._launch(sources.correlation(surfaces.ndim - 1), "peaks", (len(surfaces),), *inputs, found)
        return found

    def warp(
        self, pixels: DeviceArray, matrices: Floats, shape: Shape, order: int, fill: Pixels, nodata: float
    ) -> DeviceArray:
        warped = self.xp.empty((len(matrices), *shape, len(fill)), pixels.dtype)
        source, size = sources.warp(len(shape), order, pixels.dtype), warped.size // len(fill)
        image = pixels, *_xyz(pixels.shape[:-1]), int32(len(fill))
        values = fill, *map(float64, (nodata, *representable(pixels.dtype)))
        grid = (-(-size // source.threads),)
        self._launch(source, "warp", grid, *image, matrices, *values, *_xyz(shape), int64(size), warped)
        return warped

    def fuse(
        self, parts: Sequence[TilePart], flat_field: DeviceArray | None, shape: Shape, *, feather: bool
    ) -> DeviceArray:
        block = self.xp.empty(shape, parts[0].pixels.dtype)
        flat = (np.zeros(1, float32), 0) if flat_field is None else (flat_field, flat_field.shape[1])
        inputs = *part_tables(parts), int32(len(parts)), flat[0], int32(flat[1]), int32(feather)
        settings = (
            *map(float64, representable(block.dtype)),
            int32(shape[1]),
            int32(shape[0]),
            int32(shape[2]),
        )
        self._launch.over_pixels(
            sources.fusion(block.dtype), "fuse", np.array([block.size]), *inputs, *settings, block
        )
        return block

    def pack_samples(self, samples: ImageBatch, ndim: int) -> ImageBatch:
        packed = self.allocate(samples.sizes, -(-samples.channels // 4) * 4)
        inputs = samples.table, int32(samples.channels)
        self._launch.over_pixels(
            sources.resampling(ndim), "pack_samples", packed.pixels, *inputs, packed.table
        )
        return packed

    def pack_cells(self, images: ImageBatch) -> ImageBatch:
        cells = self.allocate(images.sizes, 4 * images.channels)
        inputs = images.table, int32(images.channels)
        self._launch.over_pixels(
            sources.resampling(images.ndim), "pack_cells", cells.pixels, *inputs, cells.table
        )
        return cells

    def histogram_sums(
        self, pairs: Pairs, matrices: Floats, which: Integers, binning: Binning
    ) -> HistogramSums:
        (bins, alpha, interpolation), samples = binning, int(pairs.samples.pixels.max())
        source = sources.histogram(
            pairs.cells.ndim, interpolation, pairs.channels, perspective=_tilts(matrices)
        )
        shared = 4 * bins * bins if 4 * bins * bins <= _SHARED_BYTES else 0

        def launch(part: slice) -> Pixels:
            count, counting = (
                len(which[part]),
                (matrices[part], which[part], pairs.table, pairs.frames, int32(bins)),
            )
            sums = self.xp.empty((count, len(HistogramSums._fields)), float64)
            splits = max(min(self._launch.blocks_to_fill // count, samples // _BLOCK_SAMPLES), 1)
            if splits == 1 and shared:
                self._launch(
                    source, "histogram_sums", (count,), *counting, float64(alpha), sums, shared=shared
                )
            else:
                joints, grid = self.xp.zeros((count, bins * bins), np.uint32), (count, splits)
                self._launch(
                    source, "histogram_count", grid, *counting, int32(shared > 0), joints, shared=shared
                )
                self._launch(source, "histogram_reduce", (count,), joints, int32(bins), float64(alpha), sums)
            return self.download(sums)

        return HistogramSums.of(_in_batches(launch, len(which), 4 * bins * bins), pairs, which, binning)

    def moments(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        side = 1 + 2 * pairs.channels
        source = sources.moments(pairs.cells.ndim, pairs.channels, perspective=_tilts(matrices))
        (rows, columns), squares = np.tril_indices(side), np.empty((len(matrices), side, side))
        triangle = self._sample_sums(source, "moments", len(rows), pairs, matrices, which)
        squares[:, rows, columns] = squares[:, columns, rows] = triangle
        return squares

    def cosine_sums(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        source = sources.cosine(pairs.cells.ndim, pairs.channels, perspective=_tilts(matrices))
        basis = traceless_basis(pairs.cells.ndim).astype(float32)
        return self._sample_sums(source, "cosine_sums", 4, pairs, matrices, which, basis)

    def gradient_sums(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        source = sources.gradients(pairs.cells.ndim, perspective=_tilts(matrices))
        return self._sample_sums(source, "gradient_sums", 1, pairs, matrices, which)[:, 0]

    def ascend(self, pairs: Pairs, runs: AscentRuns, model: Model, method: LocalMethod) -> LocalOptimum:
        ndim, count, newton = pairs.cells.ndim, len(runs.starts), isinstance(method, Newton)
        size, slices, most_pairs = model.size(ndim), slices_of(pairs.samples.pixels), int(runs.pairs.max())
        candidates = count * most_pairs * (len(stencil(size)) if newton else 1 + 2 * size)
        # A row is the `State` of ascent.cu, and then the history.
        ends = np.cumsum([size, 1, 1, 1, size * size, size + 2, method.steps + 1])
        rows, sums = (
            self.xp.empty((count, int(ends[-1])), float64),
            self.xp.empty((candidates, slices, 4), float64),
        )
        population = (
            self.xp.empty((candidates, ndim + 1, ndim + 1), float64),
            self.xp.empty(candidates, int64),
        )
        table = np.concatenate([column.reshape(count, -1) for column in runs], axis=1, dtype=float)
        table, basis = self._launch.upload([table, traceless_basis(ndim).astype(float32)])
        stepping = sources.ascent(ndim, model, newton=newton)
        scoring = sources.cosine(ndim, pairs.channels, perspective=model.perspective or _tilts(runs.starts))
        for step in range(method.steps + 2 - newton):
            if step:
                images = pairs.table, pairs.frames, basis
                self._launch(scoring, "cosine_sums", (candidates, slices), *population, *images, sums)
            schedule = float64(method.radius), int32(step), int32(method.steps)
            scored = sums, int32(slices), int32(most_pairs)
            self._launch(stepping, "ascend", (count,), table, basis, *schedule, *scored, rows, *population)
        parameters, score, initial, samples, curvature, _, history = np.split(
            self.download(rows), ends[:-1], 1
        )
        curvature = curvature.reshape(count, size, size) / method.radius**2
        return LocalOptimum(parameters, score[:, 0], initial[:, 0], samples[:, 0], curvature, history)

    def _image_sums(self, name: str, images: ImageBatch, setting: Any) -> tuple[DeviceArray, np.int32]:
        """Each image's partial sums and counts, left on the card, and how many of them it has."""
        grid = len(images.table), slices_of(images.pixels)
        sums = self.xp.empty((*grid, 2), float64)
        self._launch(sources.filtering(images.ndim), name, grid, images.table, setting, sums)
        return sums, int32(grid[1])

    def _sample_sums(
        self, source: sources.Source, name: str, terms: int, pairs: Pairs, matrices: Floats, which: Integers,
        *settings: Any,
    ) -> Floats:  # fmt: skip
        slices = slices_of(pairs.samples.pixels)

        def launch(part: slice) -> Pixels:
            sums = self.xp.empty((len(which[part]), slices, terms), float64)
            population = matrices[part], which[part], pairs.table, pairs.frames
            self._launch(source, name, sums.shape[:2], *population, *settings, sums)
            return self.download(sums).cumsum(axis=1)[:, -1]  # in order, so that spare zeros change no bit

        return _in_batches(launch, len(which), 8 * slices * terms)


def _in_batches(launch: Callable[[slice], Pixels], count: int, bytes_each: int) -> Floats:
    batch = max(_SCRATCH_BYTES // bytes_each, 1)
    return np.concatenate([launch(slice(start, start + batch)) for start in range(0, count, batch)])


def _boxes(pixels: PixelBatch) -> tuple[Any, ...]:
    return pixels.table, pixels.weights, int32(pixels.weights.shape[1])


def _tilts(matrices: Floats) -> bool:
    """Whether any matrix needs the division of a projective transform. Dividing by one changes no bit."""
    return not (is_affine(matrices) and (matrices[:, -1, -1] == 1).all())


def _xyz(shape: Shape) -> tuple[np.int32, ...]:
    return tuple(map(int32, as_volume(shape)[::-1]))
