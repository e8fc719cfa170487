"""Blending a placed scan into one image, with its brightness evened out if that is wanted."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.arrays import Floats, Pixels, to_host
from gpureg.errors import InputError, choose
from gpureg.geometry.image import Image
from gpureg.io.images import ImageLike, as_image
from gpureg.lazy.array import LazyArray
from gpureg.lazy.boxes import BLOCK, STRIP, Box, shape_of, within
from gpureg.lazy.cache import Cache
from gpureg.parallel import in_order
from gpureg.stitching.fusion import Block, Fuser, Piece
from gpureg.stitching.placed import PlacedScan
from gpureg.stitching.scan import Scan
from gpureg.stitching.shading import estimate_shading
from gpureg.stitching.tiles import Plane, extent, picture, plane_dtype, plane_shape

BLENDS = {"feather": True, "none": False}
# A shift this close to a whole number of pixels is made whole. Even `linear` need not blur for less.
_SNAPPING = {"nearest": 0.5, "linear": 0.05}


@dataclass(frozen=True)
class Blending:
    """How tiles are fused. By default their measured intensities are kept.

    Attributes:
        blend: `feather`, or `none` for a hard seam down the middle of each overlap.
        flat_field: True to estimate the shading that all tiles share, or an image of it, to divide by.
        match_exposure: Scale each tile to agree with its neighbours.
        interpolation: `nearest` moves each tile by whole pixels, so that its values are kept. `linear`
            places it to a fraction of a pixel, which blurs it a little. Tiles that turn are always `linear`.
    """

    blend: str = "feather"
    flat_field: ImageLike | bool = False
    match_exposure: bool = False
    interpolation: str = "nearest"

    def __post_init__(self) -> None:
        choose("blend", self.blend, BLENDS)
        choose("interpolation", self.interpolation, _SNAPPING)

    @property
    def file(self) -> Path | None:
        """The file that the flat field comes from."""
        given = self.flat_field
        return Path(given) if isinstance(given, str | os.PathLike) else getattr(given, "path", None)


class Fusion(LazyArray):
    """A mosaic's data: each box is fused, when it is asked for, from the tiles that reach into it."""

    def __init__(self, placed: PlacedScan, blending: Blending, client: Any = None) -> None:
        scan, wanted, tile = placed.scan, blending.flat_field, placed.scan.tiles[0]
        (times, channels, depths), self._samples = extent(tile), plane_shape(tile)[2]
        shape = times, depths, *placed.grid.shape[-2:], channels * self._samples
        super().__init__(shape, plane_dtype(tile), (1, 1, BLOCK, BLOCK, self._samples))
        self._placed, self._client, self._blending = placed, client, blending
        cache = scan.cache
        if cache.has_overflowed:  # it holds the last tiles, and fusing needs only a few rows of one strip
            width, height = scan.typical
            cache.clear()
            cache = Cache(
                min(cache.limit, int(3 * (STRIP + 2 * width) * height) * self._samples * self.dtype.itemsize)
            )
        fuser = Fuser(placed.channel.backend, cache, self.dtype, BLENDS[blending.blend.lower()], tile.nodata)
        given = None if isinstance(wanted, bool) else _given_flat_field(wanted, scan)
        if wanted is True and len({tile.grid.shape for tile in scan.tiles}) > 1:
            raise InputError("a flat field needs tiles of one size")
        self._poses = _snapped(placed.placement.poses, _SNAPPING[blending.interpolation.lower()])
        self._fusers, self._gains = [], list[Floats | None]()
        for channel in range(channels):
            flat, gains = self._corrections(channel, None if given is None else given[channel])
            self._fusers.append(replace(fuser, flat_field=flat))
            self._gains.append(gains)

    def __getitem__(self, box: Box) -> Pixels:
        def part(chunk: Box, shared: Box) -> Pixels:
            return self.task((*shared[:4], chunk[4]))()[..., within(shared, chunk)[4]]

        return self._assembled(box, self.chunks, part)

    def task(self, box: Box) -> Callable[[], Pixels]:
        if shape_of(box)[:2] != (1, 1) or shape_of(box)[4] != self._samples:
            return super().task(box)
        plane, corner, shape = Plane.at(box, self._samples), (box[3].start, box[2].start), shape_of(box)[2:]
        gains, tiles = self._gains[plane.channel], self._placed.scan.tiles
        pieces = [
            Piece(tiles[k], plane, self._poses[k], None if gains is None else gains[k])
            for k in self._placed.tiles_in(corner, shape)
        ]
        return partial(_fused, self._fusers[plane.channel], Block(corner, shape, pieces))

    def _corrections(self, channel: int, known: Pixels | None) -> tuple[Pixels | None, Floats | None]:
        """The (height, width, samples) flat field and the (n, samples) gains, as far as they are wanted."""
        placed, blending, scan = self._placed, self._blending, self._placed.scan
        if blending.flat_field is not True and not blending.match_exposure:
            return known, None
        factor, cache = placed.thumbnails.overview_factor, scan.cache

        def overview(tile: Image) -> Pixels:
            height, width = (n // factor for n in tile.grid.shape[-2:])
            pixels = to_host(picture(tile, Plane(0, channel), cache))
            pixels = pixels if known is None else pixels / known
            blocks = pixels[: height * factor, : width * factor].reshape(height, factor, -1)
            rows = blocks.mean(axis=1, dtype=np.float32)
            return np.asarray(rows.reshape(height, width, factor, -1).mean(axis=2))

        overviews = list(in_order(overview, scan.tiles, placed.channel.backend, self._client))
        layout = factor, placed.placement.poses, scan.sizes
        by_sample = ([own[..., sample] for own in overviews] for sample in range(self._samples))
        fits = [estimate_shading(pictures, *layout, flat=known is None) for pictures in by_sample]
        if blending.flat_field is True:
            known = np.dstack([fit.flat_field(plane_shape(scan.tiles[0])) for fit in fits])
        return known, np.column_stack([fit.gains for fit in fits]) if blending.match_exposure else None


def _snapped(poses: Floats, within: float) -> Floats:
    """The poses, with the shifts of tiles that do not turn made whole where they are this close to it."""
    poses, shifts, upright = poses.copy(), poses[:, :2, 2], (poses[:, :2, :2] == np.eye(2)).all(axis=(1, 2))
    whole = np.floor(shifts + 0.5)
    poses[:, :2, 2] = np.where(upright[:, None] & (np.abs(shifts - whole) <= within), whole, shifts)
    return poses


def _fused(fuser: Fuser, block: Block) -> Pixels:
    return fuser.fuse(block)[None, None]


def _given_flat_field(source: ImageLike, scan: Scan) -> Pixels:
    """(channels, height, width, samples) factors, each picture with a mean of 1."""
    image, channels, samples = (
        as_image(source, "the flat field"),
        extent(scan.tiles[0])[1],
        plane_shape(scan.tiles[0])[2],
    )
    values, count = to_host(image.opaque).astype(np.float32), channels * samples
    values = np.moveaxis(values[..., 0], 0, -1) if image.ndim == 3 else values
    if {tile.grid.shape[-2:] for tile in scan.tiles} != {values.shape[:2]} or values.shape[2] not in (
        1,
        count,
    ):
        raise InputError(
            f"{image.name} has shape {values.shape}; it must be the tiles' size, "
            f"with one channel or all {count}"
        )
    if not (np.isfinite(values).all() and values.min() > 0):
        raise InputError(f"{image.name} must be above zero everywhere")
    values /= values.mean(axis=(0, 1), dtype=float).astype(np.float32)
    values = np.broadcast_to(values, (*values.shape[:2], count))
    return np.moveaxis(values.reshape(*values.shape[:2], channels, samples), 2, 0)
