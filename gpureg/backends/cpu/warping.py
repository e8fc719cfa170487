"""The CPU kernel that resamples whole images.

`shape` and `taps` are tuples, so that the dimension and the interpolation order are constants when
the kernel is compiled, and the loops over them unroll.
"""

import numpy as np

from gpureg.arrays import Floats, Pixels, Shape
from gpureg.backends.cpu.compiler import inlined, kernel

CHUNK = 256  # pixels of a line whose taps are laid out at once
u64 = np.uint64


@inlined
def _weight(distance: float, taps: Shape) -> float:
    if len(taps) == 2:
        return 1 - distance
    near = (1.5 * distance - 2.5) * distance * distance + 1
    return near if distance <= 1 else ((2.5 - 0.5 * distance) * distance - 4) * distance + 2


@inlined
def _lay_taps(
    matrix: Floats, x: int, y: int, z: int, n: int, shape: Shape, channels: int, taps: Shape,
    nearest: Pixels, offsets: Pixels, weights: Floats,
) -> None:  # fmt: skip
    """Each pixel's nearest source, negative outside, and each axis's tap offsets and weights."""
    ndim, stride = len(shape), channels
    origin = (
        matrix[ndim, 0] * x
        + matrix[ndim, 1] * y
        + matrix[ndim, ndim]
        + (ndim - 2) * matrix[ndim, 2] * z
    )
    tilt = matrix[ndim, 0]
    affine = tilt == 0 and origin == 1
    for axis in range(ndim):
        size, step = shape[ndim - 1 - axis], matrix[axis, 0]
        start = (
            step * x + matrix[axis, 1] * y + matrix[axis, ndim] + (ndim - 2) * matrix[axis, 2] * z
        )
        for i in range(n):
            at = start + step * i
            if not affine:
                at /= origin + tilt * i
            inside = (at >= -0.5) & (at < size - 0.5)
            at = at if inside else 0.0
            closest = min(np.int64(at + 0.5), size - 1) * stride if inside else -(2**60)
            nearest[i] = nearest[i] + closest if axis else closest
            if len(taps) > 1:
                for k in range(len(taps)):
                    cell = np.floor(at) + (k + 1 - len(taps) // 2)
                    slot = (axis * len(taps) + k) * CHUNK + i
                    offsets[slot] = min(max(np.int64(cell), 0), size - 1) * stride
                    weights[slot] = _weight(abs(at - cell), taps)
        stride *= size


@inlined
def _interpolate(
    pixels: Pixels,
    channel: int,
    i: int,
    shape: Shape,
    taps: Shape,
    offsets: Pixels,
    weights: Floats,
    nodata: float,
) -> float:
    """One channel of pixel `i`; NaN if a tap is missing."""
    count, total, missing = len(taps), 0.0, False
    for kz in range(count if len(shape) == 3 else 1):
        z = (2 * count + kz) * CHUNK + i
        plane, plane_weight = (offsets[z], weights[z]) if len(shape) == 3 else (0, 1.0)
        for ky in range(count):
            y, line = (count + ky) * CHUNK + i, 0.0
            for kx in range(count):
                value = np.float64(
                    pixels[u64(plane + offsets[y] + offsets[kx * CHUNK + i] + channel)]
                )
                missing |= value == nodata
                line += weights[kx * CHUNK + i] * value
            total += plane_weight * weights[y] * line
    return np.nan if missing else total


@kernel
def warp(
    first: int, last: int, pixels: Pixels, shape: Shape, matrices: Floats, taps: Shape, fill: Pixels,
    nodata: float, low: float, high: float, warped: Pixels,
) -> None:  # fmt: skip
    """Fill lines of (matrices, z, y, x * channel) `warped` from flat pixels."""
    channels = len(fill)
    _, depth, height, length = warped.shape
    nearest = np.empty(CHUNK, np.int64)
    offsets, weights = np.empty(3 * len(taps) * CHUNK, np.int64), np.empty(3 * len(taps) * CHUNK)
    # Down a strip of the output before across, so that a turned source stays in the cache.
    for x in range(0, length // channels, CHUNK):
        n = min(CHUNK, length // channels - x)
        for line in range(first, last):
            plane, y = divmod(line, height)
            index, z = divmod(plane, depth)
            _lay_taps(matrices[index], x, y, z, n, shape, channels, taps, nearest, offsets, weights)
            target = warped[index, z, y, x * channels :]
            for channel in range(channels):
                for i in range(n):
                    slot = u64(i * channels + channel)
                    if nearest[i] < 0:
                        target[slot] = fill[channel]
                        continue
                    value = np.nan
                    if len(taps) > 1:
                        value = _interpolate(
                            pixels, channel, i, shape, taps, offsets, weights, nodata
                        )
                    if abs(value) < np.inf:
                        target[slot] = (
                            min(max(np.rint(value), low), high) if high < np.inf else value
                        )
                    else:
                        target[slot] = pixels[u64(nearest[i] + channel)]
