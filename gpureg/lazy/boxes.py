"""Boxes of arrays: a slice for every axis, each with its start and its stop and no step."""

from collections.abc import Iterator
from itertools import product
from typing import TypeAlias

from gpureg.arrays import Shape

Box: TypeAlias = tuple[slice, ...]

BLOCK = 1024
"""The pixels along y and x of the blocks that images are made and written in."""
STRIP = 16 * BLOCK
"""The width that blocks are taken across; the sources of two rows this wide fit in a cache."""


def box_of(shape: Shape) -> Box:
    """The box that is a whole array."""
    return tuple(slice(0, n) for n in shape)


def shape_of(box: Box) -> Shape:
    """The shape of what a box holds."""
    return tuple([side.stop - side.start for side in box])


def overlap(first: Box, second: Box) -> Box:
    """What two boxes that meet have in common."""
    return tuple(
        [slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True)]
    )


def within(inner: Box, outer: Box) -> Box:
    """Where `inner` lies in an array that holds `outer`."""
    return tuple([slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True)])


def chunks_in(box: Box, chunks: Shape, shape: Shape) -> Iterator[Box]:
    """The chunks of an array that a box meets, in the order of its values.

    Example:
        >>> list(chunks_in((slice(5, 9),), (4,), (10,)))
        [(slice(4, 8, None),), (slice(8, 10, None),)]
    """
    return product(
        *(
            [
                slice(start, min(start + step, n))
                for start in range(side.start // step * step, side.stop, step)
            ]
            for side, step, n in zip(box, chunks, shape, strict=True)
        )
    )


def blocks_of(shape: Shape, step: Shape) -> Iterator[Box]:
    """Every block of an image's data, down one strip of columns after another.

    Neighbours in both directions then follow each other closely, however wide the image is.
    """
    strip = *step[:-3], *shape[-3:-2], step[-2] * -(-STRIP // step[-2]), step[-1]
    return (box for own in chunks_in(box_of(shape), strip, shape) for box in chunks_in(own, step, shape))
