"""Fusing tiles into any box of the mosaic."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Pixels
from gpureg.backends.protocol import Backend, TilePart
from gpureg.geometry.matrices import project, translation, unit_corners
from gpureg.stitching.tiles import Tile, TileCache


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
        """The block's pixels, from one launch; zero where there is no tile."""
        if not (parts := [part for piece in block.pieces if (part := self._part(piece, block))]):
            return np.zeros(block.shape, self.dtype)
        return self.backend.download(
            self.backend.fuse(parts, self._flat_field, block.shape, feather=self.feather)
        )

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's worker makes its own device copy of the flat field."""
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @cached_property
    def _flat_field(self) -> DeviceArray | None:
        return None if self.flat_field is None else self.backend.upload(self.flat_field.astype(np.float32))

    def _part(self, piece: Piece, block: Block) -> TilePart | None:
        """The box of a tile that the block's pixels are interpolated from, if there is one."""
        size = np.array(piece.tile.shape[1::-1])
        to_tile = np.linalg.inv(piece.pose) @ translation(np.array(block.corner, float))
        reached = project(to_tile, unit_corners(2) * (np.array(block.shape[1::-1]) - 1.0))
        start = np.maximum(np.floor(reached.min(axis=0)), 0).astype(int)
        stop = np.minimum(np.ceil(reached.max(axis=0)) + 1, size).astype(int)
        if (stop <= start).any():
            return None
        pixels = self.cache.get(piece.tile, (piece.plane,))[start[1] : stop[1], start[0] : stop[0]]
        gains = np.ones(block.shape[2]) if piece.gains is None else piece.gains
        return TilePart(self.backend.upload(pixels), start, size, to_tile, gains)
