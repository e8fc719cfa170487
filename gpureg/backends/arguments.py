"""Arguments in the form in which both the CPU and the CUDA kernels take them."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from gpureg.arrays import Floats, Integers, address_of
from gpureg.backends.protocol import TilePart
from gpureg.geometry.tensors import traceless_basis


def as_volumes(values: Integers, depth: int) -> Integers:
    """(n, d) values along each axis as (n, 3), with this value along z if there is none."""
    padded = np.full((len(values), 3), depth)
    padded[:, : values.shape[1]] = values
    return padded


def window_bounds(windows: Floats | None, count: int) -> tuple[Floats, tuple[float, float]]:
    """The windows of `Backend.shrink`, and the range that it clips to."""
    if windows is None:
        return np.array([[0.0, 1.0]]).repeat(count, axis=0), (-np.inf, np.inf)
    return windows, (0.0, 1.0)


def taps_table(taps: Sequence[Floats]) -> tuple[Floats, Integers]:
    """Filters as the rows of one float32 table, and their lengths."""
    lengths = [len(along) for along in taps]
    table = np.zeros((len(taps), max(lengths)), np.float32)
    for row, along in zip(table, taps, strict=True):
        row[: len(along)] = along
    return table, np.array(lengths)


def orientation_forms(axes: Floats) -> Floats:
    """For each image, the quadratic forms of its central differences that give |g|^2 and the tensor."""
    axes = axes[:, None]
    return (axes.swapaxes(2, 3) @ _world_forms(axes.shape[-1]) @ axes).astype(np.float32, order="C")


def part_tables(parts: Sequence[TilePart]) -> tuple[Integers, Floats, Floats]:
    """Each part's address, width, height, corner and tile size; its matrix; and its gains' inverses."""
    rows = [(address_of(p.pixels), *p.pixels.shape[1::-1], *p.corner, *p.tile_size) for p in parts]
    gains = 1 / np.array([part.gains for part in parts])
    real = np.result_type(parts[0].pixels.dtype, np.float32)
    return np.array(rows, np.int64), np.array([part.to_tile for part in parts]), gains.astype(real)


@cache
def _world_forms(ndim: int) -> Floats:
    return np.concatenate([np.eye(ndim)[None], traceless_basis(ndim)])
