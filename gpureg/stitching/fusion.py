"""Fusing tiles into any box of the mosaic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Pixels
from gpureg.backends.protocol import Backend
from gpureg.backends.reference import representable
from gpureg.geometry.matrices import project, translation, unit_corners
from gpureg.stitching.tiles import Tile, TileCache

_WHOLE = 0.05  # pixels; a tile this close to the mosaic's grid is copied, not blurred by resampling


class Piece(NamedTuple):
    """One plane of one tile, with its matrix to the mosaic and what its samples are divided by."""

    tile: Tile
    plane: int
    pose: Floats
    gains: Floats | None


class Block(NamedTuple):
    """A box of the mosaic, and the tiles that reach into it."""

    corner: tuple[int, int]  # x and y
    shape: tuple[int, int, int]
    pieces: list[Piece]


@dataclass(frozen=True)
class Fuser:
    """Blends pieces. With `feather` off, each pixel comes from the tile that it lies deepest in."""

    backend: Backend
    cache: TileCache
    dtype: np.dtype[np.generic]
    feather: bool
    flat_field: Pixels | None = None

    def fuse(self, block: Block) -> Pixels:
        """The block's pixels; zero where there is no tile."""
        xp, shape = self.backend.xp, block.shape
        total = xp.zeros(shape, np.result_type(self.dtype, np.float32))
        weight = xp.zeros((*shape[:2], 1), np.float32)
        for piece in block.pieces:
            if (part := self._warp(piece, block)) is None:
                continue
            box, values, depth = part
            if self.dtype.kind == "f":
                missing = xp.isnan(values[..., :1])
                values = xp.where(missing, np.float32(0), values)
                depth = xp.where(missing, np.float32(0), depth)
            if self.feather:  # as a running mean, so that a pixel in one tile keeps its exact value
                weight[box] += depth
                total[box] += (values - total[box]) * (depth / xp.maximum(weight[box], 1e-20))
            else:
                total[box] = xp.where(depth > weight[box], values, total[box])
                weight[box] = xp.maximum(weight[box], depth)
        if self.dtype.kind != "f":
            total = xp.rint(total).clip(*representable(self.dtype))
        return self.backend.download(total.astype(self.dtype))

    def _warp(self, piece: Piece, block: Block) -> tuple[tuple[slice, ...], DeviceArray, DeviceArray] | None:
        """Where in the block the piece falls, its values there, and each one's depth in the tile."""
        backend, size, pose = self.backend, np.array(piece.tile.shape[1::-1]), snapped(piece.pose)
        edges = project(pose, unit_corners(2) * size - 0.5) - block.corner
        low = np.maximum(np.ceil(edges.min(axis=0)), 0).astype(int)
        high = np.minimum(np.ceil(edges.max(axis=0)), block.shape[1::-1]).astype(int)
        if (high <= low).any():
            return None
        to_tile = np.linalg.inv(pose) @ translation(low + np.array(block.corner, float))
        reached = project(to_tile, unit_corners(2) * (high - low - 1.0))
        start = np.clip(np.floor(reached.min(axis=0)), 0, size - 1).astype(int)
        stop = np.clip(np.ceil(reached.max(axis=0)) + 1, 1, size).astype(int)
        crop, shape = _box(start, stop), tuple((high - low)[::-1].tolist())
        values = backend.upload(self.cache.get(piece.tile, (piece.plane,))[crop])
        if self.flat_field is not None:
            values = values.astype(np.float32) / backend.upload(self.flat_field[crop])
        if piece.gains is not None:
            values = values.astype(np.float32) / backend.upload(piece.gains.astype(np.float32))
        if not np.array_equal(to_crop := translation(-1.0 * start) @ to_tile, np.eye(3)):
            values = backend.warp(
                values, to_crop[None], shape, 1, np.zeros(values.shape[-1], values.dtype), np.nan
            )[0]
        return _box(low, high), values, _depth(backend, to_tile, shape, size)


def snapped(pose: Floats) -> Floats:
    """The pose, with a nearly whole shift made whole."""
    shift = pose[:2, 2]
    if not np.array_equal(pose[:2, :2], np.eye(2)):
        return pose
    return translation(np.where(np.abs(shift - shift.round()) < _WHOLE, shift.round(), shift))


def _depth(backend: Backend, to_tile: Floats, shape: Sequence[int], size: Pixels) -> DeviceArray:
    """The product of the distances to the tile's edges. Unless the tile is turned, each is one line."""
    y, x = np.ix_(*(np.arange(n, dtype=np.float32) for n in shape))

    def inside(row: list[float], length: int) -> DeviceArray:
        from_middle = sum(w * line for w, line in ((row[0], x), (row[1], y)) if w) + (
            row[2] - (length - 1) / 2
        )
        return backend.upload(np.maximum(length / 2 + 1e-3 - np.abs(from_middle), 0)[..., None])

    across, down = map(inside, to_tile.tolist(), size.tolist())
    return across * down


def _box(low: Pixels, high: Pixels) -> tuple[slice, ...]:
    return slice(int(low[1]), int(high[1])), slice(int(low[0]), int(high[0]))
