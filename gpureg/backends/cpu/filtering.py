"""CPU kernels that shrink and filter batches of images. Tables are those of `batches.py`."""

import numpy as np
from numba import carray

from gpureg.arrays import Flags, Floats, Integers, Pixels, Shape
from gpureg.backends.cpu.compiler import inlined, kernel, pointer
from gpureg.backends.cpu.vectors import NARROW, WIDE, narrow_sum, single_sum, wide_sum
from gpureg.backends.protocol import CORRELATE, HIGH_PASS, ROUNDING

f32 = np.float32


@inlined
def _add_line(
    line: Pixels, mask: Flags, weights: Pixels, low: float, gain: float, bounds: tuple[float, float],
    grey: Pixels, total: Pixels, count: Pixels,
) -> None:  # fmt: skip
    real, channels = grey.dtype.type, len(weights)
    if channels == 3:  # colour, which vectorises when it is spelt out
        red, green, blue = weights[0], weights[1], weights[2]
        for x in range(len(total)):
            grey[x] = red * real(line[3 * x]) + green * real(line[3 * x + 1]) + blue * real(line[3 * x + 2])
    elif channels > 1:
        for x in range(len(total)):
            mixed = real(0)
            for channel in range(channels):
                mixed += weights[channel] * real(line[np.uint64(x * channels + channel)])
            grey[x] = mixed
    first, offset, scale, least, most = weights[0], real(low), real(gain), f32(bounds[0]), f32(bounds[1])
    for x in range(len(total)):
        value = (grey[x] if channels > 1 else first * real(line[x])) - offset
        valid = abs(value) < real(np.inf)
        if len(mask):
            valid &= mask[x]
        total[x] += min(max(f32(value * scale), least), most) if valid else f32(0)
        count[x] += f32(1) if valid else f32(0)


@inlined
def _add_across(values: Pixels, wide: int, sums: Pixels) -> None:
    if wide == 1:
        for x in range(len(sums)):
            sums[x] = values[x]
    elif wide == 2:  # the usual cases, which vectorise when they are spelt out
        for x in range(len(sums)):
            sums[x] = values[2 * x] + values[2 * x + 1]
    elif wide == 3:
        for x in range(len(sums)):
            sums[x] = values[3 * x] + values[3 * x + 1] + values[3 * x + 2]
    elif wide == 4:
        for x in range(len(sums)):
            sums[x] = values[4 * x] + values[4 * x + 1] + values[4 * x + 2] + values[4 * x + 3]
    else:
        sums[:] = 0
        for i in range(wide):
            for x in range(len(sums)):
                sums[x] += values[np.uint64(x * wide + i)]


@kernel
def shrink(
    first: int, last: int, like: Pixels, sources: Integers, weights: Pixels, windows: Floats,
    bounds: tuple[float, float], factors: Integers, targets: Integers,
) -> None:  # fmt: skip
    """Fill some of the targets' lines, counted end to end, computing in the dtype of `weights`."""
    widest, end = 0, 0
    for image in range(len(sources)):
        widest = max(widest, sources[image, 2])
    grey, buffers = np.empty(widest, weights.dtype), np.empty((3, widest), f32)
    totals, present, counts = buffers[0], buffers[1], buffers[2]
    for image in range(len(sources)):
        source, width, height = sources[image], targets[image, 1], targets[image, 2]
        start, end = end, end + height * targets[image, 3]
        wide, tall, deep, channels = factors[image, 0], factors[image, 1], factors[image, 2], source[7]
        total, count, mix = totals[: width * wide], present[: width * wide], weights[image, :channels]
        low, gain = windows[image, 0], 1 / (windows[image, 1] - windows[image, 0])
        for line in range(max(first, start) - start, min(last, end) - start):
            z, y = divmod(line, height)
            total[:] = 0
            count[:] = 0
            for k in range(z * deep, (z + 1) * deep):
                for j in range(y * tall, (y + 1) * tall):
                    at = k * source[6] + j * source[5]
                    row = pointer(source[0] + at * channels * like.itemsize)
                    mask = carray(pointer(source[1] + at), source[2] * (source[1] != 0), np.bool_)
                    pixels = carray(row, source[2] * channels, like.dtype)
                    _add_line(pixels, mask, mix, low, gain, bounds, grey, total, count)
            target, missing = carray(pointer(targets[image, 0] + 4 * line * width), width, f32), 0
            for x in range(len(count)):
                missing += count[x] != f32(deep * tall)
            _add_across(total, wide, target)
            if missing:
                _add_across(count, wide, counts[:width])
                for x in range(width):
                    target[x] /= counts[x]
            for x in range(width * (missing == 0 and deep * tall * wide > 1)):
                target[x] /= f32(deep * tall * wide)


