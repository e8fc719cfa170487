"""A TIFF's pixels, read a strip or a tile at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from math import prod
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from gpureg.arrays import Pixels, Shape
from gpureg.io.reading import version_of
from gpureg.lazy.array import Data, LazyArray
from gpureg.lazy.boxes import Box, shape_of
from gpureg.lazy.cache import Cache
from gpureg.lazy.raw import RawArray


class _Page(NamedTuple):
    """Where a page is. Its offset finds it at once, where its index would mean counting all before it."""

    path: Path
    version: tuple[int, ...]
    offset: int


class _Segments(NamedTuple):
    """Where a page's strips or tiles are, and tifffile's decoder for them."""

    offsets: Sequence[int]
    lengths: Sequence[int]
    decode: Callable[..., Any]

    @classmethod
    def of(cls, page: Any) -> "_Segments":
        first = page.keyframe
        jpeg = {"jpegtables": page.jpegtables, "jpegheader": first.jpegheader}
        return cls(page.dataoffsets, page.databytecounts, partial(first.decode, **jpeg))

    @property
    def nbytes(self) -> int:
        return 2**14 + 64 * len(self.offsets)


_PARSED = Cache[_Segments](2**25)  # shared, so that a scan of many files holds no more than one slide does


def stored_pixels(series: Any) -> tuple[Data, str]:
    """One level of a series as it is stored, and tifffile's letters for its axes."""
    first, files = series.keyframe, dict[Any, tuple[Path, tuple[int, ...]]]()
    if series.dataoffset is not None and not series.is_multifile and first.is_final:
        stored = first.parent.byteorder + first.dtype.str[1:]
        return RawArray(
            Path(first.parent.filehandle.path), series.dataoffset, series.shape, stored
        ), series.axes
    pages, places = list(series.pages), []
    if any(page is None for page in pages):
        raise ValueError("some of its planes are missing, or in files that are")
    separate, depth, *plane, contiguous = first.shaped
    inner = [n for n in first.shaped if n > 1]
    long = [k for k, n in enumerate(series.shape) if n > 1]
    outer = long[: len(long) - len(inner)]
    shape = tuple(series.shape[k] for k in outer)
    is_regular = [series.shape[k] for k in long[len(outer) :]] == inner and prod(shape) == len(pages)
    if depth > 1 or not is_regular or any(page.offset == 0 for page in pages):
        return series.asarray(), series.axes
    for page in pages:
        if page.parent not in files:
            files[page.parent] = (path := Path(page.parent.filehandle.path)), version_of(path)
        places.append(place := _Page(*files[page.parent], page.offset))
        if max(map(add, page.dataoffsets, page.databytecounts)) > place.version[0]:
            raise ValueError("it is truncated")
        _PARSED.get(place, partial(_Segments.of, page))
    own = iter(series.axes[k] for k in long[len(outer) :])
    letters = [series.axes[k] for k in outer] + [
        next(own) if n > 1 else usual for n, usual in zip((separate, *plane, contiguous), "SYXS", strict=True)
    ]
    return _Pages(places, shape, first), "".join(letters)


class _Pages(LazyArray):
    """Indexed by the axes that count pages, and then by separate sample, y, x and contiguous sample."""

    def __init__(self, pages: list[_Page], counts: Shape, first: Any) -> None:
        separate, _, height, width, contiguous = first.shaped
        segment = (
            (first.tilelength, first.tilewidth) if first.is_tiled else (first.rowsperstrip or height, width)
        )
        shape, chunks = (separate, height, width, contiguous), (1, *segment, contiguous)
        super().__init__(counts + shape, first.dtype, (1,) * len(counts) + chunks)
        self._pages, self._empty = pages, first.nodata
        self._counts = [-(-n // step) for n, step in zip(shape, chunks, strict=True)]

    def __getitem__(self, box: Box) -> Pixels:
        values = np.empty(shape_of(box), self.dtype)
        indices = product(*(range(side.start, side.stop) for side in box[:-4]))
        for target, index in zip(values.reshape(-1, *values.shape[-4:]), indices, strict=True):
            self._read(
                self._pages[np.ravel_multi_index((0, *index), (1, *self.shape[:-4]))], box[-4:], target
            )
        return values

    def _read(self, page: _Page, box: Box, target: Pixels) -> None:
        offsets, lengths, decode = _PARSED.get(page, partial(_parsed, page))
        (_, rows, columns, _), (_, height, width, _) = self._counts, self.chunks[-4:]
        samples, down, across, contiguous = box
        with page.path.open("rb", buffering=0) as file:
            for sample, (row, from_rows, to_rows), (column, from_columns, to_columns) in product(
                range(samples.start, samples.stop), _spans(down, height), _spans(across, width)
            ):
                file.seek(offsets[index := (sample * rows + row) * columns + column])
                segment = decode((offsets[index] and file.read(lengths[index])) or None, index)[0]
                target[sample - samples.start, to_rows, to_columns] = (
                    self._empty if segment is None else segment[0, from_rows, from_columns, contiguous]
                )


def _spans(side: slice, step: int) -> Iterator[tuple[int, slice, slice]]:
    """Each segment along one side of a box: its index, and what they share as it lies in each of them."""
    for index in range(side.start // step, -(-side.stop // step)):
        start, stop = max(index * step, side.start), min((index + 1) * step, side.stop)
        yield (
            index,
            slice(start - index * step, stop - index * step),
            slice(start - side.start, stop - side.start),
        )


def _parsed(page: _Page) -> _Segments:
    with tifffile.TiffFile(page.path, is_ome=False, is_mmstack=False) as file:
        # Opening LSM and NDPI files loads and repairs their pages.
        if file.is_lsm or file.is_ndpi:
            return _Segments.of(next(own for own in file.pages if own.offset == page.offset))
        file.filehandle.seek(page.offset)
        return _Segments.of(tifffile.TiffPage(file, 0))
