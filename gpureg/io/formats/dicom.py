"""DICOM files, and folders of them. ITK decodes the pixels; pydicom reads what ITK passes over."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
import SimpleITK as sitk

from gpureg.arrays import Floats, Pixels
from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.metadata import Metadata
from gpureg.io.formats import itk
from gpureg.io.formats.series import chosen_series
from gpureg.memory import require_memory

_UNEVEN = 0.1  # of the gap between slices; positions are stored rounded, but not by this much
_MOST_UPSAMPLING = 4  # of uneven slices, to reach their least gap
_CINE = (0x00181063, 0x00181065)  # frames that are counted by FrameTime or FrameTimeVector
_GEOMETRY = (
    "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "ImagePlanePixelSpacing",
    "SequenceOfUltrasoundRegions", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence",
)  # fmt: skip


class _Volume(NamedTuple):
    """(z, y, x, sample) pixels, where they lie, and what was done to them."""

    pixels: Pixels
    grid: Grid
    notes: tuple[str, ...] = ()


def read(path: Path, _axes: str | None, series: int | None = None) -> Image:
    every = _series(path) if path.is_dir() else [[path]]
    files = every[chosen_series(path, [_described(own) if len(every) > 1 else "" for own in every], series)]
    header = _header(files[0])
    if "TotalPixelMatrixColumns" in header:
        raise InputError(f"{path} is a DICOM whole slide, which is not read; convert it to OME-TIFF")
    require_memory(str(path), len(files) * itk.read(files[0], None).nbytes)
    if "MOSAIC" in header.get("ImageType", ()):
        return _from_mosaics(files, path)
    # File by file, so that each one's own slope applies and a tilted gantry keeps its shear.
    parts = [_read_file(file, header) for file in files]
    if len(parts) == 1:
        pixels, grid, notes = _placed_frames(files[0], header, parts[0])
    elif any(part.pixels.shape != (1, *parts[0].pixels.shape[1:]) for part in parts):
        raise InputError(f"the slices in {path} differ in size")
    else:
        origins = np.array([part.grid.to_world[:3, 3] for part in parts])
        pixels, grid, notes = _stacked(
            np.concatenate([part.pixels for part in parts]), parts[0].grid, origins, path
        )
    if not any(keyword in header for keyword in _GEOMETRY):
        grid = Grid.of_pixels(grid.shape)
    if len(files) == 1 and len(pixels) > 1 and header.get("FrameIncrementPointer") in _CINE:
        metadata = Metadata(interval=float(header.get("FrameTime") or 0) / 1e3 or None)
        plane, axes = (
            grid.cropped(np.s_[0:1, 0 : grid.shape[1], 0 : grid.shape[2]]),
            "tzyxc"[: 4 + (pixels.shape[-1] > 1)],
        )
        return Image.of(
            pixels[:, None], axes, plane, colour=pixels.shape[-1] == 3, name=str(path), metadata=metadata
        )
    axes = "zyxc"[: 3 + (pixels.shape[-1] > 1)]
    return Image.of(pixels[None], axes, grid, colour=pixels.shape[-1] == 3, name=str(path), notes=notes)


def _header(path: Path) -> Any:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def _read_file(path: Path, header: Any) -> _Volume:
    pixels, grid = itk.load(path)
    is_rle = header.file_meta.get("TransferSyntaxUID") == pydicom.uid.RLELossless
    if is_rle and pixels.shape[-1] > 1 and pixels.itemsize > 1:  # ITK mixes up their bytes
        pixels = pydicom.dcmread(path).pixel_array.reshape(pixels.shape)
    return _Volume(pixels, grid)


def _from_mosaics(files: list[Path], path: Path) -> Image:
    """Siemens lays a volume's slices side by side in one picture, with a file for each time point."""
    with warnings.catch_warnings(action="ignore"):  # nibabel calls its DICOM support experimental
        from nibabel.nicom.dicomwrappers import wrapper_from_data

    headers = {file: _header(file) for file in files}
    files = sorted(files, key=lambda file: int(headers[file].get("InstanceNumber") or 0))
    mosaic: Any = wrapper_from_data(first := headers[files[0]])
    if not mosaic.is_mosaic:
        raise InputError(f"{path} is a mosaic that has lost its Siemens header, and so its number of slices")
    (height, width, depth), side = map(int, mosaic.image_shape), int(mosaic.mosaic_size)
    pictures = np.array([_read_file(file, first).pixels for file in files]).reshape(
        -1, side, height, side, width
    )
    data = pictures.swapaxes(2, 3).reshape(len(files), -1, height, width, 1)[:, :depth]
    grid = Grid((depth, height, width), mosaic.affine[:, [1, 0, 2, 3]], "mm")
    metadata = Metadata(interval=float(first.get("RepetitionTime") or 0) / 1e3 or None)
    return Image.of(data, "tzyx"[len(files) == 1 :], grid, name=str(path), metadata=metadata)


