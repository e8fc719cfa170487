"""The images of a batch in host memory, as NumPy arrays."""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpureg.arrays import Floats, Pixels
from gpureg.backends.batches import PIXEL_TYPES, ImageBatch, PixelBatch

_ANY_LENGTH = ctypes.c_byte * 2**48  # one type for all arrays, since ctypes keeps every type that it has made


def arrays(images: ImageBatch) -> list[Pixels]:
    """A writable (channels, *shape) view of each image."""
    views = []
    for address, *size in images.table[:, : 1 + images.ndim].tolist():
        shape = (images.channels, *size[::-1])
        views.append(_values_at(address, np.prod(shape), np.dtype(np.float32)).reshape(shape))
    return views


class GreyBox:
    """One box of a `PixelBatch`. Indexing it gives float64 grey, NaN where a pixel does not count."""

    def __init__(self, row: list[int], weights: Floats, ndim: int) -> None:
        address, mask, width, height, depth, row_pitch, slice_pitch, channels, kind = row
        shape, pitches = (depth, height, width)[-ndim:], (slice_pitch, row_pitch, 1)[-ndim:]
        span = (depth - 1) * slice_pitch + (height - 1) * row_pitch + width

        def box(address: int, dtype: np.dtype[Any], channels: int) -> Pixels:
            strides = [dtype.itemsize * step for step in (*(channels * pitch for pitch in pitches), 1)]
            return np.ndarray(
                (*shape, channels), dtype, _values_at(address, span * channels, dtype), 0, strides
            )

        self.shape, self._weights = shape, weights[:channels]
        self._pixels = box(address, PIXEL_TYPES[kind], channels)
        self._mask = box(mask, np.dtype(bool), 1)[..., 0] if mask else None

    def __getitem__(self, index: Any) -> Floats:
        with np.errstate(invalid="ignore"):
            grey = (self._pixels[index] * self._weights).sum(axis=-1)
        counts = np.isfinite(grey) if self._mask is None else np.isfinite(grey) & self._mask[index]
        return np.where(counts, grey, np.nan)


def grey_boxes(pixels: PixelBatch) -> Iterator[GreyBox]:
    """Each box in turn."""
    for row, weights in zip(pixels.table.tolist(), pixels.weights, strict=True):
        yield GreyBox(row, weights, pixels.ndim)


def _values_at(address: int, count: int, dtype: np.dtype[Any]) -> Pixels:
    memory: Any = _ANY_LENGTH.from_address(address)
    return np.asarray(np.frombuffer(memory, dtype, count))
