"""Cross-correlation by FFT: every shift of many templates against a few targets."""

from math import prod
from typing import NamedTuple

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Integers, Shape
from gpureg.backends.protocol import Backend

_PEAK_RADIUS = 3  # pixels around a peak in which no other is looked for


class Peaks(NamedTuple):
    """The highest peaks of each correlation, best first."""

    heights: Floats  #: (templates, targets, count)
    positions: Integers  #: (templates, targets, count, d) in array order


class Correlator:
    """Circular correlation, summed over channels, against (targets, channels, *shape) images.

    Position p of a correlation lays the template's first pixel on the target's pixel p, modulo
    `size`.
    """

    def __init__(self, backend: Backend, targets: DeviceArray, size: Shape) -> None:
        self.backend, self.size = backend, size
        self._axes = tuple(range(-len(size), 0))
        self._spectra = backend.fft.rfftn(targets, size, self._axes)

    @property
    def batch(self) -> int:
        """How many templates are best taken at once."""
        return max(self.backend.batch_bytes // (8 * len(self._spectra) * prod(self.size)), 1)

    def surfaces(self, templates: DeviceArray) -> DeviceArray:
        """The (templates, targets, *size) correlations of (templates, channels, *shape) images."""
        spectra = self.backend.fft.rfftn(templates, self.size, self._axes).conj()
        product = spectra[:, None, 0] * self._spectra[:, 0]
        for channel in range(1, spectra.shape[1]):
            product += spectra[:, None, channel] * self._spectra[:, channel]
        return self.backend.fft.irfftn(product, self.size, self._axes)


def highest_peaks(backend: Backend, surfaces: DeviceArray, ndim: int, count: int) -> Peaks:
    """The `count` highest separate peaks of each surface, which this overwrites."""
    xp, batch, size = backend.xp, surfaces.shape[:-ndim], surfaces.shape[-ndim:]
    flat = surfaces.reshape(prod(batch), -1)
    rows, around = xp.arange(len(flat)), xp.arange(-_PEAK_RADIUS, _PEAK_RADIUS + 1)
    heights, places = [], []
    for found in range(1, count + 1):
        places.append(flat.argmax(axis=1))
        heights.append(flat[rows, places[-1]])
        if found < count:
            cells = rows[:, None]
            for axis, length in enumerate(size):
                near = (places[-1][:, None] // prod(size[axis + 1 :]) + around) % length
                cells = (cells[:, :, None] * length + near[:, None]).reshape(len(flat), -1)
            flat.reshape(-1)[cells] = -np.inf
    positions = np.stack(np.unravel_index(backend.download(xp.stack(places, axis=1)), size), axis=-1)
    tops = backend.download(xp.stack(heights, axis=1)).astype(float)
    return Peaks(tops.reshape(*batch, count), positions.reshape(*batch, count, ndim))
