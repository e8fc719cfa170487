"""Stitching, as users call it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpureg.alignment.verdict import LIKE
from gpureg.arrays import Pixels
from gpureg.backends.protocol import Backend
from gpureg.backends.selection import get_backend
from gpureg.errors import InputError, choose
from gpureg.geometry.image import Image
from gpureg.geometry.models import MODELS
from gpureg.io.images import ImageLike
from gpureg.io.pyramids import Writing
from gpureg.io.reading import PathLike
from gpureg.io.staging import check_free, staged_folder
from gpureg.io.tables import write_records
from gpureg.io.writing import check_writable, write_draft
from gpureg.memory import require_memory
from gpureg.metrics.protocol import Metric
from gpureg.optimizers.protocol import Optimizer
from gpureg.parallel import connected
from gpureg.progress import Progress, reporting, share_of, silence
from gpureg.recipe import Recipe
from gpureg.settings import require_integer
from gpureg.stitching.blending import Blending, Fusion
from gpureg.stitching.files import beside
from gpureg.stitching.layout import SeamFinder
from gpureg.stitching.matching import MatchedChannel, Unframed
from gpureg.stitching.placed import PlacedScan
from gpureg.stitching.placement import as_given, place_tiles
from gpureg.stitching.positions import FORMAT, format_fiji
from gpureg.stitching.scan import Scan, open_scan
from gpureg.stitching.seams import SURE, SeamProposer, SeamRefiner
from gpureg.stitching.thumbnails import make_thumbnails
from gpureg.stitching.tiles import channels_last, like_tiles

_FRAME_TILES = 6  # that show what is fixed to the frame
_APART = 0.3  # of a tile: further than a time point drifts
_MODELS = {name: MODELS[name] for name in ("translation", "rigid")}


def stitch(
    tiles: PathLike | Iterable[ImageLike],
    positions: PathLike | ArrayLike | None = None,
    *,
    transform: str = "translation",
    grid: str | Sequence[int] | None = None,
    order: str = "raster",
    pixel_size: float | None = None,
    axes: str | None = None,
    nodata: float | None = None,
    channel: int | str | None = None,
    group: bool = True,
    align: bool = True,
    metric: str | Metric = "auto",
    optimizer: str | Optimizer = "auto",
    backend: str | Backend = "auto",
    client: Any = None,
    seed: int = 0,
    progress: Progress | bool | None = None,
) -> "Mosaic":
    """Place overlapping tiles. Nothing is fused until the mosaic is written.

    Args:
        tiles: A folder, a file that holds many tiles, or a list of paths or arrays.
        positions: Rough (n, 2) x, y of each tile's first pixel, a CSV table, or a Fiji tile
            configuration. Without any, the layout comes from metadata, names or the pixels.
        transform: `translation`, or `rigid` for tiles that also turn, by up to 10 degrees.
        grid: The (rows, columns) that the tiles fill in the order given.
        order: `raster`, `snake`, `raster-columns` or `snake-columns`.
        pixel_size: In micrometres. Positions that state no unit are then micrometres too.
        axes: The axes of each tile, as in `gpureg.read`, where its file or array does not say.
        nodata: The value that marks a missing pixel, instead of what the files declare.
        channel: The index or name of the channel to match on. By default, the first with structure.
        group: Take files whose names differ by channel, depth or time as one tile.
        align: If False, take the positions as they are.
        metric: A metric's name or object, which then sets each seam's last few pixels.
        optimizer: An optimizer's name or object, likewise.
        backend: `auto`, `cuda`, `cuda:N`, `cpu` or `numpy`.
        client: A `dask.distributed.Client`, or a scheduler's address, to spread the work over.
        seed: Of a named optimizer.
        progress: True for a bar on the terminal, or a function of the step and the share done.

    Example:
        >>> from scipy import ndimage
        >>> scene = ndimage.gaussian_filter(np.random.default_rng(0).random((200, 350)), 1)
        >>> stitch([scene[:, 150:], scene[:, :200]]).positions.round().tolist()
        [[150.0, 0.0], [0.0, 0.0]]
    """
    model, recipe = choose("transform", transform, _MODELS), Recipe.of(metric, optimizer)
    require_integer("seed", seed, 0)
    tiles = tiles if isinstance(tiles, str | os.PathLike) or not isinstance(tiles, Iterable) else list(tiles)
    opened = partial(
        open_scan, tiles, positions, grid=grid, order=order, pixel_size=pixel_size, axes=axes, nodata=nodata
    )
    scan = opened(group=group)
    if not align and (scan.stage is None or not scan.measured):
        raise InputError("without aligning, the tiles' positions must be given")
    device = get_backend(backend)
    with reporting(progress) as report, connected(client) as cluster, device.active():
        if scan.grouped and _files_lie_apart(scan, device, axes):
            note = "the names suggest channels, depths or times, but the pixels show that the files are tiles"
            scan = opened(group=False)
            scan = replace(scan, notes=(*scan.notes, note))

        def place(matched: MatchedChannel) -> Mosaic:
            thumbnails = make_thumbnails(scan, matched, cluster, report)
            if not align:
                return Mosaic(scan, as_given(scan), thumbnails, matched)
            proposer = SeamProposer(thumbnails, device, model.rotates)
            refiner = SeamRefiner(matched, model, thumbnails.factor, recipe, seed)
            groups = (finder := SeamFinder(scan, proposer, refiner, cluster, report)).find()
            placement = place_tiles(
                scan, groups, turned=finder.tiles_turn(), confirmed=finder.confirms_stage()
            )
            return Mosaic(scan, placement, thumbnails, matched)

        matched = MatchedChannel.of(scan, channel, device)
        mosaic = place(matched)
        if align and not (mosaic.reliable and mosaic.placement.is_as_stated):
            for bare, note, _ in _without_frame(scan, matched)[:1]:
                if (other := place(bare)).reliable:
                    mosaic = replace(other, scan=replace(scan, notes=(*scan.notes, note)))
        report("Placed", 1.0)
    return mosaic


def _files_lie_apart(scan: Scan, backend: Backend, axes: str | None) -> bool:
    """Whether some files that their names make one tile match each other far from that one place."""
    own = open_scan(scan.tiles[len(scan.tiles) // 2].files[:3], axes=axes, group=False)
    channel, pairs = MatchedChannel.of(own, None, backend), list(pairwise(range(len(own.tiles))))
    thumbnails = make_thumbnails(own, channel, None, silence)
    proposals = SeamProposer(thumbnails, backend, rotate=False).propose(pairs)
    jobs = [
        (found, (own.tiles[found.first], own.tiles[found.second]))
        for found in proposals
        if found.z_score > SURE
    ]
    refiner = SeamRefiner(channel, MODELS["translation"], thumbnails.factor, Recipe(), 0)
    return any(
        seam.correlation > LIKE and (np.abs(seam.matrix[:2, 2]) > _APART * own.typical).any()
        for seam in (refiner.measure(jobs) if jobs else ())
    )


def _without_frame(scan: Scan, channel: MatchedChannel) -> list[Unframed]:
    """Surrounds and burnt-in text match each other at the wrong place, or hide the overlaps."""
    alike = [tile for tile in scan.tiles if tile.grid.shape == scan.tiles[0].grid.shape]
    sampled = alike[:: -(-len(alike) // _FRAME_TILES)]
    return channel.without_frame([channel.pixels(tile) for tile in sampled]) if len(sampled) > 1 else []


class Mosaic(PlacedScan):
    """What `stitch` returns. The options of `image`, `fuse` and `write` are those of `Blending`."""

    def image(
        self,
        *,
        blend: str = "feather",
        flat_field: ImageLike | bool = False,
        match_exposure: bool = False,
        interpolation: str = "nearest",
    ) -> Image:
        """The mosaic as a lazy image, of which any part can be read, registered or warped."""
        return self._image(Blending(blend, flat_field, match_exposure, interpolation), None)

    def fuse(
        self,
        *,
        blend: str = "feather",
        flat_field: ImageLike | bool = False,
        match_exposure: bool = False,
        interpolation: str = "nearest",
    ) -> Pixels:
        """The mosaic in memory, as [t, ][z, ]y, x[, channel]."""
        image = self._image(Blending(blend, flat_field, match_exposure, interpolation), None)
        require_memory("the whole mosaic (write it as .ome.tif instead)", image.nbytes)
        pixels = channels_last(image)
        self.scan.cache.clear()
        return pixels

    def _image(self, blending: Blending, client: Any) -> Image:
        image = like_tiles(self.scan.tiles[0], Fusion(self, blending, client), self.grid, "the mosaic")
        return replace(image, files=tuple(file for tile in self.scan.tiles for file in tile.files))

    def write(
        self,
        path: PathLike,
        *,
        blend: str = "feather",
        flat_field: ImageLike | bool = False,
        match_exposure: bool = False,
        interpolation: str = "nearest",
        compression: str = "auto",
        client: Any = None,
        overwrite: bool = False,
        progress: Progress | bool | None = None,
    ) -> None:
        """Write the mosaic and, beside it, its positions and its report: all or none.

        A TIFF or OME-Zarr is a pyramid, written block by block in bounded memory; other formats must fit
        in it. `compression`, `client`, `overwrite` and `progress` are as in `gpureg.write`.
        """
        from gpureg.stitching.report import write_report

        path, blending = Path(path), Blending(blend, flat_field, match_exposure, interpolation)
        inputs = [
            *(file for tile in self.scan.tiles for file in tile.files),
            self.scan.layout_file,
            blending.file,
        ]
        _, table, page, fiji = mosaic_outputs(path, compression, overwrite=overwrite, inputs=inputs)
        with (
            reporting(progress) as report,
            connected(client) as cluster,
            staged_folder(path.parent, overwrite=overwrite, subject=path) as drafts,
        ):
            writing = Writing(compression.lower(), cluster, share_of(report, 0, 0.9), tiled=True)
            write_draft(drafts / path.name, self._image(blending, cluster), writing)
            self.scan.cache.clear()
            write_records(drafts / table.name, self.table())
            (drafts / fiji.name).write_text(
                f"# {table.name}\n" + format_fiji(self.names, self.positions),
                encoding="utf-8",
                errors="backslashreplace",
            )
            write_report(drafts / page.name, self, blending, path.name)
            report("Done", 1.0)

    def table(self) -> list[dict[str, Any]]:
        """One row a tile, as in `mosaic.positions.csv`."""
        ends = [end for seam in self.placement.seams for end in (seam.first, seam.second)]
        columns = zip(
            self.names,
            self.positions.tolist(),
            self.angles.tolist(),
            self.placement.placed_by,
            np.bincount(ends, minlength=len(self.names)).tolist(),
            strict=True,
        )
        return [
            {
                "file": name,
                "x": x,
                "y": y,
                "angle": angle,
                "placed_by": how,
                "seams": seams,
                "unit": "px",
                "format": FORMAT,
            }
            for name, (x, y), angle, how, seams in columns
        ]


def mosaic_outputs(
    path: Path, compression: str, *, overwrite: bool, inputs: Iterable[Path | None] = ()
) -> list[Path]:
    """The mosaic, its positions, its report and its Fiji configuration, if they may be written.

    The last takes Fiji's own name, unless a file that belongs to something else already has it.
    """
    check_writable(path, compression)
    fiji = path.with_name("TileConfiguration.registered.txt")
    own = beside(path, "TileConfiguration.registered.txt")
    table = beside(path, "positions.csv")
    is_ours = fiji.is_file() and fiji.read_text(encoding="utf-8", errors="replace").startswith(
        f"# {table.name}\n"
    )
    outputs = [path, table, beside(path, "report.html"), fiji if is_ours or not fiji.exists() else own]
    check_free(outputs, overwrite=overwrite, inputs=inputs)
    return outputs
