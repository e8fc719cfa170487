"""Reading and writing each format, beside the library that gpureg calls for it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import SimpleITK as sitk
import tifffile
import zarr

import gpureg
from bench.table.row import Row
from bench.workloads import photograph

_LIBRARIES = {
    ".png": (
        "imagecodecs",
        imagecodecs.imread,
        lambda path, a: path.write_bytes(imagecodecs.png_encode(a, level=1)),
    ),
    ".jpg": (
        "Pillow",
        lambda path: np.asarray(PIL.Image.open(path)),
        lambda path, a: PIL.Image.fromarray(a).save(path, quality=95),
    ),
    ".tif": ("tifffile", tifffile.imread, tifffile.imwrite),
    ".ome.tif": ("tifffile", tifffile.imread, tifffile.imwrite),
    ".nii.gz": (
        "nibabel",
        lambda path: np.asarray(nibabel.load(path).dataobj),
        lambda path, a: nibabel.save(nibabel.Nifti1Image(a.T, np.eye(4)), path),
    ),
    ".nrrd": (
        "SimpleITK",
        lambda path: sitk.GetArrayFromImage(sitk.ReadImage(path)),
        lambda path, a: sitk.WriteImage(sitk.GetImageFromArray(a), path),
    ),
    ".ome.zarr": (
        "zarr",
        lambda path: zarr.open_group(path, mode="r")["0"][...],
        lambda path, a: zarr.create_array(path, data=a, chunks=(1024, 1024), zarr_format=2, overwrite=True),
    ),
    ".npy": ("NumPy", np.load, np.save),
}


def rows(folder: Path) -> Iterator[Row]:
    """uint16, but for JPEG."""
    for side in (512, 4096):
        for suffix, (library, read, write) in _LIBRARIES.items():
            kind = np.uint8 if suffix == ".jpg" else np.uint16
            pixels, path = (photograph(side) * np.iinfo(kind).max).astype(kind), folder / f"{side}{suffix}"
            ours = partial(gpureg.write, path, pixels, overwrite=True)
            ours()
            yield Row(
                f"read {side}² {suffix}", partial(gpureg.read, path), "floor", library, partial(read, path)
            )
            yield Row(
                f"write {side}² {suffix}",
                ours,
                "floor",
                library,
                partial(write, folder / f"other{suffix}", pixels),
            )
