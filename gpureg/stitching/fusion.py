"""Fusing tiles into any box of the mosaic."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Pixels, Shape
from gpureg.backends.protocol import Backend, TilePart
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import project, translation, unit_corners
from gpureg.lazy.cache import Cache
from gpureg.stitching.tiles import Plane, picture, without_gaps


class Piece(NamedTuple):
    """One plane of one tile, with its matrix to the mosaic and what its samples are divided by."""

    tile: Image
    plane: Plane
    pose: Floats
    gains: Floats | None


class Block(NamedTuple):
    """A box of the mosaic, and the tiles that reach into it."""

    corner: tuple[int, int]  # x and y
    shape: Shape  # height, width and samples
    pieces: list[Piece]


@dataclass(frozen=True)
class Fuser:
    """Blends pieces. With `feather` off, each pixel comes from the tile that it lies deepest in."""

    backend: Backend
    cache: Cache[Pixels]
    dtype: np.dtype[np.generic]
    feather: bool
    nodata: float | None = None
    flat_field: Pixels | None = None

    def fuse(self, block: Block) -> Pixels:
        """The block's pixels, from one launch. Where no tile has any, they are no-data or else zero."""
        with self.backend.active():
            return self._fuse(block)

    def _fuse(self, block: Block) -> Pixels:
        if not (parts := [part for piece in block.pieces if (part := self._part(piece, block))]):
            return np.full(block.shape, self.nodata or 0, self.dtype)
        common = np.result_type(*{part.pixels.dtype for part in parts}, *[np.float32] * bool(self.nodata))
        fused = self._launch(
            [part._replace(pixels=part.pixels.astype(common, copy=False)) for part in parts], block
        )
        if self.nodata:  # a second launch tells a true zero from a pixel that no tile covers
            footprints = [part._replace(pixels=part.pixels.astype(common) * 0 + 1) for part in parts]
            fused[self._launch(footprints, block) == 0] = np.nan
        return without_gaps(fused, self.dtype, self.nodata)

    def _launch(self, parts: list[TilePart], block: Block) -> Pixels:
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
        size = np.array(piece.tile.grid.shape[:-3:-1])
        to_tile = np.linalg.inv(piece.pose) @ translation(np.array(block.corner, float))
        reached = project(to_tile, unit_corners(2) * (np.array(block.shape[1::-1]) - 1.0))
        start = np.maximum(np.floor(reached.min(axis=0)), 0).astype(int)
        stop = np.minimum(np.ceil(reached.max(axis=0)) + 1, size).astype(int)
        if (stop <= start).any():
            return None
        pixels = picture(piece.tile, piece.plane, self.cache)[start[1] : stop[1], start[0] : stop[0]]
        gains = np.ones(block.shape[2]) if piece.gains is None else piece.gains
        return TilePart(self.backend.upload(pixels), start, size, to_tile, gains)
