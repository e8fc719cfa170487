"""OME-Zarr. Versions 0.4 and 0.5 are read, at their finest level."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr

from gpureg.arrays import Shape, computable
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.metadata import Metadata
from gpureg.io.formats.microscopy import SECONDS, UNIT_NAMES, Length, from_named_axes, has_size, sized_grid
from gpureg.io.formats.series import chosen_series
from gpureg.memory import require_memory

CHUNK = 1024
_VERSION = "0.4"  # is written: the one that most viewers open
_RGB = {"red": 0xFF0000, "green": 0x00FF00, "blue": 0x0000FF}
_WHITE = 0xFFFFFF


class Shown(NamedTuple):
    """The channels' names and colours, each for every channel or for none, and the frame interval."""

    names: tuple[str, ...]
    metadata: Metadata

    @classmethod
    def of(cls, names: tuple[str, ...], metadata: Metadata, channels: int, *, is_rgb: bool) -> "Shown":
        """Without whatever does not fit the number of channels."""
        colours = tuple(_RGB.values()) if is_rgb else metadata.colours
        names = names if len(names) == channels and all(names) else tuple(_RGB) * is_rgb
        return cls(names, replace(metadata, colours=colours if len(colours) == channels else ()))


class Header(NamedTuple):
    """An image's finest level, whose pixels are not read yet.

    Attributes:
        array: The Zarr array.
        letters: Its axes, from TCZYX.
        sizes: Of a pixel, along x, y and perhaps z.
        origin: The first pixel's place, along the same axes.
        shown: Its channels and timing.
    """

    array: Any
    letters: str
    sizes: list[Length]
    origin: list[float]
    shown: Shown


def image_groups(path: Path) -> list[Any]:
    """The folder's image, or the numbered ones under a root that bioformats2raw wrote."""
    root: Any = zarr.open_group(path, mode="r")
    if "multiscales" in _attributes(root):
        return [root]
    numbered = takewhile(root.__contains__, map(str, count()))
    if "bioformats2raw.layout" in _attributes(root) and (groups := [root[name] for name in numbered]):
        return groups
    raise ValueError("it is not one OME-Zarr image; give the folder of an image inside it")


def _attributes(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def read_header(group: Any) -> Header:
    """Of one of `image_groups`."""
    multiscale = _attributes(group)["multiscales"][0]
    level, letters = (
        multiscale["datasets"][0],
        "".join(axis["name"][0] for axis in multiscale["axes"]).upper(),
    )
    scale, origin = np.ones(len(letters)), np.zeros(len(letters))
    for step in level["coordinateTransformations"] + multiscale.get("coordinateTransformations", []):
        scale = scale * step.get("scale", 1)
        origin = origin * step.get("scale", 1) + step.get("translation", 0)
    steps = {
        letter: (float(size), axis.get("unit"))
        for letter, size, axis in zip(letters, scale, multiscale["axes"], strict=True)
    }
    space = [letter for letter in "XYZ" if letter in letters]
    array, channels = group[level["path"]], _attributes(group).get("omero", {}).get("channels", [])
    duration, unit = steps.get("T", (0, None))
    colours = tuple(
        int(own["color"][:6], 16) for own in channels if re.match("[0-9a-fA-F]{6}", own.get("color") or "")
    )
    shown = Shown.of(
        tuple(own.get("label", "") for own in channels),
        Metadata(colours, interval=duration * SECONDS.get(unit, 0) or None),
        array.shape[letters.index("C")] if "C" in letters else 1,
        is_rgb=False,
    )
    return Header(
        array,
        letters,
        [steps[letter] for letter in space],
        [origin[letters.index(letter)] for letter in space],
        shown,
    )


def read(path: Path, axes: str | None, series: int | None = None) -> Image:
    groups = image_groups(path)
    described = [_attributes(group)["multiscales"][0].get("name", "unnamed") for group in groups]
    header = read_header(groups[chosen_series(path, described, series)])
    require_memory(str(path), header.array.nbytes)
    image = from_named_axes(header.array[...], header.letters, axes, str(path))
    grid = sized_grid(image.grid.shape, header.sizes, header.origin)
    grid.check(str(path))
    shown = Shown.of(*header.shown, image.pixels.shape[-1], is_rgb=False)
    return replace(image, grid=grid, channel_names=shown.names, metadata=shown.metadata)


def write(path: Path, image: Image) -> None:
    pixels = np.moveaxis(computable(image.pixels), -1, 0)
    shown = Shown.of(
        image.channel_names, image.metadata, len(pixels), is_rgb=image.colour and len(pixels) == 3
    )
    (array,) = create(path, [image.grid], len(pixels), pixels.dtype, shown)
    pixels = pixels.reshape(array.shape)
    # A chunk at a time: after an error, zarr would go on writing the rest of a larger piece.
    for chunk in np.ndindex(array.cdata_shape):
        box = tuple(slice(k * n, (k + 1) * n) for k, n in zip(chunk, array.chunks, strict=True))
        array[box] = pixels[box]


def create(
    path: Path, levels: Sequence[Grid], channels: int, dtype: np.dtype[Any], shown: Shown, times: int = 1
) -> list[Any]:
    """Empty arrays for a pyramid, with axes [t, ][c, ][z, ]y, x."""
    grid = levels[0]
    unit = {"unit": UNIT_NAMES[grid.unit]} if has_size(grid) else {}
    leading: Shape = tuple(n for n in (times, channels) if n > 1)
    axes = [
        {"name": name, "type": kind}
        for name, kind, n in (("t", "time", times), ("c", "channel", channels))
        if n > 1
    ]
    steps = [1.0] * len(leading)
    if times > 1 and shown.metadata.interval:
        axes[0]["unit"], steps[0] = "second", shown.metadata.interval
    axes += [{"name": name, "type": "space"} | unit for name in "zyx"[-grid.ndim :]]
    datasets = [
        {
            "path": str(k),
            "coordinateTransformations": [
                {"type": "scale", "scale": steps + level.spacing[::-1].tolist()},
                {
                    "type": "translation",
                    "translation": [0.0] * len(leading) + level.to_world[-2::-1, -1].tolist(),
                },
            ],
        }
        for k, level in enumerate(levels)
    ]
    attributes: dict[str, Any] = {
        "multiscales": [{"version": _VERSION, "name": path.name, "axes": axes, "datasets": datasets}]
    }
    if shown.names or shown.metadata.colours:
        top = float(np.iinfo(dtype).max) if dtype.kind != "f" else 1.0
        window = {"min": 0.0, "max": top, "start": 0.0, "end": top}
        described = zip(
            shown.names or [""] * channels, shown.metadata.colours or [_WHITE] * channels, strict=True
        )
        attributes["omero"] = {
            "channels": [
                {"label": name, "color": f"{colour:06X}", "window": window} for name, colour in described
            ]
        }
    group: Any = zarr.create_group(path, zarr_format=2, attributes=attributes)
    chunks, keys = (1,) * (len(axes) - 2) + (CHUNK, CHUNK), {"name": "v2", "separator": "/"}
    return [
        group.create_array(
            str(k), shape=leading + level.shape, dtype=dtype, chunks=chunks, chunk_key_encoding=keys
        )
        for k, level in enumerate(levels)
    ]
