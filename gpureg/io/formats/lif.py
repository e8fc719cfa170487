"""Leica LIF, through liffile. Its series are its images, and the tiles of each."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from gpureg.arrays import Pixels, Shape
from gpureg.errors import InputError
from gpureg.extras import import_extra
from gpureg.geometry.image import Image
from gpureg.geometry.metadata import Metadata
from gpureg.geometry.units import sized_grid
from gpureg.io.formats.frames import Frames
from gpureg.io.formats.named_axes import in_order, positions
from gpureg.io.formats.series import chosen_series
from gpureg.io.reading import version_of

_LETTERS = {"\N{GREEK SMALL LETTER LAMDA}": "E", "\N{GREEK CAPITAL LETTER LAMDA}": "E"}  # wavelength scans
_LUTS = {
    "red": 0xFF0000,
    "green": 0xFF00,
    "blue": 0xFF,
    "cyan": 0xFFFF,
    "magenta": 0xFF00FF,
    "yellow": 0xFFFF00,
}
_LUTS |= {"gray": 0xFFFFFF}
_one_reader = Lock()  # a file has one position to read from


def read(path: Path, axes: str | None, series: int | None = None) -> Image:
    every = [(own, tile) for own in _stored(path) for tile in range(own[1].sizes.get("M", 1))]
    described = [
        f"{own[1].path} {own[1].sizes}" + f" tile {tile}" * ("M" in own[1].sizes) for own, tile in every
    ]
    own, tile = every[chosen_series(path, described, series)]
    return _images(path, *own, axes)[tile]


def tiles(path: Path, axes: str | None) -> list[Image]:
    """Those of the file's one tile scan, or else its one image."""
    every = _stored(path)
    if len(scans := [own for own in every if "M" in own[1].sizes] or every) != 1:
        raise InputError(
            f"{path} holds {len(scans)} scans or images; open the wanted ones by gpureg.read(path, series=)"
        )
    return _images(path, *scans[0], axes)


def _stored(path: Path) -> list[tuple[int, Any]]:
    """The pictures among liffile's images, with their indices. Others are lifetimes and histograms."""
    images = enumerate(_opened(path, version_of(path)).images)
    return [(k, own) for k, own in images if not own.is_flim and {"Y", "X"} <= own.sizes.keys()]


def _images(path: Path, index: int, stored: Any, axes: str | None) -> list[Image]:
    frames, coordinates = stored.frames, stored.coords
    letters = "".join(_LETTERS.get(name, name[0]) for name in frames.dims)
    array = Frames(
        partial(_frames, path, index),
        frames.shape[: -len(frames.frame_shape)],
        frames.frame_shape,
        frames.dtype,
    )
    steps = {
        name: abs(own[1] - own[0]) for name, own in coordinates.items() if len(own) > 1
    }  # metres, seconds
    sizes = [(1e6 * steps.get(name, np.nan), "um") for name in "XYZ"]
    luts = [
        own.get("LUTName", "").lower()
        for own in stored.xml_element.iterfind("./Data/Image/ImageDescription/Channels/*")
    ]
    colours = tuple(_LUTS[name] for name in luts) if "S" not in letters and set(luts) <= _LUTS.keys() else ()
    places, images = stored.tilescan.tiles if stored.tilescan else (), []
    for tile, own in enumerate(positions(array, letters)):
        data, own_axes = in_order(own, letters, axes, str(path))
        is_placed = tile < len(places) and {"X", "Y"} <= steps.keys()
        stage = (
            (places[tile]["pos_x"] / steps["X"], places[tile]["pos_y"] / steps["Y"]) if is_placed else None
        )
        image = Image.of(
            data, own_axes, sized_grid(data.shape[2 - ("z" in own_axes) : 4], sizes), name=str(path),
            colour="S" in letters and data.shape[-1] == 3, stage=stage,
            metadata=Metadata(colours, interval=steps.get("T")),
        )  # fmt: skip
        images.append(image)
    return images


@lru_cache(maxsize=2)  # opening a file parses all its metadata
def _opened(path: Path, _version: Shape) -> Any:
    return import_extra("liffile", "lif", f"reading {path}").LifFile(path)


def _frames(path: Path, image: int, indices: list[Shape]) -> Iterator[Pixels]:
    for index in indices:
        with _one_reader:
            stored = _opened(path, version_of(path)).images[image]
            frame = stored.frame(**dict(zip(stored.frames.dims, index, strict=False)))
        yield frame
