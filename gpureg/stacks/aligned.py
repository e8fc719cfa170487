"""Aligning a series, as users call it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gpureg.arrays import Flags, Floats, Pixels
from gpureg.backends.protocol import Backend
from gpureg.backends.selection import get_backend
from gpureg.errors import GpuregError, choose
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.models import get_model
from gpureg.geometry.transform import Transform
from gpureg.imaging.resampling import INTERPOLATIONS
from gpureg.io.images import ImageLike
from gpureg.io.pyramids import Writing
from gpureg.io.reading import PathLike
from gpureg.io.staging import check_free, staged_folder
from gpureg.io.tables import write_records
from gpureg.io.writing import write_draft
from gpureg.lazy.array import LazyArray
from gpureg.lazy.boxes import Box, within
from gpureg.lazy.cache import Cache
from gpureg.memory import require_memory
from gpureg.progress import Progress, reporting
from gpureg.stacks.alignment import Alignment
from gpureg.stacks.frames import open_series
from gpureg.stacks.references import REFERENCES, alignments, chosen_reference, warp_plane, without_frame
from gpureg.stacks.tracking import Tracker
from gpureg.stitching.matching import MatchedChannel
from gpureg.stitching.tiles import (
    Plane,
    channels_last,
    extent,
    like_tiles,
    output_grid,
    picture,
    plane_dtype,
    plane_shape,
    without_gaps,
)

FORMAT = 1


@dataclass(frozen=True, eq=False)
class AlignedStack:
    """Each frame's transform. Frames are warped only when they are asked for.

    Attributes:
        matrices: (n, 3, 3), from the reference's pixels to each frame's.
        reliable: For each frame, False if parts of it match elsewhere, or if it failed and so has the matrix
            of the frame before.
        reasons: Why each frame failed, or an empty string.
        notes: What was assumed, or left out.
    """

    matrices: Floats = field(repr=False)
    reliable: Flags
    reasons: list[str] = field(repr=False)
    frames: list[Image] = field(repr=False)
    device: Backend = field(repr=False)
    notes: tuple[str, ...] = ()

    @property
    def transforms(self) -> list[Transform]:
        """The matrices as transforms."""
        grid = Grid.of_pixels(self.frames[0].grid.shape[-2:])
        return [Transform(matrix, grid, grid) for matrix in self.matrices]

    def image(self, *, interpolation: str = "linear") -> Image:
        """The aligned series as a lazy image, whose frames are warped as they are read."""
        choose("interpolation", interpolation, INTERPOLATIONS)
        first = self.frames[0]
        grid, files = (
            output_grid(first, first.grid.shape[-2:]),
            (file for own in self.frames for file in own.files),
        )
        image = like_tiles(first, _AlignedFrames(self, interpolation), grid, "the series")
        return replace(image, files=tuple(dict.fromkeys(files)))

    def warp(self, *, interpolation: str = "linear") -> Pixels:
        """The aligned series in memory, as t, [z, ]y, x[, channel]."""
        image = self.image(interpolation=interpolation)
        require_memory("the whole series (write it instead)", image.nbytes)
        return channels_last(image)

    def write(
        self,
        folder: PathLike,
        *,
        interpolation: str = "linear",
        compression: str = "auto",
        overwrite: bool = False,
        progress: Progress | bool | None = None,
    ) -> None:
        """Write `registered.tif`, as `gpureg.write` does, and `transforms.csv`: both or neither."""
        folder, image = Path(folder), self.image(interpolation=interpolation)
        registered, table = stack_outputs(folder, overwrite=overwrite, inputs=image.files)
        with reporting(progress) as report, staged_folder(folder, overwrite=overwrite) as drafts:
            write_draft(drafts / registered.name, image, Writing(compression.lower(), None, report))
            write_records(drafts / table.name, [self._record(index) for index in range(len(self.frames))])

    def _record(self, index: int) -> dict[str, object]:
        entries = {f"m{i}{j}": float(value) for (i, j), value in np.ndenumerate(self.matrices[index])}
        frame = {"frame": index, "name": self.frames[index].name, "reliable": bool(self.reliable[index])}
        return {**frame, **entries, "reason": self.reasons[index], "format": FORMAT}


class _AlignedFrames(LazyArray):
    def __init__(self, stack: AlignedStack, interpolation: str) -> None:
        first = stack.frames[0]
        (_, channels, depths), (height, width, samples) = extent(first), plane_shape(first)
        shape = len(stack.frames), depths, height, width, channels * samples
        super().__init__(shape, plane_dtype(first), (1, 1, height, width, samples))
        self._stack, self._interpolation = stack, interpolation

    def __getitem__(self, box: Box) -> Pixels:
        return self._assembled(
            box, self.chunks, lambda plane, shared: self._warped(plane)[within(shared, plane)]
        )

    def _warped(self, box: Box) -> Pixels:
        stack, (time, channel, depth) = self._stack, Plane.at(box, self.chunks[4])
        frame = stack.frames[time]
        try:
            pixels = picture(frame, Plane(0, channel, depth))
        except GpuregError:
            if stack.reliable[time]:
                raise
            return np.zeros(self.chunks, self.dtype)  # it is flagged as unreadable
        fill = None if frame.nodata is None else np.nan
        pixels = (
            pixels if fill is None else pixels.astype(np.result_type(pixels.dtype, np.float32), copy=False)
        )
        warped = warp_plane(pixels, stack.matrices[time], self._interpolation, fill, stack.device)
        return without_gaps(warped, self.dtype, frame.nodata)[None, None]


def register_stack(
    series: PathLike | Iterable[ImageLike],
    transform: str = "rigid",
    *,
    reference: str = "auto",
    channel: int | str | None = None,
    axes: str | None = None,
    nodata: float | None = None,
    backend: str | Backend = "auto",
    progress: Progress | bool | None = None,
) -> AlignedStack:
    """Align a time-lapse or serial sections. The series need not fit in memory.

    Args:
        series: An array with frames along its first axis, an `Image`, a file, a folder of frames,
            or a list of them. Frames with depth are matched on its projection.
        transform: `translation`, `rigid`, `similarity`, `affine` or `projective`.
        reference: Align each frame to the `first`, to the `previous` one, or to the `mean` of them.
            `auto` takes the first, unless many frames fail against it and fewer against another.
        channel: The index or name of the channel to match on. Every channel is warped.
        axes: Those of the file or array, or of each frame's, as in `gpureg.read`, where it does not say.
        nodata: The value that marks a missing pixel, instead of what the files declare.
        backend: `auto`, `cuda`, `cuda:N`, `cpu` or `numpy`.
        progress: True for a bar on the terminal, or a function of the step and the share done.

    Example:
        >>> from scipy import ndimage
        >>> scene = ndimage.gaussian_filter(np.random.default_rng(0).random((99, 99)), 1.5)
        >>> aligned = register_stack([scene[:90, :90], scene[5:95, 3:93]], "translation")
        >>> aligned.transforms[1]([9, 9]).round(1).tolist()
        [6.0, 4.0]
    """
    choose("reference", reference, REFERENCES)
    reference = reference.lower()
    model, scan = get_model(transform, 2), open_series(series, axes, nodata)
    device, frames = get_backend(backend), scan.tiles
    with reporting(progress) as report, device.active():
        matched = MatchedChannel.of(replace(scan, cache=Cache(0)), channel, device)
        tracker, notes = without_frame(Tracker(matched, model), frames, chained=reference == "previous")
        if reference == "auto" and (reference := chosen_reference(tracker, frames)) != "first":
            notes += (f"many frames do not match the first, so each is aligned to the {reference}",)
        found: list[Alignment] = []
        for alignment in alignments(tracker, frames, reference, frames):
            found.append(alignment)
            report("Aligning frames", len(found) / len(frames))
    matrices, reliable, reasons = zip(*found, strict=True)
    return AlignedStack(
        np.array(matrices), np.array(reliable), list(reasons), frames, device, scan.notes + notes
    )


def stack_outputs(folder: Path, *, overwrite: bool, inputs: Iterable[Path | None]) -> list[Path]:
    """The series and its table, if they may be written."""
    outputs = [folder / "registered.tif", folder / "transforms.csv"]
    check_free(outputs, overwrite=overwrite, inputs=inputs)
    return outputs
