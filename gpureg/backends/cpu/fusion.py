"""The CPU kernel that blends tiles into a block of a mosaic."""

from typing import Any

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
    return max(low, np.ceil(min(one, other))), min(high, np.floor(max(one, other)) + 1)


@inlined
def _read(pixels: Pixels, flat: Pixels, part: Integers, y: int, line: Pixels) -> None:
    """One row of a part over its flat field, with its first and last pixel repeated on either side."""
    samples, row = pixels.shape[2], pixels[y].reshape(-1)
    inner, tail = line[samples:], line[len(row) :]
    for i in range(len(row)):
        inner[i] = row[i]
    if flat.size:
        factors = flat[part[4] + y].reshape(-1)[part[3] * samples :]
        for i in range(len(row)):
            inner[i] /= factors[i]
    for i in range(samples):
        line[i], tail[samples + i] = inner[i], tail[i]


@inlined
def _between(a: Any, b: Any, c: Any, d: Any, fx: Any, fy: Any) -> Any:
    """Bilinear interpolation, or the nearest corner beside one that is missing."""
    upper, lower = a + fx * (b - a), c + fx * (d - c)
    value = upper + fy * (lower - upper)
    return value if abs(value) < np.inf else (a if fx < 0.5 else b) if fy < 0.5 else (c if fx < 0.5 else d)


@inlined
def _shifted(
    pixels: Pixels, flat: Pixels, part: Integers, u: float, v: float, rows: Pixels, values: Pixels
) -> None:
    """The values along a line that begins at (u, v) and runs along the part's rows."""
    real, samples, v = values.dtype.type, pixels.shape[2], min(max(v, 0.0), part[2] - 1.0)
    left, top = int(np.floor(u)), int(v)
    fx, fy = real(u - left), real(v - top)
    for below in range(1 + (fy > 0)):
        _read(pixels, flat, part, top + below, rows[below])
    a, c = rows[0, (left + 1) * samples :], rows[int(fy > 0), (left + 1) * samples :]
    b, d = a[samples * (fx > 0) :], c[samples * (fx > 0) :]
    for i in range(len(values)):
        values[i] = _between(a[i], b[i], c[i], d[i], fx, fy)


@inlined
def _tap(pixels: Pixels, flat: Pixels, part: Integers, x: int, y: int, sample: int, like: Pixels) -> Any:
    value = like.dtype.type(pixels[u64(y), u64(x), u64(sample)])
    return value / flat[u64(part[4] + y), u64(part[3] + x), u64(sample)] if flat.size else value


@inlined
def _turned(
    pixels: Pixels, flat: Pixels, part: Integers, u: float, v: float, matrix: Floats, values: Pixels
) -> None:
    """The values along a line that begins at (u, v) and runs in any direction."""
    real, samples = values.dtype.type, pixels.shape[2]
    for i in range(len(values)):
        step, sample = divmod(i, samples)
        x = min(max(u + matrix[0, 0] * step, 0.0), part[1] - 1.0)
        y = min(max(v + matrix[1, 0] * step, 0.0), part[2] - 1.0)
        left, top = int(x), int(y)
        right, bottom = left + (x > left), top + (y > top)
        a = _tap(pixels, flat, part, left, top, sample, values)
        b = _tap(pixels, flat, part, right, top, sample, values)
        c = _tap(pixels, flat, part, left, bottom, sample, values)
        d = _tap(pixels, flat, part, right, bottom, sample, values)
        values[i] = _between(a, b, c, d, real(x - left), real(y - top))


@inlined
def _blend(
    values: Pixels, gains: Pixels, depths: Pixels, feather: bool, totals: Pixels, weights: Pixels
) -> None:
    """As a running mean, so that a pixel in one tile keeps its exact value."""
    real = values.dtype.type
    for i in range(len(values)):
        value, depth, weight, total = values[i] * gains[i], depths[i], weights[i], totals[i]
        earlier = weight if feather else real(0)
        mixed = total + (value - total) * (depth / (earlier + depth)) if earlier > 0 else value
        counts = depth > (real(0) if feather else weight)
        totals[i], weights[i] = mixed if counts else total, earlier + depth if counts else weight


@kernel
def fuse(
    first: int, last: int, parts: Integers, matrices: Floats, gains: Pixels, flat: Pixels, feather: bool,
    low: float, high: float, block: Pixels,
) -> None:  # fmt: skip
    """Fill lines of the block, computing in the dtype of `gains`.

    A row of `parts` has the address, width and height of a part, its corner, and its tile's size.
    """
    real, (_, width, samples), widest = gains.dtype.type, block.shape, 0
    line_gains = np.empty((len(parts), width * samples), gains.dtype)
    for index in range(len(parts)):
        widest = max(widest, parts[index, 1])
        for i in range(width * samples):
            line_gains[index, i] = gains[index, i % samples]
    buffers, rows = (
        np.empty((4, width * samples), gains.dtype),
        np.empty((2, (widest + 2) * samples), gains.dtype),
    )
    totals, weights, depths = buffers[0], buffers[1], buffers[2]
    for y in range(first, last):
        totals[:] = 0
        weights[:] = 0
        for index in range(len(parts)):
            part, matrix = parts[index], matrices[index]
            pixels = carray(pointer(part[0]), (part[2], part[1], samples), block.dtype)
            du, dv = matrix[0, 0], matrix[1, 0]
            u, v = matrix[0, 1] * y + matrix[0, 2], matrix[1, 1] * y + matrix[1, 2]
            begin, end = _span(v, dv, part[6], *_span(u, du, part[5], 0.0, float(width)))
            if end <= begin:
                continue
            u, v, count, start = u + du * begin, v + dv * begin, int(end - begin), int(begin) * samples
            values = buffers[3, : count * samples]
            if du == 1 and dv == 0:
                _shifted(pixels, flat, part, u - part[3], v - part[4], rows, values)
            else:
                _turned(pixels, flat, part, u - part[3], v - part[4], matrix, values)
            wide, tall = part[5] - 0.5, part[6] - 0.5
            for x in range(count):
                across, down = u + du * np.int32(x), v + dv * np.int32(x)
                depths[x] = max(min(across + 0.5, wide - across), 0.0) * max(
                    min(down + 0.5, tall - down), 0.0
                )
            for x in range(count * (high == np.inf)):
                depths[x] = real(0) if np.isnan(values[x * samples]) else depths[x]
            for x in range(count * (samples > 1) - 1, -1, -1):  # each sample gets its pixel's
                for sample in range(samples):
                    depths[u64(x * samples + sample)] = depths[u64(x)]
            _blend(values, line_gains[index], depths, feather, totals[start:], weights[start:])
        line = block[y].reshape(-1)
        for i in range(len(line)):
            line[i] = min(max(np.rint(totals[i]), low), high) if high < np.inf else totals[i]
