"""Inputs and timing that the benchmarks share."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import data

import gpureg
from tests.scenes import motion, moved, other_sensor, texture


def best_seconds(work: Callable[[], object], repeats: int = 3, *, warm: bool = True) -> float:
    """The least time of a few calls; if `warm`, after one that compiles and fills the caches."""
    if warm:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@cache
def photograph(side: int) -> np.ndarray:
    """scikit-image's camera man, as float32 from 0 to 1."""
    return ndimage.zoom(data.camera() / np.float32(255), side / 512, order=1)


@cache
def head(side: int) -> np.ndarray:
    """A textured ellipsoid in an empty cube: most samples fall in one bin, as in a medical scan."""
    z, y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j, -1 : 1 : side * 1j]
    inside = (x / 0.6) ** 2 + (y / 0.75) ** 2 + (z / 0.55) ** 2 < 1
    return ndimage.zoom(texture((64, 64, 64)) + 0.2, side / 64, order=1) * inside


def turned_pair(image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The image, another sensor's view of it after a large motion, and that motion."""
    truth = motion(image.shape, 110 if image.ndim == 2 else (70, -40, 90), 0.03 * len(image))
    return image, moved(other_sensor(image) * (image > 0), truth, order=1), truth


def turned_pairs(side: int, count: int) -> tuple[list[np.ndarray], list[np.ndarray], list[np.ndarray]]:
    """Fixed images, moving images at any angle, and the motions. No two images share their memory."""
    random, image = np.random.default_rng(0), photograph(side)
    truths = [
        motion(image.shape, random.uniform(-180, 180), random.uniform(-0.05, 0.05, 2) * side)
        for _ in range(min(count, 32))
    ]
    views = [moved(other_sensor(image), truth, order=1) for truth in truths]
    which = np.arange(count) % len(truths)
    return [image.copy() for _ in which], [views[k].copy() for k in which], [truths[k] for k in which]


def saved_pair(folder: Path, side: int, suffix: str = ".png") -> list[Path]:
    """The files of a turned pair of 8-bit photographs."""
    paths = [folder / f"{name}{side}{suffix}" for name in ("fixed", "moving")]
    if not paths[0].exists():
        for path, image in zip(paths, turned_pair(photograph(side)), strict=False):
            gpureg.write(path, (255 * image).astype(np.uint8))
    return paths


def population(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Small rigid motions, which keep nearly all samples inside."""
    random, ndim = np.random.default_rng(0), len(shape)
    turns = random.uniform(-11, 11, (count, 3))
    shifts = random.uniform(-0.03, 0.03, (count, ndim)) * shape[0]
    return np.array(
        [
            motion(shape, turn if ndim == 3 else turn[0], shift)
            for turn, shift in zip(turns, shifts, strict=True)
        ]
    )


def scan(side: int, count: int) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """count x count uint16 tiles that overlap by a fifth, the stage's positions, and the true ones."""
    random = np.random.default_rng(0)
    scene = 30000 + 20000 * ndimage.gaussian_filter(
        random.standard_normal((side * count,) * 2, np.float32), 1.5
    )
    stage = np.array(list(np.ndindex(count, count)))[:, ::-1] * int(0.8 * side)
    places = stage + random.integers(0, side // 40, stage.shape)
    return [scene[y : y + side, x : x + side].astype(np.uint16) for x, y in places], stage, places


@cache
def movie(side: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy uint16 frames that drift and turn, and the matrix from the first to each."""
    random, margin = np.random.default_rng(0), side // 4
    steps = np.vstack([np.zeros(3), random.normal(0, (0.05, 0.5, 0.5), (count - 1, 3)).cumsum(axis=0)])
    motions = np.array([motion((side, side), turn, (x, y)) for turn, x, y in steps])
    spline = ndimage.spline_filter(photograph(side + 2 * margin))
    back = (motion((1, 1), shift=margin) @ np.linalg.inv(motions))[:, [1, 0, 2]][:, :, [1, 0, 2]]
    frames = (ndimage.affine_transform(spline, m, output_shape=(side, side), prefilter=False) for m in back)
    return np.array(
        [(2000 + 4000 * frame + random.normal(0, 300, frame.shape)).astype(np.uint16) for frame in frames]
    ), motions