def _placed_frames(path: Path, header: Any, image: _Volume) -> _Volume:
    """An enhanced file's frames in order along their normal, each at its own place and with its own slope."""
    frames, pixels = header.get("PerFrameFunctionalGroupsSequence", ()), image.pixels
    if len(frames) < 2 or len(frames) != len(pixels):
        return image
    if all("PixelValueTransformationSequence" in frame for frame in frames):
        items = [frame.PixelValueTransformationSequence[0] for frame in frames]
        rescales = np.array([(item.RescaleSlope, item.RescaleIntercept) for item in items], np.float32)
        if (rescales != rescales[0]).any():
            slopes, intercepts = rescales.T[..., None, None, None]
            pixels = pydicom.dcmread(path).pixel_array.reshape(pixels.shape) * slopes + intercepts
    if not all("PlanePositionSequence" in frame for frame in frames):
        return _Volume(pixels, image.grid)
    origins = np.array([frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames], float)
    plane = _frame_plane([frames[0], *header.get("SharedFunctionalGroupsSequence", ())], image.grid)
    order = np.argsort(origins @ np.cross(*plane.to_world[:3, :2].T), kind="stable")
    return _stacked(pixels[order], plane, origins[order], path)


def _frame_plane(groups: list[Any], grid: Grid) -> Grid:
    """The grid with the frames' own axes and spacing, which ITK drops if the frames are out of order."""
    turned, sized = (
        next((group[name][0] for group in groups if name in group), pydicom.Dataset())
        for name in ("PlaneOrientationSequence", "PixelMeasuresSequence")
    )
    to_world = grid.to_world.copy()
    if "ImageOrientationPatient" in turned and "PixelSpacing" in sized:
        directions = np.array(turned.ImageOrientationPatient, float).reshape(2, 3).T
        to_world[:3, :2] = directions * np.array(sized.PixelSpacing, float)[::-1]
    return Grid(grid.shape, to_world, "mm")


def _stacked(slices: Pixels, plane: Grid, origins: Floats, path: Path) -> _Volume:
    """Slices like those of `plane`, with their first pixels at `origins`. Uneven ones are resampled."""
    length = float(np.linalg.norm(span := origins[-1] - origins[0]))
    along = (origins - origins[0]) @ span / (length or 1)
    gaps, usual = np.diff(along), length / (len(origins) - 1)
    if gaps.min() <= _UNEVEN * usual / 10:
        raise InputError(
            f"{path} has several slices in one place, as of times or echoes; convert it as dcm2niix does"
        )
    if np.abs(origins - origins[0] - np.outer(along / length, span)).max() > max(
        plane.spacing[0], _UNEVEN * usual
    ):
        raise InputError(f"the slices in {path} do not lie along one line, so they make no volume")
    notes: tuple[str, ...] = ()
    if np.abs(gaps - usual).max() >= _UNEVEN * usual:
        count = round(length / max(gaps.min(), usual / _MOST_UPSAMPLING)) + 1
        slices = _interpolated(slices, np.interp(np.linspace(0, length, count), along, np.arange(len(along))))
        apart = f"{gaps.min():.3g} to {gaps.max():.3g} mm apart, as when one is missing"
        notes = (
            f"the slices of {path.name} are {apart}, and were resampled to {length / (count - 1):.3g} mm",
        )
    to_world = plane.to_world.copy()
    to_world[:3, 2:] = np.column_stack([span / (len(slices) - 1), origins[0]])
    return _Volume(slices, Grid(slices.shape[:3], to_world, "mm"), notes)


def _interpolated(slices: Pixels, places: Floats) -> Pixels:
    """The slices at fractional indices, in their own dtype."""
    resampled = np.empty((len(places), *slices.shape[1:]), slices.dtype)
    for target, place in zip(resampled, places.tolist(), strict=True):
        below = min(int(place), len(slices) - 2)
        mixed = slices[below] * (below + 1 - place) + slices[below + 1] * (place - below)
        target[...] = mixed if slices.dtype.kind == "f" else np.rint(mixed)
    return resampled


def _series(folder: Path) -> list[list[Path]]:
    """The files of each series in the folder or, if it has none itself, in the folders under it."""
    with itk.quiet():
        found = _series_in(folder) or [
            files for inner in sorted(folder.rglob("*/")) for files in _series_in(inner)
        ]
    if not found:
        raise InputError(f"{folder} is a folder, but holds neither a DICOM series nor an OME-Zarr image")
    return found


def _series_in(folder: Path) -> list[list[Path]]:
    reader = sitk.ImageSeriesReader
    uids = sorted(reader.GetGDCMSeriesIDs(str(folder)))
    return [list(map(Path, reader.GetGDCMSeriesFileNames(str(folder), uid))) for uid in uids]


def _described(files: list[Path]) -> str:
    header = _header(files[0])
    words = (header.get(keyword) for keyword in ("Modality", "SeriesDescription"))
    return " ".join([*map(str, filter(None, words)), f"of {len(files)} files"])
