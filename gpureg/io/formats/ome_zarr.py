"""OME-Zarr. Versions 0.4 and 0.5 are read, at their finest level."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from gpureg.arrays import Shape, computable
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.io.formats.microscopy import UNIT_NAMES, from_named_axes, has_size, sized_grid
from gpureg.memory import require_memory

CHUNK = 1024
_VERSION = "0.4"  # is written: the one that most viewers open


def read(path: Path, axes: str | None) -> Image:
    group: Any = zarr.open_group(path, mode="r")
    attributes = group.attrs.get("ome", group.attrs)
    if "multiscales" not in attributes:
        raise ValueError("it is not one OME-Zarr image; give the folder of an image inside it")
    multiscale = attributes["multiscales"][0]
    level, names = multiscale["datasets"][0], [axis["name"].lower() for axis in multiscale["axes"]]
    scale, origin = np.ones(len(names)), np.zeros(len(names))
    for step in level["coordinateTransformations"] + multiscale.get("coordinateTransformations", []):
        scale = scale * step.get("scale", 1)
        origin = origin * step.get("scale", 1) + step.get("translation", 0)
    space = [names.index(axis) for axis in "xyz" if axis in names]
    sizes = [(scale[k], multiscale["axes"][k].get("unit")) for k in space]
    labels = tuple(channel.get("label", "") for channel in attributes.get("omero", {}).get("channels", []))
    letters = "".join(name[0] for name in names).upper()
    array = group[level["path"]]
    require_memory(str(path), array.nbytes)
    image = from_named_axes(array[...], letters, axes, str(path))
    grid = sized_grid(image.grid.shape, sizes, origin[space].tolist())
    grid.check(str(path))
    named = all(labels) and len(labels) == image.pixels.shape[-1]
    return replace(image, grid=grid, channel_names=labels if named else ())


def write(path: Path, image: Image) -> None:
    pixels = np.moveaxis(computable(image.pixels), -1, 0)
    (array,) = create(path, [image.grid], len(pixels), pixels.dtype, image.channel_names)
    pixels = pixels.reshape(array.shape)
    # A chunk at a time: after an error, zarr would go on writing the rest of a larger piece.
    for chunk in np.ndindex(array.cdata_shape):
        box = tuple(slice(k * n, (k + 1) * n) for k, n in zip(chunk, array.chunks, strict=True))
        array[box] = pixels[box]


def create(
    path: Path,
    levels: Sequence[Grid],
    channels: int,
    dtype: np.dtype[Any],
    names: Sequence[str],
    times: int = 1,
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
    axes += [{"name": name, "type": "space"} | unit for name in "zyx"[-grid.ndim :]]
    datasets = [
        {
            "path": str(k),
            "coordinateTransformations": [
                {"type": "scale", "scale": [1.0] * len(leading) + level.spacing[::-1].tolist()},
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
    if names:
        top = float(np.iinfo(dtype).max) if dtype.kind != "f" else 1.0
        window = {"min": 0.0, "max": top, "start": 0.0, "end": top}
        attributes["omero"] = {
            "channels": [{"label": name, "color": "FFFFFF", "window": window} for name in names]
        }
    group: Any = zarr.create_group(path, zarr_format=2, attributes=attributes)
    chunks, keys = (1,) * (len(axes) - 2) + (CHUNK, CHUNK), {"name": "v2", "separator": "/"}
    return [
        group.create_array(
            str(k), shape=leading + level.shape, dtype=dtype, chunks=chunks, chunk_key_encoding=keys
        )
        for k, level in enumerate(levels)
    ]
