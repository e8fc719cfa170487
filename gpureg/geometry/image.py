"""An image: pixels, their place in the world, and which of them count."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import DeviceArray, Flags, Pixels, to_host
from gpureg.errors import InputError, choose
from gpureg.geometry.grid import Grid
from gpureg.geometry.metadata import NO_METADATA, Metadata
from gpureg.interchange import real_array

AXES = {"yx": (2, None), "yxc": (3, 2), "cyx": (3, 0), "zyx": (3, None)}
AXES |= {"zyxc": (4, 3), "czyx": (4, 0), "zcyx": (4, 1)}
"""For each layout, the number of axes and which of them holds the channels."""


@dataclass(frozen=True, eq=False)
class Image:
    """A 2D or 3D image with any number of channels. Make one by `from_array` or `gpureg.read`.

    Attributes:
        pixels: Indexed [z, ]y, x, channel; there is always a channel axis. An image that came on a
            card stays there, as a CuPy array.
        grid: Where the pixels lie.
        channel_axis: Where `array` puts the channels, or None if it has no such axis.
        colour: The channels are grey or red, green and blue, then alpha if their number is even.
        nodata: The value that marks a missing pixel.
        name: What messages call the image.
        channel_names: The channels' names, where the file gave them.
        path: The file or folder that it was read from.
        metadata: Its channels' colours and wavelengths, and its frame interval.
        valid: Which pixels hold data, where the file has a mask band.
    """

    pixels: DeviceArray = field(repr=False)
    grid: Grid
    channel_axis: int | None = None
    colour: bool = False
    nodata: float | None = None
    name: str = "the image"
    channel_names: tuple[str, ...] = ()
    path: Path | None = None
    metadata: Metadata = NO_METADATA
    valid: Flags | None = field(default=None, repr=False)

    @classmethod
    def from_array(
        cls,
        array: ArrayLike,
        *,
        axes: str | None = None,
        grid: Grid | None = None,
        nodata: float | None = None,
        name: str = "the image",
    ) -> "Image":
        """Wrap a NumPy, CuPy, PyTorch or JAX array, without copying it.

        Args:
            array: The pixels.
            axes: One of `yx`, `yxc`, `cyx`, `zyx`, `zyxc`, `czyx` and `zcyx`. By default the last
                of three axes holds channels if it is at most 4 long, as does the last of four.
                Three such channels are colour, and so are four of 8 bits, the last being alpha.
                A volume of one slice is 2D.
            grid: The geometry. By default the world is the pixel grid.
            nodata: The value that marks a missing pixel.
            name: What messages call the image.
        """
        values = real_array(array, name)
        rank, channel_axis = choose("axes", axes or _usual_axes(values, name), AXES)
        if rank != values.ndim:
            raise InputError(f"{name} has shape {values.shape}, which does not fit the axes {axes!r}")
        pixels = values[..., None] if channel_axis is None else _moved_axis(values, channel_axis, rank - 1)
        placed, grid = grid is not None, grid or Grid.of_pixels(pixels.shape[:-1])
        if grid.shape != pixels.shape[:-1]:
            raise InputError(f"{name} has shape {pixels.shape[:-1]} but its grid has {grid.shape}")
        if grid.ndim == 3 and len(pixels) == 1:
            pixels = pixels[0]
            grid = grid.flattened()
            channel_axis = channel_axis and channel_axis - 1
        if placed:
            grid.check(name)
        colour = channel_axis == grid.ndim == 2 and pixels.shape[-1] in (
            (3, 4) if pixels.dtype == np.uint8 else (3,)
        )
        return cls(pixels, grid, channel_axis, colour, nodata, name)

    @property
    def array(self) -> Pixels:
        """The pixels as a NumPy array, with the axes that they came with."""
        return to_host(self.device_array)

    @property
    def device_array(self) -> DeviceArray:
        """As `array`, but left on the card if the image is there."""
        if self.channel_axis is None:
            return self.pixels[..., 0]
        return _moved_axis(self.pixels, self.ndim, self.channel_axis)

    @property
    def ndim(self) -> int:
        """The number of spatial dimensions: 2 or 3."""
        return self.grid.ndim

    @property
    def has_alpha(self) -> bool:
        """Whether the last channel is opacity."""
        return self.colour and self.pixels.shape[-1] % 2 == 0

    @property
    def opaque(self) -> DeviceArray:
        """The pixels without their opacity."""
        return self.pixels[..., : self.pixels.shape[-1] - self.has_alpha]

    def present(self) -> DeviceArray | None:
        """Which pixels are not masked, transparent or no-data; None if the image can have no such."""
        present = self.valid
        if self.has_alpha and present is None:
            present = self.pixels[..., -1] > 0
        if self.nodata is not None and not np.isnan(self.nodata):
            holds_data = (self.pixels != self.nodata).any(axis=-1)
            present = holds_data if present is None else present & holds_data
        return present

    def in_native_grid(self) -> "Image":
        """The image with its file's own geometry, which may make it a volume of one slice."""
        grid = self.grid.native or self.grid
        return replace(self, pixels=self.pixels.reshape(*grid.shape, -1), grid=grid)

    def on_host(self) -> "Image":
        """The image with NumPy pixels."""
        return replace(self, pixels=to_host(self.pixels))

    def with_grid(self, grid: Grid) -> "Image":
        """The same pixels, placed elsewhere."""
        return replace(self, grid=grid)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        return np.array(self.array, dtype=dtype, copy=copy)


def _moved_axis(values: DeviceArray, source: int, target: int) -> DeviceArray:
    """As `np.moveaxis`, for an array of any module."""
    order = [axis for axis in range(values.ndim) if axis != source]
    order.insert(target, source)
    return values.transpose(order)


def _usual_axes(values: Pixels, name: str) -> str:
    if not 2 <= values.ndim <= 4:
        raise InputError(f"{name} has shape {values.shape}; an image is 2D or 3D, with or without channels")
    return {2: "yx", 3: "yxc" if values.shape[-1] <= 4 else "zyx", 4: "zyxc"}[values.ndim]
