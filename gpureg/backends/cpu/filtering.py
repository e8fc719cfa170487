"""CPU kernels that shrink and filter batches of images. Tables are those of `batches.py`."""

import numpy as np
from numba import carray

from gpureg.arrays import Flags, Floats, Integers, Pixels, Shape
from gpureg.backends.cpu.compiler import inlined, kernel, pointer
from gpureg.backends.protocol import CORRELATE, HIGH_PASS, ROUNDING

CHUNK = 2048  # values that stay in the first-level cache while every tap passes over them
f32 = np.float32


@inlined
def _add_line(
    line: Pixels, mask: Flags, weights: Pixels, low: float, gain: float, bounds: tuple[float, float],
    grey: Pixels, total: Pixels, count: Pixels,
) -> None:  # fmt: skip
    real, channels = grey.dtype.type, len(weights)
    if channels > 1:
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
    elif wide == 2:  # the usual case, which vectorises when it is spelt out
        for x in range(len(sums)):
            sums[x] = values[2 * x] + values[2 * x + 1]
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
    grey, counts = np.empty(widest, weights.dtype), np.empty(widest, f32)
    totals, present = np.empty(widest, f32), np.empty(widest, f32)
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
                target[x] /= counts[x] if missing else f32(deep * tall * wide)


@inlined
def _correlate(source: Pixels, stride: int, taps: Pixels, size: int, target: Pixels) -> None:
    """Four taps to a pass over the sums, after the odd one or three."""
    for start in range(0, size, CHUNK):
        n, total, odd = min(CHUNK, size - start), target[start:], len(taps) % 4
        a, b, c = source[start:], source[start + stride * (odd // 2) :], source[start + stride * (odd - 1) :]
        ta, tb, tc = taps[0], taps[odd // 2] * f32(odd // 2), taps[odd - 1] * f32(odd // 2)
        for i in range(n):
            total[i] = ta * a[i] + tb * b[i] + tc * c[i]
        for t in range(odd, len(taps), 4):
            at = start + t * stride
            a = source[at:]
            b = source[at + stride :]
            c = source[at + 2 * stride :]
            d = source[at + 3 * stride :]
            ta, tb, tc, td = taps[t], taps[t + 1], taps[t + 2], taps[t + 3]
            for i in range(n):
                total[i] += ta * a[i] + tb * b[i] + tc * c[i] + td * d[i]


@inlined
def _pad(source: Pixels, stride: int, before: int, after: int, padded: Pixels) -> None:
    """Copy `source`, with its first and last `stride` values repeated on either side."""
    length = len(source)
    middle, tail, end = padded[before:], padded[before + length :], source[length - stride :]
    for i in range(length):
        middle[i] = source[i]
    if stride == 1:
        padded[:before], tail[:after] = source[0], end[0]
        return
    for at in range(0, max(before, after), stride):
        head, foot = padded[at:], tail[at:]
        for i in range(stride * (at < before)):
            head[i] = source[i]
        for i in range(stride * (at < after)):
            foot[i] = end[i]


@kernel
def _filter_axis(values: Pixels, length: int, stride: int, taps: Pixels, filtered: Pixels) -> None:
    """Filter each row of `length` values, in which neighbours along the axis lie `stride` apart."""
    margin = len(taps) // 2 * stride
    span = length + 2 * margin
    if span > CHUNK and length > 4 * margin:  # only the ends of a long row need a padded copy
        ends = np.empty(3 * margin, f32)
        for at in range(0, len(values), length):
            _correlate(values[at:], stride, taps, length - 2 * margin, filtered[at + margin :])
            for end in range(2 if margin else 0):
                start = at + end * (length - 2 * margin)
                _pad(values[start : start + 2 * margin], stride, margin * (1 - end), margin * end, ends)
                _correlate(ends, stride, taps, margin, filtered[start + end * margin :])
        return
    # Short rows are laid end to end with their margins, so that the loops stay long.
    group = max(CHUNK // span, 1)
    padded, totals = np.empty(group * span, f32), np.empty(group * span, f32)
    for at in range(0, len(values), group * length):
        rows = min(group, (len(values) - at) // length)
        for r in range(rows):
            _pad(values[at + r * length : at + (r + 1) * length], stride, margin, margin, padded[r * span :])
        _correlate(padded, stride, taps, rows * span - 2 * margin, totals)
        for r in range(rows):
            source, target = totals[r * span :], filtered[at + r * length :]
            for i in range(length):
                target[i] = source[i]


@kernel
def filter_planes(
    first: int, last: int, sources: Integers, channels: int, taps: Pixels, lengths: Integers,
    which: Integers, mode: int, targets: Integers,
) -> None:  # fmt: skip
    """Filter some of the images' channels, counted end to end, each along all its axes in turn."""
    ndim = which.shape[1]
    for plane in range(first, last):
        image, channel = divmod(plane, channels)
        size = sources[image, 1] * sources[image, 2] * sources[image, 3]
        source = carray(pointer(sources[image, 0] + 4 * size * channel), size, f32)
        target = carray(pointer(targets[image, 0] + 4 * size * channel), size, f32)
        missing = 0
        for i in range(size * (mode != CORRELATE)):
            missing += np.isnan(source[i])
        scratch = np.empty((4 if missing else 1, size), f32)
        values, stride = source, 1
        for axis in range(ndim):
            along, length = taps[which[image, axis], : lengths[which[image, axis]]], sources[image, 1 + axis]
            result = target if (ndim - axis) & 1 else scratch[0]
            if missing:
                filled, present, weight = scratch[1], scratch[2], scratch[3]
                for i in range(size):
                    present[i] = f32(0) if np.isnan(source[i]) else f32(1)
                    filled[i] = f32(0) if np.isnan(source[i]) else values[i]
                _filter_axis(present, length * stride, stride, along, weight)
                _filter_axis(filled, length * stride, stride, along, result)
                for i in range(size):
                    result[i] = result[i] / weight[i] + f32(0) * source[i]
            else:
                _filter_axis(values, length * stride, stride, along, result)
            values, stride = result, stride * length
        for i in range(size * (mode == HIGH_PASS)):
            detail = source[i] - target[i]
            target[i] = f32(0) if abs(detail) < f32(ROUNDING) * abs(source[i]) else detail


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
