"""A folder that holds one DICOM series."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.io.formats import itk
from gpureg.memory import require_memory

_UNEVEN = 0.1  # of the gap between slices; positions are stored rounded, but not by this much


def read(path: Path, axes: str | None) -> Image:
    files = _series(path)
    require_memory(str(path), len(files) * itk.header_bytes(itk.read_header(files[0])))
    # Slice by slice, so that each one's own slope applies and a tilted gantry keeps its shear.
    slices = [itk.read(file, axes).in_native_grid() for file in files]
    if len(slices) == 1:
        return replace(itk.read(files[0], axes), name=str(path))
    first = slices[0]
    if any(part.pixels.shape != (1, *first.pixels.shape[1:]) for part in slices):
        raise InputError(f"the slices in {path} differ in size")
    origins = np.array([part.grid.to_world[:3, 3] for part in slices])
    to_world = first.grid.to_world.copy()
    to_world[:3, 2] = step = (origins[-1] - origins[0]) / (len(slices) - 1)
    if np.linalg.norm(np.diff(origins, axis=0) - step, axis=1).max() > _UNEVEN * np.linalg.norm(step):
        raise InputError(f"the slices in {path} are unevenly spaced: one may be missing, damaged or repeated")
    pixels = np.concatenate([part.pixels for part in slices])
    grid = Grid(pixels.shape[:-1], to_world, "mm")
    grid.check(str(path))
    return replace(first, pixels=pixels, grid=grid, channel_axis=3 if first.colour else None, name=str(path))


def _series(folder: Path) -> list[Path]:
    shown = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        series = sitk.ImageSeriesReader.GetGDCMSeriesIDs(str(folder))
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(shown)
    if not series:
        raise InputError(f"{folder} is a folder, but holds neither a DICOM series nor an OME-Zarr image")
    if len(series) > 1:
        raise InputError(f"{folder} holds {len(series)} DICOM series; give each a folder of its own")
    return [Path(name) for name in sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder), series[0])]
