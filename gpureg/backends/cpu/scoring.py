"""CPU kernels that warp samples and reduce them to sums.

Samples go in chunks through short, separate loops, so that all but the gather and the count
vectorise. `shape` is a tuple, which makes the dimension a constant when a kernel is compiled.
"""

import numpy as np

from gpureg.arrays import Floats, Integers, Pixels, Shape
from gpureg.backends.cpu.compiler import copy_four, inlined, kernel
from gpureg.backends.protocol import BIN_NUDGE

CHUNK = 512  # samples; a chunk's buffers stay in the first-level cache
COPIES = 4  # of a histogram, so that neighbouring samples of one bin do not wait for each other
f32, i32, u32 = np.float32, np.int32, np.uint32


@kernel
def interleave(first: int, last: int, planes: Pixels, packed: Pixels) -> None:
    """Put beside each pixel the one below it, so that a cell's four corners are adjacent."""
    height, width = planes.shape[1:]
    for line in range(first, last):
        plane, y = divmod(line, height)
        upper, lower = planes[plane, y], planes[plane, min(y + 1, height - 1)]
        target = packed[2 * line * width :]
        for x in range(width):
            target[2 * x] = upper[x]
            target[2 * x + 1] = lower[x]


@inlined
def _locate(
    matrix: Pixels, points: Pixels, start: int, n: int, shape: Shape, cells: Pixels, fractions: Pixels
) -> None:
    """Find each sample's cell and its place in it. Outside the image the fraction is NaN."""
    ndim = len(shape)
    x, y, z = points[0, start:], points[1, start:], points[ndim - 1, start:]
    tilt_x, tilt_y, tilt_z, weight = (
        matrix[ndim, 0],
        matrix[ndim, 1],
        matrix[ndim, ndim - 1],
        matrix[ndim, ndim],
    )
    affine = tilt_x == 0 and tilt_y == 0 and tilt_z == 0 and weight == 1
    for order in range(ndim):
        axis = ndim - 1 - order
        size, edge, fraction = i32(shape[order]), f32(shape[order] - 1), fractions[axis]
        a, b, c, offset = (matrix[axis, 0], matrix[axis, 1], matrix[axis, ndim - 1], matrix[axis, ndim])
        for i in range(n):
            at = a * x[i] + b * y[i] + offset
            if ndim == 3:
                at += c * z[i]
            if not affine:
                at /= tilt_x * x[i] + tilt_y * y[i] + weight + (tilt_z * z[i] if ndim == 3 else f32(0))
            inside = (at >= f32(0)) & (at <= edge)
            cell = i32(at if inside else f32(0))
            fraction[i] = at - f32(cell) if inside else f32(np.nan)
            cells[i] = i32(cells[i] * size) + cell if order else cell


@inlined
def _lerp(near: np.float32, far: np.float32, fraction: np.float32) -> np.float32:
    """A neighbour with no weight has no say, even if it is missing."""
    return near if fraction == f32(0) else near + fraction * (far - near)


@inlined
def _interpolate(
    moving: Pixels,
    image: int,
    shape: Shape,
    n: int,
    cells: Pixels,
    fractions: Pixels,
    corners: Pixels,
    values: Pixels,
) -> None:
    """Interpolate one interleaved image: a plane, and in 3D the plane behind it."""
    plane = shape[-1] * shape[-2]
    origin = image * plane * (shape[0] if len(shape) == 3 else 1)
    fx, fy, fz = fractions[0], fractions[1], fractions[2]
    for behind in range(len(shape) - 1):
        for i in range(n):
            copy_four(moving, 2 * (origin + behind * plane + cells[i]), corners, 4 * i)
        for i in range(n):
            upper = _lerp(corners[4 * i], corners[4 * i + 2], fx[i])
            lower = _lerp(corners[4 * i + 1], corners[4 * i + 3], fx[i])
            value = _lerp(upper, lower, fy[i]) + f32(0) * fx[i]
            values[i] = _lerp(values[i], value, fz[i]) if behind else value


@inlined
def _c_log_c(counts: Pixels, table: Floats) -> float:
    total = 0.0
    for count in counts:
        total += table[count] if count < len(table) else count * np.log(count)
    return total


