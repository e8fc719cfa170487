"""CPU kernels that warp samples and reduce them to sums.

Samples go in chunks through short, separate loops, so that all but the gather and the count
vectorise. `axes` is a tuple, which makes the dimension a constant when a kernel is compiled.
The kernels share one file with their helpers, because Numba's cache notices changes to no other.
"""

import numpy as np
from numba import carray

from gpureg.arrays import Floats, Integers, Pixels, Shape
from gpureg.backends.cpu.compiler import copy_four, inlined, kernel, pointer
from gpureg.backends.protocol import BIN_NUDGE, NEAREST, PARTIAL_VOLUME

CHUNK = 512  # samples; a chunk's buffers stay in the first-level cache
COPIES = 4  # of a histogram, so that neighbouring samples of one bin do not wait for each other
f32, i32, u32 = np.float32, np.int32, np.uint32


@kernel
def interleave(first: int, last: int, sources: Integers, channels: int, targets: Integers) -> None:
    """Put beside each pixel the one below it, so that a cell's four corners are adjacent."""
    for plane in range(first, last):
        image, channel = divmod(plane, channels)
        width, height, lines = sources[image, 1], sources[image, 2], sources[image, 2] * sources[image, 3]
        source = carray(pointer(sources[image, 0]), (channels, lines, width), f32)[channel]
        cells = carray(pointer(targets[image, 0]), (channels, lines, 2 * width), f32)[channel]
        for line in range(lines):
            upper, lower, target = source[line], source[line + (line % height < height - 1)], cells[line]
            for x in range(width):
                target[2 * x] = upper[x]
                target[2 * x + 1] = lower[x]


@inlined
def _open(pair: Integers, axes: Shape, channels: int) -> tuple[Pixels, Pixels, Pixels, Shape]:
    """The points, fixed values, moving cells and (depth, height, width) of a row of `Pairs.table`."""
    samples = carray(pointer(pair[0]), (len(axes) + channels, pair[1]), f32)
    moving = carray(pointer(pair[2]), 2 * channels * pair[3] * pair[4] * pair[5], f32)
    return samples, samples[len(axes) :], moving, (pair[5], pair[4], pair[3])


@inlined
def _compose(frames: Floats, world: Floats, axes: Shape, matrix: Pixels, linear: Floats) -> None:
    """A candidate's matrix in pixels, and its Jacobian in the world at the fixed image's middle."""
    ndim, side = len(axes), len(axes) + 1
    from_fixed, to_moving, centre = frames, frames[side * side :], frames[2 * side * side :]
    for row in range(side):
        for column in range(side):
            total = 0.0
            for j in range(side):
                inner = 0.0
                for k in range(side):
                    inner += to_moving[row * side + k] * world[k, j]
                total += inner * from_fixed[j * side + column]
            matrix[row, column] = total
    for row in range(ndim):
        mapped, weight = world[row, ndim], world[ndim, ndim]
        for k in range(ndim):
            mapped, weight = mapped + world[row, k] * centre[k], weight + world[ndim, k] * centre[k]
        for k in range(ndim):
            linear[row, k] = (world[row, k] - mapped / weight * world[ndim, k]) / weight


@inlined
def _locate(
    matrix: Pixels, points: Pixels, start: int, n: int, axes: Shape, shape: Shape, snap: bool,
    cells: Pixels, fractions: Pixels,
) -> None:  # fmt: skip
    """Find each sample's cell and its place in it. Outside the image the fraction is NaN.

    With `snap`, samples move to the nearest pixel.
    """
    ndim = len(axes)
    x, y, z = points[0, start:], points[1, start:], points[ndim - 1, start:]
    tilt_x = matrix[ndim, 0]
    tilt_y = matrix[ndim, 1]
    tilt_z = matrix[ndim, ndim - 1]
    weight = matrix[ndim, ndim]
    affine = tilt_x == 0 and tilt_y == 0 and tilt_z == 0 and weight == 1
    for order in range(ndim):
        axis = ndim - 1 - order
        size, edge, fraction = i32(shape[2 - axis]), f32(shape[2 - axis] - 1), fractions[axis]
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
    moving: Pixels, channel: int, shape: Shape, behind: int, n: int, cells: Pixels, corners: Pixels
) -> None:
    """The four corners of each cell in its own plane, or in the one `behind`."""
    origin = (channel * shape[0] + behind) * shape[1] * shape[2]
    for i in range(n):
        copy_four(moving, 2 * (origin + cells[i]), corners, 4 * i)


