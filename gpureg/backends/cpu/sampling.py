"""CPU kernels that read batches of images at lattices of points. Tables are those of `batches.py`."""

import numpy as np
from numba import carray

from gpureg.arrays import Floats, Integers, Pixels, Shape
from gpureg.backends.cpu.compiler import inlined, kernel, pointer

f32, i32, u32 = np.float32, np.int32, np.uint32


@kernel
def grey_samples(
    first: int, last: int, like: Pixels, sources: Integers, weights: Floats, rows: Integers, samples: Floats
) -> None:
    """Fill these `rows` of (n, 2, z, y, x) `samples`, from the sources that have the dtype of `like`."""
    depth, count = samples.shape[2:4]
    columns = np.empty(count, np.int64)
    for row in rows[first:last]:
        source, channels = sources[row], sources[row, 7]
        span = source[4] * source[6]
        pixels = carray(pointer(source[0]), span * channels, like.dtype)
        mask = carray(pointer(source[1]), span, np.bool_)
        for i in range(count):
            columns[i] = i * (source[2] - 1) // count
        for step in range(2):
            for k in range(depth):
                for j in range(count):
                    z, y = (
                        k * (source[4] - 1) // count + step * (depth > 1),
                        j * (source[3] - 1) // count + step,
                    )
                    start, line = z * source[6] + y * source[5] + step, samples[row, step, k, j]
                    for i in range(count):
                        at, grey = start + columns[i], 0.0
                        for channel in range(channels):
                            grey += weights[row, channel] * pixels[np.uint64(at * channels + channel)]
                        counts = abs(grey) < np.inf and (source[1] == 0 or mask[np.uint64(at)])
                        line[i] = grey if counts else np.nan


@inlined
def _locate(
    matrix: Floats, y: int, z: int, n: int, size: Integers, axes: Shape, table: Pixels, fractions: Pixels,
    cells: Pixels,
) -> None:  # fmt: skip
    """Along one line: the positions, NaN outside; each one's first corner; and its place in that cell."""
    stride = 1
    cells[:n] = 0
    for axis in range(len(axes)):
        start = matrix[axis, 1] * y + (len(axes) - 2) * matrix[axis, 2] * z + matrix[axis, len(axes)]
        step, edge, latest = matrix[axis, 0], f32(size[axis] - 1), i32(max(size[axis] - 2, 0))
        positions, fraction = table[axis], fractions[axis]
        for x in range(n):
            at = f32(start + step * i32(x))
            inside = (at >= f32(-0.5)) & (at < edge + f32(0.5))
            clamped = min(max(at, f32(0)), edge) if inside else f32(0)
            cell = min(i32(clamped), latest)
            positions[x], fraction[x] = at if inside else f32(np.nan), clamped - f32(cell)
            cells[x] += u32(cell * i32(stride))
        stride *= size[axis]


@inlined
def _interpolate(
    plane: Pixels, n: int, size: Integers, axes: Shape, fractions: Pixels, cells: Pixels, values: Pixels
) -> None:
    """Linearly, or by the nearest pixel beside a missing one."""
    right, below = u32(size[0] > 1), u32(size[0] * (size[1] > 1))
    behind = u32(size[0] * size[1] * (size[2] > 1))
    for x in range(n):
        at, fx, fy, fz, value = cells[x], fractions[0, x], fractions[1, x], f32(0), f32(0)
        for layer in range(len(axes) - 1):
            corner = u32(at + behind) if layer else at
            upper = plane[corner] + fx * (plane[corner + right] - plane[corner])
            lower = plane[corner + below] + fx * (plane[corner + below + right] - plane[corner + below])
            fz = fractions[2, x] if layer else f32(1)
            value += fz * (upper + fy * (lower - upper) - value)
        if np.isnan(value):
            value = plane[at + right * u32(fx >= 0.5) + below * u32(fy >= 0.5) + behind * u32(fz >= 0.5)]
        values[x] = value


@kernel
def resample(
    first: int, last: int, sources: Integers, axes: Shape, matrices: Floats, extents: Integers,
    mixing: Pixels, fill: float, targets: Integers,
) -> None:  # fmt: skip
    """Fill some of the targets, a line at a time."""
    ndim, (_, results, inputs) = len(axes), mixing.shape
    for image in range(first, last):
        size, n = sources[image, 1:], extents[image, 0]
        planes = carray(pointer(sources[image, 0]), (inputs - ndim, size[0] * size[1] * size[2]), f32)
        shape = results, targets[image, 3], targets[image, 2], targets[image, 1]
        target = carray(pointer(targets[image, 0]), shape, f32)
        table, fractions, cells = np.empty((inputs, n), f32), np.empty((3, n), f32), np.empty(n, u32)
        carray(pointer(targets[image, 0]), target.size, f32)[:] = fill
        for z in range(extents[image, 2] if ndim == 3 else 1):
            for y in range(extents[image, 1]):
                _locate(matrices[image], y, z, n, size, axes, table, fractions, cells)
                for channel in range(len(planes)):
                    _interpolate(planes[channel], n, size, axes, fractions, cells, table[ndim + channel])
                for result in range(results):
                    line = target[result, z, y]
                    for k in range(inputs):
                        weight, values = mixing[image, result, k], table[k]
                        for x in range(n):
                            line[x] = line[x] + weight * values[x] if k else weight * values[x]
                    for x in range(n):
                        line[x] = f32(fill) if np.isnan(line[x]) else line[x]
