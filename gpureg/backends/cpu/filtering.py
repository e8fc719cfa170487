"""CPU kernels that shrink and filter images."""

import numpy as np

from gpureg.arrays import Flags, Pixels, Shape
from gpureg.backends.cpu.compiler import inlined, kernel

CHUNK = 2048  # values that stay in the first-level cache while every tap passes over them
f32 = np.float32


@inlined
def _add_line(
    line: Pixels,
    mask: Flags,
    weights: Pixels,
    low: float,
    gain: float,
    grey: Pixels,
    total: Pixels,
    count: Pixels,
) -> None:
    real, channels = grey.dtype.type, len(weights)
    if channels > 1:
        for x in range(len(total)):
            mixed = real(0)
            for channel in range(channels):
                mixed += weights[channel] * real(line[np.uint64(x * channels + channel)])
            grey[x] = mixed
    first, offset, scale = weights[0], real(low), real(gain)
    for x in range(len(total)):
        value = (grey[x] if channels > 1 else first * real(line[x])) - offset
        valid = abs(value) < real(np.inf)
        if len(mask):
            valid &= mask[x]
        total[x] += min(max(f32(value * scale), f32(0)), f32(1)) if valid else f32(0)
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
    first: int, last: int, pixels: Pixels, mask: Flags, weights: Pixels, low: float, gain: float,
    factors: tuple[int, int, int], shrunk: Pixels,
) -> None:  # fmt: skip
    """Fill lines of `shrunk` from (z, y, x * channel) pixels, computing in the dtype of `weights`.

    With no mask, its lines are empty.
    """
    _, height, width = shrunk.shape
    deep, tall, wide = factors
    grey, counts = np.empty(width * wide, weights.dtype), np.empty(width, f32)
    total, count = np.empty(width * wide, f32), np.empty(width * wide, f32)
    for line in range(first, last):
        z, y = divmod(line, height)
        total[:] = 0
        count[:] = 0
        for k in range(z * deep, (z + 1) * deep):
            for j in range(y * tall, (y + 1) * tall):
                _add_line(pixels[k, j], mask[k, j], weights, low, gain, grey, total, count)
        target, missing = shrunk[z, y], 0
        for x in range(len(count)):
            missing += count[x] != f32(deep * tall)
        _add_across(total, wide, target)
        if missing:
            _add_across(count, wide, counts)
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
def filter_axis(first: int, last: int, values: Pixels, stride: int, taps: Pixels, filtered: Pixels) -> None:
    """Filter rows of `values`, in which neighbours along the axis lie `stride` apart."""
    length, margin = values.shape[1], len(taps) // 2 * stride
    span = length + 2 * margin
    if span > CHUNK and length > 4 * margin:  # only the ends of a long row need a padded copy
        ends = np.empty(3 * margin, f32)
        for row in range(first, last):
            _correlate(values[row], stride, taps, length - 2 * margin, filtered[row, margin:])
            if margin:
                _pad(values[row, : 2 * margin], stride, margin, 0, ends)
                _correlate(ends, stride, taps, margin, filtered[row])
                _pad(values[row, length - 2 * margin :], stride, 0, margin, ends)
                _correlate(ends, stride, taps, margin, filtered[row, length - margin :])
        return
    # Short rows are laid end to end with their margins, so that the loops stay long.
    group = max(CHUNK // span, 1)
    padded, totals = np.empty(group * span, f32), np.empty(group * span, f32)
    for row in range(first, last, group):
        rows = min(group, last - row)
        for r in range(rows):
            _pad(values[row + r], stride, margin, margin, padded[r * span :])
        _correlate(padded, stride, taps, rows * span - 2 * margin, totals)
        for r in range(rows):
            source, target = totals[r * span :], filtered[row + r]
            for i in range(length):
                target[i] = source[i]


@kernel
def gradient_forms(
    first: int, last: int, lines: Pixels, shape: Shape, forms: Pixels, results: Pixels
) -> None:
    """Fill (images, forms, lines, x) `results` from the lines of images of this shape, end to end."""
    ndim, height, width = len(shape), shape[-2], shape[-1]
    gx, gy, gz = np.zeros(width, f32), np.zeros(width, f32), np.zeros(width, f32)
    for line in range(first, last):
        image, within = divmod(line, results.shape[2])
        z, y = divmod(within, height)
        own, above, below = lines[line], lines[line - (y > 0)], lines[line + (y < height - 1)]
        for x in range(width - 2):
            gx[x + 1] = own[x + 2] - own[x]
        gx[0], gx[-1] = own[min(1, width - 1)] - own[0], own[-1] - own[max(width - 2, 0)]
        for x in range(width):
            gy[x] = below[x] - above[x] + f32(0) * own[x]  # a missing pixel has no gradient
        if ndim == 3:
            front, back = lines[line - height * (z > 0)], lines[line + height * (z < shape[0] - 1)]
            for x in range(width):
                gz[x] = back[x] - front[x]
        for index in range(len(forms)):
            form, target = forms[index], results[image, index, within]
            xx, xy, yy = form[0, 0], f32(2) * form[0, 1], form[1, 1]
            xz, yz, zz = f32(2) * form[0, -1], f32(2) * form[1, -1], form[-1, -1]
            for x in range(width):
                total = (xx * gx[x] + xy * gy[x]) * gx[x] + yy * gy[x] * gy[x]
                if ndim == 3:
                    total += (xz * gx[x] + yz * gy[x] + zz * gz[x]) * gz[x]
                target[x] = f32(0.25) * total
