"""Launching kernels.

CuPy checks no kernel argument. So every scalar must have an explicit NumPy type, and every array is
made contiguous before a launch.
"""

import logging
from typing import Any

import numpy as np

from gpureg.arrays import DeviceArray, Integers, Pixels, Shape
from gpureg.backends.cuda import sources

_BLOCKS_A_PROCESSOR = 8  # enough to hide the latency of the gathers
_WAVES = 4  # of blocks over the whole card, so that images of unequal size still end together
_ALIGNMENT = 16  # bytes


class Launcher:
    """Compiles each kernel once, and sends the host arrays among its arguments up in one copy.

    Attributes:
        blocks_to_fill: How many blocks keep the whole card busy.
    """

    def __init__(self, cupy: Any, processors: int) -> None:
        self.xp, self.blocks_to_fill = cupy, _BLOCKS_A_PROCESSOR * processors
        self._kernels: dict[tuple[sources.Source, str], Any] = {}

    def __call__(
        self, source: sources.Source, name: str, grid: Shape, *arguments: Any, shared: int = 0
    ) -> None:
        if (source, name) not in self._kernels:
            logging.getLogger("gpureg").info("Loading the CUDA kernel %s; CuPy compiles it once.", name)
            self._kernels[source, name] = self.xp.RawKernel(source.text(), name, options=sources.OPTIONS)
        uploaded = iter(self.upload([a for a in arguments if isinstance(a, np.ndarray)]))
        ready = tuple(
            a
            if isinstance(a, np.generic)
            else next(uploaded)
            if isinstance(a, np.ndarray)
            else self.xp.ascontiguousarray(a)
            for a in arguments
        )
        self._kernels[source, name](grid, (source.threads,), ready, shared_mem=shared)

    def over_pixels(self, source: sources.Source, name: str, pixels: Integers, *arguments: Any) -> None:
        """Launch over a batch whose images have these numbers of pixels."""
        needed = -(-int(pixels.max()) // source.threads)
        shares = min(needed, _WAVES * self.blocks_to_fill // len(pixels) + 1)
        self(source, name, (len(pixels), shares), *arguments)

    def upload(self, arrays: list[Pixels]) -> list[DeviceArray]:
        """Small host arrays as flat device arrays, in one copy."""
        if not arrays:
            return []
        parts = [array.tobytes() for array in arrays]
        parts = [part + bytes(-len(part) % _ALIGNMENT) for part in parts]
        memory, start, views = self.xp.asarray(np.frombuffer(b"".join(parts), np.uint8)), 0, []
        for array, part in zip(arrays, parts, strict=True):
            views.append(memory[start : start + array.nbytes].view(array.dtype))
            start += len(part)
        return views


def slices_of(lengths: Integers) -> int:
    """How many blocks the longest of these sums is split over; see `common.cuh`."""
    return min(int(lengths.max()) // sources.SLICE_LENGTH + 1, sources.MOST_SLICES)