@inlined
def _combine(rows: Integers, taps: Pixels, length: int, mode: int, target: int) -> None:
    """The weighted sum of the rows at these addresses. The last vector overlaps the one before it."""
    lanes = WIDE if length >= WIDE else NARROW if length >= NARROW else 1
    for start in range(0, length, lanes):
        at = 4 * min(start, length - lanes)
        if lanes == WIDE:
            wide_sum(rows, taps, at, mode != CORRELATE, target + at)
        elif lanes == NARROW:
            narrow_sum(rows, taps, at, mode != CORRELATE, target + at)
        else:
            single_sum(rows, taps, at, mode != CORRELATE, target + at)


@inlined
def _neighbours(first: int, at: int, last: int, pitch: int, taps: Pixels, rows: Integers) -> None:
    """The addresses of the rows around row `at`, repeating the first and the last."""
    for t in range(len(taps)):
        rows[t] = first + 4 * pitch * min(max(at + t - len(taps) // 2, 0), last)


@kernel
def filter_planes(
    first: int, last: int, sources: Integers, channels: int, taps: Pixels, lengths: Integers,
    which: Integers, mode: int, targets: Integers,
) -> None:  # fmt: skip
    """Filter some of the channels, counted end to end: a slice along z, then its lines along y and x."""
    rows, shifts, volume = (
        np.empty(taps.shape[1], np.int64),
        np.empty(taps.shape[1], np.int64),
        which.shape[1] == 3,
    )
    for plane in range(first, last):
        image, channel = divmod(plane, channels)
        width, height, depth, own = sources[image, 1], sources[image, 2], sources[image, 3], which[image]
        along_x, along_y = taps[own[0], : lengths[own[0]]], taps[own[1], : lengths[own[1]]]
        along_z, radius, area = taps[own[-1], : lengths[own[-1]]], len(along_x) // 2, width * height
        scratch = np.empty(width + 2 * radius + area * volume, f32)  # a padded line, and then a slice
        line, end = int(np.int64(scratch.ctypes.data)), radius + width
        _neighbours(line, radius, 2 * radius, 1, along_x, shifts)
        source, target = (
            sources[image, 0] + 4 * area * depth * channel,
            targets[image, 0] + 4 * area * depth * channel,
        )
        for z in range(depth):
            layer = line + 4 * (width + 2 * radius) if volume else source
            if volume:
                _neighbours(source, z, depth - 1, area, along_z, rows)
                _combine(rows, along_z, area, mode, layer)
            for y in range(height):
                _neighbours(layer, y, height - 1, width, along_y, rows)
                _combine(rows, along_y, width, mode, line + 4 * radius)
                left, right, at = scratch[radius], scratch[end - 1], 4 * (z * area + y * width)
                for i in range(radius):
                    scratch[np.uint64(i)], scratch[np.uint64(end + i)] = left, right
                _combine(shifts, along_x, width, mode, target + at)
            values, smooth = (
                carray(pointer(source + 4 * z * area), area, f32),
                carray(pointer(target + 4 * z * area), area, f32),
            )
            for i in range(area * (mode == HIGH_PASS)):
                detail = values[i] - smooth[i]
                smooth[i] = f32(0) if abs(detail) < f32(ROUNDING) * abs(values[i]) else detail
        scratch[0] = 0  # keeps it alive, which its bare address would not


@inlined
def _differences(lines: Pixels, line: int, height: int, depth: int, differences: Pixels) -> None:
    """Twice the central differences along one line. A missing pixel has none."""
    (z, y), width = divmod(line, height), lines.shape[1]
    own, above, below = lines[line], lines[line - (y > 0)], lines[line + (y < height - 1)]
    front, back = lines[line - height * (z > 0)], lines[line + height * (z < depth - 1)]
    dx, dy, dz = differences[0], differences[1], differences[2]
    for x in range(width - 2):
        dx[x + 1] = own[x + 2] - own[x]
    dx[0], dx[-1] = own[min(1, width - 1)] - own[0], own[-1] - own[max(width - 2, 0)]
    for x in range(width):
        dy[x] = below[x] - above[x] + f32(0) * own[x]
    for x in range(width):
        dz[x] = back[x] - front[x]


@inlined
def _quadratic_form(form: Pixels, axes: Shape, differences: Pixels, values: Pixels) -> None:
    dx, dy, dz = differences[0], differences[1], differences[2]
    xx, xy, yy = form[0, 0], f32(2) * form[0, 1], form[1, 1]
    xz, yz, zz = f32(2) * form[0, -1], f32(2) * form[1, -1], form[-1, -1]
    for x in range(len(values)):
        total = (xx * dx[x] + xy * dy[x]) * dx[x] + yy * dy[x] * dy[x]
        if len(axes) == 3:
            total += (xz * dx[x] + yz * dy[x] + zz * dz[x]) * dz[x]
        values[x] = f32(0.25) * total


@kernel
def orientation(
    first: int, last: int, sources: Integers, axes: Shape, forms: Pixels, noise: float, targets: Integers
) -> None:
    """Each image's `forms` of its central differences give |g|^2 and then the tensor's channels."""
    for image in range(first, last):
        width, height, depth = sources[image, 1], sources[image, 2], sources[image, 3]
        lines = carray(pointer(sources[image, 0]), (depth * height, width), f32)
        tensor = carray(pointer(targets[image, 0]), (forms.shape[1] - 1, depth * height, width), f32)
        differences, squared = np.empty((3, width), f32), np.empty(width, f32)
        total, count = 0.0, 0
        for line in range(len(lines)):
            _differences(lines, line, height, depth, differences)
            _quadratic_form(forms[image, 0], axes, differences, squared)
            lengths = f32(0)
            for x in range(width):
                lengths += f32(0) if np.isnan(squared[x]) else np.sqrt(abs(squared[x]))
                count += not np.isnan(squared[x])
            total += float(lengths)
        floor = f32((noise * total / max(count, 1)) ** 2 + 1e-12)
        for line in range(len(lines)):
            _differences(lines, line, height, depth, differences)
            _quadratic_form(forms[image, 0], axes, differences, squared)
            for x in range(width):
                squared[x] = f32(1) / (squared[x] + floor)
            for channel in range(len(tensor)):
                values = tensor[channel, line]
                _quadratic_form(forms[image, 1 + channel], axes, differences, values)
                for x in range(width):
                    values[x] *= squared[x]


@kernel
def normalize(
    first: int, last: int, sources: Integers, energies: Integers, channels: int, share: float,
    targets: Integers,
) -> None:  # fmt: skip
    """Normalize some of the images. With no local energy, `energies` has no rows."""
    for image in range(first, last):
        size = channels * sources[image, 1] * sources[image, 2] * sources[image, 3]
        values, target = (
            carray(pointer(sources[image, 0]), size, f32),
            carray(pointer(targets[image, 0]), size, f32),
        )
        local = carray(pointer(energies[image, 0]), size, f32) if len(energies) else values
        total, count = 0.0, 0
        for i in range(size):
            total += 0.0 if np.isnan(values[i]) else values[i] * values[i]
            count += not np.isnan(values[i])
        floor = f32(share * total / max(count, 1) + 1e-13)
        for i in range(size):
            target[i] = values[i] / np.sqrt(floor + local[i] if len(energies) else floor)
