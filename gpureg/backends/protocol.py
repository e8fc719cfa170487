"""What a backend must do. NaN marks a missing value in every float32 array.

Each operation takes a whole batch of images or candidates, and what it gives for one of them does
not depend on the others. Arguments that are not batches or device arrays are on the host.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Integers, Pixels, Shape, address_of, to_host
from gpureg.backends.batches import ImageBatch, PixelBatch
from gpureg.backends.statistics import ImageStatistics, summarise_samples
from gpureg.geometry.models import Model
from gpureg.optimizers.local import LocalMethod, LocalOptimum

T = TypeVar("T")
R = TypeVar("R")

NEAREST, LINEAR, PARTIAL_VOLUME = range(3)
CORRELATE, SMOOTH, HIGH_PASS = range(3)

CENTRAL_DIFFERENCE = np.array([-0.5, 0, 0.5])

BIN_NUDGE = 2.0**-22
"""Added to a value before binning, so that float32 rounding cannot drop it below a bin's edge."""
ROUNDING = 2.0**-20
"""Of a value: a high-pass result below this is float32 rounding, and becomes zero."""
COSINE_FLOOR = 1e-30
"""Added to the product of two images' energies, so that a flat image has a cosine of zero."""
LEAST_OVERLAP = 0.2
"""Of the smaller image: the promised quarter, less what coarse pixels lose at the edge."""
PEAK_RADIUS = 3
"""Pixels around a correlation peak in which no other is looked for."""


class Pairs(NamedTuple):
    """Image pairs on the device, ready to be scored.

    Attributes:
        samples: The fixed images' samples, from `Backend.pack_samples`.
        cells: The moving images, from `Backend.pack_cells`.
        channels: The number of features in both.
        table: On the device, (n, 7): the address of each pair's samples and their number; the address
            of its cells and their width, height and depth; and its `partial_volume_units`.
        frames: On the device, (n, 2 (d+1)**2 + d): the matrix from fixed pixels to the world, the
            matrix from the world to moving pixels, and the middle of the fixed image in the world.
    """

    samples: ImageBatch
    cells: ImageBatch
    channels: int
    table: DeviceArray
    frames: DeviceArray


def partial_volume_units(samples: Integers) -> Integers:
    """What one sample adds to a histogram. Weights are fixed-point, since only integers add exactly."""
    return np.asarray(1 << np.minimum(16, 31 - np.frexp(samples)[1]), np.int64)


class Binning(NamedTuple):
    """How a joint histogram is filled and reduced."""

    bins: int
    alpha: float = 1.0
    interpolation: int = LINEAR


class HistogramSums(NamedTuple):
    """Each candidate's joint histogram of counts c, reduced. Every field has shape (candidates,)."""

    samples: Floats
    joint: Floats  #: sum of c log c
    fixed: Floats  #: the same over the fixed image's marginal
    moving: Floats  #: the same over the moving image's marginal
    power: Floats  #: sum of c ((p/q)**(alpha-1) - 1), q the product of the marginals

    @classmethod
    def of(cls, rows: Floats, pairs: Pairs, which: Integers, binning: Binning) -> "HistogramSums":
        """From a kernel's (candidates, 5) rows, in which partial volumes are still fixed-point."""
        if binning.interpolation == PARTIAL_VOLUME:
            units = partial_volume_units(pairs.samples.pixels)[which, None]
            rows = rows / units
            rows[:, 1:4] -= rows[:, :1] * np.log(units)
        return cls(*rows.T)


class Window(NamedTuple):
    """The intensities that become 0 and 1."""

    low: float
    high: float


class AscentRuns(NamedTuple):
    """Local searches, one a row. `kernels/ascent.cu` mirrors the fields.

    Attributes:
        starts: The world matrices that the motions follow.
        centres: The points that the motions turn about.
        radii: As in `Model.matrices`.
        units: The world length of one unit of a parameter.
        full_overlaps: The samples of a full overlap, by which scores are weighted; 0 for no weighting.
        tolerances: As the local method takes them.
        first_pairs: The index in `Pairs` of the first pair that the run is scored on.
        pairs: How many it is scored on. Their scores are averaged by their samples.
    """

    starts: Floats
    centres: Floats
    radii: Floats
    units: Floats
    full_overlaps: Floats
    tolerances: Floats
    first_pairs: Integers
    pairs: Integers


