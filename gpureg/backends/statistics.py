"""Robust statistics of many images from a sparse sample of each, in array operations on any device."""

from typing import Any, NamedTuple

import numpy as np

from gpureg.arrays import DeviceArray, Floats, to_host

_TAIL = 0.005  # of the samples at either end, which may be hot or dead pixels
_PAIRED_TAIL = 0.0005  # the same where a neighbour agrees, so that sparse spots keep their contrast
_EVEN = 0.002  # of the window: a background varies by less


class ImageStatistics(NamedTuple):
    """What the samples show of each image. Where none is `varied`, only `present` means anything.

    Attributes:
        windows: (n, 2): the least and the greatest intensity, outliers aside.
        present: The share of the samples that have a value.
        varied: The number of samples that differ from their median.
        content: (n, d, count): which of the sampled lines along x, y[, z] hold more than background.
            The background is the first sample's value.
    """

    windows: Floats
    present: Floats
    varied: Floats
    content: Floats


def summarise_samples(xp: Any, samples: DeviceArray) -> ImageStatistics:
    """The statistics of `Backend.grey_samples`, in one download."""
    images, _, *lattice = samples.shape
    values, beside = (samples[:, k].reshape(images, -1) for k in range(2))
    rows, rank = xp.arange(images), round(_PAIRED_TAIL * values.shape[1])
    ordered, valid = xp.sort(values, axis=1), values == values  # NaN sorts last, and equals nothing
    present = valid.sum(axis=1)
    median = ordered[rows, present // 2][:, None]
    varied = present - (values == median).sum(axis=1)
    tail = (varied * _TAIL + 0.5).astype(np.int64)
    low = xp.fmin(ordered[rows, tail], xp.sort(xp.maximum(values, beside), axis=1)[:, rank])
    high = xp.fmax(ordered[rows, present - 1 - tail], -xp.sort(-xp.minimum(values, beside), axis=1)[:, rank])
    background = values[rows, valid.argmax(axis=1)][:, None]
    differs = (xp.abs(values - background) > (_EVEN * (high - low))[:, None]).reshape(images, *lattice)
    axes = range(len(lattice), 0, -1)
    lines = [differs.any(axis=tuple(k for k in axes if k != axis)) for axis in axes]
    table = to_host(
        xp.concatenate([column[:, None] for column in (low, high, present, varied)] + lines, axis=1)
    )
    content = table[:, 4:].reshape(images, len(lattice), -1)
    return ImageStatistics(table[:, :2], table[:, 2] / values.shape[1], table[:, 3], content)
