"""A first look at an image, from a sparse sample: which intensities and which part matter."""

from math import prod
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats, Shape
from gpureg.backends.protocol import Window
from gpureg.imaging.grey import Box, Grey, bounding_box

_SAMPLES = 2**13
_MOST_SAMPLES = 2**22
_EVEN = 0.002  # of the window: a background varies by less
_ENOUGH = 400  # samples that differ from the background; with fewer, look more closely
_TAIL = 0.005  # of the pixels at either end, which may be hot or dead
_PAIRED_TAIL = 0.0005  # the same where a neighbour agrees, so that sparse spots keep their contrast
_MARGIN = 0.08  # of the content's size, kept around it so that its outline stays visible


class Exposure(NamedTuple):
    """The part of an image that has content, the intensities worth telling apart, and its unmasked volume."""

    grey: Grey
    window: Window
    volume: float


def survey(grey: Grey, *, crop: bool = True) -> Exposure:
    """Look at about 8,000 pixels. Masked margins go and, if `crop`, an even background too."""
    if grey.mask is not None:
        grey = grey.cropped(bounding_box(grey.mask))
    strides, values, ordered = _sample(grey)
    volume = grey.grid.volume * max(len(ordered), 1) / values.size
    if len(varied := _varied(ordered)) == 0:
        return Exposure(grey, grey.full_range(), volume)
    beside = grey.values(tuple(slice(1, n, s) for n, s in zip(grey.grid.shape, strides, strict=True)))
    middle, tail = ordered[len(ordered) // 2], round(_TAIL * len(varied))
    low = min(varied[tail], middle, _paired_extreme(np.maximum(values, beside)))
    high = max(varied[-1 - tail], middle, -_paired_extreme(-np.minimum(values, beside)))
    corner = values.flat[np.argmax(~np.isnan(values))]
    if crop and (differs := np.abs(values - corner) > _EVEN * (high - low)).any():
        grey = grey.cropped(_with_margin(bounding_box(differs), strides, grey.grid.shape))
    return Exposure(grey, Window(float(low), float(high)), min(volume, grey.grid.volume))


def _sample(grey: Grey) -> tuple[list[int], Floats, Floats]:
    """Strides, the values on them, and those sorted. Denser if nearly all are background."""
    shape = grey.grid.shape
    stride = int(np.ceil((prod(shape) / _SAMPLES) ** (1 / len(shape))))
    while True:
        strides = [min(stride, max(n // 8, 1)) for n in shape]
        values = grey.values(tuple(slice(0, n - 1, s) for n, s in zip(shape, strides, strict=True)))
        ordered = np.sort(values[~np.isnan(values)])
        if stride == 1 or values.size > _MOST_SAMPLES or len(_varied(ordered)) >= _ENOUGH:
            return strides, values, ordered
        stride //= 2


def _varied(ordered: Floats) -> Floats:
    return ordered[ordered != ordered[len(ordered) // 2]] if len(ordered) else ordered


def _paired_extreme(values: Floats) -> float:
    """Nearly the least value; NaN sorts last."""
    rank = round(_PAIRED_TAIL * values.size)
    return float(np.fmin(np.partition(values, rank, axis=None)[rank], np.inf))


def _with_margin(box: Box, strides: list[int], shape: Shape) -> Box:
    sides = []
    for side, stride, n in zip(box, strides, shape, strict=True):
        margin = int(_MARGIN * stride * (side.stop - side.start)) + stride + 4
        sides.append(slice(max(side.start * stride - margin, 0), min(side.stop * stride + margin, n)))
    return tuple(sides)
