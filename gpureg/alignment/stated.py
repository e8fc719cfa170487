"""Georeferencing, headers and a user's start, as evidence of where the answer lies."""

import numpy as np
from scipy import ndimage

from gpureg.alignment import verdict
from gpureg.alignment.answers import Answer, ImagePair, Options, another_answer
from gpureg.alignment.limits import Limits
from gpureg.alignment.pictures import pictures
from gpureg.arrays import Floats
from gpureg.geometry.grid import Grid
from gpureg.geometry.matrices import project
from gpureg.imaging.grey import Grey
from gpureg.imaging.matched import Matched

_STATED_ANGLE = 10.0  # degrees, and
_STATED_SHIFT = 0.15  # of the overlap's side, by which stated geometry is usually off, at most
_COLLAR_PIXELS = 2**22


def where_geometry_says(pair: ImagePair, answer: Answer, options: Options) -> Answer:
    """Search the overlap that georeferencing, headers or the user's start state, however small it is.

    That is done where the global search is in doubt, or would move a map far.
    """
    fixed, moving = pair.fixed.grid, pair.moving.grid
    is_map, is_volume = fixed.is_map and moving.is_map, fixed.ndim == 3 and fixed.unit == "mm"
    is_far = answer.distance(pair.start, pair) > _STATED_SHIFT * answer.side
    if not (is_map or is_volume or pair.guided) or (answer.reliable and not (is_map and is_far)):
        return answer
    if (not is_far and answer.reason.startswith(verdict.MISFITS)) or answer.reason == verdict.MIRRORED:
        return answer
    parts = [
        _overlap(pair.fixed.grey, moving, np.linalg.inv(pair.start)),
        _overlap(pair.moving.grey, fixed, pair.start),
    ]
    if parts[0] is None or parts[1] is None:
        return answer
    greys = [_without_collar(own, options) if is_map else own for own in parts if own]
    side = min(own.grid.volume for own in greys) ** (1 / fixed.ndim)
    own = options.limits
    limits = Limits(
        shift=own.shift or _STATED_SHIFT * side,
        angle=min(own.angle or 360, _STATED_ANGLE),
        scale=own.scale or 1.25,
    )
    near = another_answer(
        ImagePair(Matched.held(greys[0]), Matched.held(greys[1]), pair.start, True, pair.seed),
        options._replace(limits=limits),
    )
    if near is None or not (near.reliable or near.ratio > verdict.AS_GOOD * answer.ratio):
        decisive = answer.ratio > verdict.DECISIVE or not answer.reliable
        return answer if decisive else answer.doubted(verdict.AGAINST_THE_MAP)
    if not near.reliable and not is_far:
        return answer
    return near._replace(notes=answer.notes)


def _overlap(grey: Grey, other: Grid, from_other: Floats) -> Grey | None:
    """The box of an image that another is stated to cover, with room to move."""
    corners, size = project(grey.grid.to_pixels @ from_other, other.corners), grey.grid.size
    low, high = corners.min(axis=0).clip(0, size), (corners.max(axis=0) + 1).clip(0, size)
    if (high - low < np.minimum(size, 16)).any():
        return None
    room = _STATED_SHIFT / 2 * (high - low).prod() ** (1 / len(size))
    start, stop = ((own).clip(0, size).astype(int)[::-1].tolist() for own in (low - room, high + room))
    return grey.cropped(tuple(map(slice, start, stop)))


def _without_collar(grey: Grey, options: Options) -> Grey:
    """A map without the zeros that reach its border, which are no-data even if it does not say so."""
    (picture,) = pictures([grey], _COLLAR_PIXELS, options.backend)
    zeros = picture.values == 0
    labels = ndimage.label(np.pad(zeros, 1, constant_values=True))[0]
    collar = (labels == 1)[(slice(1, -1),) * zeros.ndim]
    return picture.source_without(ndimage.maximum_filter(collar, 3)) if collar.any() else grey
