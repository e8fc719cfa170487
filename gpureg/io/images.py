"""Opening images, by the file's name. Each format has one module in `formats`, which serves every job."""

import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from gpureg.arrays import holds_value
from gpureg.errors import FileError, InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image, Level
from gpureg.io.formats import world_file
from gpureg.io.reading import FromFile, PathLike, reading
from gpureg.lazy.array import Data, LazyArray

ImageLike: TypeAlias = Image | PathLike | ArrayLike

_WRITTEN = {
    "tiff": (".ome.tif", ".ome.tiff", ".tif", ".tiff", ".btf"),
    "picture": (".png", ".jpg", ".jpeg", ".bmp"),
    "nifti": (".nii.gz", ".nii"),
    "itk": (".nrrd", ".mha"),
    "ome_zarr": (".ome.zarr", ".zarr"),
    "npy": (".npy",),
}
_ONLY_READ = {
    "tiff": (".svs", ".ndpi", ".qptiff", ".scn", ".lsm", ".tf8", ".tf2"),
    "picture": (".gif", ".webp", ".pgm", ".ppm"),
    "geotiff": (".jp2", ".j2k"),
    "nifti": (".mgz", ".mgh"),
    "itk": (".nhdr", ".mhd"),
    "dicom": (".dcm", ".ima"),
    "czi": (".czi",),
    "nd2": (".nd2",),
    "lif": (".lif",),
}
WRITERS = {suffix: module for module, suffixes in _WRITTEN.items() for suffix in suffixes}
READERS = WRITERS | {suffix: module for module, suffixes in _ONLY_READ.items() for suffix in suffixes}
_CONTAINERS = ("tiff", "ome_zarr", "czi", "nd2", "lif")  # their modules also have `tiles`
_AT_ONCE_BYTES = 2**24  # an image of no more is read in milliseconds, and is then free of its file


def read(
    path: PathLike,
    *,
    axes: str | None = None,
    series: int | None = None,
    level: int = 0,
    nodata: float | None = None,
) -> Image:
    """Open an image with its geometry. Stored slopes and intercepts are applied.

    The pixels of an image of more than 16 MiB stay in its file until they are asked for.

    Args:
        path: A file of any format in the manual, or a folder with an OME-Zarr image or a DICOM series.
        axes: A letter from `tczyx` for each axis of a `.npy`, TIFF or OME-Zarr array, where the file does
            not say or says wrongly. `zyxc` takes a NIfTI's time points as channels.
        series: Which image, counted from 0, of a file or folder that holds several.
        level: Which level of a pyramid; 0 is the largest.
        nodata: The value that marks a missing pixel, instead of what the file declares.

    Raises:
        GpuregError: If the file is missing or damaged, or has no such series or level.

    Example:
        >>> read("examples/fixed.jpg").axes
        'yxc'
    """
    image = with_nodata(open_image(Path(path), axes, series), nodata).level(level)
    return image.loaded() if image.nbytes <= _AT_ONCE_BYTES else image


def open_image(path: Path, axes: str | None = None, series: int | None = None) -> Image:
    """As `read`, but even a small image stays in its file."""
    with reading(path):
        module = _module_for(path)
        options = {"series": series} if module in (*_CONTAINERS, "dicom") else {}
        if series and not options:
            raise InputError(f"{path} has no series {series!r}; it holds one image")
        image = format_module(module).read(path.absolute(), axes, **options)
        return _opened(
            world_file.placed(image, path) if module in ("tiff", "picture") else image, path, str(path)
        )


def open_tiles(path: Path, axes: str | None = None) -> list[Image]:
    """The fields of view that a file holds or, if it is one of an OME-TIFF set, that the set does."""
    with reading(path):
        if (module := _module_for(path)) not in _CONTAINERS:
            return [replace(open_image(path, axes), name=path.name)]
        tiles: list[Image] = format_module(module).tiles(path.absolute(), axes)
        if len(tiles) == 1 and module == "tiff":
            tiles = [world_file.placed(tiles[0], path)]
        numbered = len({tile.files for tile in tiles}) < len(tiles)
        return [
            _opened(tile, own, f"{own.name}#{k}" if numbered else own.name)
            for k, tile in enumerate(tiles)
            for own in tile.files[:1] or [path]
        ]


def _opened(image: Image, path: Path, name: str) -> Image:
    absolute = path.absolute()

    def checked(data: Data) -> Data:
        return FromFile(data, absolute) if isinstance(data, LazyArray) else data

    data, valid = checked(image.data), checked(image.valid)
    smaller = tuple(Level(*map(checked, level)) for level in image.smaller)
    files = image.files or (absolute,)
    return replace(image, data=data, valid=valid, smaller=smaller, name=name, path=absolute, files=files)


def _module_for(path: Path) -> str:
    if path.is_dir():
        return "ome_zarr" if is_zarr(path) else "dicom"
    if module := READERS.get(suffix_of(path)):
        return module
    with path.open("rb") as file:
        if file.read(132)[128:] == b"DICM":  # scanners and discs give DICOM files any name
            return "dicom"
    raise InputError(f"{path} is of no known image type; gpureg reads {', '.join(READERS)} and DICOM folders")


def with_nodata(image: Image, nodata: float | None) -> Image:
    """The image with this no-data value, if one is named and its pixels can have it."""
    return replace(image, nodata=nodata) if nodata is not None and holds_value(image.dtype, nodata) else image


class ImageFile(NamedTuple):
    """An image that has been read and let go of, and what its files were like then."""

    path: Path
    grid: Grid
    stamp: list[Any]

    @classmethod
    def of(cls, image: Image) -> "ImageFile":
        """For an image that `read` gave."""
        assert image.path is not None
        return cls(image.path, image.grid, file_stamp(image.path))

    def read(self) -> Image:
        """The same image again."""
        if file_stamp(self.path) != self.stamp:
            raise FileError(f"{self.path} has changed or gone since it was registered; register it again")
        return read(self.path)


def file_stamp(path: Path) -> list[Any]:
    """What changes when a file, or any file in a folder, does."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path] * path.exists()
    return [str(path), *((status.st_size, status.st_mtime_ns) for status in map(Path.stat, files))]


def as_image(source: ImageLike, name: str, axes: str | None = None) -> Image:
    """An image from a path or an array. `name` is what messages call an array."""
    if isinstance(source, Image):
        return replace(source, name=name) if source.name == Image.name else source
    if isinstance(source, str | os.PathLike):
        return read(source, axes=axes)
    return Image.from_array(source, axes=axes, name=name)


def as_mask(source: ImageLike | None, name: str) -> Image | None:
    """As `as_image`, for a mask that may be absent."""
    return None if source is None else as_image(source, name)


def suffix_of(path: Path) -> str:
    """The known ending of a name, in lower case, or an empty string."""
    name = path.name.lower()
    return next((suffix for suffix in READERS if name.endswith(suffix)), "")


def is_zarr(path: Path) -> bool:
    """Whether it is a Zarr folder, of format 3 or 2."""
    return (path / "zarr.json").exists() or (path / ".zattrs").exists()


def format_module(name: str) -> Any:
    """A module of `formats`. They are imported late, since their libraries are slow to load."""
    return import_module(f"gpureg.io.formats.{name}")
