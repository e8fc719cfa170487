"""NumPy's own files."""

from pathlib import Path

import numpy as np

from gpureg.geometry.image import Image
from gpureg.io.staging import checked_file
from gpureg.memory import require_memory


def read(path: Path, axes: str | None) -> Image:
    mapped = np.lib.format.open_memmap(path, mode="r")
    require_memory(str(path), mapped.nbytes)
    return Image.from_array(np.array(mapped), axes=axes, name=str(path))


def write(path: Path, image: Image) -> None:
    with checked_file(path) as file:
        np.save(file, image.array)
