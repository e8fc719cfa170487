"""One pass over a series: tracking where that works, and the global search where it does not."""

from collections import deque
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from gpureg.alignment.verdict import MISFITS, match_equally
from gpureg.arrays import DeviceArray, Floats, to_host
from gpureg.errors import GpuregError, InputError
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import project, unit_corners
from gpureg.imaging.grey import pixel_batch
from gpureg.registration.many import Outcome, register_many
from gpureg.stacks.tracking import Track, Tracker

SURE = 10.0  # a z-score; a frame of something else reaches about 7
_DROP = 0.8  # of the recent frames' correlation: below this, tracking may have stopped short
_BENT = 0.6  # of their correlation on the finest level: below this, the frame may have bent
_AMPLE = 0.9  # a correlation; frames that happen to match better do not raise that bar
_AGREEING = 0.005  # of a frame's height, plus a pixel: the track and the global search are one answer
_IDENTICAL = 0.99  # a correlation; above it, a frame may be the reference itself
_RECENT = 9
_GLANCE = 8  # samples a side that show nearly every frame not to be constant
_BATCH_PIXELS = 2**22


class Alignment(NamedTuple):
    """From the reference's pixels to one frame's. A frame that is not `placed` keeps the matrix before it."""

    matrix: Floats
    reliable: bool
    reason: str = ""

    @property
    def placed(self) -> bool:
        """Whether the matrix is the frame's own, though parts of the frame may not follow it."""
        return self.reliable or self.reason.startswith(MISFITS)


class _Tracked(NamedTuple):
    """A frame's picture, the picture that it was tracked against, and the outcome."""

    reference: DeviceArray
    picture: DeviceArray
    track: Track


