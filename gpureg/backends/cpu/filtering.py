"""CPU kernels that shrink and filter images."""

import numpy as np

from gpureg.arrays import Flags, Floats, Pixels
from gpureg.backends.cpu.compiler import inlined, kernel

CHUNK = 2048  # values that stay in the first-level cache while every tap passes over them
f32 = np.float32


@inlined
def _add_line(
    line: Pixels,
    mask: Flags,
    weights: Floats,
    low: float,
    gain: float,
    grey: Floats,
    total: Pixels,
    count: Pixels,
) -> None:
    channels = len(weights)
    if channels > 1:
        for x in range(len(total)):
            mixed = 0.0
            for channel in range(channels):
                mixed += weights[channel] * line[x * channels + channel]
            grey[x] = mixed
    for x in range(len(total)):
        value = (grey[x] if channels > 1 else weights[0] * line[x]) - low
        valid = abs(value) < np.inf
        if len(mask):
            valid &= mask[x]
        total[x] += min(max(f32(value * gain), f32(0)), f32(1)) if valid else f32(0)
        count[x] += f32(valid)


@kernel
def shrink(
    first: int, last: int, pixels: Pixels, mask: Flags, weights: Floats, low: float, gain: float,
    factors: tuple[int, int, int], shrunk: Pixels,
) -> None:  # fmt: skip
    """Fill lines of `shrunk` from (z, y, x * channel) pixels. With no mask, its lines are empty."""
    _, height, width = shrunk.shape
    deep, tall, wide = factors
    grey, total, count = (np.empty(width * wide), np.empty(width * wide, f32), np.empty(width * wide, f32))
    for line in range(first, last):
        z, y = divmod(line, height)
        total[:] = 0
        count[:] = 0
        for k in range(z * deep, (z + 1) * deep):
            for j in range(y * tall, (y + 1) * tall):
                _add_line(pixels[k, j], mask[k, j], weights, low, gain, grey, total, count)
        target = shrunk[z, y]
        if wide == 1:
            for x in range(width):
                target[x] = total[x] / count[x]
        else:
            for x in range(width):
                block_total, block_count = f32(0), f32(0)
                for i in range(np.uint64(x * wide), np.uint64((x + 1) * wide)):
                    block_total += total[i]
                    block_count += count[i]
                target[x] = block_total / block_count


@kernel
def filter_axis(first: int, last: int, values: Pixels, stride: int, taps: Pixels, filtered: Pixels) -> None:
    """Filter rows of `values`, in which neighbours along the axis lie `stride` apart."""
    length, margin = values.shape[1], len(taps) // 2 * stride
    # Short rows are laid end to end with their margins, so that the loops below stay long.
    span = length + 2 * margin
    group = max(CHUNK // span, 1)
    padded, totals = np.zeros(group * span, f32), np.empty(group * span, f32)
    for row in range(first, last, group):
        rows = min(group, last - row)
        for r in range(rows):
            source, target = values[row + r], padded[r * span :]
            middle, tail, end = (target[margin:], target[margin + length :], source[length - stride :])
            for i in range(length):
                middle[i] = source[i]
            for i in range(stride):
                for j in range(np.uint64(i), np.uint64(margin), np.uint64(stride)):
                    target[j], tail[j] = source[i], end[i]
        size = rows * span - 2 * margin
        for start in range(0, size, CHUNK):
            n, total = min(CHUNK, size - start), totals[start:]
            total[:n] = 0
            for t in range(len(taps)):
                tap, shifted = taps[t], padded[start + t * stride :]
                for i in range(n):
                    total[i] += tap * shifted[i]
        for r in range(rows):
            source, target = totals[r * span :], filtered[row + r]
            for i in range(length):
                target[i] = source[i]
