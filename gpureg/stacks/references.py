"""What a series's frames are matched on, and what they are aligned to."""

from collections.abc import Iterator

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Pixels, to_host
from gpureg.backends.protocol import Backend
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.imaging.resampling import resample
from gpureg.stacks.alignment import SURE, Aligner, Alignment, apart
from gpureg.stacks.tracking import Track, Tracker

REFERENCES = dict.fromkeys(("auto", "first", "previous", "mean"))
_MEAN_FRAMES = 64  # enough to leave an eighth of a frame's noise
_FRAME_SAMPLES = 5  # frames that show what stays put
_PULL = 0.2  # pixels by which those hold tracking back, if they are worth masking
_TRIAL_FRAMES = 12
_FEW_FAILED = 0.2  # of those; more, and another reference is tried


def without_frame(tracker: Tracker, frames: list[Image], *, chained: bool) -> tuple[Tracker, tuple[str, ...]]:
    """The tracker without what is fixed to the frame, and a note if there is any.

    What merely stays put is left out only if the rest can be tracked, and then moves otherwise. In a still
    movie of cells that blink, it is the scene.
    """
    aligner, places = Aligner(tracker, frames), _spread(len(frames), _FRAME_SAMPLES)
    read = zip(places, aligner.read([frames[k] for k in places]), strict=True)
    sampled = {k: own for k, own in read if not isinstance(own, str)}
    if len(sampled) < 2:
        return tracker, ()
    first, *later = sampled.values()
    before = aligner.read([frames[k - 1] for k in list(sampled)[1:]]) if chained else [first] * len(later)
    references, whole = [first if isinstance(own, str) else own for own in before], list[Track]()
    for channel, note, is_certain in tracker.channel.without_frame([first, *later]):
        masked = Tracker(channel, tracker.model)
        if is_certain:
            return masked, (note,)
        tracks, whole = (
            masked.track(references, later, np.eye(3)),
            whole or tracker.track(references, later, np.eye(3)),
        )
        moves = [
            apart(own.matrix, other.matrix, first)
            for own, other in zip(tracks, whole, strict=True)
            if own.z_score > SURE
        ]
        if len(moves) > len(tracks) / 2 and max(moves) > _PULL:
            return masked, (note,)
    return tracker, ()


def chosen_reference(tracker: Tracker, frames: list[Image]) -> str:
    """`first`, unless many of a few frames fail against it and fewer do against another."""
    sampled = [frames[k] for k in _spread(len(frames), _TRIAL_FRAMES)]
    aligner = Aligner(tracker, sampled)
    first, *later = (own for own in aligner.read(sampled) if not isinstance(own, str))
    if (
        not later
        or np.mean([own.z_score < SURE for own in tracker.track([first] * len(later), later, np.eye(3))])
        <= _FEW_FAILED
    ):
        return "first"
    middle = max(len(frames) - _TRIAL_FRAMES, 0) // 2
    trials = {"first": sampled, "mean": sampled, "previous": frames[middle : middle + _TRIAL_FRAMES]}
    failed = {}
    for reference, own in trials.items():
        failed[reference] = np.mean(
            [not found.placed for found in alignments(tracker, own, reference, frames)]
        )
        if failed[reference] <= _FEW_FAILED:
            break
    return min(failed, key=failed.__getitem__)


def alignments(
    tracker: Tracker, frames: list[Image], reference: str, series: list[Image]
) -> Iterator[Alignment]:
    """Each of these frames of a series, in turn, to the `first`, the `previous` or the `mean`."""
    aligner = Aligner(tracker, frames)
    if reference == "previous":
        return aligner.to_previous()
    first = aligner.first_usable()
    return aligner.to_reference(first if reference == "first" else _mean(tracker, series, first))


def warp_plane(
    pixels: Pixels, matrix: Floats, interpolation: str, fill: float | None, backend: Backend
) -> Pixels:
    """(height, width, samples) pixels, from where a frame's matrix takes them."""
    image = Image(pixels[None, None], Grid.of_pixels(pixels.shape[:2]), "yxc")
    return resample(image, matrix, image.grid, interpolation, fill, backend).array


def _mean(tracker: Tracker, frames: list[Image], first: DeviceArray) -> Pixels:
    """Of frames from all over the series, each aligned to the first."""
    sampled = frames[:: -(-len(frames) // _MEAN_FRAMES)]
    total = to_host(first).astype(np.float32)
    count, channel = np.ones(first.shape, np.float32), tracker.channel
    for frame, (matrix, reliable, _) in zip(
        sampled, Aligner(tracker, sampled).to_reference(first), strict=True
    ):
        if reliable:
            pixels = to_host(channel.pixels(frame)).astype(np.float32)
            pixels = (
                pixels if channel.mask is None else np.where(to_host(channel.mask)[..., None], pixels, np.nan)
            )
            warped = warp_plane(pixels, matrix, "linear", np.nan, channel.backend)
            total, count = total + np.nan_to_num(warped), count + ~np.isnan(warped)
    return total / count


def _spread(count: int, most: int) -> list[int]:
    return list(dict.fromkeys(np.linspace(0, count - 1, most).round().astype(int).tolist()))
