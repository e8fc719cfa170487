"""Tiles from the headers of OME-Zarr images."""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.arrays import Pixels, computable
from gpureg.io.formats.microscopy import has_size, sized_grid
from gpureg.io.formats.ome_zarr import Header, image_groups, read_header
from gpureg.io.images import reading
from gpureg.stitching.tiles import Tile


@dataclass(frozen=True)
class ZarrPlane:
    """One y, x plane of the array of the `series`-th image in a folder."""

    path: Path
    series: int
    index: tuple[int, ...]
    array: Any = field(compare=False)

    def read(self) -> Pixels:
        with reading(self.path):
            return np.asarray(self.array[(*self.index, ...)])[..., None]


def zarr_tiles(path: Path) -> list[Tile]:
    """One for each image in the folder."""
    headers = [read_header(group) for group in image_groups(path)]
    return [
        _tile(path, k, header, path.name + f"#{k}" * (len(headers) > 1)) for k, header in enumerate(headers)
    ]


def _tile(path: Path, series: int, header: Header, name: str) -> Tile:
    array, stacking = header.array, header.letters[:-2]
    if not header.letters.endswith("YX") or not set(stacking) <= set("TCZ"):
        raise ValueError(f"it has axes {header.letters}, where some of TCZ and then YX are expected")
    times, channels, depths = extent = [array.shape[stacking.index(a)] if a in stacking else 1 for a in "TCZ"]
    indices = (tuple(index["TCZ".index(a)] for a in stacking) for index in product(*map(range, extent)))
    grid = sized_grid(array.shape[-len(header.sizes) :], header.sizes, header.origin)
    x, y = np.divide(header.origin[:2], [size for size, _ in header.sizes[:2]]).tolist()
    return Tile(
        name,
        tuple(ZarrPlane(path, series, index, array) for index in indices),
        (times, channels, depths),
        (array.shape[-2], array.shape[-1], 1),
        computable(np.empty(0, array.dtype)).dtype,
        (path,),
        header.shown.names,
        tuple(grid.in_unit("um").spacing.tolist()) if has_size(grid) else None,
        (x, y),
        header.shown.metadata,
    )
