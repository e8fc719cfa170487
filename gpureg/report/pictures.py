"""8-bit pictures for a page, from grey values between 0 and 1 that are NaN where there is none."""

import numpy as np

from gpureg.arrays import Pixels

_SQUARES = 8
_BINS = 64


def grey(values: Pixels) -> Pixels:
    """8-bit, and black where there is no value."""
    return np.asarray(np.fmax(values, 0) * 255 + 0.5).astype(np.uint8)


def overlay(fixed: Pixels, moving: Pixels) -> Pixels:
    """Fixed in magenta and moving in green, which stay apart in colour-blind eyes."""
    magenta = grey(fixed)
    return np.stack([magenta, grey(moving), magenta], axis=-1)


def checkerboard(fixed: Pixels, moving: Pixels) -> Pixels:
    """Squares of each image in turn."""
    y, x = (np.arange(n) // max(min(fixed.shape) // _SQUARES, 1) for n in fixed.shape)
    return grey(np.where((y[:, None] + x) % 2, moving, fixed))


def joint_histogram(fixed: Pixels, moving: Pixels) -> Pixels:
    """Log counts, dark for many; fixed intensities run right, and moving ones up."""
    both = ~np.isnan(fixed + moving)
    counts = np.log1p(np.histogram2d(moving[both], fixed[both], _BINS, [(0, 1), (0, 1)])[0])
    return grey(1 - counts[::-1] / max(counts.max(), 1))
