"""Writing any image to any format, and saying what the format cannot hold."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpureg.errors import InputError, LossWarning, choose
from gpureg.geometry.grid import PIXEL, RELATIVE
from gpureg.geometry.image import Image
from gpureg.geometry.units import has_size
from gpureg.io.images import READERS, WRITERS, as_image, format_module, suffix_of
from gpureg.io.pyramids import COMPRESSIONS, Writing
from gpureg.io.reading import PathLike
from gpureg.io.staging import staged
from gpureg.memory import fits_in_memory
from gpureg.parallel import connected
from gpureg.progress import Progress, reporting

_STREAMED = ("tiff", "ome_zarr", "geotiff")
_PLACE = {"pixel size", "origin", "direction"}
_CHANNELS = {"channel names", "channel colours", "time axis", "frame interval"}
_HOLDS = {
    "tiff": {"pixel size", "wavelengths", "no-data value", *_CHANNELS},
    "ome_zarr": {"pixel size", "voxel proportions", "origin", *_CHANNELS},
    "geotiff": {"map", "channel names", "no-data value", "mask", "colour table", *_PLACE},
    "nifti": {"voxel proportions", "time axis", "frame interval", *_PLACE},
    "itk": {"voxel proportions", *_PLACE},
    "picture": set(),
    "npy": set(),
}


def write(
    path: PathLike,
    image: Image | ArrayLike,
    *,
    compression: str = "auto",
    client: Any = None,
    overwrite: bool = False,
    progress: Progress | bool | None = None,
) -> None:
    """Write an image, whole or not at all. A `LossWarning` names any metadata that the format cannot hold.

    A TIFF or OME-Zarr of more than 128 MiB is written block by block, in bounded memory, as a tiled and
    compressed pyramid; for a map that is a cloud-optimised GeoTIFF. Other formats must fit in memory.

    Args:
        path: Its ending chooses the format.
        image: An `Image`, or an array as `Image.from_array` takes it.
        compression: `deflate`, `zstd` or, with loss and for 8-bit grey or colour, `jpeg`. Naming one makes
            a pyramid at any size. `auto` is lossless.
        client: A `dask.distributed.Client`, or a scheduler's address, to make the blocks on.
        overwrite: Replace the file if it exists.
        progress: True for a bar on the terminal, or a function of the step and the share done.

    Raises:
        GpuregError: If the format cannot hold the pixels, or the file exists or cannot be written.
    """
    path, image = Path(path), as_image(image, "the image")
    check_writable(path, compression)
    with (
        reporting(progress) as report,
        connected(client) as cluster,
        staged(path, overwrite=overwrite) as draft,
    ):
        write_draft(draft, image, Writing(compression.lower(), cluster, report))


def write_draft(path: Path, image: Image, writing: Writing) -> None:
    """Write straight to `path`; the caller stages it."""
    module, grid = WRITERS[suffix_of(path)], image.grid.native or image.grid
    if grid.ndim > image.ndim and module not in ("nifti", "itk"):
        grid = grid.flattened()
    image, module = image.with_grid(grid), "geotiff" if module == "tiff" and grid.is_map else module
    check_compressible(image, writing.compression)
    if module in _STREAMED:
        format_module(module).write(path, image, writing)
    else:
        format_module(module).write(path, image.on_host())
    if lost := [name for name, has in _metadata(image).items() if has and name not in _HOLDS[module]]:
        warnings.warn(f"{path.name} cannot hold the {', '.join(lost)}", LossWarning, stacklevel=3)


def _metadata(image: Image) -> dict[str, Any]:
    """What an image may have besides its pixels, and whether it does."""
    grid, metadata, is_placed = image.grid, image.metadata, image.grid.unit != PIXEL
    steps = grid.to_world[:-1, :-1] / grid.spacing
    return {
        "map": grid.is_map,
        "pixel size": has_size(grid),
        "voxel proportions": grid.unit == RELATIVE,
        "origin": is_placed and np.abs(grid.to_pixels[:-1, -1]).max() > 0.5,
        "direction": is_placed and np.abs(steps - np.eye(grid.ndim)).max() > 1e-6,
        "time axis": image.times > 1,
        "frame interval": image.times > 1 and metadata.interval,
        "channel names": image.channel_names,
        "channel colours": metadata.colours,
        "wavelengths": metadata.excitation or metadata.emission,
        "colour table": metadata.palette,
        "no-data value": image.nodata is not None and not np.isnan(image.nodata),
        "mask": image.valid is not None,
    }


def check_writable(path: Path, compression: str = "auto") -> None:
    """Raise unless the name is that of a format that can be written, and with this compression."""
    if not (module := WRITERS.get(suffix_of(path))):
        raise InputError(f"{path} is of no image type that gpureg writes; use one of {', '.join(WRITERS)}")
    choose("compression", compression, COMPRESSIONS)
    if compression.lower() not in {"tiff": COMPRESSIONS, "ome_zarr": ("auto", "deflate", "zstd")}.get(
        module, ("auto",)
    ):
        raise InputError(f"{path.name} cannot take {compression} compression; use .ome.tif")


def check_compressible(image: Image, compression: str) -> None:
    """Raise if the compression is unknown, or would spoil this image."""
    choose("compression", compression, COMPRESSIONS)
    is_picture = image.dtype == np.uint8 and not (image.has_alpha or image.metadata.labels)
    if compression.lower() == "jpeg" and not (is_picture and image.nodata is None):
        raise InputError(
            f"JPEG is for 8-bit grey or colour with no alpha, labels or no-data value, which {image.name} "
            "is not; use deflate or zstd"
        )


def check_keeps_place(path: Path, image: Image) -> None:
    """Raise unless the format holds the origin and direction of this map or volume."""
    if WRITERS[suffix_of(path)] not in (("tiff",) if image.ndim == 2 else ("nifti", "itk")):
        raise InputError(
            f"{path.name} cannot hold a corrected header; only NIfTI, NRRD, MetaImage and GeoTIFF can"
        )


def fitting_suffix(image: Image, fixed: Image, moving: Image, compression: str) -> str:
    """The format for `moving` once it is warped: the fixed image's if that has geometry, else its own.

    What is large or to be compressed becomes a pyramid, except for a medical volume that fits in memory.
    """
    from gpureg.io.formats.picture import holds

    grid = image.grid.native or image.grid
    source = moving if grid.unit == PIXEL else fixed
    own = suffix_of(source.path) if source.path else ""
    own = {".nhdr": ".nrrd", ".mhd": ".mha"}.get(own, own)
    kind, is_pyramid = WRITERS.get(own), image.is_large or compression != "auto"
    if kind == "tiff" or (kind == "ome_zarr" and compression != "jpeg"):
        return own
    if grid.is_map:
        return ".tif"
    is_medical = grid.unit != PIXEL and (kind in ("nifti", "itk") or grid.unit == "mm")
    if is_medical and compression == "auto" and fits_in_memory(image.nbytes):
        return own if kind == "nifti" or (kind == "itk" and image.times == 1) else ".nii.gz"
    if is_pyramid:
        return ".ome.tif"
    if grid.unit == PIXEL and READERS.get(own) == "picture" and holds(image):
        return ".png"
    return own if kind == "npy" else ".tif"
