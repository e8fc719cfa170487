"""A scan: its tiles, and whatever is known of their layout before any pixel is read."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import Floats, holds_value
from gpureg.errors import InputError, InputTypeError, choose
from gpureg.interchange import host_array
from gpureg.io.images import ImageLike, PathLike, as_image
from gpureg.settings import require_number
from gpureg.stitching.positions import read_positions
from gpureg.stitching.sources.files import from_files, listed
from gpureg.stitching.sources.plain import held_tile
from gpureg.stitching.tiles import Tile, TileCache, check_alike

ORDERS = {
    "raster": (False, False),
    "snake": (True, False),
    "raster-columns": (False, True),
    "snake-columns": (True, True),
}
USUAL_STEP = 0.9  # of a tile, where only rows and columns are known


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
    """

    tiles: list[Tile]
    stage: Floats | None
    measured: bool
    angles: Floats
    notes: tuple[str, ...] = ()
    layout_file: Path | None = None
    cache: TileCache = field(default_factory=TileCache, repr=False)

    @cached_property
    def sizes(self) -> Floats:
        """(n, 2) widths and heights."""
        return np.array([tile.shape[1::-1] for tile in self.tiles], float)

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
    notes: list[str] = []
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
        tiles, cells = from_files(files, least_tiles if group and not by_row else np.inf, notes)
    else:
        tiles, cells = [held_tile(as_image(item, f"tile {index}")) for index, item in enumerate(given)], None
    check_alike(tiles)
    notes += ["the tiles' place on the map is not used, and the result has none"] * tiles[0].is_map
    if pixel_size is not None:
        tiles = [_with_pixel_size(tile, pixel_size) for tile in tiles]
    if nodata is not None and holds_value(tiles[0].dtype, nodata):
        tiles = [replace(tile, nodata=nodata) for tile in tiles]
    scan = Scan(tiles, None, True, np.zeros(len(tiles)), tuple(notes))
    if isinstance(positions, str | os.PathLike):
        places = read_positions(Path(positions)).of(tiles, tiles[0].spacing, pixel_size is not None)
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


def _with_pixel_size(tile: Tile, size: float) -> Tile:
    """A stated size replaces the file's, and so rescales the file's stage positions."""
    x, y, *depth = tile.spacing or (1, 1)
    stage = tile.stage and (tile.stage[0] * x / size, tile.stage[1] * y / size)
    return replace(tile, spacing=(size, size, *depth), stage=stage)


def _checked(positions: ArrayLike, count: int) -> Floats:
    values = host_array(positions, "the positions").astype(float)
    if values.shape != (count, 2) or not np.isfinite(values).all():
        raise InputError(
            f"the positions must be a finite x and y for each of {count} tiles, not shape {values.shape}"
        )
    return values
