"""The CPU kernel that resamples whole images.

A line goes in chunks through short loops, so that all but the gathers vectorise. `shape` and
`taps` are tuples, which makes the dimension and the order constants when the kernel is compiled.
"""

import numpy as np

from gpureg.arrays import Floats, Pixels, Shape
from gpureg.backends.cpu.compiler import inlined, kernel

CHUNK = 512  # pixels
OUTSIDE = -(2.0**60)  # an offset that stays negative whatever the other axes add
u64 = np.uint64


@inlined
def _positions(
    matrix: Floats, x: int, y: int, z: int, n: int, shape: Shape, channels: int, at: Floats, nearest: Floats
) -> int:
    """Where each pixel lands, the offset of the nearest source pixel, and how many land inside."""
    ndim, stride = len(shape), float(channels)
    tilt = matrix[ndim, 0]
    weight = tilt * x + matrix[ndim, 1] * y + (ndim - 2) * matrix[ndim, 2] * z + matrix[ndim, ndim]
    affine = tilt == 0 and weight == 1
    for axis in range(ndim):
        size, step, along = float(shape[ndim - 1 - axis]), matrix[axis, 0], at[axis]
        start = step * x + matrix[axis, 1] * y + (ndim - 2) * matrix[axis, 2] * z + matrix[axis, ndim]
        for i in range(n):
            along[i] = start + step * np.int32(i)
        if not affine:
            for i in range(n):
                along[i] /= weight + tilt * np.int32(i)
        for i in range(n):
            inside = (along[i] >= -0.5) & (along[i] < size - 0.5)
            along[i] = along[i] if inside else 0.0
            offset = min(np.floor(along[i] + 0.5), size - 1) * stride if inside else OUTSIDE
            nearest[i] = nearest[i] + offset if axis else offset
        stride *= size
    count = 0
    for i in range(n):
        count += nearest[i] >= 0
    return count


@inlined
def _catmull_rom(distance: float) -> float:
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return near if distance <= 1 else far if distance < 2 else 0.0


@inlined
def _lay_taps(
    n: int, shape: Shape, channels: int, taps: Shape, at: Floats, corners: Pixels, weights: Pixels
) -> None:
    """Each pixel's box of sources, by its first corner, and the box's weights along each axis.

    At the border the box stays inside and the edge takes the weight of what lies beyond, so the
    sources are always the same steps from the corner.
    """
    stride, count = float(channels), len(taps)
    corners[:n] = 0
    for axis in range(len(shape)):
        last, along = float(shape[len(shape) - 1 - axis] - 1), at[axis]
        latest = max(last + 1 - count, 0.0)
        for slot in range(count):
            weight, step = weights[axis, slot], stride * (slot == 0)
            for i in range(n):
                place = along[i]
                corner = min(max(np.floor(place) + (1 - count // 2), 0.0), latest)
                cell = corner + slot
                corners[i] += np.int64(corner * step)
                if count == 2:
                    weight[i] = 1 - abs(min(max(place, 0.0), last) - cell)
                else:
                    below = _catmull_rom(place + 1) + _catmull_rom(place + 2) if cell == 0 else 0.0
                    above = (
                        _catmull_rom(last + 1 - place) + _catmull_rom(last + 2 - place)
                        if cell == last
                        else 0.0
                    )
                    weight[i] = _catmull_rom(abs(place - cell)) + below + above if cell <= last else 0.0
        stride *= last + 1


@inlined
def _interpolate(
    pixels: Pixels,
    n: int,
    shape: Shape,
    channels: int,
    taps: Shape,
    corners: Pixels,
    weights: Pixels,
    nodata: float,
    gathered: Pixels,
    values: Pixels,
) -> None:
    """One channel of a chunk; NaN where a source is missing."""
    real, width, height = values.dtype.type, shape[-1], shape[-2]
    values[:n] = 0
    for kz in range(min(len(taps), shape[0]) if len(shape) == 3 else 1):
        for ky in range(min(len(taps), height)):
            for kx in range(len(taps)):
                step = ((kz * height + ky) * width + min(kx, width - 1)) * channels
                for i in range(n):
                    gathered[kx, i] = pixels[u64(corners[i] + step)]
            for i in range(n):
                total = real(0)
                for kx in range(len(taps)):
                    value = real(gathered[kx, i])
                    total += weights[0, kx, i] * (real(np.nan) if value == real(nodata) else value)
                values[i] += total * weights[1, ky, i] * (weights[2, kz, i] if len(shape) == 3 else real(1))


@kernel
def warp(
    first: int, last: int, pixels: Pixels, shape: Shape, matrices: Floats, taps: Shape,
    fill: Pixels, nodata: float, low: float, high: float, like: Pixels,
    warped: Pixels,
) -> None:  # fmt: skip
    """Fill lines of (matrices, z, y, x * channel) `warped` from flat pixels.

    Values are mixed in the dtype of `like`.
    """
    channels = len(fill)
    _, depth, height, length = warped.shape
    at, nearest, values = np.empty((3, CHUNK)), np.empty(CHUNK), np.empty(CHUNK, like.dtype)
    corners, weights = np.empty(CHUNK, np.int64), np.empty((3, 4, CHUNK), like.dtype)
    gathered, results = np.empty((4, CHUNK), pixels.dtype), np.empty(CHUNK, pixels.dtype)
    # Down a strip of the output before across, so that a turned source stays in the cache.
    for x in range(0, length // channels, CHUNK):
        n = min(CHUNK, length // channels - x)
        for line in range(first, last):
            plane, y = divmod(line, height)
            index, z = divmod(plane, depth)
            inside = _positions(matrices[index], x, y, z, n, shape, channels, at, nearest)
            smooth = len(taps) > 1 and inside > 0
            if smooth:
                _lay_taps(n, shape, channels, taps, at, corners, weights)
            for channel in range(channels):
                source, outside, unfinished = pixels[channel:], fill[channel], inside
                results[:n] = outside
                if smooth:
                    _interpolate(source, n, shape, channels, taps, corners, weights, nodata, gathered, values)
                    for i in range(n):
                        value = values[i]
                        usable = (nearest[i] >= 0) & (abs(value) < np.inf)
                        value = min(max(np.rint(value), low), high) if high < np.inf else value
                        results[i] = pixels.dtype.type(value) if usable else outside
                        unfinished -= usable
                if unfinished:
                    for i in range(n):
                        if nearest[i] >= 0 and not (smooth and abs(values[i]) < np.inf):
                            results[i] = source[u64(nearest[i])]
                target = warped[index, z, y, x * channels + channel :]
                for i in range(n):
                    target[u64(i * channels)] = results[i]
