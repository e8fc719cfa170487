"""A scan: its tiles, and whatever is known of their layout before any pixel is read."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import Floats, Pixels
from gpureg.errors import InputError, InputTypeError, choose
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import project
from gpureg.interchange import host_array
from gpureg.io.images import ImageLike, as_image, with_nodata
from gpureg.io.reading import PathLike
from gpureg.lazy.cache import Cache, Cached
from gpureg.settings import require_number
from gpureg.stitching.files import from_files, listed
from gpureg.stitching.positions import read_positions
from gpureg.stitching.tiles import check_alike, micrometres

ORDERS = {
    "raster": (False, False),
    "snake": (True, False),
    "raster-columns": (False, True),
    "snake-columns": (True, True),
}
USUAL_STEP = 0.9  # of a tile, where only rows and columns are known
_CACHE_BYTES = 3 * 2**28  # two rows of a large scan, so that a pass reads each tile once


@dataclass(frozen=True)
class Scan:
    """Tiles of one kind.

    Attributes:
        tiles: In the order given, or else in the natural order of their names.
        stage: (n, 2) rough x, y in pixels, if any are known.
        measured: Whether those come from a stage, and not from rows and columns.
        angles: Each tile's turn in degrees, from a position file.
        notes: What was assumed.
        layout_file: The file that the positions came from.
        grouped: Whether each tile is several files whose names say that they are one place.
        cache: The pictures that were read last.
    """

    tiles: list[Image]
    stage: Floats | None
    measured: bool
    angles: Floats
    notes: tuple[str, ...] = ()
    layout_file: Path | None = None
    grouped: bool = False
    cache: Cache[Pixels] = field(default_factory=partial(Cache, _CACHE_BYTES), repr=False)

    @cached_property
    def sizes(self) -> Floats:
        """(n, 2) widths and heights."""
        return np.array([tile.grid.shape[:-3:-1] for tile in self.tiles], float)

    @cached_property
    def typical(self) -> Floats:
        """The median width and height."""
        return np.asarray(np.median(self.sizes, axis=0))


def open_scan(
    source: PathLike | Iterable[ImageLike],
    positions: PathLike | ArrayLike | None = None,
    *,
    grid: str | Sequence[int] | None = None,
    order: str = "raster",
    pixel_size: float | None = None,
    axes: str | None = None,
    nodata: float | None = None,
    group: bool = True,
    least_tiles: int = 2,
) -> Scan:
    """Read every header, and take the best layout that is on offer."""
    choose("order", order, ORDERS)
    if pixel_size is not None:
        require_number("the pixel size", pixel_size, 1e-9, 1e9)
    if not isinstance(source, str | os.PathLike | Iterable):
        raise InputTypeError(f"the tiles must be a folder, or a list of paths or arrays, not {source!r}")
    given: list[Any] = [source] if isinstance(source, str | os.PathLike) else list(source)
    notes, grouped = list[str](), False
    if given and all(isinstance(item, str | os.PathLike) for item in given):
        paths = [Path(item).absolute() for item in given]  # a cluster's workers have other working folders
        fiji = paths[0] / "TileConfiguration.txt"
        if positions is None and grid is None and len(paths) == 1 and fiji.exists():
            positions = fiji
            notes.append(f"the layout is from {fiji.name}")
        # An array of positions has a row for each file, so its files are not grouped.
        by_row = not isinstance(positions, str | os.PathLike | None) and np.shape(positions)[:1] == (
            len(paths),
        )
        files = [file for path in paths for file in listed(path)]
        tiles, cells = from_files(files, axes, least_tiles if group and not by_row else np.inf, notes)
        grouped = sum(len(tile.files) for tile in tiles) == len(files) > len(tiles) and bool(notes)
    else:
        tiles, cells = [as_image(item, f"tile {index}", axes) for index, item in enumerate(given)], None
    check_alike(tiles)
    notes += [note for tile in tiles for note in tile.notes]
    if any(tile.grid.is_map for tile in tiles):
        tiles = _on_one_map(tiles, notes)
    if pixel_size is not None:
        tiles = [_with_pixel_size(tile, pixel_size) for tile in tiles]
    cache = Cache[Pixels](_CACHE_BYTES)
    tiles = [by_planes(with_nodata(tile, nodata), cache) for tile in tiles]
    scan = Scan(tiles, None, True, np.zeros(len(tiles)), tuple(notes), grouped=grouped, cache=cache)
    if isinstance(positions, str | os.PathLike):
        places = read_positions(Path(positions)).of(tiles, micrometres(tiles[0]), pixel_size is not None)
        return replace(
            scan,
            stage=_checked(places[:, :2], len(tiles)),
            angles=places[:, 2],
            layout_file=Path(positions).absolute(),
        )
    if positions is not None:
        return replace(scan, stage=_checked(positions, len(tiles)) / (pixel_size or 1))
    stages = [tile.stage for tile in tiles]
    if grid is None and None not in stages and len(set(stages)) > 1:
        return replace(scan, stage=_checked(np.array(stages), len(tiles)))
    cells = cells if grid is None else grid_cells(len(tiles), _grid_run(grid, order, len(tiles)), order)
    return replace(scan, stage=None if cells is None else _spread(cells, scan.typical), measured=False)


def grid_cells(count: int, run: int, order: str) -> Floats:
    """The columns and rows of tiles that were taken `run` to a line."""
    snakes, by_columns = ORDERS[order.lower()]
    line, place = np.divmod(np.arange(count), run)
    place = np.where(snakes & (line % 2 == 1), run - 1 - place, place)
    return np.column_stack([line, place] if by_columns else [place, line]).astype(float)


def _grid_run(grid: str | Sequence[int], order: str, count: int) -> int:
    numbers = re.fullmatch(
        r"\s*(\d+)\s*[xX,]\s*(\d+)\s*", grid if isinstance(grid, str) else ",".join(map(str, np.ravel(grid)))
    )
    if numbers is None:
        raise InputError(f"the grid must be rows x columns, such as 3x4, not {grid!r}")
    rows, columns = int(numbers[1]), int(numbers[2])
    run = rows if ORDERS[order.lower()][1] else columns
    if not rows * columns - run < count <= rows * columns:
        raise InputError(f"a grid of {rows} x {columns} does not fit {count} tiles")
    return run


def _spread(cells: Floats, size: Floats) -> Floats:
    """Rows and columns, or coordinates in any unit, as pixels at the usual overlap."""
    from scipy.spatial import KDTree

    nearest = np.median(KDTree(cells).query(cells, 2)[0][:, 1])
    return np.asarray(
        (cells - cells.min(axis=0)) / (nearest or 1) * (USUAL_STEP * (size if nearest <= 1 else size.min()))
    )


def by_planes(image: Image, cache: Cache[Pixels]) -> Image:
    """The image, with a cache if its file can only give several planes at once."""
    if (
        not image.is_lazy
        or image.data.chunks[0] * image.data.chunks[1] * image.data.chunks[4] <= image.samples
    ):
        return image
    return replace(image, data=Cached(image.data, cache))


def _on_one_map(tiles: list[Image], notes: list[str]) -> list[Image]:
    """With their places on the map as stage positions, if they share its projection and its pixel size."""
    first = tiles[0].grid
    if all(
        (tile.grid.crs, tile.grid.unit) == (first.crs, first.unit)
        and np.allclose((first.to_pixels @ tile.grid.to_world)[:2, :2], np.eye(2), atol=1e-6)
        for tile in tiles
    ):
        places = project(first.to_pixels, np.array([tile.grid.to_world[:2, 2] for tile in tiles])).tolist()
        return [replace(tile, stage=(x, y)) for tile, (x, y) in zip(tiles, places, strict=True)]
    notes.append("the tiles differ in map projection or pixel size, so the result has no place on the map")
    return [tile.with_grid(Grid.of_pixels(tile.grid.shape)) for tile in tiles]


def _with_pixel_size(tile: Image, size: float) -> Image:
    """A stated size replaces the file's, and so rescales the file's stage positions."""
    x, y, *depth = micrometres(tile) or (1, 1, size)[: tile.ndim]
    stage = tile.stage and (tile.stage[0] * x / size, tile.stage[1] * y / size)
    return replace(tile, grid=Grid(tile.grid.shape, np.diag([size, size, *depth, 1]), "um"), stage=stage)


def _checked(positions: ArrayLike, count: int) -> Floats:
    values = host_array(positions, "the positions").astype(float)
    if values.shape != (count, 2) or not np.isfinite(values).all():
        raise InputError(
            f"the positions must be a finite x and y for each of {count} tiles, not shape {values.shape}"
        )
    return values
