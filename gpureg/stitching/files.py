"""From folders and files to tiles."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpureg.arrays import Floats, Pixels
from gpureg.errors import InputError, MissingFileError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image, is_opaque
from gpureg.io.images import is_zarr, open_tiles, suffix_of
from gpureg.lazy.array import Data
from gpureg.lazy.boxes import box_of
from gpureg.lazy.views import Joined, converted, cropped
from gpureg.stitching.names import natural, parse_names
from gpureg.stitching.tiles import check_alike, plane_shape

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
        tiles = [file for file in files if suffix_of(file) and not beside(file, "positions.csv").exists()]
        if tiles:
            return sorted(tiles, key=natural)
    raise InputError(f"{path} holds no image files")


def beside(mosaic: Path, ending: str) -> Path:
    """The path of a file that goes with a mosaic."""
    return mosaic.with_name(f"{mosaic.name[: len(mosaic.name) - len(suffix_of(mosaic))]}.{ending}")


def from_files(
    files: list[Path], axes: str | None, least_tiles: float, notes: list[str]
) -> tuple[list[Image], Floats | None]:
    """The tiles, and their columns and rows if the names tell. What was assumed goes into `notes`."""
    if len(files) > _MOST_FILES:
        raise InputError(f"there are {len(files):,} files; at most {_MOST_FILES:,} are taken")
    tiles: list[Image] = []
    covered: set[Path] = set()
    for file in files:
        if not covered or file.resolve() not in covered:
            tiles += (found := open_tiles(file, axes))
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


def _joined(parts: list[Image], counts: tuple[int, int, int], names: tuple[str, ...]) -> Image:
    """One tile from the files that are its times, channels and depths."""
    first, (times, channels, depths) = parts[0], counts
    if odd := [part for part in parts if part.grid.shape != first.grid.shape]:
        raise InputError(
            f"{odd[0].name} and {first.name} seem to be one tile, but differ in size; "
            "pass --no-group if they are not"
        )
    ordered = [parts[k] for k in np.arange(len(parts)).reshape(counts).swapaxes(1, 2).flat]
    keeps_alpha = channels == 1 and len({part.channels for part in parts}) == 1
    along, grid, valid = (times, depths, 1, 1, channels), first.grid, None
    data = Joined([part.data if keeps_alpha else _without_alpha(part) for part in ordered], along)
    if any(part.valid is not None or (part.has_alpha and not keeps_alpha) for part in parts):
        valid = converted(Joined([_validity(part) for part in ordered], along), _in_every_channel)
    if depths > 1:  # slices in files of their own are as thick as they are wide
        spacing = [*grid.spacing, grid.spacing[0]][:3]
        grid = Grid(data.shape[1:4], np.diag([*spacing, 1]), grid.unit)
    colour = first.colour if keeps_alpha else channels == 1 and plane_shape(first)[2] == 3
    return replace(
        first, data=data, grid=grid, axes="tczyx" if grid.ndim == 3 else "tcyx", colour=colour, smaller=(),
        valid=valid, files=tuple(file for part in parts for file in part.files),
        channel_names=names if len(names) == data.shape[4] else first.channel_names * (channels == 1),
    )  # fmt: skip


def _without_alpha(image: Image) -> Data:
    return cropped(image.data, box_of((*image.data.shape[:4], image.channels - image.has_alpha)))


def _validity(image: Image) -> Data:
    """Which pixels its mask band or its alpha lets count, at every time point."""
    if image.has_alpha:
        return converted(image.data, is_opaque)
    valid = np.broadcast_to(True, (1, *image.data.shape[1:4], 1)) if image.valid is None else image.valid
    return Joined([valid] * image.times, (image.times, 1, 1, 1, 1))


def _in_every_channel(valid: Pixels) -> Pixels:
    return np.asarray(valid.all(axis=-1, keepdims=True))
