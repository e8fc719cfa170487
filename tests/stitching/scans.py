"""Tiles cut from one scene at known positions."""

from functools import cache

import numpy as np
import tifffile
from scipy import ndimage

SIDE, STEP = 160, 130


@cache
def scene(seed=0, shape=(760, 900)):
    random = np.random.default_rng(seed)
    image = sum(s * ndimage.gaussian_filter(random.normal(size=shape), s) for s in (1.2, 3, 9))
    return (2000 + 6000 * (image - image.min()) / np.ptp(image)).astype(np.float32)


def cut(cells, *, whole=False, seed=0, image=None, side=SIDE, step=STEP):
    """Tiles at (column, row) cells, the stage's positions, and the true ones."""
    image, stage = scene() if image is None else image, np.array(cells) * float(step) + 20
    truth = stage + np.random.default_rng(seed).uniform(-6, 6, stage.shape)
    truth = truth.round() if whole else truth
    y, x = np.indices((side, side))
    tiles = [
        ndimage.map_coordinates(image, [y + top, x + left], order=1 if whole else 3).round().astype(np.uint16)
        for left, top in truth
    ]
    return tiles, stage, truth


def grid(columns, rows):
    return [(column, row) for row in range(rows) for column in range(columns)]


def misplacement(positions, truth):
    offsets = positions - truth
    return np.linalg.norm(offsets - np.median(offsets, axis=0), axis=1)


def saved(folder, names, tiles):
    for name, tile in zip(names, tiles, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / name, tile)
    return folder
