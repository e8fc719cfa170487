"""NumPy's own files."""

from pathlib import Path

import numpy as np

from gpureg.geometry.image import Image
from gpureg.io.staging import checked_file
from gpureg.lazy.array import Adopted, LazyArray
from gpureg.lazy.raw import RawArray


def read(path: Path, axes: str | None) -> Image:
    return Image.from_array(stored_array(path), axes=axes, name=str(path))


def stored_array(path: Path) -> LazyArray:
    """The file's array, with its own axes."""
    mapped = np.lib.format.open_memmap(path, mode="r")
    if mapped.flags.c_contiguous:
        return RawArray(path, mapped.offset, mapped.shape, mapped.dtype)
    return Adopted(mapped, None)


def write(path: Path, image: Image) -> None:
    with checked_file(path) as file:
        np.save(file, image.array)
