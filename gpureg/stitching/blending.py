"""Blending a placed scan into one image, with its brightness evened out if that is wanted."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.arrays import Floats, Pixels, to_host
from gpureg.errors import InputError, choose
from gpureg.geometry.image import Image
from gpureg.io.images import ImageLike, as_image
from gpureg.memory import require_memory
from gpureg.parallel import in_order
from gpureg.progress import Progress
from gpureg.stitching.fusion import Block, Fuser, Piece
from gpureg.stitching.placed import PlacedScan
from gpureg.stitching.scan import Scan
from gpureg.stitching.shading import estimate_shading
from gpureg.stitching.tiles import Tile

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


class Fusion:
    """A placed scan and a way of blending it."""

    def __init__(self, placed: PlacedScan, blending: Blending, client: Any = None) -> None:
        self.placed, self._client, self._blending = placed, client, blending
        scan, wanted = placed.scan, blending.flat_field
        fuser = Fuser(
            placed.channel.backend,
            scan.cache,
            placed.canvas.dtype,
            BLENDS[blending.blend.lower()],
            placed.canvas.nodata,
        )
        given = None if isinstance(wanted, bool) else _given_flat_field(wanted, scan)
        if wanted is True and len({tile.shape for tile in scan.tiles}) > 1:
            raise InputError("a flat field needs tiles of one size")
        self._poses = _snapped(placed.placement.poses, _SNAPPING[blending.interpolation.lower()])
        self._fusers, self._gains = [], list[Floats | None]()
        for channel in range(placed.canvas.channels):
            flat, gains = self._corrections(channel, None if given is None else given[channel])
            self._fusers.append(replace(fuser, flat_field=flat))
            self._gains.append(gains)

    def job(self, plane: int, corner: tuple[int, int], shape: tuple[int, int, int]) -> tuple[Fuser, Block]:
        """What fuses one box of one plane. It refers to no other tiles, so it can go to a worker."""
        placed, channel = self.placed, int(np.unravel_index(plane, self.placed.canvas.extent)[1])
        gains, poses = self._gains[channel], self._poses
        pieces = [
            Piece(placed.scan.tiles[k], plane, poses[k], None if gains is None else gains[k])
            for k in placed.tiles_in(corner, shape)
        ]
        return self._fusers[channel], Block(corner, shape, pieces)

    def blocks(self, progress: Progress) -> Iterator[Pixels]:
        """Every block of the canvas, in its order."""
        canvas, done = self.placed.canvas, 0
        jobs = (self.job(*place) for place in canvas.blocks())
        for block in in_order(_fuse, jobs, self.placed.channel.backend, self._client):
            done += block.nbytes
            progress("Fusing", 0.9 * done / canvas.nbytes)
            yield block
        self.placed.scan.cache.clear()

    def array(self, progress: Progress) -> Pixels:
        """The whole mosaic as (times, channels, depths, height, width, samples)."""
        canvas = self.placed.canvas
        require_memory("the whole mosaic (write it as .ome.tif instead)", canvas.nbytes)
        whole = np.empty((prod(canvas.extent), *canvas.grid.shape[-2:], canvas.samples), canvas.dtype)
        for (plane, (x, y), _), block in zip(canvas.blocks(), self.blocks(progress), strict=True):
            whole[plane, y : y + len(block), x : x + block.shape[1]] = block
        return whole.reshape(*canvas.extent, *whole.shape[1:])

    def image(self, progress: Progress) -> Image:
        """The whole mosaic of one time point, with its channels last."""
        canvas = self.placed.canvas
        if canvas.times > 1:
            raise InputError(f"the mosaic has {canvas.times} time points; write it as .ome.tif or .ome.zarr")
        pixels = np.moveaxis(self.array(progress)[0], 0, -2).reshape(*canvas.grid.shape, -1)
        channel_axis = canvas.grid.ndim if pixels.shape[-1] > 1 else None
        colour = canvas.samples == 3 == pixels.shape[-1]
        return Image(
            pixels,
            canvas.grid,
            channel_axis,
            colour,
            canvas.nodata,
            "the mosaic",
            canvas.channel_names,
            metadata=canvas.metadata,
        )

    def _corrections(self, channel: int, known: Pixels | None) -> tuple[Pixels | None, Floats | None]:
        """The (height, width, samples) flat field and the (n, samples) gains, as far as they are wanted."""
        placed, blending, scan = self.placed, self._blending, self.placed.scan
        if blending.flat_field is not True and not blending.match_exposure:
            return known, None
        depths, factor, cache = placed.canvas.extent[2], placed.thumbnails.overview_factor, scan.cache
        planes = tuple(range(channel * depths, (channel + 1) * depths))

        def overview(tile: Tile) -> Pixels:
            height, width = (n // factor for n in tile.shape[:2])
            pixels = to_host(cache.get(tile, planes))
            pixels = pixels if known is None else pixels / known
            blocks = pixels[: height * factor, : width * factor].reshape(height, factor, -1)
            rows = blocks.mean(axis=1, dtype=np.float32)
            return np.asarray(rows.reshape(height, width, factor, -1).mean(axis=2))

        overviews = list(in_order(overview, scan.tiles, placed.channel.backend, self._client))
        layout = factor, placed.placement.poses, scan.sizes
        by_sample = (
            [picture[..., sample] for picture in overviews] for sample in range(placed.canvas.samples)
        )
        fits = [estimate_shading(pictures, *layout, flat=known is None) for pictures in by_sample]
        if blending.flat_field is True:
            known = np.dstack([fit.flat_field(scan.tiles[0].shape) for fit in fits])
        return known, np.column_stack([fit.gains for fit in fits]) if blending.match_exposure else None


def _snapped(poses: Floats, within: float) -> Floats:
    """The poses, with the shifts of tiles that do not turn made whole where they are this close to it."""
    poses, shifts, upright = poses.copy(), poses[:, :2, 2], (poses[:, :2, :2] == np.eye(2)).all(axis=(1, 2))
    whole = np.floor(shifts + 0.5)
    poses[:, :2, 2] = np.where(upright[:, None] & (np.abs(shifts - whole) <= within), whole, shifts)
    return poses


def _fuse(job: tuple[Fuser, Block]) -> Pixels:
    return job[0].fuse(job[1])


def _given_flat_field(source: ImageLike, scan: Scan) -> Pixels:
    """(channels, height, width, samples) factors, each picture with a mean of 1."""
    image, channels, samples = (
        as_image(source, "the flat field"),
        scan.tiles[0].extent[1],
        scan.tiles[0].shape[2],
    )
    values, count = to_host(image.opaque).astype(np.float32), channels * samples
    values = np.moveaxis(values[..., 0], 0, -1) if image.ndim == 3 else values
    if {tile.shape[:2] for tile in scan.tiles} != {values.shape[:2]} or values.shape[2] not in (1, count):
        raise InputError(
            f"{image.name} has shape {values.shape}; it must be the tiles' size, "
            f"with one channel or all {count}"
        )
    if not (np.isfinite(values).all() and values.min() > 0):
        raise InputError(f"{image.name} must be above zero everywhere")
    values /= values.mean(axis=(0, 1), dtype=float).astype(np.float32)
    values = np.broadcast_to(values, (*values.shape[:2], count))
    return np.moveaxis(values.reshape(*values.shape[:2], channels, samples), 2, 0)