@inlined
def _reduce(joint: Pixels, across: Pixels, down: Pixels, alpha: float, table: Floats, sums: Floats) -> None:
    bins, samples = len(across), 0
    down[:] = 0
    for a in range(bins):
        row, total = joint[a * bins :], 0
        for b in range(bins):
            down[b] += row[b]
            total += row[b]
        across[a] = total
        samples += total
    power = 0.0
    if alpha != 1:
        for a in range(bins):
            for b in range(bins):
                count = float(joint[a * bins + b])
                if count:
                    ratio = count * samples / (float(across[a]) * down[b])
                    power += count * np.expm1((alpha - 1) * np.log(ratio))
    sums[0], sums[1] = samples, _c_log_c(joint[: bins * bins], table)
    sums[2], sums[3], sums[4] = _c_log_c(across, table), _c_log_c(down, table), power


@kernel
def histogram_sums(
    first: int, last: int, matrices: Pixels, which: Integers, points: Pixels, fixed: Pixels, moving: Pixels,
    shape: Shape, bins: int, alpha: float, table: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Fill rows `first` to `last` of `sums`; `table` holds c log c for small counts."""
    _, channels, samples = fixed.shape
    cells, fractions = np.empty(CHUNK, u32), np.empty((3, CHUNK), f32)
    corners, values = np.empty(4 * CHUNK, f32), np.empty(CHUNK, f32)
    spare = i32(bins * bins)  # the bin of samples that do not count: cheaper than a branch
    copies = COPIES if samples > 2 * COPIES * spare else 1
    copy_starts = np.empty(CHUNK, i32)
    for i in range(CHUNK):
        copy_starts[i] = (i & (copies - 1)) * (spare + 1)
    joint, across, down = (np.empty(copies * (spare + 1), u32), np.empty(bins, u32), np.empty(bins, u32))
    scale, nudge, top = f32(bins), f32(BIN_NUDGE * bins), f32(bins - 1)
    for candidate in range(first, last):
        pair = which[candidate]
        joint[:] = 0
        for start in range(0, samples, CHUNK):
            n, own = min(CHUNK, samples - start), fixed[pair, 0, start:]
            _locate(matrices[candidate], points[pair], start, n, shape, cells, fractions)
            _interpolate(moving, pair * channels, shape, n, cells, fractions, corners, values)
            for i in range(n):
                a, b = own[i] * scale + nudge, values[i] * scale + nudge
                cell = i32(i32(min(a, top)) * i32(bins)) + i32(min(b, top))
                cells[i] = (i32(cell) if (a >= f32(0)) & (b >= f32(0)) else spare) + copy_starts[i]
            for i in range(n):
                joint[cells[i]] += u32(1)
        for copy in range(1, copies):
            counts = joint[copy * (spare + 1) :]
            for i in range(spare):
                joint[i] += counts[i]
        _reduce(joint, across, down, alpha, table, sums[candidate])


@kernel
def moments(
    first: int, last: int, matrices: Pixels, which: Integers, points: Pixels, fixed: Pixels, moving: Pixels,
    shape: Shape, sums: Floats,
) -> None:  # fmt: skip
    """Add to rows `first` to `last` of `sums`, which start at zero."""
    _, channels, samples = fixed.shape
    cells, fractions = np.empty(CHUNK, u32), np.empty((3, CHUNK), f32)
    corners, table = np.empty(4 * CHUNK, f32), np.empty((1 + 2 * channels, CHUNK), f32)
    counts = table[0]
    for candidate in range(first, last):
        pair = which[candidate]
        for start in range(0, samples, CHUNK):
            n = min(CHUNK, samples - start)
            _locate(matrices[candidate], points[pair], start, n, shape, cells, fractions)
            for channel in range(channels):
                own, kept, values = (
                    fixed[pair, channel, start:],
                    table[1 + channel],
                    table[1 + channels + channel],
                )
                _interpolate(moving, pair * channels + channel, shape, n, cells, fractions, corners, values)
                if channel == 0:
                    for i in range(n):
                        counts[i] = f32(0) if np.isnan(own[i] + values[i]) else f32(1)
                for i in range(n):
                    a, b, present = own[i], values[i], counts[i] > f32(0)
                    kept[i] = a if present else f32(0)
                    values[i] = b if present else f32(0)
            for row in range(len(table)):
                for column in range(row + 1):
                    total = f32(0)
                    for i in range(n):
                        total += table[row, i] * table[column, i]
                    sums[candidate, row, column] += total
        for row in range(len(table)):
            for column in range(row):
                sums[candidate, column, row] = sums[candidate, row, column]
