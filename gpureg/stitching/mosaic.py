"""Placed tiles, ready to be fused."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from gpureg.arrays import Floats, Integers, Pixels
from gpureg.errors import InputError, TooLargeError, choose
from gpureg.geometry.image import Image
from gpureg.io.images import ImageLike, as_image
from gpureg.io.pyramids import Canvas
from gpureg.memory import require_memory
from gpureg.parallel import in_order
from gpureg.progress import Progress
from gpureg.stitching.fusion import Block, Fuser, Piece
from gpureg.stitching.matching import Matcher, Thumbnails
from gpureg.stitching.placement import Placement, corners
from gpureg.stitching.scan import Scan
from gpureg.stitching.shading import estimate_shading
from gpureg.stitching.tiles import Tile

BLENDS = {"feather": True, "none": False}
_EMPTIEST = 1000  # mosaic pixels to a tile pixel; beyond this, a position is surely a mistake


@dataclass(frozen=True)
class Blending:
    """How tiles are fused. By default their measured intensities are kept.

    Attributes:
        blend: `feather`, or `none` for a hard seam down the middle of each overlap.
        flat_field: True to estimate the shading that all tiles share, or an image of it, to divide by.
        match_exposure: Scale each tile to agree with its neighbours.
    """

    blend: str = "feather"
    flat_field: ImageLike | bool = False
    match_exposure: bool = False

    def __post_init__(self) -> None:
        choose("blend", self.blend, BLENDS)


@dataclass(frozen=True, eq=False)
class PlacedScan:
    """A scan whose tiles have their places."""

    scan: Scan = field(repr=False)
    placement: Placement = field(repr=False)
    thumbnails: Thumbnails = field(repr=False)
    matcher: Matcher = field(repr=False)

    @property
    def positions(self) -> Floats:
        """(n, 2) x, y of each tile's first pixel in the mosaic, in the order given."""
        return self.placement.poses[:, :2, 2].copy()

    @property
    def angles(self) -> Floats:
        """How far each tile is turned about its first pixel, in degrees from x towards y."""
        return np.degrees(np.arctan2(self.placement.poses[:, 1, 0], self.placement.poses[:, 0, 0]))

    @property
    def names(self) -> list[str]:
        """The tiles' names."""
        return [tile.name for tile in self.scan.tiles]

    @property
    def reliable(self) -> bool:
        """False when tiles may be misplaced."""
        return self.placement.reliable

    @property
    def reason(self) -> str:
        """Why it is reliable or not, in plain words."""
        return self.placement.reason

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed, and what was found to be wrong with the stated layout."""
        return self.scan.notes + self.placement.notes

    @cached_property
    def bounds(self) -> Floats:
        """(n, 2, 2): the least and the greatest x and y of each tile."""
        outlines = corners(self.placement.poses, self.scan.sizes)
        return np.stack([outlines.min(axis=1), outlines.max(axis=1)], axis=1)

    @cached_property
    def canvas(self) -> Canvas:
        """The fused image's size, kind and pixel size."""
        tile = self.scan.tiles[0]
        width, height = (self.bounds[:, 1].max(axis=0).round() + 1).tolist()
        if width * height > _EMPTIEST * self.scan.sizes.prod(axis=1).sum():
            raise TooLargeError(
                f"the positions span {width:,.0f} x {height:,.0f} pixels, nearly all empty; "
                "check their unit and --pixel-size"
            )
        return tile.canvas((int(height), int(width)))

    def tiles_in(self, corner: tuple[float, float], shape: tuple[int, ...]) -> Integers:
        """The indices of the tiles that reach into a box."""
        near = (self.bounds[:, 1] > np.subtract(corner, 1)) & (
            self.bounds[:, 0] < np.add(corner, shape[1::-1])
        )
        return np.flatnonzero(near.all(axis=1))