class Aligner:
    """Aligns frames in order, a batch at a time."""

    def __init__(self, tracker: Tracker, frames: list[Image]) -> None:
        self._tracker, self._frames = tracker, frames
        self._recent: deque[float] = deque(maxlen=_RECENT)
        self._details: deque[float] = deque(maxlen=_RECENT)
        self._searched: dict[tuple[int, int], Outcome] = {}

    def first_usable(self) -> DeviceArray:
        """The first frame that can be read and shows something."""
        for frame in self._frames:
            if not isinstance(picture := self.read([frame])[0], str):
                return picture
        raise InputError("no frame can be used: each is constant or unreadable")

    def to_reference(self, reference: DeviceArray) -> Iterator[Alignment]:
        """Each frame to one picture."""
        last: Floats = np.eye(3)
        reference = self._tracker.channel.backend.upload(reference)
        for batch in self._batches():
            usable = [picture for picture in batch if not isinstance(picture, str)]
            waiting = self._track([reference] * len(usable), usable, last)
            for picture in batch:
                if isinstance(picture, str):
                    found = Alignment(last, False, picture)
                else:
                    found = self._settle(waiting.popleft(), waiting, last)
                last = found.matrix
                yield found

    def to_previous(self) -> Iterator[Alignment]:
        """Each frame to the last one that did not fail, with the steps chained."""
        anchor = before = self.first_usable()
        total, identity = np.eye(3), np.eye(3)
        for batch in self._batches():
            usable = [picture for picture in batch if not isinstance(picture, str)]
            waiting = self._track([before, *usable][:-1], usable, identity)
            for picture in batch:
                if isinstance(picture, str):
                    yield Alignment(total, False, picture)
                    continue
                tracked, step = waiting.popleft(), Alignment(identity, False)
                if anchor is not before:
                    step = self._settle(self._track([anchor], [picture], identity)[0], [], identity)
                if not step.placed:  # after a failure, go on from the failed frame: the scene has changed
                    step = self._settle(tracked, waiting, identity)
                total, anchor, before = step.matrix @ total, picture if step.placed else anchor, picture
                yield step._replace(matrix=total)

    def _batches(self) -> Iterator[list[DeviceArray | str]]:
        backend, shape = self._tracker.channel.backend, self._frames[0].grid.shape[-2:]
        count = max(max(_BATCH_PIXELS, backend.batch_bytes // 8) // (shape[0] * shape[1]), 1)
        for start in range(0, len(self._frames), count):
            self._searched.clear()
            yield self.read(self._frames[start : start + count])

    def read(self, frames: list[Image]) -> list[DeviceArray | str]:
        """Each frame's picture on the device, or why it cannot be used."""
        channel, backend = self._tracker.channel, self._tracker.channel.backend

        def read(frame: Image) -> DeviceArray | str:
            try:
                return backend.upload(channel.pixels(frame))
            except GpuregError as error:
                return str(error)

        pictures = backend.map(read, frames)
        greys = {
            k: channel.grey(picture) for k, picture in enumerate(pictures) if not isinstance(picture, str)
        }
        varied = backend.statistics(pixel_batch(list(greys.values())), _GLANCE).varied if greys else ()
        for index in (index for index, own in zip(greys, varied, strict=True) if not own):
            try:
                greys[index].full_range(backend)
            except InputError:
                pictures[index] = "the frame is constant"
        return pictures

    def _track(
        self, references: list[DeviceArray], pictures: list[DeviceArray], near: Floats
    ) -> deque[_Tracked]:
        tracks = self._tracker.track(references, pictures, near) if pictures else []
        return deque(map(_Tracked, references, pictures, tracks))

    def _settle(self, tracked: _Tracked, later: Sequence[_Tracked], fallback: Floats) -> Alignment:
        """The track if it can be trusted, and else what the global search finds."""
        reference, picture, track = tracked
        if track.correlation > _IDENTICAL and to_host((picture == reference).all()):
            return Alignment(np.eye(3), True)
        if track.is_periodic and self._is_trusted(track, _AMPLE):
            track = self._among_periods(tracked, fallback)
        elif not self._is_trusted(track, _AMPLE):
            result = self._search(tracked, later)
            if isinstance(result, GpuregError):
                return Alignment(fallback, False, result.reason)
            if result.reason.startswith(MISFITS):
                return Alignment(result.pixel_matrix, False, result.reason)
            distance = apart(result.pixel_matrix, track.matrix, picture)
            if not (track.z_score > SURE and distance < _AGREEING * len(picture) + 1):
                return (
                    Alignment(result.pixel_matrix, True)
                    if result.reliable
                    else Alignment(fallback, False, result.reason)
                )
        self._details.append(track.detail)
        self._recent.append(min(track.correlation, _AMPLE))
        return Alignment(track.matrix, True)

    def _among_periods(self, tracked: _Tracked, last: Floats) -> Track:
        """On a lattice: the period nearest to the last frame's, unless the flaws match better at another."""
        (near,) = self._tracker.track([tracked.reference], [tracked.picture], last, shift=False)
        best = max(tracked.track.detail, median(self._details or [1]))
        if not match_equally(np.array(near.detail), best):
            result = self._search(tracked, [])
            if not isinstance(result, GpuregError) and result.reliable:
                near = self._tracker.track(
                    [tracked.reference], [tracked.picture], result.pixel_matrix, shift=False
                )[0]
            elif not match_equally(np.array(near.detail), tracked.track.detail):
                near = tracked.track
        return near

    def _is_trusted(self, track: Track, usual: float) -> bool:
        """`usual` is the correlation that is expected until some frames have shown theirs."""
        is_usual = track.correlation > _DROP * median(self._recent or [usual])
        return track.z_score > SURE and is_usual and track.detail > _BENT * median(self._details or [0])

    def _search(self, tracked: _Tracked, later: Sequence[_Tracked]) -> Outcome:
        """The global search's result. The batch's later frames that look lost are searched along with it."""
        if (key := (id(tracked.reference), id(tracked.picture))) not in self._searched:
            lost = [own for own in later if not self._is_trusted(own.track, 0)]
            pairs = {(id(a), id(b)): (a, b) for a, b, _ in (tracked, *lost)}
            pairs = {own: both for own, both in pairs.items() if own not in self._searched}
            channel, model = self._tracker.channel, self._tracker.model.name
            pictures = {id(picture): picture for both in pairs.values() for picture in both}
            images = {own: _as_grey(picture, channel.weights) for own, picture in pictures.items()}
            fixed, moving = ([images[own] for own in side] for side in zip(*pairs, strict=True))
            found = register_many(
                fixed,
                moving,
                model,
                fixed_mask=channel.mask,
                moving_mask=channel.mask,
                backend=channel.backend,
            )
            self._searched.update(zip(pairs, found, strict=True))
        return self._searched.pop(key)


def _as_grey(picture: DeviceArray, weights: Floats) -> Image:
    grey = sum(picture[..., sample] * weight for sample, weight in enumerate(weights.tolist()))
    return Image.from_array(grey, name="a frame")


def apart(first: Floats, second: Floats, picture: DeviceArray) -> float:
    """The mean distance between where two matrices put a picture's corners."""
    corners = unit_corners(2) * picture.shape[1::-1]
    return float(np.linalg.norm(project(first, corners) - project(second, corners), axis=1).mean())
