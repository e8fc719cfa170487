"""The six numbers beside a picture or TIFF that place it on a map: `.tfw`, `.pgw`, `.jgw` or `.wld`."""

from pathlib import Path

import numpy as np

from gpureg.geometry.grid import MAP_UNIT, PIXEL, Grid
from gpureg.geometry.image import Image


def placed(image: Image, path: Path) -> Image:
    """The image on its world file's map, if it has such a file and no geometry of its own."""
    if image.ndim != 2 or image.grid.unit != PIXEL:
        return image
    suffix = path.suffix.lower()
    for ending in (f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w", ".wld"):
        if (world := path.with_suffix(ending.upper() if path.suffix.isupper() else ending)).is_file():
            numbers = np.array(world.read_text(encoding="utf-8-sig").replace(",", ".").split(), float)
            if len(numbers) != 6:
                raise ValueError(f"its world file {world.name} has {len(numbers)} numbers, not 6")
            grid = Grid(image.grid.shape, np.vstack([numbers.reshape(3, 2).T, [0, 0, 1]]), MAP_UNIT)
            grid.check(str(world))
            return image.with_grid(grid)
    return image
