"""An image: pixels that are read when they are needed, their place in the world, and which of them count."""

from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import DeviceArray, Pixels, to_host
from gpureg.errors import InputError
from gpureg.geometry.axes import checked_axes, labelled_axes, labelled_channels, labelled_grid, usual_axes
from gpureg.geometry.grid import PIXEL, Grid
from gpureg.geometry.metadata import NO_METADATA, Metadata
from gpureg.interchange import real_array
from gpureg.lazy.array import Data, LazyArray, whole
from gpureg.lazy.boxes import Box, box_of
from gpureg.lazy.views import AXES, cropped, in_image_order
from gpureg.memory import require_memory

LARGE_BYTES = 2**27
"""An image of more than this is never held whole, wherever its format lets it be read in parts."""


class Level(NamedTuple):
    """A smaller copy that a file keeps of an image: its `data` and its `valid`, as in `Image`."""

    data: Data
    valid: Data | None = None


@dataclass(frozen=True, eq=False)
class Image:
    """A 2D or 3D image with any number of channels and time points. A tile, a frame and a slide are one.

    Make one by `from_array` or `gpureg.read`. Its pixels may be in memory, on a card, in a file, or still
    to be warped or fused: `array` gives them all, and `cropped`, `frame` and `level` give parts that cost
    only what they hold.

    Attributes:
        data: Indexed t, z, y, x, channel, with all five axes. A NumPy, CuPy or lazy array.
        grid: Where the pixels lie.
        axes: The axes of `array`, such as `yx` or `tczyx`.
        colour: The channels are grey or red, green and blue, then alpha if their number is even.
        nodata: The value that marks a missing pixel.
        name: What messages call the image.
        channel_names: The channels' names, where the file gave them.
        metadata: Its channels' colours and wavelengths, and its frame interval.
        valid: Which pixels hold data, where there is a mask band. As `data`, with one channel, and
            one time point unless they differ.
        smaller: The further levels of its pyramid, largest first.
        path: The file or folder that it was read from.
        files: All those that hold its pixels.
        stage: The microscope's x and y for it, in its own pixels, if they are known.
        notes: What was done to it in reading that the user should know.

    Example:
        >>> image = Image.from_array(np.zeros((5, 2, 30, 40)), axes="tcyx")
        >>> image.times, image.channels, image.grid.shape
        (5, 2, (30, 40))
        >>> image.frame(3).cropped(np.s_[10:20, :8]).array.shape
        (2, 10, 8)
    """

    data: Data = field(repr=False)
    grid: Grid
    axes: str
    colour: bool = False
    nodata: float | None = None
    name: str = "the image"
    channel_names: tuple[str, ...] = ()
    metadata: Metadata = NO_METADATA
    valid: Data | None = field(default=None, repr=False)
    smaller: tuple[Level, ...] = field(default=(), repr=False)
    path: Path | None = None
    files: tuple[Path, ...] = field(default=(), repr=False)
    stage: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def from_array(
        cls,
        array: ArrayLike | LazyArray,
        *,
        axes: str | None = None,
        grid: Grid | None = None,
        nodata: float | None = None,
        name: str = "the image",
    ) -> "Image":
        """Wrap a NumPy, CuPy, PyTorch, JAX, Dask, Zarr or xarray array, without copying or computing it.

        Args:
            array: The pixels.
            axes: A letter for each axis, from `tczyx`. By default an xarray's dimensions name them.
                Otherwise the last of three axes holds channels if it is at most 4 long, as does the last
                of four. Three channels that follow a plane's y and x are colour, and so are four of 8 bits,
                the last being alpha. A volume of one slice is 2D.
            grid: The geometry. By default it is that of an xarray's coordinates, or else the pixel grid.
            nodata: The value that marks a missing pixel.
            name: What messages call the image.

        Raises:
            InputError: If the array is empty, or the axes or the grid do not fit it.
        """
        values, labelled = real_array(array, name), labelled_axes(array)
        named = axes or labelled
        axes = checked_axes(named, values.shape, name) if named else usual_axes(values.shape, name)
        data, names = in_image_order(values, axes), tuple[str, ...]()
        if axes == labelled:
            grid = grid or labelled_grid(array, axes, data.shape[2 - ("z" in axes) : 4])
            names = labelled_channels(array, axes)
        colour = axes.endswith("yxc") and data.shape[1] == 1 and not names
        colour &= data.shape[4] in ((3, 4) if data.dtype == np.uint8 else (3,))
        return cls.of(data, axes, grid, colour=colour, nodata=nodata, name=name, channel_names=names)

    @classmethod
    def of(cls, data: Data, axes: str, grid: Grid | None = None, **fields: Any) -> "Image":
        """From `data` that has all five axes. A volume of one slice becomes 2D."""
        shape, name = data.shape[2 - ("z" in axes) : 4], fields.get("name", cls.name)
        grid = grid or Grid.of_pixels(shape)
        if grid.shape != shape:
            raise InputError(f"{name} has shape {shape} but its grid has {grid.shape}")
        if shape[:-2] == (1,):
            grid, axes = grid.flattened(), axes.replace("z", "")
        if grid.unit != PIXEL or not np.array_equal(grid.to_world, np.eye(grid.ndim + 1)):
            grid.check(name)
        return cls(data, grid, axes, **fields)

    @property
    def ndim(self) -> int:
        """The number of spatial dimensions: 2 or 3."""
        return self.grid.ndim

    @property
    def times(self) -> int:
        """The number of time points."""
        return int(self.data.shape[0])

    @property
    def channels(self) -> int:
        """The number of channels, alpha included."""
        return int(self.data.shape[4])

    @property
    def samples(self) -> int:
        """The channels that belong together in one plane: all those of colour, and otherwise one."""
        return self.channels if self.colour else 1

    @property
    def has_alpha(self) -> bool:
        """Whether the last channel is opacity."""
        return self.colour and self.channels % 2 == 0

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the pixels."""
        dtype: np.dtype[Any] = self.data.dtype
        return dtype

    @property
    def nbytes(self) -> int:
        """The memory that all its pixels take."""
        return int(prod(self.data.shape) * self.dtype.itemsize)

    @property
    def is_lazy(self) -> bool:
        """Whether its pixels are still to be read or computed."""
        return isinstance(self.data, LazyArray)

    @property
    def is_large(self) -> bool:
        """Whether it takes more than 128 MiB, so that jobs work on it block by block."""
        return self.nbytes > LARGE_BYTES

    @property
    def stays_lazy(self) -> bool:
        """Whether jobs leave its pixels where they are: it is large, and can be read in parts."""
        return self.is_lazy and self.is_large and self.data.chunks != self.data.shape

    @property
    def array(self) -> Pixels:
        """All the pixels as a NumPy array with the axes `axes`. Once read, they are kept."""
        return to_host(self.device_array)

    @property
    def device_array(self) -> DeviceArray:
        """As `array`, but left on the card if the image is there."""
        present = [letter for letter in AXES if letter in self.axes]
        values = self.loaded().data[tuple(slice(None) if letter in present else 0 for letter in AXES)]
        return values.transpose([present.index(letter) for letter in self.axes])

    @property
    def pixels(self) -> DeviceArray:
        """The pixels of an image of one time point, indexed [z, ]y, x, channel, wherever they are."""
        return self._spatial(self.loaded().data)

    @property
    def opaque(self) -> DeviceArray:
        """The `pixels` without their opacity."""
        return self.pixels[..., : self.channels - self.has_alpha]

    def present(self) -> DeviceArray | None:
        """Which `pixels` are not masked, transparent or no-data; None if the image can have no such."""
        present = None if self.valid is None else self._spatial(self.loaded().valid)[..., 0]
        if self.has_alpha and present is None:
            present = self.pixels[..., -1] > 0
        if self.nodata is not None and not np.isnan(self.nodata):
            holds_data = (self.pixels != self.nodata).any(axis=-1)
            present = holds_data if present is None else present & holds_data
        return present

    def loaded(self) -> "Image":
        """Bring its pixels into memory, where they no longer depend on any file, and return the image.

        Raises:
            TooLargeError: If they would take more than half of the machine's memory.
        """
        if self.is_lazy or isinstance(self.valid, LazyArray):
            require_memory(self.name, self.nbytes)
            vars(self).update(data=whole(self.data), valid=whole(self.valid))
        return self

    @property
    def levels(self) -> int:
        """The number of levels of its pyramid, itself included."""
        return 1 + len(self.smaller)

    def level(self, index: int) -> "Image":
        """A level of its pyramid, in the same world. Level 0 is itself, and -1 the smallest."""
        if not isinstance(index, int | np.integer) or not -self.levels <= index < self.levels:
            raise InputError(f"{self.name} has no level {index!r}; choose from 0 to {self.levels - 1}")
        if (index := index % self.levels) == 0:
            return self
        data, valid = self.smaller[index - 1]
        grid = self.grid.reduced_to(data.shape[4 - self.ndim : 4])
        return replace(self, data=data, valid=valid, grid=grid, smaller=self.smaller[index:])

    def cropped(self, box: Box) -> "Image":
        """A part of it, by a slice for each of [z, ]y and x."""
        if not isinstance(box, tuple) or [type(side) for side in box] != [slice] * self.ndim:
            raise InputError(f"a box of {self.name} is {self.ndim} slices, not {box!r}")
        spans = [range(n)[side] for side, n in zip(box, self.grid.shape, strict=True)]
        if not all(span and span.step == 1 for span in spans):
            raise InputError(f"the box {box} has steps, or holds no pixel of {self.name}")
        box = tuple(slice(span.start, span.stop) for span in spans)
        inner = (slice(0, 1), *box)[-3:]
        data, valid = (
            None if own is None else cropped(own, (slice(0, own.shape[0]), *inner, slice(0, own.shape[4])))
            for own in (self.data, self.valid)
        )
        return replace(self, data=data, valid=valid, grid=self.grid.cropped(box), smaller=())

    def frame(self, time: int) -> "Image":
        """One time point, counted from 0."""
        if not 0 <= time < self.times:
            raise InputError(f"{self.name} has no time point {time}; choose from 0 to {self.times - 1}")
        if "t" not in self.axes:
            return self

        def at(data: Data) -> Data:
            is_timed = data is not None and data.shape[0] > 1
            return cropped(data, (slice(time, time + 1), *box_of(data.shape[1:]))) if is_timed else data

        smaller = tuple(Level(*map(at, level)) for level in self.smaller)
        return replace(
            self, data=at(self.data), valid=at(self.valid), smaller=smaller, axes=self.axes.replace("t", "")
        )

    def in_native_grid(self) -> "Image":
        """The image with its file's own geometry, which may make it a volume of one slice."""
        return self.with_grid(self.grid.native or self.grid)

    def on_host(self) -> "Image":
        """The image with its pixels in a NumPy array."""
        return replace(self.loaded(), data=to_host(self.loaded().data))

    def with_grid(self, grid: Grid) -> "Image":
        """The same pixels, placed elsewhere."""
        return self if grid is self.grid else replace(self, grid=grid)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        return np.array(self.array, dtype=dtype, copy=copy)

    def _spatial(self, data: DeviceArray) -> DeviceArray:
        if len(data) > 1:
            raise InputError(f"{self.name} has {len(data)} time points, where one image is needed")
        return data[0] if self.ndim == 3 else data[0, 0]


def is_opaque(pixels: Pixels) -> Pixels:
    """A mask, as `Image.valid` has it, from pixels whose last channel is alpha."""
    return pixels[..., -1:] > 0
