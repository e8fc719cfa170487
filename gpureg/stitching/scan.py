"""A scan: its tiles, and whatever is known of their layout before any pixel is read."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import Floats
from gpureg.errors import InputError, InputTypeError, MissingFileError, choose
from gpureg.geometry.image import host_array
from gpureg.io.images import ImageLike, PathLike, as_image, suffix_of
from gpureg.settings import require_number
from gpureg.stitching.names import natural, parse_names
from gpureg.stitching.positions import read_positions
from gpureg.stitching.sources import file_tiles, held_tile
from gpureg.stitching.tiles import Tile, TileCache

ORDERS = {
    "raster": (False, False),
    "snake": (True, False),
    "raster-columns": (False, True),
    "snake-columns": (True, True),
}
USUAL_STEP = 0.9  # of a tile, where only rows and columns are known
_LEAST_SIDE = 16
_MOST_FILES = 10**6


@dataclass(frozen=True)
class Scan:
    """Tiles of one kind.

    Attributes:
        tiles: In the order given, or else in the natural order of their names.
        stage: (n, 2) rough x, y in pixels, if any are known.
        measured: Whether those come from a stage, and not from rows and columns.
        angles: Each tile's turn in degrees, from a position file.
        notes: What was assumed.
    """

    tiles: list[Tile]
    stage: Floats | None
    measured: bool
    angles: Floats
    notes: tuple[str, ...] = ()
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
        paths = [Path(item) for item in given]
        if (
            positions is None
            and grid is None
            and len(paths) == 1
            and (fiji := paths[0] / "TileConfiguration.txt").exists()
        ):
            positions = fiji
            notes.append(f"the layout is from {fiji.name}")
        # An array of positions has a row for each file, so its files are not grouped.
        by_row = (
            positions is not None
            and not isinstance(positions, str | os.PathLike)
            and np.shape(positions)[:1] == (len(paths),)
        )
        tiles, cells = _from_files(
            [file for path in paths for file in _listed(path)],
            least_tiles if group and not by_row else np.inf,
            notes,
        )
    else:
        tiles, cells = [held_tile(as_image(item, f"tile {index}")) for index, item in enumerate(given)], None
    _check(tiles)
    if pixel_size is not None:
        tiles = [_with_pixel_size(tile, pixel_size) for tile in tiles]
    scan = Scan(tiles, None, True, np.zeros(len(tiles)), tuple(notes))
    if isinstance(positions, str | os.PathLike):
        places = read_positions(Path(positions)).of(tiles, tiles[0].spacing, pixel_size is not None)
        return replace(scan, stage=_checked(places[:, :2], len(tiles)), angles=places[:, 2])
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


def _listed(path: Path) -> list[Path]:
    """A file, or the tiles in a folder, or else in its subfolders. Earlier mosaics are passed over."""
    if not path.exists():
        raise MissingFileError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    for pattern in ("*", "*/*"):
        files = [
            file
            for file in path.glob(pattern)
            if file.is_file() and not any(p.startswith(".") for p in file.relative_to(path).parts)
        ]
        tiles = [
            file
            for file in files
            if (suffix_of(file) or file.suffix.lower() == ".czi")
            and not beside(file, "positions.csv").exists()
        ]
        if tiles:
            return sorted(tiles, key=natural)
    raise InputError(f"{path} holds no image files")


def beside(mosaic: Path, ending: str) -> Path:
    """The path of a file that goes with a mosaic."""
    return mosaic.with_name(f"{mosaic.name[: len(mosaic.name) - len(suffix_of(mosaic))]}.{ending}")


def _from_files(files: list[Path], least_tiles: float, notes: list[str]) -> tuple[list[Tile], Floats | None]:
    if len(files) > _MOST_FILES:
        raise InputError(f"there are {len(files):,} files; at most {_MOST_FILES:,} are taken")
    tiles: list[Tile] = []
    covered: set[Path] = set()
    for file in files:
        if not covered or file.resolve() not in covered:
            tiles += (found := file_tiles(file))
            if len(found) > 1 or len(found[0].files) > 1:
                covered.update(path.resolve() for tile in found for path in tile.files)
    if covered or len(files) == 1:
        return tiles, None
    root = os.path.commonpath([os.path.abspath(file.parent) for file in files])  # noqa: PTH100
    relative = [Path(os.path.relpath(file, root)) for file in files]
    tiles = [replace(tile, name=path.as_posix()) for tile, path in zip(tiles, relative, strict=True)]
    _check(tiles)
    naming = parse_names(relative, least_tiles=least_tiles)
    if len(naming.groups) < len(files):
        kinds = zip(
            naming.extent, ("times", f"channels ({', '.join(naming.channel_names)})", "depths"), strict=True
        )
        notes.append(
            f"the {len(files)} files are {len(naming.groups)} tiles with "
            + " and ".join(f"{n} {kind}" for n, kind in kinds if n > 1)
        )
        tiles = [
            _joined([tiles[k] for k in files], naming.extent, naming.channel_names) for files in naming.groups
        ]
    folders = [relative[files[0]].parent for files in naming.groups]
    return tiles, _folder_rows(folders) if len(set(folders)) > 1 else naming.cells


def _folder_rows(folders: list[Path]) -> Floats:
    """One folder a row, with the rows centred on each other as in a round dish."""
    lengths, seen, cells = Counter(folders), Counter[Path](), []
    rows = {folder: row for row, folder in enumerate(lengths)}
    for folder in folders:
        cells.append([seen[folder] - lengths[folder] / 2, rows[folder]])
        seen[folder] += 1
    return np.array(cells)


def _joined(parts: list[Tile], extent: tuple[int, int, int], names: tuple[str, ...]) -> Tile:
    """One tile from the files that are its times, channels and depths."""
    first = parts[0]
    if odd := [part for part in parts if part.shape != first.shape]:
        raise InputError(
            f"{odd[0].name} and {first.name} seem to be one tile, but differ in size; "
            "pass --no-group if they are not"
        )
    axes = (product(range(outer), range(inner)) for outer, inner in zip(extent, first.extent, strict=True))
    planes = tuple(
        parts[np.ravel_multi_index(outer, extent)].planes[np.ravel_multi_index(inner, first.extent)]
        for outer, inner in (zip(*index, strict=True) for index in product(*axes))
    )
    times, channels, depths = (a * b for a, b in zip(extent, first.extent, strict=True))
    files = tuple(file for part in parts for file in part.files)
    return replace(
        first,
        planes=planes,
        extent=(times, channels, depths),
        files=files,
        channel_names=names if len(names) == channels else first.channel_names,
    )


def _with_pixel_size(tile: Tile, size: float) -> Tile:
    """A stated size replaces the file's, and so rescales the file's stage positions."""
    x, y, *depth = tile.spacing or (1, 1)
    stage = tile.stage and (tile.stage[0] * x / size, tile.stage[1] * y / size)
    return replace(tile, spacing=(size, size, *depth), stage=stage)


def _check(tiles: list[Tile]) -> None:
    if not tiles:
        raise InputError("there are no tiles")
    usual = Counter(tile.describe() for tile in tiles).most_common(1)[0][0]
    for tile in tiles:
        if tile.describe() != usual:
            raise InputError(f"{tile.name} is {tile.describe()}, but most tiles are {usual}")
        if min(tile.shape[:2]) < _LEAST_SIDE:
            raise InputError(
                f"{tile.name} has shape {tile.shape[:2]}; a tile needs {_LEAST_SIDE} pixels a side"
            )


def _checked(positions: ArrayLike, count: int) -> Floats:
    values = host_array(positions, "the positions").astype(float)
    if values.shape != (count, 2) or not np.isfinite(values).all():
        raise InputError(
            f"the positions must be a finite x and y for each of {count} tiles, not shape {values.shape}"
        )
    return values
