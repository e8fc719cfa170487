"""OME-Zarr. Versions 0.4 and 0.5 are read."""

import re
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from gpureg.arrays import Pixels, Shape, computable
from gpureg.geometry.image import Image, Level
from gpureg.geometry.matrices import from_blocks
from gpureg.geometry.metadata import Metadata
from gpureg.geometry.units import SECONDS, UNIT_NAMES, has_size, sized_grid
from gpureg.io.formats.named_axes import in_order
from gpureg.io.formats.series import chosen_series
from gpureg.io.pyramids import Writing, level_shapes, write_blocks
from gpureg.lazy.array import Adopted
from gpureg.lazy.boxes import BLOCK, Box
from gpureg.lazy.views import AXES

_VERSION = "0.4"  # is written: the one that most viewers open
_WHITE = 0xFFFFFF
_RGBA = {"red": 0xFF0000, "green": 0x00FF00, "blue": 0x0000FF, "alpha": _WHITE}
_CODECS = {"deflate": {"id": "zlib", "level": 1}, "zstd": {"id": "zstd", "level": 1}}


def read(path: Path, axes: str | None, series: int | None = None) -> Image:
    groups = _image_groups(path)
    described = [_attributes(group)["multiscales"][0].get("name", "unnamed") for group in groups]
    return _image(groups[chosen_series(path, described, series)], axes, str(path))


def tiles(path: Path, axes: str | None) -> list[Image]:
    return [_image(group, axes, str(path)) for group in _image_groups(path)]


def _image_groups(path: Path) -> list[Any]:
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


def _image(group: Any, axes: str | None, name: str) -> Image:
    attributes = _attributes(group)
    multiscale = attributes["multiscales"][0]
    letters = "".join(axis["name"][0] for axis in multiscale["axes"]).upper()
    arrays = [group[level["path"]] for level in multiscale["datasets"]]
    (data, own_axes), *smaller = (in_order(Adopted(own, own.chunks), letters, axes, name) for own in arrays)
    scale, origin = np.ones(len(letters)), np.zeros(len(letters))
    for step in multiscale["datasets"][0]["coordinateTransformations"] + multiscale.get(
        "coordinateTransformations", []
    ):
        scale = scale * step.get("scale", 1)
        origin = origin * step.get("scale", 1) + step.get("translation", 0)
    steps = {
        letter: (float(size), axis.get("unit"), float(start))
        for letter, size, axis, start in zip(letters, scale, multiscale["axes"], origin, strict=True)
    }
    space = [steps.get(letter, (np.nan, steps["X"][1], 0.0)) for letter in "XYZ"]
    grid = sized_grid(
        data.shape[2 - ("z" in own_axes) : 4], [own[:2] for own in space], [own[2] for own in space]
    )
    channels = attributes.get("omero", {}).get("channels", [])
    names = tuple(own.get("label", "") for own in channels)
    colours = tuple(
        int(own["color"][:6], 16) for own in channels if re.match("[0-9a-fA-F]{6}", own.get("color") or "")
    )
    colour = len(names) == data.shape[-1] > 2 and names == tuple(_RGBA)[: len(names)]
    (duration, unit, _), count = steps.get("T", (0, None, 0)), -1 if colour else data.shape[-1]
    metadata = Metadata(
        colours * (len(colours) == count), interval=duration * SECONDS.get(unit, 0) or None,
        labels="image-label" in attributes,
    )  # fmt: skip
    return Image.of(
        data, own_axes, grid, colour=colour, name=name, metadata=metadata,
        channel_names=names if len(names) == count and all(names) else (),
        smaller=tuple(Level(own) for own, _ in smaller),
        stage=(space[0][2] / space[0][0], space[1][2] / space[1][0]),
    )  # fmt: skip


def write(path: Path, image: Image, writing: Writing) -> None:
    shapes = level_shapes(image.data.shape) if writing.is_pyramid(image) else [image.data.shape]
    letters = [letter for letter in "tczyx" if image.data.shape[AXES.index(letter)] > 1 or letter in "yx"]
    order, dtype = [AXES.index(letter) for letter in letters], computable(np.empty(0, image.dtype)).dtype
    attributes = {"multiscales": [_multiscale(image, letters, shapes) | {"name": path.name}]} | _shown(
        image, dtype
    )
    group: Any = zarr.create_group(path, zarr_format=2, attributes=attributes)
    options = {"dtype": dtype, "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    options["compressors"] = _CODECS.get(writing.compression, "auto")
    arrays = [
        group.create_array(
            str(level), shape=[shape[k] for k in order], **options,
            chunks=[1] * (len(order) - 2) + [min(n, BLOCK) for n in shape[2:4]],
        )
        for level, shape in enumerate(shapes)
    ]  # fmt: skip

    def store(level: int, box: Box, block: Pixels) -> None:
        # A chunk at a time: after an error, zarr would go on writing the rest of a larger piece.
        for t, z, c in np.ndindex(*block.shape[:2], block.shape[4]):
            place = box[0].start + t, box[1].start + z, box[2], box[3], box[4].start + c
            arrays[level][tuple(place[k] for k in order)] = block[t, z, :, :, c]

    write_blocks(image, shapes, np.asarray, store, writing)


def _multiscale(image: Image, letters: list[str], shapes: list[Shape]) -> dict[str, Any]:
    grid, interval, leading = image.grid, image.metadata.interval, letters[: -image.ndim]
    unit = {"unit": UNIT_NAMES[grid.unit]} if has_size(grid) else {}
    kinds = {"t": {"type": "time"} | ({"unit": "second"} if interval else {}), "c": {"type": "channel"}}
    steps, datasets = [interval or 1.0 if letter == "t" else 1.0 for letter in leading], []
    for index, shape in enumerate(shapes):
        factors = np.array([2.0**index] * 2 + [1.0])[: grid.ndim]
        level = grid.regridded(shape[4 - grid.ndim : 4], from_blocks(factors))
        scale, origin = (
            steps + level.spacing[::-1].tolist(),
            [0.0] * len(leading) + level.to_world[-2::-1, -1].tolist(),
        )
        transforms = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": origin}]
        datasets.append({"path": str(index), "coordinateTransformations": transforms})
    axes = [{"name": letter} | kinds.get(letter, {"type": "space"} | unit) for letter in letters]
    return {"version": _VERSION, "axes": axes, "datasets": datasets}


def _shown(image: Image, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The channels' names and colours, if they have any."""
    names, colours, count = image.channel_names, image.metadata.colours, image.channels
    if image.samples > 2:
        names, colours = zip(*list(_RGBA.items())[:count], strict=True)
    if not names and len(colours) != count:
        return {}
    top = float(np.iinfo(dtype).max) if dtype.kind != "f" else 1.0
    window = {"min": 0.0, "max": top, "start": 0.0, "end": top}
    described = zip(
        names or [""] * count, colours if len(colours) == count else [_WHITE] * count, strict=True
    )
    return {
        "omero": {
            "channels": [{"label": name, "color": f"{rgb:06X}", "window": window} for name, rgb in described]
        }
    }