@inlined
def _interpolate(
    moving: Pixels, channel: int, axes: Shape, shape: Shape, n: int, cells: Pixels, fractions: Pixels,
    corners: Pixels, values: Pixels,
) -> None:  # fmt: skip
    """Interpolate one interleaved channel: a plane, and in 3D the plane behind it."""
    fx, fy, fz = fractions[0], fractions[1], fractions[2]
    for behind in range(len(axes) - 1):
        _gather(moving, channel, shape, behind, n, cells, corners)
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
    moving: Pixels, axes: Shape, shape: Shape, n: int, cells: Pixels, fractions: Pixels, corners: Pixels,
    own: Pixels, values: Pixels, bins: int, unit: int, starts: Pixels, scratch: Pixels, joint: Pixels,
) -> None:  # fmt: skip
    """Partial volumes: each corner of a sample's cell adds its weight to its own bin."""
    fx, fy, fz, targets, weights = fractions[0], fractions[1], fractions[2], scratch[0], scratch[1]
    for behind in range(len(axes) - 1):
        if len(axes) == 3:  # in 2D, interpolating has left the corners there
            _gather(moving, 0, shape, behind, n, cells, corners)
        for corner in range(4):
            for i in range(n):
                weight = (fx[i] if corner & 2 else f32(1) - fx[i]) * (fy[i] if corner & 1 else f32(1) - fy[i])
                if len(axes) == 3:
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
    first: int, last: int, matrices: Floats, which: Integers, pairs: Integers, frames: Floats, axes: Shape,
    bins: int, alpha: float, interpolation: int, table: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Fill rows `first` to `last` of `sums`; `table` holds c log c for small counts."""
    matrix, linear = np.empty((4, 4), f32), np.empty((3, 3))
    cells, fractions = np.empty(CHUNK, u32), np.empty((3, CHUNK), f32)
    corners, values = np.empty(4 * CHUNK, f32), np.empty(CHUNK, f32)
    scratch, copy_starts = np.empty((2, CHUNK), u32), np.empty(CHUNK, i32)
    spare = i32(bins * bins)  # the bin of samples that do not count: cheaper than a branch
    joint, across, down = np.empty(COPIES * (spare + 1), u32), np.empty(bins, u32), np.empty(bins, u32)
    for candidate in range(first, last):
        pair = pairs[which[candidate]]
        points, fixed, moving, shape = _open(pair, axes, 1)
        _compose(frames[which[candidate]], matrices[candidate], axes, matrix, linear)
        copies = COPIES if pair[1] > 2 * COPIES * spare else 1
        for i in range(CHUNK):
            copy_starts[i] = (i & (copies - 1)) * (spare + 1)
        joint[: copies * (spare + 1)] = 0
        for start in range(0, pair[1], CHUNK):
            n, own = min(CHUNK, pair[1] - start), fixed[0, start:]
            _locate(matrix, points, start, n, axes, shape, interpolation == NEAREST, cells, fractions)
            _interpolate(moving, 0, axes, shape, n, cells, fractions, corners, values)
            if interpolation == PARTIAL_VOLUME:
                _spread(
                    moving, axes, shape, n, cells, fractions, corners,
                    own, values, bins, pair[6], copy_starts, scratch, joint,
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


@kernel
def moments(
    first: int, last: int, matrices: Floats, which: Integers, pairs: Integers, frames: Floats, axes: Shape,
    sums: Floats,
) -> None:  # fmt: skip
    """Add to rows `first` to `last` of `sums`, which start at zero."""
    matrix, linear, channels = np.empty((4, 4), f32), np.empty((3, 3)), sums.shape[1] // 2
    cells, fractions = np.empty(CHUNK, u32), np.empty((3, CHUNK), f32)
    corners, table = np.empty(4 * CHUNK, f32), np.empty((1 + 2 * channels, CHUNK), f32)
    for candidate in range(first, last):
        points, fixed, moving, shape = _open(pairs[which[candidate]], axes, channels)
        _compose(frames[which[candidate]], matrices[candidate], axes, matrix, linear)
        for start in range(0, points.shape[1], CHUNK):
            n = min(CHUNK, points.shape[1] - start)
            _locate(matrix, points, start, n, axes, shape, False, cells, fractions)
            for channel in range(channels):
                values = table[1 + channels + channel]
                _interpolate(moving, channel, axes, shape, n, cells, fractions, corners, values)
            _add_products(fixed, start, n, table, sums[candidate])
        for row in range(len(table)):
            for column in range(row):
                sums[candidate, column, row] = sums[candidate, row, column]


@inlined
def _steer(linear: Floats, axes: Shape, basis: Floats, turned: Floats, steering: Pixels) -> None:
    """As `tensor_steering`: entry i, j is <B_i, A B_j A'>, up to a scale."""
    ndim, norm = len(axes), 0.0
    for j in range(len(basis)):
        for a in range(ndim):
            for b in range(ndim):
                total = 0.0
                for c in range(ndim):
                    for d in range(ndim):
                        total += linear[a, c] * basis[j, c, d] * linear[b, d]
                turned[a, b] = total
        for i in range(len(basis)):
            total = 0.0
            for a in range(ndim):
                for b in range(ndim):
                    total += basis[i, a, b] * turned[a, b]
            steering[i, j], norm = total, norm + total * total
    for i in range(len(basis)):
        for j in range(len(basis)):
            steering[i, j] *= np.sqrt(len(basis) / norm)


