"""What a backend must do. NaN marks a missing value in every float32 array."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import log
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Integers, Pixels, Shape

T = TypeVar("T")
R = TypeVar("R")

NEAREST, LINEAR, PARTIAL_VOLUME = range(3)

CENTRAL_DIFFERENCE = np.array([-0.5, 0, 0.5])

BIN_NUDGE = 2.0**-22
"""Added to a value before binning, so that float32 rounding cannot drop it below a bin's edge."""


@dataclass(frozen=True)
class Pairs:
    """Image pairs on the device, ready to be scored. Pad with NaN where their sizes differ.

    Attributes:
        points: (pairs, d, samples) positions x, y[, z] in fixed pixels.
        fixed: (pairs, channels, samples) values at those positions.
        moving: The moving images, in the layout that the backend reads fastest.
        shape: The spatial shape of the moving images.
    """

    points: DeviceArray
    fixed: DeviceArray
    moving: DeviceArray
    shape: Shape


class Binning(NamedTuple):
    """How a joint histogram is filled and reduced."""

    bins: int
    alpha: float = 1.0
    interpolation: int = LINEAR

    def unit(self, samples: int) -> int:
        """What one sample adds. Partial volumes are fixed-point, since only integers add exactly."""
        return 1 << min(16, 31 - samples.bit_length()) if self.interpolation == PARTIAL_VOLUME else 1


class HistogramSums(NamedTuple):
    """Each candidate's joint histogram of counts c, reduced. Every field has shape (candidates,)."""

    samples: Floats
    joint: Floats  #: sum of c log c
    fixed: Floats  #: the same over the fixed image's marginal
    moving: Floats  #: the same over the moving image's marginal
    power: Floats  #: sum of c ((p/q)**(alpha-1) - 1), q the product of the marginals

    @classmethod
    def of(cls, rows: Floats, unit: int) -> "HistogramSums":
        """From a kernel's (candidates, 5) rows, in which a sample counts `unit`."""
        if unit > 1:
            rows = rows / unit
            rows[:, 1:4] -= rows[:, :1] * log(unit)
        return cls(*rows.T)


class Window(NamedTuple):
    """The intensities that become 0 and 1."""

    low: float
    high: float


@runtime_checkable
class Backend(Protocol):
    """The operations that the engine asks of a device. Matrices are host float64, in pixels."""

    name: str
    hardware: str
    """What it runs on, in a few words."""
    on_gpu: bool
    xp: Any
    """NumPy or CuPy, for elementwise work on device arrays."""
    fft: Any
    """A module with `rfftn` and `irfftn` that keep single precision."""
    batch_bytes: int
    """How large a batch of temporary arrays is best."""

    def active(self) -> AbstractContextManager[None]:
        """The context in which this backend and its arrays are used."""

    def upload(self, array: Pixels) -> DeviceArray:
        """A contiguous array on the device."""

    def download(self, array: DeviceArray) -> Pixels:
        """An array on the host."""

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Do independent pieces of work, side by side if that helps."""

    def shrink(
        self, pixels: DeviceArray, mask: DeviceArray | None, weights: Floats, window: Window, factors: Shape
    ) -> DeviceArray:
        """Turn (*shape, channels) pixels of any dtype into a smaller grey float32 image.

        Channels are mixed by `weights`, and `window` is stretched and clipped to [0, 1]. Each whole
        block of `factors` pixels becomes the mean of those that are finite and inside the mask.
        """

    def filter(self, values: DeviceArray, taps: Floats, axis: int) -> DeviceArray:
        """Correlate float32 values with an odd number of taps along one axis, repeating the edge."""

    def gradient_forms(self, values: DeviceArray, forms: Floats) -> DeviceArray:
        """g' F g for each symmetric (d, d) form F, as (images, forms, *shape) from (images, *shape).

        g is the central difference along x, y[, z], repeating the edge. It is missing if the pixel
        or one of its neighbours is.
        """

    def warp(
        self, pixels: DeviceArray, matrices: Floats, shape: Shape, order: int, fill: Pixels, nodata: float
    ) -> DeviceArray:
        """Resample (*any, channels) pixels to (matrices, *shape, channels), keeping the dtype.

        `order` is 0, 1 or 3 (Catmull-Rom). More than half a pixel outside lies `fill`, one value a
        channel. Beside a NaN or `nodata` the nearest pixel is taken. Integers round and clip.
        """

    def pair(self, points: DeviceArray, fixed: DeviceArray, moving: DeviceArray) -> Pairs:
        """Prepare samples and (pairs, channels, *shape) moving images for scoring."""

    def histogram_sums(
        self, pairs: Pairs, matrices: Floats, which: Integers, binning: Binning
    ) -> HistogramSums:
        """Warp pair `which[i]` by `matrices[i]`, bin its first channel over [0, 1], and reduce.

        A sample is left out if it falls outside the moving image, or if any pixel that has weight in
        it is missing.
        """

    def moments(self, pairs: Pairs, matrices: Floats, which: Integers) -> Floats:
        """Warp linearly, and sum the outer product of (1, fixed channels, moving channels)."""

    def gradient_sums(self, pairs: Pairs, matrices: Floats, which: Integers, pullbacks: Floats) -> Floats:
        """Sum the squared cosine between two gradients times the shorter one's length.

        The gradients are the channels after the first, and the moving one is multiplied by the
        candidate's (d, d) pullback.
        """
