"""One pass over a series: tracking where that works, and the global search where it does not."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpureg.arrays import Floats, Pixels
from gpureg.errors import GpuregError, InputError
from gpureg.geometry.matrices import unit_corners
from gpureg.geometry.transform import Transform
from gpureg.registration.pairwise import register
from gpureg.stacks.tracking import Track, Tracker
from gpureg.stitching.tiles import Tile

_SURE = 10.0  # evidence; a frame of something else reaches about 7
_DROP = 0.8  # of the recent frames' correlation: below this, tracking may have stopped short
_AMPLE = 0.9  # a correlation; frames that happen to match better do not raise that bar
_AGREEING = 0.005  # of a frame's height, plus a pixel: the track and the global search are one answer
_RECENT = 9
_BATCH_PIXELS = 2**22


class Alignment(NamedTuple):
    """From the reference's pixels to one frame's. A frame that failed keeps the matrix before it."""

    matrix: Floats
    reliable: bool
    reason: str = ""


class Aligner:
    """Aligns frames in order, a batch a launch."""

    def __init__(self, tracker: Tracker, frames: list[Tile]) -> None:
        self._tracker, self._frames = tracker, frames
        self._recent: deque[float] = deque(maxlen=_RECENT)

    def first_usable(self) -> Pixels:
        """The first frame that can be read and shows something."""
        for frame in self._frames:
            if not isinstance(picture := self._read(frame), str):
                return picture
        raise InputError("no frame can be used: each is constant or unreadable")

    def to_reference(self, reference: Pixels) -> Iterator[Alignment]:
        """Each frame to one picture."""
        last: Floats = np.eye(3)
        for batch in self._batches():
            usable = [picture for picture in batch if not isinstance(picture, str)]
            tracks = iter(self._tracker.track([reference], usable, last) if usable else [])
            for picture in batch:
                if isinstance(picture, str):
                    found = Alignment(last, False, picture)
                else:
                    found = self._settle(reference, picture, next(tracks), last)
                last = found.matrix
                yield found

    def to_previous(self) -> Iterator[Alignment]:
        """Each frame to the last one that did not fail, with the steps chained."""
        anchor = before = self.first_usable()
        total, identity = np.eye(3), np.eye(3)
        for batch in self._batches():
            usable = [picture for picture in batch if not isinstance(picture, str)]
            tracks = iter(self._tracker.track([before, *usable[:-1]], usable, identity) if usable else [])
            for picture in batch:
                if isinstance(picture, str):
                    yield Alignment(total, False, picture)
                    continue
                track, step = next(tracks), Alignment(identity, False)
                if anchor is not before:
                    (from_anchor,) = self._tracker.track([anchor], [picture], identity)
                    step = self._settle(anchor, picture, from_anchor, identity)
                if not step.reliable:  # after a failure, go on from the failed frame: the scene has changed
                    step = self._settle(before, picture, track, identity)
                total, anchor, before = step.matrix @ total, picture if step.reliable else anchor, picture
                yield step._replace(matrix=total)

    def _batches(self) -> Iterator[list[Pixels | str]]:
        backend, shape = self._tracker.matcher.backend, self._frames[0].shape
        count = max(max(_BATCH_PIXELS, backend.batch_bytes // 4) // (shape[0] * shape[1]), 1)
        for start in range(0, len(self._frames), count):
            yield backend.map(self._read, self._frames[start : start + count])

    def _read(self, frame: Tile) -> Pixels | str:
        """The picture, or why it cannot be used."""
        try:
            picture = self._tracker.matcher.pixels(frame)
        except GpuregError as error:
            return str(error)
        varies = np.fmin.reduce(picture, None) < np.fmax.reduce(picture, None)
        return picture if varies else "the frame is constant"

    def _settle(self, reference: Pixels, picture: Pixels, track: Track, fallback: Floats) -> Alignment:
        if track.correlation > 0.99 and np.array_equal(picture, reference):
            return Alignment(np.eye(3), True)
        sure = track.evidence > _SURE
        if not (sure and track.correlation > _DROP * np.median(self._recent or [_AMPLE])):
            matcher, model = self._tracker.matcher, self._tracker.model.name
            try:
                greys = reference @ matcher.weights, picture @ matcher.weights
                result = register(*greys, model, backend=matcher.backend)
            except GpuregError as error:
                return Alignment(fallback, False, str(error))
            if not (sure and _apart(result.transform, track.matrix, picture) < _AGREEING * len(picture) + 1):
                return (
                    Alignment(result.pixel_matrix, True)
                    if result.reliable
                    else Alignment(fallback, False, result.reason)
                )
        self._recent.append(min(track.correlation, _AMPLE))
        return Alignment(track.matrix, True)


def _apart(found: Transform, matrix: Floats, picture: Pixels) -> float:
    corners = unit_corners(2) * picture.shape[1::-1]
    return float(np.linalg.norm(found(corners) - Transform(matrix)(corners), axis=1).mean())