class Fusion:
    """A placed scan and a way of blending it."""

    def __init__(self, placed: PlacedScan, blending: Blending, client: Any = None) -> None:
        self.placed, self._client, self._blending = placed, client, blending
        scan, (_, channels, _) = placed.scan, placed.canvas.extent
        fuser = Fuser(placed.matcher.backend, scan.cache, placed.canvas.dtype, BLENDS[blending.blend.lower()])
        given = (
            None if isinstance(blending.flat_field, bool) else _given_flat_field(blending.flat_field, scan)
        )
        if blending.flat_field is True and len({tile.shape for tile in scan.tiles}) > 1:
            raise InputError("a flat field needs tiles of one size")
        self._fusers, self._gains = [], list[Floats | None]()
        for channel in range(channels):
            known = None if given is None else given[channel]
            flat, gains = (
                self._corrections(channel, known)
                if blending.flat_field is True or blending.match_exposure
                else (None, None)
            )
            self._fusers.append(replace(fuser, flat_field=flat if known is None else known))
            self._gains.append(gains)

    def job(self, plane: int, corner: tuple[int, int], shape: tuple[int, int, int]) -> tuple[Fuser, Block]:
        """What fuses one box of one plane. It refers to no other tiles, so it can go to a worker."""
        placed, channel = self.placed, int(np.unravel_index(plane, self.placed.canvas.extent)[1])
        gains, poses = self._gains[channel], placed.placement.poses
        pieces = [
            Piece(placed.scan.tiles[k], plane, poses[k], None if gains is None else gains[k])
            for k in placed.tiles_in(corner, shape)
        ]
        return self._fusers[channel], Block(corner, shape, pieces)

    def blocks(self, progress: Progress) -> Iterator[Pixels]:
        """Every block of the canvas, in its order."""
        canvas, done = self.placed.canvas, 0
        jobs = (self.job(*place) for place in canvas.blocks())
        for block in in_order(_fuse, jobs, self.placed.matcher.backend, self._client):
            done += block.nbytes
            progress("Fusing", 0.9 * done / canvas.nbytes)
            yield block
        self.placed.scan.cache.clear()

    def array(self, progress: Progress) -> Pixels:
        """The whole mosaic as (times, channels, depths, height, width, samples)."""
        canvas = self.placed.canvas
        require_memory("the whole mosaic (write it as .ome.tif instead)", canvas.nbytes)
        whole = np.empty((prod(canvas.extent), *canvas.grid.shape[-2:], canvas.samples), canvas.dtype)
        for (plane, (x, y), (height, width, _)), block in zip(
            canvas.blocks(), self.blocks(progress), strict=True
        ):
            whole[plane, y : y + height, x : x + width] = block
        return whole.reshape(*canvas.extent, *whole.shape[1:])

    def image(self, progress: Progress) -> Image:
        """The whole mosaic of one time point, with its channels last."""
        canvas = self.placed.canvas
        if canvas.times > 1:
            raise InputError(f"the mosaic has {canvas.times} time points; write it as .ome.tif or .ome.zarr")
        pixels = np.moveaxis(self.array(progress)[0], 0, -2).reshape(*canvas.grid.shape, -1)
        channel_axis = canvas.grid.ndim if pixels.shape[-1] > 1 else None
        return Image(
            pixels,
            canvas.grid,
            channel_axis,
            canvas.samples == 3 == pixels.shape[-1],
            None,
            "the mosaic",
            canvas.channel_names,
        )

    def _corrections(self, channel: int, known: Pixels | None) -> tuple[Pixels | None, Floats | None]:
        """The (height, width, samples) flat field and the (n, samples) gains, as far as they are wanted."""
        placed, blending, scan = self.placed, self._blending, self.placed.scan
        _, _, depths = placed.canvas.extent
        factor = placed.thumbnails.overview_factor
        cache = scan.cache
        planes = tuple(range(channel * depths, (channel + 1) * depths))

        def overview(tile: Tile) -> Pixels:
            height, width = (n // factor for n in tile.shape[:2])
            pixels = cache.get(tile, planes) if known is None else cache.get(tile, planes) / known
            rows = (
                pixels[: height * factor, : width * factor]
                .reshape(height, factor, -1)
                .mean(axis=1, dtype=np.float32)
            )
            return np.asarray(rows.reshape(height, width, factor, -1).mean(axis=2))

        overviews = list(in_order(overview, scan.tiles, placed.matcher.backend, self._client))
        fits = [
            estimate_shading(
                [o[..., sample] for o in overviews],
                factor,
                placed.placement.poses,
                scan.sizes,
                flat=known is None,
            )
            for sample in range(placed.canvas.samples)
        ]
        flat = (
            np.dstack([fit.flat_field(scan.tiles[0].shape) for fit in fits])
            if blending.flat_field is True
            else None
        )
        return flat, np.column_stack([fit.gains for fit in fits]) if blending.match_exposure else None


def _fuse(job: tuple[Fuser, Block]) -> Pixels:
    return job[0].fuse(job[1])


def _given_flat_field(source: ImageLike, scan: Scan) -> Pixels:
    """(channels, height, width, samples) factors, each picture with a mean of 1."""
    image = as_image(source, "the flat field")
    _, channels, _ = scan.tiles[0].extent
    samples = scan.tiles[0].shape[2]
    values = image.pixels[..., : image.pixels.shape[-1] - image.has_alpha].astype(np.float32)
    values = np.moveaxis(values[..., 0], 0, -1) if image.ndim == 3 else values
    if {tile.shape[:2] for tile in scan.tiles} != {values.shape[:2]} or values.shape[2] not in (
        1,
        channels * samples,
    ):
        raise InputError(
            f"{image.name} has shape {values.shape}; it must be the tiles' size, "
            f"with one channel or all {channels * samples}"
        )
    if not (np.isfinite(values).all() and values.min() > 0):
        raise InputError(f"{image.name} must be above zero everywhere")
    values = np.broadcast_to(
        values / values.mean(axis=(0, 1), dtype=float).astype(np.float32),
        (*values.shape[:2], channels * samples),
    )
    return np.moveaxis(values.reshape(*values.shape[:2], channels, samples), 2, 0)
