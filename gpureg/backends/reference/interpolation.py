"""Interpolation in plain NumPy. Positions are (d, n) in array order."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from gpureg.arrays import Floats, Pixels
from gpureg.geometry.matrices import project


def positions(matrix: Floats, points: Floats) -> Floats:
    """Where (n, d) points land."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return project(matrix, points).T[::-1]


def interpolate(pixels: Pixels, at: Floats, order: int, fill: Any, nodata: float = np.nan) -> Pixels:
    """The (n, channels) values of (*shape, channels) pixels, as `Backend.warp` defines them."""
    inside = ((at >= -0.5) & (at < np.array(pixels.shape[:-1])[:, None] - 0.5)).all(axis=0)
    at = np.where(inside, at, 0)
    values = pixels[tuple(np.floor(at + 0.5).astype(int))]
    if order:
        smooth = np.zeros(values.shape)
        for weight, tap in taps(pixels, at, order):
            smooth += weight * np.where((tap == nodata) | np.isinf(tap), np.nan, tap)
        usable = np.isfinite(smooth)
        values[usable] = in_range(smooth, pixels.dtype)[usable]
    return np.asarray(np.where(inside[:, None], values, fill))


def taps(pixels: Pixels, at: Floats, order: int) -> Iterator[tuple[Floats, Floats]]:
    """The (n, 1) weights and (n, channels) values of each neighbour in turn."""
    cell = np.floor(at).astype(int)
    t, last = at - cell, np.array(pixels.shape[:-1])[:, None] - 1
    weights = {0: 1 - t, 1: t} if order == 1 else {k: _catmull_rom(np.abs(t - k)) for k in range(-1, 3)}
    for corner in product(weights, repeat=len(at)):
        weight = np.prod([weights[k][axis] for axis, k in enumerate(corner)], axis=0)[:, None]
        yield weight, pixels[tuple(np.clip(cell + np.array(corner)[:, None], 0, last))].astype(float)


def in_range(values: Floats, dtype: np.dtype[Any]) -> Floats:
    """Rounded and clipped, if they are to be stored as integers."""
    return values if dtype.kind == "f" else np.clip(np.rint(values), *representable(dtype))


def representable(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The float64 range that converts to `dtype` without overflow; infinite for floats."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    limits = np.iinfo(dtype)
    return float(limits.min), float(np.floor(np.nextafter(float(limits.max + 1), 0)))


def _catmull_rom(d: Floats) -> Floats:
    return np.where(d <= 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