@kernel
def cosine_sums(
    first: int, last: int, matrices: Floats, which: Integers, pairs: Integers, frames: Floats, axes: Shape,
    channels: Shape, basis: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Add to rows `first` to `last` of `sums`. `channels` is a tuple, so that loops over them unroll."""
    matrix, linear, turned = np.empty((4, 4), f32), np.empty((3, 3)), np.empty((3, 3))
    cells, fractions = np.empty(CHUNK, u32), np.empty((3, CHUNK), f32)
    corners, warped, steering = np.empty(4 * CHUNK, f32), np.empty((5, CHUNK), f32), np.empty((5, 5), f32)
    steering[0, 0] = 1
    for candidate in range(first, last):
        points, fixed, moving, shape = _open(pairs[which[candidate]], axes, len(channels))
        _compose(frames[which[candidate]], matrices[candidate], axes, matrix, linear)
        if len(channels) > 1:
            _steer(linear, axes, basis, turned, steering)
        for start in range(0, points.shape[1], CHUNK):
            n = min(CHUNK, points.shape[1] - start)
            _locate(matrix, points, start, n, axes, shape, False, cells, fractions)
            for channel in range(len(channels)):
                _interpolate(moving, channel, axes, shape, n, cells, fractions, corners, warped[channel])
            count = products = fixed_squares = moving_squares = f32(0)
            for i in range(n):
                at, fm, ff, mm, one = np.uint64(start + i), f32(0), f32(0), f32(0), f32(1)
                for c in range(len(channels)):
                    steered = f32(0)
                    for k in range(len(channels)):
                        steered += steering[c, k] * fixed[k, at]
                    fm, ff, mm = fm + steered * warped[c, i], ff + fixed[c, at] ** 2, mm + warped[c, i] ** 2
                if np.isnan(fm):
                    fm = ff = mm = one = f32(0)
                count, products = count + one, products + fm
                fixed_squares, moving_squares = fixed_squares + ff, moving_squares + mm
            for term, total in enumerate((count, products, fixed_squares, moving_squares)):
                sums[candidate, term] += total


@kernel
def gradient_sums(
    first: int, last: int, matrices: Floats, which: Integers, pairs: Integers, frames: Floats, axes: Shape,
    sums: Floats,
) -> None:  # fmt: skip
    """Add to entries `first` to `last` of `sums`, which start at zero."""
    matrix, linear, ndim = np.empty((4, 4), f32), np.empty((3, 3)), len(axes)
    cells, fractions = np.empty(CHUNK, u32), np.empty((3, CHUNK), f32)
    corners, gradient = np.empty(4 * CHUNK, f32), np.empty((3, CHUNK), f32)
    for candidate in range(first, last):
        points, fixed, moving, shape = _open(pairs[which[candidate]], axes, 1 + ndim)
        _compose(frames[which[candidate]], matrices[candidate], axes, matrix, linear)
        for start in range(0, points.shape[1], CHUNK):
            n, total = min(CHUNK, points.shape[1] - start), f32(0)
            _locate(matrix, points, start, n, axes, shape, False, cells, fractions)
            for k in range(ndim):
                _interpolate(moving, 1 + k, axes, shape, n, cells, fractions, corners, gradient[k])
            for i in range(n):
                aa, bb, ab = f32(0), f32(0), f32(0)
                for k in range(ndim):
                    a, b = fixed[1 + k, np.uint64(start + i)], f32(0)
                    for j in range(ndim):
                        b += f32(linear[j, k]) * gradient[j, i]
                    aa, bb, ab = aa + a * a, bb + b * b, ab + a * b
                term = ab * ab / (aa * bb + f32(1e-30)) * np.sqrt(min(aa, bb))
                total += f32(0) if np.isnan(term) else term
            sums[candidate] += total