class TilePart(NamedTuple):
    """The part of one tile that reaches into a block of a mosaic.

    Attributes:
        pixels: (height, width, samples), on the device.
        corner: The x and y of its first pixel in the tile.
        tile_size: The whole tile's width and height.
        to_tile: The affine matrix from the block's pixels to the tile's.
        gains: What each sample is divided by.
    """

    pixels: DeviceArray
    corner: Integers
    tile_size: Integers
    to_tile: Floats
    gains: Floats


class Backend(ABC):
    """The operations that the engine asks of a device.

    Attributes:
        name: As `backend=` takes it.
        hardware: What it runs on, in a few words.
        on_gpu: Whether its arrays are on a card.
        xp: NumPy or CuPy, for elementwise work on device arrays.
        fft: A module with `rfftn` and `irfftn` that keep single precision.
        batch_bytes: How large one batch of temporary arrays is best.
        working_bytes: How much memory the pairs that are aligned together may take.
        lanes: How many sets of pairs are best aligned side by side, so that the host code of one
            overlaps the kernels of another.
    """

    name: str
    hardware: str
    on_gpu: bool
    xp: Any
    fft: Any
    batch_bytes: int
    working_bytes: int
    lanes = 1

    @abstractmethod
    def active(self) -> AbstractContextManager[None]:
        """The context in which this backend and its arrays are used."""

    @abstractmethod
    def upload(self, array: Pixels | DeviceArray) -> DeviceArray:
        """A contiguous array on the device. One that is there already is not copied."""

    def download(self, array: DeviceArray) -> Pixels:
        """An array on the host."""
        return to_host(array)

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Do independent pieces of work, side by side if that helps."""
        return [work(item) for item in items]

    def allocate(self, sizes: Integers, channels: int, spare: int = 0) -> ImageBatch:
        """Unwritten images of (n, d) sizes, end to end, and `spare` more values after the last."""
        table = np.ones((len(sizes), 4), np.int64)
        table[:, 1 : 1 + sizes.shape[1]] = sizes
        lengths = 4 * channels * table[:, 1] * table[:, 2] * table[:, 3]
        ends = lengths.cumsum()
        values = self.xp.empty(int(ends[-1]) // 4 + spare, np.float32)
        table[:, 0] = ends - lengths + address_of(values)
        return ImageBatch(table, channels, sizes.shape[1], (values,))

    def statistics(self, pixels: PixelBatch, count: int) -> ImageStatistics:
        """Each image's intensity window and content, from `count` samples along each axis."""
        return summarise_samples(self.xp, self.grey_samples(pixels, count))

    @abstractmethod
    def grey_samples(self, pixels: PixelBatch, count: int) -> DeviceArray:
        """(n, 2, *(count,) * d) float64 grey values, NaN where they are masked or not finite.

        Along an axis of length m, sample i is pixel i (m - 1) // count. The second set of samples lies
        one pixel further along every axis.
        """

    @abstractmethod
    def shrink(self, pixels: PixelBatch, windows: Floats | None, factors: Integers) -> ImageBatch:
        """Grey images, in which each whole block of (n, d) `factors` pixels is one.

        That is the mean of those that are finite and inside the mask, after any (n, 2) `windows` are
        stretched and clipped to [0, 1].
        """

    @abstractmethod
    def filter(self, images: ImageBatch, taps: Sequence[Floats], which: Integers, mode: int) -> ImageBatch:
        """Correlate axis k of image i with the odd number of taps `taps[which[i, k]]`, repeating the edge.

        The axes are taken in array order. With `CORRELATE` a missing value spreads. With `SMOOTH`, whose
        taps add up to one, it stays missing and the other taps share its weight. `HIGH_PASS` gives the
        values less their `SMOOTH`.
        """

    @abstractmethod
    def orientation(self, images: ImageBatch, axes: Floats, noise: float) -> ImageBatch:
        """The structure tensor g g' / (|g|^2 + e^2) of grey images, along `traceless_basis`.

        g is an image's (d, d) `axes` times its central differences, and is missing beside a missing
        pixel. e is `noise` times the image's mean |g|.
        """

    @abstractmethod
    def normalize(self, images: ImageBatch, local: ImageBatch | None, share: float) -> ImageBatch:
        """Each value over the root of `local` there plus `share` of its image's mean square."""

    @abstractmethod
    def resample(
        self, images: ImageBatch, matrices: Floats, sizes: Integers, extents: Integers, mixing: Floats,
        fill: float,
    ) -> ImageBatch:  # fmt: skip
        """Images of (n, d) `sizes`, whose pixels the affine `matrices` take into `images`.

        Interpolation is linear, or nearest beside a missing value. A result's channels are its row of
        (n, results, d + channels) `mixing` times the position and the channels there. All are `fill`
        past `extents`, more than half a pixel outside the image, and at a missing pixel.
        """

    @abstractmethod
    def cross_spectra(self, templates: DeviceArray, targets: DeviceArray, which: Integers) -> DeviceArray:
        """For each (template, target) of `which`: the first's conjugate times the second.

        Both are complex64 (n, channels, *shape), and the products are summed over the channels.
        """

    @abstractmethod
    def peaks(self, surfaces: DeviceArray, weights: DeviceArray, which: Integers, count: int) -> DeviceArray:
        """The highest separate peaks of each periodic surface i times `weights[which[i]]`, cut off at 0.

        Gives (n, count, 1 + d): the height, and x, y[, z] by a parabola along each axis. Of equal
        heights the first is taken.
        """

    @abstractmethod
    def warp(
        self, pixels: DeviceArray, matrices: Floats, shape: Shape, order: int, fill: Pixels, nodata: float
    ) -> DeviceArray:
        """Resample (*any, channels) pixels to (matrices, *shape, channels), keeping the dtype.

        `order` is 0, 1 or 3 (Catmull-Rom). More than half a pixel outside lies `fill`, one value a
        channel. Beside a NaN or `nodata` the nearest pixel is taken. Integers round and clip.
        """

    @abstractmethod
    def fuse(
        self, parts: Sequence[TilePart], flat_field: DeviceArray | None, shape: Shape, *, feather: bool
    ) -> DeviceArray:
        """A (height, width, samples) block of a mosaic in the parts' dtype; zero where there is no tile.

        Tiles are divided by their gains and the float32 `flat_field`, and interpolated linearly. A
        pixel's depth in a tile is the product of its distances to the nearest edges, or 0 if it is NaN.
        With `feather` the tiles are averaged by depth; otherwise the deepest is taken.
        """

    @abstractmethod
    def pack_samples(self, samples: ImageBatch, ndim: int) -> ImageBatch:
        """Samples, whose channels are x, y[, z] and then features, in the layout that is read fastest."""

    @abstractmethod
    def pack_cells(self, images: ImageBatch) -> ImageBatch:
        """Images in the layout that is interpolated fastest."""

    def pair(self, samples: ImageBatch, cells: ImageBatch, channels: int, frames: Floats) -> Pairs:
        """Packed samples and cells, one of each a pair, with the `frames` that `Pairs` describes."""
        table = np.empty((len(frames), 7), np.int64)
        table[:, 0], table[:, 1], table[:, 2:6] = samples.table[:, 0], samples.pixels, cells.table
        table[:, 6] = partial_volume_units(table[:, 1])
        return Pairs(samples, cells, channels, self.upload(table), self.upload(frames))

    @abstractmethod
    def histogram_sums(
        self, pairs: Pairs, matrices: Floats, which: Integers, binning: Binning
    ) -> HistogramSums:
        """Warp pair `which[i]` by the world matrix `matrices[i]`, bin its first channel, and reduce.

        Bins are equal over [0, 1]. A sample is left out if it falls outside the moving image, or if
        any pixel that has weight in it is missing.
        """

    @abstractmethod
    def moments(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        """Warp linearly, and sum the outer product of (1, fixed channels, moving channels)."""

    @abstractmethod
    def cosine_sums(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        """Warp linearly, and give (candidates, 4) sums of 1, f . m, f . f and m . m.

        Several channels are a tensor along `traceless_basis`, and the fixed one turns with the
        candidate as `tensor_steering` says.
        """

    @abstractmethod
    def gradient_sums(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        """Sum the squared cosine between two gradients times the shorter one's length.

        The gradients are the channels after the first, and the moving one is taken back into the
        fixed image's frame.
        """

    def ascend(
        self, pairs: Pairs, runs: AscentRuns, model: Model, method: LocalMethod
    ) -> LocalOptimum | None:
        """Maximize the cosine similarity with no visit to the host; None if this device gains nothing so."""
        return None
