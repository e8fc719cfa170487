"""Nikon ND2, through the nd2 package. Its series are its stage positions."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.arrays import Pixels, Shape
from gpureg.extras import import_extra
from gpureg.geometry.image import Image
from gpureg.geometry.metadata import NO_METADATA, Metadata
from gpureg.geometry.units import sized_grid
from gpureg.io.formats.frames import Frames
from gpureg.io.formats.named_axes import in_order, positions
from gpureg.io.formats.series import chosen_series


def read(path: Path, axes: str | None, series: int | None = None) -> Image:
    images = tiles(path, axes)
    return images[chosen_series(path, ["a position"] * len(images), series)]


def tiles(path: Path, axes: str | None) -> list[Image]:
    with _opened(path) as file:
        letters, loops = "".join(file.sizes), {loop.type: loop.parameters for loop in file.experiment}
        counts = tuple(n for letter, n in file.sizes.items() if letter not in "CYXS")
        stored = Frames(partial(_frames, path, counts), counts, file.shape[len(counts) :], file.dtype)
        channels = [] if file.is_legacy or file.is_rgb else file.metadata.channels or []
        names, metadata = tuple(own.channel.name for own in channels), _metadata(channels, loops)
        size = file.voxel_size()
        sizes = [(np.nan if size[:2] == (1, 1) else own, "um") for own in size]  # 1 stands for unknown
        points, is_rgb = getattr(loops.get("XYPosLoop"), "points", ()), file.is_rgb
    images = []
    for index, own in enumerate(positions(stored, letters)):
        data, own_axes = in_order(own, letters, axes, str(path))
        stage = points[index].stagePositionUm if index < len(points) else None
        image = Image.of(
            data, own_axes, sized_grid(data.shape[2 - ("z" in own_axes) : 4], sizes), name=str(path),
            colour=is_rgb and data.shape[-1] == 3, channel_names=names * (len(names) == data.shape[-1]),
            metadata=metadata, stage=stage and (stage.x / size.x, stage.y / size.y),
        )  # fmt: skip
        images.append(image)
    return images


def _metadata(channels: list[Any], loops: dict[str, Any]) -> Metadata:
    described = [own.channel for own in channels]
    colours = tuple(int.from_bytes(bytes(own.color[:3])) for own in described)
    excitation, emission = (
        own if all(own := tuple(getattr(channel, key) for channel in described)) else ()
        for key in ("excitationLambdaNm", "emissionLambdaNm")
    )
    interval = getattr(loops.get("TimeLoop"), "periodMs", 0) / 1e3
    return Metadata(colours, excitation, emission, interval or None) if described or interval else NO_METADATA


def _opened(path: Path) -> Any:
    return import_extra("nd2", "nd2", f"reading {path}").ND2File(path)


def _frames(path: Path, counts: Shape, indices: list[Shape]) -> Iterator[Pixels]:
    with _opened(path) as file:
        for index in indices:
            frame = file.read_frame(np.ravel_multi_index((0, *index), (1, *counts)))
            # A copy, since a frame is a view of the file. Colour is stored blue first, whatever nd2 calls it.
            yield np.array(frame[..., ::-1] if file.is_rgb else frame)
