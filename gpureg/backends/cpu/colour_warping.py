"""The CPU kernel for the commonest large warp: 8-bit RGB, affine and linear, as of a whole slide.

Two neighbouring pixels are six bytes, so one load fetches both, where the general kernel makes six. Runs
of pixels that lie well inside the source are worked on in 32 bits, of which a vector holds twice as many.
"""

from typing import Any

import numpy as np

from gpureg.arrays import Floats, Pixels
from gpureg.backends.cpu.compiler import inlined, kernel
from gpureg.backends.cpu.words import PACKED, load_word, pack_rgb, prefetch

RUN = 128  # pixels; float32 places them to 0.0001 pixels of the run's first
_AHEAD = 6  # lines whose sources are on their way to the cache
f32, i32, u32, u64 = np.float32, np.int32, np.uint32, np.uint64


@inlined
def _sample(word: Any, shift: int) -> float:
    return f32(i32(u32(word) >> u32(shift) & u32(255)))  # type: ignore[return-value]


@inlined
def _mixed(a: Any, b: Any, c: Any, d: Any, shift: int, right: float, down: float) -> int:
    """One sample of a pixel, in its place in a word, from the words of the four pixels around it."""
    top, bottom = _sample(a, shift), _sample(c, shift)
    top += right * (_sample(b, shift) - top)
    bottom += right * (_sample(d, shift) - bottom)
    return u32(i32(np.rint(top + down * (bottom - top)))) << u32(shift)  # type: ignore[return-value]


@kernel
def warp_rgb(
    first: int, last: int, pixels: Pixels, height: int, width: int, matrix: Floats, fill: int, warped: Pixels
) -> None:
    """Fill lines of (y, x * 3) `warped` from flat pixels of at least 2 x 2. `fill` has red lowest."""
    offsets, results = np.empty(RUN, np.int64), np.empty(RUN, u32)
    rights, downs, words = np.empty(RUN, f32), np.empty(RUN, f32), np.empty(2 * RUN, u64)
    inside, halves = np.empty(RUN, np.bool_), words.view(u32)
    step_x, step_y, row = matrix[0, 0], matrix[1, 0], 3 * width
    ahead = int(_AHEAD * matrix[1, 1]) * row + 3 * int(_AHEAD * matrix[0, 1])
    # Down a strip of the output before across, so that a turned source stays in the cache.
    for start in range(0, warped.shape[1] // 3, RUN):
        n = min(RUN, warped.shape[1] // 3 - start)
        for line in range(first, last):
            x0 = step_x * start + matrix[0, 1] * line + matrix[0, 2]
            y0 = step_y * start + matrix[1, 1] * line + matrix[1, 2]
            x1, y1 = x0 + step_x * (n - 1), y0 + step_y * (n - 1)
            is_inner = min(x0, x1, y0, y1, width - 1 - max(x0, x1), height - 1 - max(y0, y1)) > 0.25
            if is_inner:
                left, top = i32(x0), i32(y0)
                from_x, from_y, by_x, by_y = f32(x0 - left), f32(y0 - top), f32(step_x), f32(step_y)
                for i in range(n):
                    dx, dy = from_x + by_x * f32(i32(i)), from_y + by_y * f32(i32(i))
                    rights[i], downs[i] = dx - np.floor(dx), dy - np.floor(dy)
                    offsets[i] = (top + i32(np.floor(dy))) * i32(row) + 3 * (left + i32(np.floor(dx)))
            else:
                for i in range(n):
                    x, y = x0 + step_x * i32(i), y0 + step_y * i32(i)
                    inside[i] = (x >= -0.5) & (x < width - 0.5) & (y >= -0.5) & (y < height - 0.5)
                    x, y = min(max(x, 0.0), width - 1.0), min(max(y, 0.0), height - 1.0)
                    column, above = np.floor(min(x, width - 2.0)), np.floor(min(y, height - 2.0))
                    rights[i], downs[i], offsets[i] = x - column, y - above, above * row + 3 * column
            for i in range(0, n, 8):
                prefetch(pixels, offsets[i] + ahead)
            for i in range(n):  # the lower word starts early, so that neither reaches past the image's end
                offset = offsets[i]
                words[2 * i], words[2 * i + 1] = (
                    load_word(pixels, offset),
                    load_word(pixels, offset + row - 2),
                )
            for i in range(n):
                a, b, c, d = halves[4 * i], halves[4 * i + 1], halves[4 * i + 2], halves[4 * i + 3]
                b, c, d = u32(a >> u32(24) | b << u32(8)), u32(c >> u32(16) | d << u32(16)), u32(d >> u32(8))
                red, green = (
                    _mixed(a, b, c, d, 0, rights[i], downs[i]),
                    _mixed(a, b, c, d, 8, rights[i], downs[i]),
                )
                results[i] = red | green | _mixed(a, b, c, d, 16, rights[i], downs[i])
            if not is_inner:
                for i in range(n):
                    results[i] = results[i] if inside[i] else u32(fill)
            target = warped[line, 3 * start :]
            for i in range(0, n - PACKED + 1, PACKED):
                pack_rgb(results, i, target, 3 * i)
            for i in range(3 * (n - n % PACKED), 3 * n):
                target[i] = results[i // 3] >> 8 * (i % 3) & 255
