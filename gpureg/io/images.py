"""Reading and writing images, by the file's name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from gpureg.arrays import holds_value
from gpureg.errors import FileError, GpuregError, InputError, MissingFileError
from gpureg.geometry.grid import PIXEL, Grid
from gpureg.geometry.image import Image
from gpureg.io.formats import world_file
from gpureg.io.staging import staged

PathLike: TypeAlias = str | os.PathLike[str]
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
    "tiff": (".svs", ".tf8"),
    "picture": (".gif", ".webp", ".pgm", ".ppm"),
    "nifti": (".mgz", ".mgh"),
    "itk": (".nhdr", ".mhd"),
    "dicom": (".dcm", ".ima"),
}
WRITERS = {suffix: module for module, suffixes in _WRITTEN.items() for suffix in suffixes}
READERS = WRITERS | {suffix: module for module, suffixes in _ONLY_READ.items() for suffix in suffixes}


def read(
    path: PathLike, *, axes: str | None = None, series: int | None = None, nodata: float | None = None
) -> Image:
    """Read an image with its geometry. Stored slopes and intercepts are applied.

    Args:
        path: A picture, TIFF (plain, OME, ImageJ or GeoTIFF), NIfTI, MGZ, NRRD, MetaImage, DICOM
            or `.npy` file, or a folder that holds an OME-Zarr image or DICOM series.
        axes: The layout of a `.npy`, TIFF or OME-Zarr array, as in `Image.from_array`, where the
            file does not say or says wrongly.
        series: Which image, counted from 0, of a TIFF, OME-Zarr or DICOM folder that holds several.
        nodata: The value that marks a missing pixel, instead of what the file declares.
    """
    path = Path(path)
    with reading(path):
        module = READERS.get(suffix_of(path))
        if path.is_dir():
            module = "ome_zarr" if is_zarr(path) else "dicom"
        if module is None and _has_dicom_prefix(path):
            module = "dicom"
        if module is None:
            raise InputError(
                f"{path} is of no known image type; gpureg reads {', '.join(READERS)} and DICOM folders"
            )
        options = {"series": series} if module in ("tiff", "dicom", "ome_zarr") else {}
        if series and not options:
            raise InputError(f"{path} has no series {series!r}; it holds one image")
        image: Image = _format(module).read(path, axes, **options)
        if module in ("tiff", "picture"):
            image = world_file.placed(image, path)
    is_named = nodata is not None and holds_value(image.pixels.dtype, nodata)
    return replace(image, path=path, nodata=nodata if is_named else image.nodata)


class ImageFile(NamedTuple):
    """An image that has been read and let go of, and what its files were like then."""

    path: Path
    grid: Grid
    stamp: list[Any]

    @classmethod
    def of(cls, image: Image) -> "ImageFile":
        """For an image that `read` gave."""
        assert image.path is not None
        return cls(image.path.absolute(), image.grid, file_stamp(image.path.absolute()))

    def read(self) -> Image:
        """The same image again."""
        if file_stamp(self.path) != self.stamp:
            raise FileError(f"{self.path} has changed or gone since it was registered; register it again")
        return read(self.path)


def file_stamp(path: Path) -> list[Any]:
    """What changes when a file, or any file in a folder, does."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path] * path.exists()
    return [str(path), *((status.st_size, status.st_mtime_ns) for status in map(Path.stat, files))]


def write(path: PathLike, image: Image | ArrayLike, *, overwrite: bool = False) -> None:
    """Write an image, whole or not at all, with as much of its geometry as the format holds."""
    path = Path(path)
    check_writable(path)
    with staged(path, overwrite=overwrite) as draft:
        write_draft(draft, as_image(image, "the image"))


def write_draft(path: Path, image: Image) -> None:
    """Write straight to `path`; the caller stages it."""
    module, image = WRITERS[suffix_of(path)], image.on_host()
    keeps_slice = (
        module in ("nifti", "itk") or image.grid.native is None or image.grid.native.ndim == image.ndim
    )
    native = image.in_native_grid()
    _format(module).write(path, native if keeps_slice else image.with_grid(native.grid.flattened()))


def check_writable(path: Path) -> None:
    """Raise unless the name is that of a format that can be written."""
    if suffix_of(path) not in WRITERS:
        raise InputError(f"{path} is of no image type that gpureg writes; use one of {', '.join(WRITERS)}")


def check_keeps_place(path: Path, image: Image) -> None:
    """Raise unless the format holds the origin and direction of this map or volume."""
    if WRITERS[suffix_of(path)] not in (("tiff",) if image.ndim == 2 else ("nifti", "itk")):
        raise InputError(
            f"{path.name} cannot hold a corrected header; only NIfTI, NRRD, MetaImage and GeoTIFF can"
        )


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


def fitting_suffix(image: Image, fixed: Image, moving: Image) -> str:
    """The format for `moving` once it is warped: the fixed image's if that has geometry, else its own."""
    from gpureg.io.formats.picture import holds

    grid = image.grid.native or image.grid
    if grid.unit != PIXEL:
        own = suffix_of(fixed.path) if fixed.path else ""
        if READERS.get(own) in ("nifti", "itk", "tiff", "ome_zarr") and own in WRITERS:
            return own
        return (
            ".tif"
            if grid.crs or grid.unit != "mm"
            else {".nhdr": ".nrrd", ".mhd": ".mha"}.get(own, ".nii.gz")
        )
    own = suffix_of(moving.path) if moving.path else ""
    if READERS.get(own) == "picture" and holds(image):
        return ".png"
    return own if WRITERS.get(own) in ("tiff", "npy", "ome_zarr") else ".tif"


def suffix_of(path: Path) -> str:
    """The known ending of a name, in lower case, or an empty string."""
    return next((suffix for suffix in READERS if path.name.lower().endswith(suffix)), "")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises about a file into one line that names the file."""
    if not path.exists():
        raise MissingFileError(f"{path} does not exist")
    try:
        yield
    except GpuregError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} holds text that is not UTF-8; save it again as UTF-8") from error
    except PermissionError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # every decoder has exceptions of its own
        cause = " ".join(str(error).rpartition("ERROR: ")[2].split()) or type(error).__name__
        raise InputError(f"cannot read {path}: {cause}") from error


def is_zarr(path: Path) -> bool:
    """Whether it is a Zarr folder, of format 3 or 2."""
    return (path / "zarr.json").exists() or (path / ".zattrs").exists()


def _has_dicom_prefix(path: Path) -> bool:
    """Scanners and discs give DICOM files any name."""
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def _format(module: str) -> Any:
    return import_module(f"gpureg.io.formats.{module}")
