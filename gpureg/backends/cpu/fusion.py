"""The CPU kernel that blends tiles into a block of a mosaic."""

import numpy as np
from numba import carray

from gpureg.arrays import Floats, Integers, Pixels
from gpureg.backends.cpu.compiler import inlined, kernel, pointer

u64 = np.uint64


@inlined
def _span(start: float, step: float, length: int, low: float, high: float) -> tuple[float, float]:
    """Narrow a range of x to where `start + step * x` lies on a tile of this length."""
    if step == 0:
        return (low, high) if -0.5 < start < length - 0.5 else (low, low)
    one, other = (-0.5 - start) / step, (length - 0.5 - start) / step
    return max(low, np.floor(min(one, other))), min(high, np.ceil(max(one, other)) + 1)


@inlined
def _tap(pixels: Pixels, flat: Pixels, part: Integers, x: int, y: int, sample: int, like: Pixels) -> float:
    value = like.dtype.type(pixels[u64(y), u64(x), u64(sample)])
    return value / flat[u64(part[4] + y), u64(part[3] + x), u64(sample)] if flat.size else value  # type: ignore[no-any-return]


@kernel
def fuse(
    first: int, last: int, parts: Integers, matrices: Floats, gains: Pixels, flat: Pixels, feather: bool,
    low: float, high: float, block: Pixels,
) -> None:  # fmt: skip
    """Fill lines of the block, computing in the dtype of `gains`.

    A row of `parts` has the address, width and height of a part, its corner, and its tile's size.
    """
    real, (_, width, samples) = gains.dtype.type, block.shape
    total, weight = np.empty((width, samples), gains.dtype), np.empty(width, gains.dtype)
    for y in range(first, last):
        total[:] = 0
        weight[:] = 0
        for index in range(len(parts)):
            part, matrix = parts[index], matrices[index]
            pixels = carray(pointer(part[0]), (part[2], part[1], samples), block.dtype)
            u0, v0 = matrix[0, 1] * y + matrix[0, 2], matrix[1, 1] * y + matrix[1, 2]
            du, dv = matrix[0, 0], matrix[1, 0]
            begin, end = _span(v0, dv, part[6], *_span(u0, du, part[5], 0.0, float(width)))
            for x in range(int(begin), int(end)):
                u, v = u0 + du * x, v0 + dv * x
                across, down = min(u + 0.5, part[5] - 0.5 - u), min(v + 0.5, part[6] - 0.5 - v)
                depth = real(max(across, 0.0) * max(down, 0.0))
                if depth <= (0 if feather else weight[x]):
                    continue
                u, v = min(max(u - part[3], 0.0), part[1] - 1.0), min(max(v - part[4], 0.0), part[2] - 1.0)
                left, top = int(u), int(v)
                fx, fy = real(u - left), real(v - top)
                right, bottom = left + (fx > 0), top + (fy > 0)
                earlier = weight[x] if feather else real(0)
                for sample in range(samples):
                    a, b = (
                        _tap(pixels, flat, part, left, top, sample, gains),
                        _tap(pixels, flat, part, right, top, sample, gains),
                    )
                    c, d = (
                        _tap(pixels, flat, part, left, bottom, sample, gains),
                        _tap(pixels, flat, part, right, bottom, sample, gains),
                    )
                    upper, lower = a + fx * (b - a), c + fx * (d - c)
                    value = upper + fy * (lower - upper)
                    if not abs(value) < np.inf:
                        value = (a if fx < 0.5 else b) if fy < 0.5 else (c if fx < 0.5 else d)
                        if sample == 0 and np.isnan(value):
                            break
                    value *= gains[index, sample]
                    # A running mean, so that a pixel in one tile keeps its exact value.
                    if earlier > 0:
                        value = total[x, sample] + (value - total[x, sample]) * (depth / (earlier + depth))
                    total[x, sample], weight[x] = value, earlier + depth
        values, line = total.reshape(-1), block[y].reshape(-1)
        for i in range(len(line)):
            line[i] = min(max(np.rint(values[i]), low), high) if high < np.inf else values[i]
