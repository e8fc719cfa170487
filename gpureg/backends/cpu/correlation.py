"""CPU kernels on either side of a correlation's inverse FFT."""

import numpy as np

from gpureg.arrays import Integers, Pixels
from gpureg.backends.cpu.compiler import inlined, kernel
from gpureg.backends.protocol import PEAK_RADIUS

f32, i32 = np.float32, np.int32


@kernel
def cross_spectra(
    first: int, last: int, templates: Pixels, targets: Pixels, which: Integers, products: Pixels
) -> None:
    """Spectra are (n, channels, values), with real and imaginary parts in turn."""
    for row in range(first, last):
        product = products[row]
        for channel in range(templates.shape[1]):
            a, b = templates[which[row, 0], channel], targets[which[row, 1], channel]
            for i in range(len(product) // 2):
                real = a[2 * i] * b[2 * i] + a[2 * i + 1] * b[2 * i + 1]
                imaginary = a[2 * i] * b[2 * i + 1] - a[2 * i + 1] * b[2 * i]
                product[2 * i] = product[2 * i] + real if channel else real
                product[2 * i + 1] = product[2 * i + 1] + imaginary if channel else imaginary


@inlined
def _first_highest(bits: Pixels) -> int:
    """Floats that are not negative sort as their bits do, and a maximum of integers vectorises."""
    highest = i32(-1)
    for i in range(len(bits)):
        highest = max(highest, bits[i])
    first = i32(len(bits) - 1)
    for i in range(len(bits)):
        first = min(first, i32(i) if bits[i] == highest else i32(len(bits) - 1))
    return int(first)


@kernel
def peaks(
    first: int, last: int, surfaces: Pixels, weights: Pixels, which: Integers, size: tuple[int, int, int],
    found: Pixels,
) -> None:  # fmt: skip
    """Surfaces and weights are flat, and `size` is their width, height and depth."""
    width, height, depth = size
    left = np.empty(surfaces.shape[1], f32)
    bits = left.view(i32)
    for row in range(first, last):
        surface, weight = surfaces[row], weights[which[row]]
        for i in range(len(left)):
            value = surface[i] * weight[i]
            left[i] = value
        for i in range(len(left)):
            bits[i] = max(bits[i], i32(0))
        for peak in range(found.shape[1]):
            at, stride = _first_highest(bits), 1
            top = found[row, peak, 0] = max(surface[at] * weight[at], f32(0))
            for axis in range(found.shape[2] - 1):
                here = at // stride % size[axis]
                back, on = (
                    (at + ((here - 1) % size[axis] - here) * stride),
                    at + ((here + 1) % size[axis] - here) * stride,
                )
                before, after = (
                    max(surface[back] * weight[back], f32(0)),
                    max(surface[on] * weight[on], f32(0)),
                )
                offset = (after - before) / max(2 * (2 * top - before - after), 1e-9)
                found[row, peak, 1 + axis] = here + min(max(offset, -0.5), 0.5)
                stride *= size[axis]
            x, y, z, deep = (
                at % width,
                at // width % height,
                at // (width * height),
                PEAK_RADIUS * (depth > 1),
            )
            for k in range(z - deep, z + deep + (peak + 1 < found.shape[1])):
                for j in range(y - PEAK_RADIUS, y + PEAK_RADIUS + 1):
                    line = (k % depth * height + j % height) * width
                    for i in range(x - PEAK_RADIUS, x + PEAK_RADIUS + 1):
                        bits[line + (i if 0 <= i < width else i % width)] = -1
