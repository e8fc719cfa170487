"""Making a problem with a known answer out of an aligned pair."""

from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Floats, Pixels
from gpureg.geometry.matrices import carrying
from gpureg.geometry.rotations import rotation
from gpureg.imaging.features import FeatureBatch
from gpureg.settings import require_integer, require_number


@dataclass(frozen=True, kw_only=True)
class Distortion:
    """What is done to the moving image, whose intensities run from 0 to 1.

    Attributes:
        name: What tables call it.
        shift: The largest random shift along each axis, in pixels.
        angle: The largest random turn, in degrees.
        scale: Each axis is stretched by a random factor within 1 plus or minus this.
        contrast: The exponent on the intensities.
        blur: A Gaussian's deviation, in pixels.
        shading: The depth of a linear ramp of brightness along x + y; 0.4 is 40%.
        noise: The variance of Gaussian noise.
        draws: How many random motions and noises the runs are shared among.
    """

    name: str = ""
    shift: float = 20.0
    angle: float = 15.0
    scale: float = 0.0
    contrast: float = 1.0
    blur: float = 0.0
    shading: float = 0.0
    noise: float = 0.0
    draws: int = 1

    def __post_init__(self) -> None:
        ranges = {
            "shift": 1e6,
            "angle": 180,
            "scale": 0.9,
            "contrast": 10,
            "blur": 100,
            "shading": 1,
            "noise": 1,
        }
        for name, most in ranges.items():
            require_number(name, getattr(self, name), 0, most)
        require_integer("draws", self.draws, 1, 10_000)

    def apply(
        self, image: FeatureBatch, random: np.random.Generator, *, uniform_scale: bool
    ) -> tuple[Pixels, Floats]:
        """The distorted image, and the motion from the image's pixels to its."""
        backend, grid, ndim = image.backend, image.grids.grid(0), image.images.ndim
        axis = random.normal(size=ndim * (ndim - 1) // 2)
        turn = rotation(axis / np.linalg.norm(axis) * np.radians(random.uniform(0, self.angle)))
        stretch = 1 + random.uniform(-self.scale, self.scale, 1 if uniform_scale else ndim)
        motion = carrying(
            turn * stretch, grid.centre, grid.centre + random.uniform(-self.shift, self.shift, ndim)
        )
        values = backend.download(image.blurred(self.blur).images.array(0))[0].clip(0, 1) ** self.contrast
        y, x = np.indices(grid.shape[-2:])
        values = values * (1 + self.shading * ((x + y) / (x + y).max() - 0.5))
        outside = np.zeros(1, np.float32)
        moved = backend.warp(
            backend.upload(values.astype(np.float32)[..., None]),
            np.linalg.inv(motion)[None],
            grid.shape,
            3,
            outside,
            np.nan,
        )
        noisy = backend.download(moved)[0, ..., 0] + random.normal(0, np.sqrt(self.noise), grid.shape)
        return noisy.clip(0, 1).astype(np.float32), motion
