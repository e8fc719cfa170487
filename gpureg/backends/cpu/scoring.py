"""CPU kernels that warp samples and reduce them to sums.

Samples go in chunks through short, separate loops, so that all but the gather and the count
vectorise. `shape` is a tuple, which makes the dimension a constant when a kernel is compiled.
The kernels share one file with their helpers, because Numba's cache notices changes to no other.
"""

import numpy as np

from gpureg.arrays import Floats, Integers, Pixels, Shape
from gpureg.backends.cpu.compiler import copy_four, inlined, kernel
from gpureg.backends.protocol import BIN_NUDGE, NEAREST, PARTIAL_VOLUME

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
    matrix: Pixels,
    points: Pixels,
    start: int,
    n: int,
    shape: Shape,
    snap: bool,
    cells: Pixels,
    fractions: Pixels,
) -> None:
    """Find each sample's cell and its place in it. Outside the image the fraction is NaN.

    With `snap`, samples move to the nearest pixel.
    """
    ndim = len(shape)
    x, y, z = points[0, start:], points[1, start:], points[ndim - 1, start:]
    tilt_x = matrix[ndim, 0]
    tilt_y = matrix[ndim, 1]
    tilt_z = matrix[ndim, ndim - 1]
    weight = matrix[ndim, ndim]
    affine = tilt_x == 0 and tilt_y == 0 and tilt_z == 0 and weight == 1
    for order in range(ndim):
        axis = ndim - 1 - order
        size, edge, fraction = i32(shape[order]), f32(shape[order] - 1), fractions[axis]
        a = matrix[axis, 0]
        b = matrix[axis, 1]
        c = matrix[axis, ndim - 1]
        offset = matrix[axis, ndim]
        for i in range(n):
            at = a * x[i] + b * y[i] + offset
            if ndim == 3:
                at += c * z[i]
            if not affine:
                at /= tilt_x * x[i] + tilt_y * y[i] + weight + (tilt_z * z[i] if ndim == 3 else f32(0))
            inside = (at >= f32(0)) & (at <= edge)
            if snap:
                at = np.floor(at + f32(0.5))
            cell = i32(at if inside else f32(0))
            fraction[i] = at - f32(cell) if inside else f32(np.nan)
            cells[i] = i32(cells[i] * size) + cell if order else cell


@inlined
def _lerp(near: np.float32, far: np.float32, fraction: np.float32) -> np.float32:
    """A neighbour with no weight has no say, even if it is missing."""
    return near if fraction == f32(0) else near + fraction * (far - near)


@inlined
def _gather(
    moving: Pixels, image: int, shape: Shape, behind: int, n: int, cells: Pixels, corners: Pixels
) -> None:
    """The four corners of each cell in its own plane, or in the one `behind`."""
    origin = (image * (shape[0] if len(shape) == 3 else 1) + behind) * shape[-1] * shape[-2]
    for i in range(n):
        copy_four(moving, 2 * (origin + cells[i]), corners, 4 * i)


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
    fx, fy, fz = fractions[0], fractions[1], fractions[2]
    for behind in range(len(shape) - 1):
        _gather(moving, image, shape, behind, n, cells, corners)
        for i in range(n):
            upper = _lerp(corners[4 * i], corners[4 * i + 2], fx[i])
            lower = _lerp(corners[4 * i + 1], corners[4 * i + 3], fx[i])
            value = _lerp(upper, lower, fy[i]) + f32(0) * fx[i]
            values[i] = _lerp(values[i], value, fz[i]) if behind else value


@inlined
def _bin(value: np.float32, bins: int) -> np.int32:
    return i32(min(value * f32(bins) + f32(BIN_NUDGE * bins), f32(bins - 1)))


