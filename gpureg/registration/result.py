"""What `register` returns."""

from dataclasses import dataclass, field

from numpy.typing import ArrayLike

from gpureg.arrays import Floats, Pixels
from gpureg.backends.protocol import Backend
from gpureg.geometry.image import Image
from gpureg.geometry.transform import Transform
from gpureg.imaging.resampling import resample


@dataclass(frozen=True, eq=False)
class Registration:
    """The transform from a fixed to a moving image, and how far to trust it.

    Attributes:
        transform: From fixed to moving points, in the images' world.
        reliable: False when the answer may be wrong.
        reason: Why it is reliable or not, in plain words.
        margin: The match's strength over the best other placement's, or over chance.
        model: The name of the transform's family.
        notes: Anything else that the user should know.
        channel: The channel that was matched on, if one was named.
        device: The backend that was used, and that warps.
        fixed: The fixed image.
        moving: The moving image.
        rivals: For each way that the search looked at the images, the evidence for its distinct
            matches, best first.
        steps: Each step of the work, with its best score after each launch.
    """

    transform: Transform
    reliable: bool
    reason: str
    margin: float
    model: str
    notes: tuple[str, ...]
    channel: int | str | None
    device: Backend = field(repr=False)
    fixed: Image = field(repr=False)
    moving: Image = field(repr=False)
    rivals: dict[str, list[float]] = field(repr=False)
    steps: list[tuple[str, list[float]]] = field(repr=False)

    @property
    def backend(self) -> str:
        """The name of the backend that was used."""
        return self.device.name

    @property
    def pixel_matrix(self) -> Floats:
        """The matrix from fixed pixels to moving pixels."""
        return self.transform.pixel_matrix

    def warp(self, *, interpolation: str = "linear", fill: ArrayLike | None = None) -> Pixels:
        """The moving image on the fixed image's grid, with its own dtype and channels.

        Args:
            interpolation: `nearest`, `linear` or `cubic`.
            fill: What lies outside the moving image. By default its no-data value or background.
        """
        return self.warped_image(interpolation=interpolation, fill=fill).array

    def warped_image(self, *, interpolation: str = "linear", fill: ArrayLike | None = None) -> Image:
        """As `warp`, with the fixed image's geometry, ready for `gpureg.write`."""
        return resample(self.moving, self.pixel_matrix, self.fixed.grid, interpolation, fill, self.device)
