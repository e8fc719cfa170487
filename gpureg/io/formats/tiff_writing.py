"""Writing a TIFF: a small one as plain pages, and any other as a tiled OME-TIFF pyramid."""

from collections.abc import Iterator
from functools import partial
from itertools import product, repeat
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from gpureg.arrays import Pixels, Shape, computable, to_host
from gpureg.errors import InputError
from gpureg.geometry.image import Image
from gpureg.io.formats.tiff_metadata import ome_fields
from gpureg.io.pyramids import JPEG_QUALITY, Writing, level_shapes, write_blocks
from gpureg.io.staging import checked_file
from gpureg.lazy.boxes import Box, box_of, chunks_in
from gpureg.threads import threaded

GDAL_NODATA = 42113
_CLASSIC_BYTES = 2**31  # what surely fits without BigTIFF, with its levels and however it compresses
_TILE = 512  # pixels a side; a viewer decodes a whole tile to show any of it
_CODECS = {"auto": "zlib", "deflate": "zlib", "zstd": "zstd", "jpeg": "jpeg"}


class _Layout(NamedTuple):
    """How an image's planes become pages.

    Attributes:
        letters: `TCZ` or `TZC`: the order in which times, channels and depths count pages.
        samples: The channels of one page.
    """

    letters: str
    samples: int

    @classmethod
    def of(cls, image: Image) -> "_Layout":
        return cls("TCZ" if 0 <= image.axes.find("c") < image.axes.find("z") else "TZC", image.samples)

    def paged(self, values: Pixels) -> Pixels:
        """From an image's data to the three axes that count pages, and then y, x and sample."""
        split = values.reshape(*values.shape[:4], -1, self.samples)
        return split.transpose(*["TZYXC".index(letter) for letter in self.letters], 2, 3, 5)

    def counts(self, shape: Shape) -> Shape:
        """Along those three axes, the pages of data of this shape, or the place of a pixel's page."""
        counts = {"T": shape[0], "Z": shape[1], "C": shape[4] // self.samples}
        return tuple(counts[letter] for letter in self.letters)

    def axes(self, shape: Shape) -> dict[str, int]:
        """The axes that the file states, with their lengths."""
        every = zip(self.letters + "YXS", (*self.counts(shape), *shape[2:4], self.samples), strict=True)
        return {letter: n for letter, n in every if n > 1 or letter in "YX"}


def write(path: Path, image: Image, writing: Writing) -> None:
    layout, shape, fields = _Layout.of(image), image.data.shape, ome_fields(image)
    shapes = level_shapes(shape) if writing.is_pyramid(image) else []
    ome, fits_ome = (
        ".ome." in path.name.lower() or bool(fields),
        image.dtype.name not in ("int64", "uint64", "float16"),
    )
    if ome and not fits_ome:
        raise InputError(f"{path.name} must be an OME-TIFF, which cannot hold {image.dtype}; use .ome.zarr")
    ome |= fits_ome and len(shapes) > 1
    options: dict[str, Any] = {
        "photometric": "rgb" if image.samples > 2 else "minisblack",
        "extrasamples": ["unassalpha"] if image.has_alpha else None,
        "planarconfig": "contig" if image.colour else None,
    }
    first: dict[str, Any] = {
        "metadata": {"axes": "".join(layout.axes(shape))} | fields,
        "extratags": [] if image.nodata is None else [(GDAL_NODATA, "s", 0, f"{image.nodata:.17g}", True)],
    }
    is_big = image.nbytes > _CLASSIC_BYTES
    if not shapes:
        with checked_file(path) as target, tifffile.TiffWriter(target, bigtiff=is_big, ome=ome) as file:
            stated = tuple(layout.axes(shape).values())
            pages = (
                _pages(image, layout, writing)
                if image.is_lazy
                else layout.paged(to_host(image.data)).reshape(stated)
            )
            file.write(pages, shape=stated, dtype=image.dtype, **options, **first)
        return
    encoder = _Encoder.of(image, layout, _CODECS[writing.compression])
    with tifffile.TiffWriter(path, bigtiff=is_big, ome=ome) as file:
        for level in shapes:
            own = (
                first | {"subifds": len(shapes) - 1}
                if level is shape
                else {"subfiletype": 1, "metadata": None if ome else first["metadata"]}
            )
            tiles, stated = prod(encoder.tile_counts(level)), tuple(layout.axes(level).values())
            file.write(repeat(b"", tiles), shape=stated, **encoder.options, **options, **own)
    _fill_tiles(path, image, shapes, encoder, writing)


def _pages(image: Image, layout: _Layout, writing: Writing) -> Iterator[Pixels]:
    """The pages of a lazy image in the file's order, a few at a time."""
    shape = image.data.shape
    data = (
        image.data
        if image.data.chunks[:2] == (1, 1) and image.data.chunks[4] <= layout.samples
        else image.loaded().data
    )
    planes = chunks_in(box_of(shape), (1, 1, *shape[2:4], layout.samples), shape)
    boxes = sorted(planes, key=lambda box: layout.counts(tuple(side.start for side in box)))
    for index, plane in enumerate(threaded(data.__getitem__, boxes)):
        writing.progress("Writing", index / len(boxes))
        yield plane[0, 0]


class _Encoder(NamedTuple):
    """Cuts blocks into tiles and compresses them, as tifffile would with `options`."""

    layout: _Layout
    options: dict[str, Any]

    @classmethod
    def of(cls, image: Image, layout: _Layout, codec: str) -> "_Encoder":
        dtype = computable(np.empty(0, image.dtype)).dtype
        tile = tuple(min(_TILE, -(-n // 16) * 16) for n in image.data.shape[2:4])
        predictor = codec != "jpeg" and dtype.kind != "f" and dtype.itemsize <= 4
        return cls(layout, {"dtype": dtype, "tile": tile, "compression": codec, "predictor": predictor})

    def tile_counts(self, shape: Shape) -> Shape:
        """The pages along their three axes, and the rows and columns of tiles on each."""
        height, width = self.options["tile"]
        return *self.layout.counts(shape), -(-shape[2] // height), -(-shape[3] // width)

    def encode(self, block: Pixels) -> list[bytes]:
        pages, (height, width) = self.layout.paged(block), self.options["tile"]
        return [
            self._encoded(
                pages[*page, row * height : (row + 1) * height, column * width : (column + 1) * width]
            )
            for *page, row, column in np.ndindex(self.tile_counts(block.shape))
        ]

    def _encoded(self, tile: Pixels) -> bytes:
        import imagecodecs

        (height, width), codec = self.options["tile"], self.options["compression"]
        if tile.shape[:2] != (height, width):
            tile = np.pad(tile, [(0, height - tile.shape[0]), (0, width - tile.shape[1]), (0, 0)], "edge")
        tile = tile if codec == "jpeg" and tile[0].flags.c_contiguous else np.ascontiguousarray(tile)
        if codec == "jpeg":
            colour: dict[str, Any] = {"colorspace": "RGB", "outcolorspace": "YCBCR", "subsampling": (2, 2)}
            return bytes(
                imagecodecs.jpeg8_encode(tile, JPEG_QUALITY, **(colour if tile.shape[2] == 3 else {}))
            )
        values: Any = imagecodecs.delta_encode(tile, axis=1) if self.options["predictor"] else tile
        return bytes(
            (imagecodecs.zstd_encode if codec == "zstd" else imagecodecs.deflate_encode)(values, level=1)
        )


def _fill_tiles(path: Path, image: Image, shapes: list[Shape], encoder: _Encoder, writing: Writing) -> None:
    """Append the tiles, as they come, to a file of empty pages, and then point the pages at them."""
    tables = [np.zeros((*encoder.tile_counts(shape), 2), np.int64) for shape in shapes]  # offsets and lengths

    def store(file: Any, level: int, box: Box, tiles: list[bytes]) -> None:
        first, last = (
            encoder.tile_counts(ends) for ends in zip(*((s.start, s.stop) for s in box), strict=True)
        )
        for index, tile in zip(product(*map(range, first, last)), tiles, strict=True):
            tables[level][index] = file.tell(), len(tile)
            file.write(tile)

    with path.open("ab") as appended:
        write_blocks(image, shapes, encoder.encode, partial(store, appended), writing)
    with path.open("r+b") as target, tifffile.TiffFile(target, is_ome=False) as file:
        kind = "Q" if file.is_bigtiff else "I"
        for index, top in zip(np.ndindex(tables[0].shape[:3]), file.pages, strict=True):
            for table, page in zip(tables, [top, *(top.pages or ())], strict=True):
                offsets, lengths = table[index].reshape(-1, 2).T.tolist()
                page.aspage().tags["TileOffsets"].overwrite(offsets, dtype=kind)
                page.aspage().tags["TileByteCounts"].overwrite(lengths, dtype=kind)
