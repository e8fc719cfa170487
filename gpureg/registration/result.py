"""What `register` returns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from numpy.typing import ArrayLike

from gpureg.arrays import DeviceArray, Floats
from gpureg.backends.protocol import Backend
from gpureg.errors import GpuregError
from gpureg.geometry.image import Image
from gpureg.geometry.projections import PixelMap
from gpureg.geometry.transform import Transform
from gpureg.imaging.keeping import output_grid, with_corrected_header
from gpureg.imaging.resampling import resample, settled
from gpureg.io.images import ImageFile


@dataclass(frozen=True, eq=False)
class Registration:
    """The transform from a fixed to a moving image, and how far to trust it.

    Attributes:
        transform: From fixed to moving points, in the images' world.
        reliable: False when the answer may be wrong.
        reason: Why it is reliable or not, in plain words.
        margin: The match's strength over the best other placement's, or over chance.
        error: The misfit that is left, as a root mean square over the overlap, in the transform's unit. It
            is measured where parts of the images match, and means little if none does.
        model: The name of the transform's family.
        notes: Anything else that the user should know.
        channel: The channel that was matched on, if one was named.
        device: The backend that was used, and that warps.
        sources: The fixed and the moving image, or the files to read them from; see `fixed` and `moving`.
        files: Every file that went into it, masks and `initial` included. `save` replaces none of them.
        overviews: Small grey copies of whichever of the two is too large to hold.
        rivals: For each pass of the search, the z-scores of its distinct matches, best first.
        steps: Each step of the work, with its best score after each launch.
    """

    transform: Transform
    reliable: bool
    reason: str
    margin: float
    error: float
    model: str
    notes: tuple[str, ...]
    channel: int | str | None
    device: Backend = field(repr=False)
    sources: tuple[Image | ImageFile, ...] = field(repr=False)
    files: tuple[Path, ...] = field(repr=False)
    overviews: tuple[Image | None, ...] = field(repr=False)
    rivals: dict[str, list[float]] = field(repr=False)
    steps: list[tuple[str, list[float]]] = field(repr=False)

    @property
    def fixed(self) -> Image:
        """The fixed image."""
        return _loaded(self.sources[0])

    @property
    def moving(self) -> Image:
        """The moving image."""
        return _loaded(self.sources[1])

    @property
    def backend(self) -> str:
        """The name of the backend that was used."""
        return self.device.name

    @property
    def pixel_matrix(self) -> Floats:
        """The matrix from fixed pixels to moving pixels."""
        return self.transform.pixel_matrix

    def warp(
        self, *, interpolation: str = "linear", fill: ArrayLike | None = None, device: bool = False
    ) -> DeviceArray:
        """The moving image on the fixed image's grid, with its own dtype and channels.

        Args:
            interpolation: `nearest`, `linear` or `cubic`.
            fill: What lies outside the moving image. By default its no-data value or background.
            device: Leave the result where the backend made it. On a GPU that is a CuPy array, which
                `torch.from_dlpack` and `jax.dlpack.from_dlpack` take with no copy. Otherwise, and on
                the CPU, it is a NumPy array.
        """
        return self.warped_image(interpolation=interpolation, fill=fill, device=device).device_array

    def warped_image(
        self,
        *,
        interpolation: str = "linear",
        fill: ArrayLike | None = None,
        device: bool = False,
        grid: str = "fixed",
        header_only: bool = False,
    ) -> Image:
        """As `warp`, with the fixed image's geometry, ready for `gpureg.write`.

        `grid` and `header_only` are as in `gpureg.apply`, and a large result is as lazy as it is there.
        """
        moving, fixed = self.moving, self.sources[0].grid
        mapping = PixelMap.of(self.pixel_matrix, (self.transform.moving or moving.grid, moving.grid))
        if header_only:
            return with_corrected_header(moving, mapping, fixed)
        warped = resample(moving, *output_grid(mapping, fixed, grid), interpolation, fill, self.device)
        return settled(warped, moving, device=device)

    def with_images(self) -> "Registration":
        """The result with both images open."""
        return replace(self, sources=(self.fixed, self.moving))

    def without_files(self, given: Sequence[object]) -> "Registration":
        """The result without the pixels of those of its two images that were `given` as paths."""
        paths = [isinstance(own, str | os.PathLike) for own in given]
        if not any(paths):
            return self
        images = zip((self.fixed, self.moving), paths, strict=True)
        return replace(self, sources=tuple(ImageFile.of(image) if path else image for image, path in images))


class FailedRegistration(GpuregError):  # noqa: N818
    """What `register_many` gives for a pair that cannot be read or aligned.

    Asking it for a transform or an image raises the error that `register` would have raised.

    Attributes:
        reliable: Always False.
        reason: That error's message.
        cause: The error itself.
    """

    reliable = False

    def __init__(self, cause: Exception) -> None:
        super().__init__(cause)
        # A traceback would keep alive the images of every pair that was aligned with this one.
        self.cause, self.reason = cause.with_traceback(None), str(cause) or type(cause).__name__
        cause.__cause__ = cause.__context__ = None

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and (hasattr(Registration, name) or name in Registration.__annotations__):
            raise self.cause
        raise AttributeError(name)


def _loaded(source: Image | ImageFile) -> Image:
    return source if isinstance(source, Image) else source.read()
