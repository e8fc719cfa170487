"""DICOM files, and folders of them. ITK decodes the pixels; pydicom reads what ITK passes over."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk

from gpureg.arrays import Floats, Pixels
from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.io.formats import itk
from gpureg.io.formats.series import chosen_series
from gpureg.memory import require_memory

_UNEVEN = 0.1  # of the gap between slices; positions are stored rounded, but not by this much
_GEOMETRY = (
    "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "ImagePlanePixelSpacing",
    "SequenceOfUltrasoundRegions", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence",
)  # fmt: skip


def read(path: Path, axes: str | None, series: int | None = None) -> Image:
    every = _series(path) if path.is_dir() else [[path]]
    files = every[chosen_series(path, [_described(own) if len(every) > 1 else "" for own in every], series)]
    header = _header(files[0])
    if "MOSAIC" in header.get("ImageType", ()):
        raise InputError(f"{path} is a Siemens mosaic of slices; convert it to NIfTI, as dcm2niix does")
    require_memory(str(path), len(files) * itk.header_bytes(itk.read_header(files[0])))
    # File by file, so that each one's own slope applies and a tilted gantry keeps its shear.
    parts = [_read_file(file, header, axes).in_native_grid() for file in files]
    first = parts[0]
    if len(parts) > 1:
        if any(part.pixels.shape != (1, *first.pixels.shape[1:]) for part in parts):
            raise InputError(f"the slices in {path} differ in size")
        pixels = np.concatenate([part.pixels for part in parts])
        grid = _stacked(first.grid, np.array([part.grid.to_world[:3, 3] for part in parts]), path)
    else:
        pixels, grid = _placed_frames(files[0], header, first)
    if not any(keyword in header for keyword in _GEOMETRY):
        grid = Grid.of_pixels(grid.shape)
    values = pixels if pixels.shape[-1] > 1 else pixels[..., 0]
    image = Image.from_array(values, axes="zyxc"[: values.ndim], grid=grid, name=str(path))
    return replace(image, colour=pixels.shape[-1] == 3)


def _header(path: Path) -> Any:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def _read_file(path: Path, header: Any, axes: str | None) -> Image:
    image = itk.read(path, axes)
    is_rle = header.file_meta.get("TransferSyntaxUID") == pydicom.uid.RLELossless
    if is_rle and image.pixels.shape[-1] > 1 and image.pixels.itemsize > 1:  # ITK mixes up their bytes
        return replace(image, pixels=pydicom.dcmread(path).pixel_array.reshape(image.pixels.shape))
    return image


def _placed_frames(path: Path, header: Any, image: Image) -> tuple[Pixels, Grid]:
    """An enhanced file's frames in order along their normal, each at its own place and with its own slope."""
    frames, pixels = header.get("PerFrameFunctionalGroupsSequence", ()), image.pixels
    if len(frames) < 2 or len(frames) != len(pixels):
        return pixels, image.grid
    if all("PixelValueTransformationSequence" in frame for frame in frames):
        items = [frame.PixelValueTransformationSequence[0] for frame in frames]
        rescales = np.array([(item.RescaleSlope, item.RescaleIntercept) for item in items], np.float32)
        if (rescales != rescales[0]).any():
            slopes, intercepts = rescales.T[..., None, None, None]
            pixels = pydicom.dcmread(path).pixel_array.reshape(pixels.shape) * slopes + intercepts
    if not all("PlanePositionSequence" in frame for frame in frames):
        return pixels, image.grid
    origins = np.array([frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames], float)
    plane = _frame_plane([frames[0], *header.get("SharedFunctionalGroupsSequence", ())], image.grid)
    order = np.argsort(origins @ np.cross(*plane.to_world[:3, :2].T), kind="stable")
    return pixels[order], _stacked(plane, origins[order], path)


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


def _stacked(plane: Grid, origins: Floats, path: Path) -> Grid:
    """The grid of slices like those of `plane`, with their first pixels at `origins`."""
    to_world = plane.to_world.copy()
    to_world[:3, 2] = step = (origins[-1] - origins[0]) / (len(origins) - 1)
    to_world[:3, 3] = origins[0]
    if np.linalg.norm(np.diff(origins, axis=0) - step, axis=1).max() >= _UNEVEN * np.linalg.norm(step):
        raise InputError(f"the slices in {path} are unevenly spaced: one may be missing, damaged or repeated")
    return Grid((len(origins), *plane.shape[1:]), to_world, "mm")


def _series(folder: Path) -> list[list[Path]]:
    """The files of each series in the folder or, if it has none itself, in the folders under it."""
    shown = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        found = _series_in(folder) or [
            files for inner in sorted(folder.rglob("*/")) for files in _series_in(inner)
        ]
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(shown)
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
