"""Streaming any image, block by block, through the levels of its pyramid.

Blocks go in whatever order reads their sources least, and each is halved as it passes, so that no level
is ever held or read again. A format supplies two functions: one encodes a block, on any thread or worker,
and one stores the outcome.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpureg.arrays import Pixels, Shape, computable, to_host
from gpureg.backends.selection import get_backend
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import from_blocks
from gpureg.lazy.array import chunks_of, task_of
from gpureg.lazy.boxes import BLOCK, Box, blocks_of, chunks_in, shape_of, within
from gpureg.lazy.cache import for_boxes
from gpureg.parallel import completed
from gpureg.progress import Progress, silence
from gpureg.threads import threaded

COMPRESSIONS = dict.fromkeys(("auto", "deflate", "zstd", "jpeg"))
JPEG_QUALITY = 90  # above that of slide scanners, so that a second encoding adds little loss
_MOST_DEPTH = 16  # slices of a block
_TO_FINER = from_blocks(np.full(2, 2.0))


class Writing(NamedTuple):
    """How an image is written.

    Attributes:
        compression: One of `COMPRESSIONS`.
        client: A Dask client that makes the blocks, or None for this machine's threads.
        progress: Hears of every block.
        tiled: Write a pyramid even if the image is small and no compression is named.
    """

    compression: str = "auto"
    client: Any = None
    progress: Progress = silence
    tiled: bool = False

    def is_pyramid(self, image: Image) -> bool:
        """Whether the image is to be tiled, compressed and given levels."""
        return self.tiled or image.is_large or self.compression != "auto"


def level_shapes(shape: Shape) -> list[Shape]:
    """The shape of an image's data and of its halvings along y and x, down to one block.

    Example:
        >>> [level[2:4] for level in level_shapes((1, 1, 1500, 2501, 3))]
        [(1500, 2501), (750, 1251), (375, 626)]
    """
    times, depths, height, width, channels = shape
    half = times, depths, (height + 1) // 2, (width + 1) // 2, channels
    return [shape, *(level_shapes(half) if max(height, width) > BLOCK else [])]


class _Block(NamedTuple):
    """A box of one level as its format encoded it, and halved for the next level if there is one."""

    box: Box
    encoded: Any
    half: Pixels | None


_Source: TypeAlias = tuple[Box, Callable[[], Pixels]]


def write_blocks(
    image: Image, shapes: list[Shape], encode: Callable[[Pixels], Any],
    store: Callable[[int, Box, Any], None], writing: Writing,
) -> None:  # fmt: skip
    """Call `store(level, box, encode(pixels))` for every block of the levels that have these `shapes`."""
    _, depth, *plane, channels = chunks_of(image.data)
    step = 1, min(depth, _MOST_DEPTH), BLOCK, BLOCK, max(channels, image.samples)
    is_aligned = plane == [min(BLOCK, n) for n in shapes[0][2:4]] and depth == step[1]
    data = image.data if is_aligned else for_boxes(image.data)
    halve = partial(_halved, nodata=image.nodata, labels=image.metadata.labels)
    done, total = 0, sum(map(prod, shapes))

    def finishing(level: int) -> Callable[[_Source], _Block]:
        return partial(_finished, encode, halve if level + 1 < len(shapes) else None)

    def stored(level: int, blocks: Iterable[_Block]) -> Iterator[_Block]:
        nonlocal done
        for block in blocks:
            store(level, block.box, block.encoded)
            done += prod(shape_of(block.box))
            writing.progress("Writing", done / total)
            yield block

    boxes = blocks_of(shapes[0], step)
    if writing.client is None:
        blocks = threaded(finishing(0), ((box, partial(data.__getitem__, box)) for box in boxes))
    else:
        tasks = ((None, ((box, task_of(data, box)),)) for box in boxes)
        blocks = (block for _, block in completed(finishing(0), tasks, writing.client))
    for level in range(1, len(shapes)):
        blocks = threaded(finishing(level), _assembled(stored(level - 1, blocks), shapes[level], step))
    for _ in stored(len(shapes) - 1, blocks):
        pass


def _finished(
    encode: Callable[[Pixels], Any], halve: Callable[[Pixels], Pixels] | None, source: _Source
) -> _Block:
    pixels = computable(to_host(source[1]()))
    return _Block(source[0], encode(pixels), halve(pixels) if halve else None)


def _assembled(finer: Iterable[_Block], shape: Shape, step: Shape) -> Iterator[_Source]:
    """The blocks of a level, each as soon as the last of its quarters has passed."""
    begun: dict[Shape, tuple[Pixels, int]] = {}
    for (times, depths, rows, columns, channels), _, half in finer:
        assert half is not None
        quarter = times, depths, *(slice(s.start // 2, (s.stop + 1) // 2) for s in (rows, columns)), channels
        (box,) = chunks_in(quarter, step, shape)
        key = tuple(side.start for side in box)
        pixels, filled = begun.pop(key, None) or (np.empty(shape_of(box), half.dtype), 0)
        pixels[within(quarter, box)] = half
        if filled + half.size < pixels.size:
            begun[key] = pixels, filled + half.size
        else:
            yield box, partial(np.asarray, pixels)


def _halved(block: Pixels, nodata: float | None, labels: bool) -> Pixels:
    """The means of 2 x 2 pixels. Of labels, and beside a missing pixel, one of the four is taken."""
    if labels:
        return block[:, :, ::2, ::2]
    odd = [(0, n % 2 if axis in (2, 3) else 0) for axis, n in enumerate(block.shape)]
    block = np.pad(block, odd, "edge") if np.any(odd) else block
    # Linear interpolation in the middle of four pixels is their mean. Slices of even height can be stacked.
    rows, backend = block.reshape(-1, *block.shape[3:]), get_backend("cpu")
    shape, outside = (len(rows) // 2, rows.shape[1] // 2), np.zeros(rows.shape[2], rows.dtype)
    half = backend.warp(
        backend.upload(rows), _TO_FINER[None], shape, 1, outside, np.nan if nodata is None else nodata
    )
    return np.asarray(half.reshape(*block.shape[:2], -1, *half.shape[2:]))
