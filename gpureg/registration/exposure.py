"""A first look at an image, from a sparse sample: which intensities and which part matter."""

from math import prod
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats
from gpureg.backends.protocol import Window
from gpureg.imaging.grey import Box, Grey, bounding_box

_SAMPLES = 2**14
_ENOUGH = 400  # samples that differ from the background; with fewer, look more closely
_TAIL = 0.005  # of the pixels at either end, which may be hot or dead
_PAIRED_TAIL = 0.0005  # the same where a neighbour agrees, so that sparse spots keep their contrast
_MARGIN = 0.08  # of the content's size, kept around it so that its outline stays visible


class Exposure(NamedTuple):
    """The intensities worth telling apart, the box that holds the content, and the share unmasked."""

    window: Window
    content: Box
    coverage: float


def survey(grey: Grey) -> Exposure:
    """Look at about 16,000 pixels, or at more if nearly all are background."""
    shape = grey.grid.shape
    stride = max(int((prod(shape) / _SAMPLES) ** (1 / len(shape))), 1)
    while True:
        strides = [min(stride, max(n // 8, 1)) for n in shape]
        values = grey.values(tuple(slice(0, n - 1, s) for n, s in zip(shape, strides, strict=True)))
        ordered = np.sort(values[~np.isnan(values)])
        background = ordered[len(ordered) // 2] if len(ordered) else np.nan
        varied = ordered[ordered != background]
        if len(varied) >= _ENOUGH or stride == 1 or values.size > 2**22:
            break
        stride //= 2
    if len(varied) == 0:
        return Exposure(
            grey.full_range(), tuple(slice(0, n) for n in shape), max(len(ordered), 1) / values.size
        )
    beside = grey.values(tuple(slice(1, n, s) for n, s in zip(shape, strides, strict=True)))
    low = min(
        _quantile(varied, _TAIL),
        background,
        _quantile(_ordered(np.maximum(values, beside)), _PAIRED_TAIL),
    )
    high = max(
        _quantile(varied, 1 - _TAIL),
        background,
        _quantile(_ordered(np.minimum(values, beside)), 1 - _PAIRED_TAIL),
    )
    content = _content(np.abs(values - _surround(values)) > 0.002 * (high - low), strides, shape)
    return Exposure(Window(low, high), content, len(ordered) / values.size)


def _ordered(values: Floats) -> Floats:
    return np.sort(values[~np.isnan(values)])


def _quantile(ordered: Floats, share: float) -> float:
    return float(ordered[round(share * (len(ordered) - 1))]) if len(ordered) else np.nan


def _surround(values: Floats) -> float:
    """The value in the first corner that counts: the background, if there is an even one."""
    return float(values.flat[np.argmax(~np.isnan(values))])


def _content(differs: np.ndarray, strides: list[int], shape: tuple[int, ...]) -> Box:
    if not differs.any():
        return tuple(slice(0, n) for n in shape)
    box = []
    for side, stride, n in zip(bounding_box(differs), strides, shape, strict=True):
        margin = int(_MARGIN * stride * (side.stop - side.start)) + stride + 4
        box.append(slice(max(side.start * stride - margin, 0), min(side.stop * stride + margin, n)))
    return tuple(box)