@inlined
def _spread(
    moving: Pixels, image: int, shape: Shape, n: int, cells: Pixels, fractions: Pixels, corners: Pixels,
    own: Pixels, values: Pixels, bins: int, unit: int, starts: Pixels, scratch: Pixels, joint: Pixels,
) -> None:  # fmt: skip
    """Partial volumes: each corner of a sample's cell adds its weight to its own bin."""
    fx, fy, fz, targets, weights = fractions[0], fractions[1], fractions[2], scratch[0], scratch[1]
    for behind in range(len(shape) - 1):
        if len(shape) == 3:  # in 2D, interpolating has left the corners there
            _gather(moving, image, shape, behind, n, cells, corners)
        for corner in range(4):
            for i in range(n):
                weight = (fx[i] if corner & 2 else f32(1) - fx[i]) * (fy[i] if corner & 1 else f32(1) - fy[i])
                if len(shape) == 3:
                    weight *= fz[i] if behind else f32(1) - fz[i]
                value = corners[4 * i + corner]
                counts = not np.isnan(own[i] + values[i] + value)
                cell = i32(_bin(own[i], bins) * i32(bins)) + _bin(value, bins)
                targets[i] = (i32(cell) if counts else i32(0)) + starts[i]
                weights[i] = i32(weight * f32(unit) + f32(0.5)) if counts else i32(0)
            for i in range(n):
                joint[targets[i]] += weights[i]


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
    shape: Shape, bins: int, alpha: float, interpolation: int, unit: int, table: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Fill rows `first` to `last` of `sums`; `table` holds c log c for small counts."""
    _, channels, samples = fixed.shape
    cells, fractions = np.empty(CHUNK, u32), np.empty((3, CHUNK), f32)
    corners, values = np.empty(4 * CHUNK, f32), np.empty(CHUNK, f32)
    scratch = np.empty((2, CHUNK), u32)
    spare = i32(bins * bins)  # the bin of samples that do not count: cheaper than a branch
    copies = COPIES if samples > 2 * COPIES * spare else 1
    copy_starts = np.empty(CHUNK, i32)
    for i in range(CHUNK):
        copy_starts[i] = (i & (copies - 1)) * (spare + 1)
    joint = np.empty(copies * (spare + 1), u32)
    across = np.empty(bins, u32)
    down = np.empty(bins, u32)
    for candidate in range(first, last):
        pair = which[candidate]
        joint[:] = 0
        for start in range(0, samples, CHUNK):
            n, own = min(CHUNK, samples - start), fixed[pair, 0, start:]
            _locate(
                matrices[candidate], points[pair], start, n, shape, interpolation == NEAREST, cells, fractions
            )
            _interpolate(moving, pair * channels, shape, n, cells, fractions, corners, values)
            if interpolation == PARTIAL_VOLUME:
                _spread(
                    moving, pair * channels, shape, n, cells, fractions, corners,
                    own, values, bins, unit, copy_starts, scratch, joint,
                )  # fmt: skip
                continue
            for i in range(n):
                cell = i32(_bin(own[i], bins) * i32(bins)) + _bin(values[i], bins)
                cells[i] = (spare if np.isnan(own[i] + values[i]) else i32(cell)) + copy_starts[i]
            for i in range(n):
                joint[cells[i]] += u32(1)
        for copy in range(1, copies):
            counts = joint[copy * (spare + 1) :]
            for i in range(spare):
                joint[i] += counts[i]
        _reduce(joint, across, down, alpha, table, sums[candidate])


@inlined
def _add_products(own: Pixels, start: int, n: int, table: Pixels, sums: Floats) -> None:
    """Add the lower triangle of the outer products; `table` ends with the moving channels."""
    channels, counts = len(own), table[0]
    first, warped = own[0, start:], table[1 + channels]
    for i in range(n):
        counts[i] = f32(0) if np.isnan(first[i] + warped[i]) else f32(1)
    for row in range(1, len(table)):
        source, kept = own[row - 1, start:] if row <= channels else table[row], table[row]
        for i in range(n):
            value = source[i]
            kept[i] = value if counts[i] > f32(0) else f32(0)
    for row in range(len(table)):
        for column in range(row + 1):
            total = f32(0)
            for i in range(n):
                total += table[row, i] * table[column, i]
            sums[row, column] += total


@inlined
def _add_products_of_two(own: Pixels, start: int, n: int, table: Pixels, sums: Floats) -> None:
    """The same for two channels, as 2D edge directions have: one pass, with every sum in a register."""
    first, second, third, fourth = own[0, start:], own[1, start:], table[3], table[4]
    count = sa = sb = sc = sd = aa = ba = bb = ca = cb = cc = da = db = dc = dd = f32(0)
    for i in range(n):
        a, b, c, d, one = first[i], second[i], third[i], fourth[i], f32(1)
        if np.isnan(a + c):
            a = b = c = d = one = f32(0)
        count, sa, sb, sc, sd = count + one, sa + a, sb + b, sc + c, sd + d
        aa, ba, bb, ca, cb = aa + a * a, ba + b * a, bb + b * b, ca + c * a, cb + c * b
        cc, da, db, dc, dd = cc + c * c, da + d * a, db + d * b, dc + d * c, dd + d * d
    terms = (count, sa, aa, sb, ba, bb, sc, ca, cb, cc, sd, da, db, dc, dd)
    for row in range(5):
        for column in range(row + 1):
            sums[row, column] += terms[row * (row + 1) // 2 + column]


@kernel
def moments(
    first: int, last: int, matrices: Pixels, which: Integers, points: Pixels, fixed: Pixels, moving: Pixels,
    shape: Shape, sums: Floats,
) -> None:  # fmt: skip
    """Add to rows `first` to `last` of `sums`, which start at zero."""
    _, channels, samples = fixed.shape
    cells, fractions = np.empty(CHUNK, u32), np.empty((3, CHUNK), f32)
    corners, table = np.empty(4 * CHUNK, f32), np.empty((1 + 2 * channels, CHUNK), f32)
    for candidate in range(first, last):
        pair = which[candidate]
        for start in range(0, samples, CHUNK):
            n = min(CHUNK, samples - start)
            _locate(matrices[candidate], points[pair], start, n, shape, False, cells, fractions)
            for channel in range(channels):
                values = table[1 + channels + channel]
                _interpolate(moving, pair * channels + channel, shape, n, cells, fractions, corners, values)
            if channels == 2:
                _add_products_of_two(fixed[pair], start, n, table, sums[candidate])
            else:
                _add_products(fixed[pair], start, n, table, sums[candidate])
        for row in range(len(table)):
            for column in range(row):
                sums[candidate, column, row] = sums[candidate, row, column]


@kernel
def gradient_sums(
    first: int, last: int, matrices: Pixels, which: Integers, points: Pixels, fixed: Pixels, moving: Pixels,
    shape: Shape, pullbacks: Pixels, sums: Floats,
) -> None:  # fmt: skip
    """Add to entries `first` to `last` of `sums`, which start at zero."""
    ndim, (_, channels, samples) = len(shape), fixed.shape
    cells, fractions = np.empty(CHUNK, u32), np.empty((3, CHUNK), f32)
    corners, gradient = np.empty(4 * CHUNK, f32), np.empty((3, CHUNK), f32)
    for candidate in range(first, last):
        pair, pullback = which[candidate], pullbacks[candidate]
        for start in range(0, samples, CHUNK):
            n, total = min(CHUNK, samples - start), f32(0)
            _locate(matrices[candidate], points[pair], start, n, shape, False, cells, fractions)
            for k in range(ndim):
                _interpolate(
                    moving, pair * channels + 1 + k, shape, n, cells, fractions, corners, gradient[k]
                )
            for i in range(n):
                aa, bb, ab = f32(0), f32(0), f32(0)
                for k in range(ndim):
                    a, b = fixed[pair, 1 + k, np.uint64(start + i)], f32(0)
                    for j in range(ndim):
                        b += pullback[k, j] * gradient[j, i]
                    aa, bb, ab = aa + a * a, bb + b * b, ab + a * b
                term = ab * ab / (aa * bb + f32(1e-30)) * np.sqrt(min(aa, bb))
                total += f32(0) if np.isnan(term) else term
            sums[candidate] += total
