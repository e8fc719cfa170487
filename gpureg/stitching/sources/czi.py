"""Tiles from a CZI file's subblocks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from gpureg.arrays import Pixels
from gpureg.errors import InputError
from gpureg.extras import import_extra
from gpureg.io.images import reading
from gpureg.stitching.tiles import Tile

_ZSTD0, _ZSTD1 = 5, 6  # compressions that this version of czifile does not know


@dataclass(frozen=True)
class CziPlane:
    """One subblock of a CZI file."""

    path: Path
    position: int
    dtype: np.dtype[Any]  # one that holds every channel's values

    def read(self) -> Pixels:
        czifile = import_extra("czifile.czifile", "czi", f"reading {self.path}")
        with reading(self.path), czifile.CziFile(str(self.path)) as file:
            block = czifile.Segment(file._fh, self.position).data()
            pixels = _zstd_pixels(block) if block.compression in (_ZSTD0, _ZSTD1) else block.data()
            return np.asarray(pixels.reshape(pixels.shape[-3:]), self.dtype)


def _zstd_pixels(block: Any) -> Pixels:
    """ZSTD1 starts with a short header, which says whether all the low bytes come before the high ones."""
    from imagecodecs import zstd_decode

    stored = bytes(block.data(raw=True))
    header = stored[: stored[0]] if block.compression == _ZSTD1 else b""
    raw = np.frombuffer(zstd_decode(stored[len(header) :]), np.uint8)
    raw = raw.reshape(2, -1).T.ravel() if header[1:3] == b"\1\1" else raw
    pixels = raw.view(np.dtype(block.dtype).base).reshape(block.stored_shape)
    return np.asarray(pixels[..., ::-1] if pixels.shape[-1] == 3 else pixels)  # colour is stored blue first


def czi_tiles(path: Path) -> list[Tile]:
    """One for each field of the file's mosaic."""
    with import_extra("czifile", "czi", f"reading {path}").CziFile(str(path)) as file:
        blocks = [block for block in file.subblock_directory if block.stored_shape == block.shape]
        metadata = ElementTree.fromstring(file.metadata())
    starts = [dict(zip(block.axes, block.start, strict=True)) for block in blocks]
    if (scenes := len({start.get("S") for start in starts})) > 1:
        raise InputError(f"{path} holds {scenes} scenes; export each as a file of its own")
    steps = [
        float(metadata.findtext(f".//Scaling//Distance[@Id='{axis}']/Value") or 0) * 1e6 for axis in "XYZ"
    ]
    names = tuple(
        channel.get("Name", "") for channel in metadata.iterfind(".//Information//Channels/Channel")
    )
    fields: dict[Any, dict[tuple[int, ...], Any]] = {}
    for block, start in zip(blocks, starts, strict=True):
        fields.setdefault(block.mosaic_index or 0, {})[tuple(start.get(axis, 0) for axis in "TCZ")] = block
    tiles, dtype = [], np.result_type(*{np.dtype(block.dtype).base for block in blocks})
    for index, planes in sorted(fields.items()):
        first = planes[min(planes)]
        times, channels, depths = (len(set(axis)) for axis in zip(*planes, strict=True))
        if len(planes) != times * channels * depths:
            raise ValueError(f"some planes of its tile {index} are missing")
        tiles.append(
            Tile(
                f"{path.name}#{index}",
                tuple(CziPlane(path, planes[key].file_position, dtype) for key in sorted(planes)),
                (times, channels, depths),
                first.shape[-3:],
                dtype,
                (path,),
                names if len(names) == channels and all(names) else (),
                tuple(step or steps[0] for step in steps) if steps[0] else None,
                (float(first.start[-2]), float(first.start[-3])),
            )
        )
    return tiles
