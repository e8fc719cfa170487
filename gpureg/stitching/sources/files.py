"""From folders and files to tiles."""

import os
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from gpureg.arrays import Floats
from gpureg.errors import InputError, MissingFileError
from gpureg.io.images import READERS, is_zarr, read, reading, suffix_of
from gpureg.stitching.names import natural, parse_names
from gpureg.stitching.sources.czi import czi_tiles
from gpureg.stitching.sources.plain import held_tile, picture_tile
from gpureg.stitching.tiles import Tile, check_alike

_MOST_FILES = 10**6


def listed(path: Path) -> list[Path]:
    """A file, or the tiles in a folder, or else in its subfolders. Earlier mosaics are passed over."""
    if not path.exists():
        raise MissingFileError(f"{path} does not exist")
    if not path.is_dir() or is_zarr(path):
        return [path]
    for pattern in ("*", "*/*"):
        files = [
            file
            for file in path.glob(pattern)
            if (file.is_file() or is_zarr(file))
            and not any(p.startswith(".") for p in file.relative_to(path).parts)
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


def from_files(files: list[Path], least_tiles: float, notes: list[str]) -> tuple[list[Tile], Floats | None]:
    """The tiles, and their columns and rows if the names tell. What was assumed goes into `notes`."""
    if len(files) > _MOST_FILES:
        raise InputError(f"there are {len(files):,} files; at most {_MOST_FILES:,} are taken")
    tiles: list[Tile] = []
    covered: set[Path] = set()
    for file in files:
        if not covered or file.resolve() not in covered:
            tiles += (found := _file_tiles(file))
            if len(found) > 1 or len(found[0].files) > 1:
                covered.update(path.resolve() for tile in found for path in tile.files)
    if covered or len(files) == 1:
        return tiles, None
    root = os.path.commonpath([os.path.abspath(file.parent) for file in files])  # noqa: PTH100
    relative = [Path(os.path.relpath(file, root)) for file in files]
    tiles = [replace(tile, name=path.as_posix()) for tile, path in zip(tiles, relative, strict=True)]
    check_alike(tiles)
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


def _file_tiles(path: Path) -> list[Tile]:
    """The tiles that a file holds or, if it is one of an OME-TIFF set, that the set does."""
    with reading(path):
        kind = "czi" if path.suffix.lower() == ".czi" else READERS.get(suffix_of(path))
        if kind == "czi":
            return czi_tiles(path)
        if kind == "tiff":
            from gpureg.stitching.sources.tiff import tiff_tiles

            return tiff_tiles(path)
        if is_zarr(path):
            from gpureg.stitching.sources.ome_zarr import zarr_tiles

            return zarr_tiles(path)
        if kind == "picture":
            return [picture_tile(path)]
    return [replace(held_tile(read(path)), name=path.name)]
