"""Registering, scoring and warping from Python: each model, metric and optimizer."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import gpureg
from bench.table import peers
from bench.table.row import Row
from bench.workloads import head, photograph, population, turned_pair
from gpureg.geometry.models import MODELS
from gpureg.metrics.catalogue import METRICS
from gpureg.optimizers.catalogue import OPTIMIZERS
from tests.scenes import motion, moved, other_sensor

register = partial(gpureg.register, backend="cpu")


def rows(_folder: Path) -> Iterator[Row]:
    """The images are near each other, since ITK's methods are local."""
    yield from _models()
    fixed, moving = _near_pair(photograph(512))
    descend, evolve = (partial(peers.itk_register, fixed, moving, evolve=flag) for flag in (False, True))
    for metric in METRICS:
        same = _near_pair(photograph(512), lambda image: image)[1] if metric in ("ncc", "msd") else moving
        yield Row(
            f"register 512², {metric}",
            partial(register, fixed, same, metric=metric),
            "peer",
            "SimpleITK",
            descend,
        )
    for name in OPTIMIZERS:
        yield Row(
            f"register 512², {name}",
            partial(register, fixed, moving, optimizer=name),
            "peer",
            "SimpleITK (1+1)",
            evolve,
        )
    for metric in METRICS:
        score = partial(_score, fixed, moving, metric, population(fixed.shape, 101))
        yield Row(
            f"prepare and score 101 of 512², {metric}",
            score,
            "peer",
            "SimpleITK mi",
            partial(peers.itk_score, fixed, moving, 101),
        )
    yield from _warps()


def _near_pair(image: np.ndarray, sensor=other_sensor) -> tuple[np.ndarray, np.ndarray]:
    return image, moved(sensor(image) * (image > 0), motion(image.shape, 4, 0.02 * len(image)), order=1)


def _models() -> Iterator[Row]:
    for side in (160, 512, 2000):
        fixed, turned, _ = turned_pair(photograph(side))
        for model in MODELS:
            moving = np.roll(other_sensor(fixed), side // 9, 1) if model == "translation" else turned
            yield Row(
                f"register {side}², {model}",
                partial(register, fixed, moving, model),
                "peer",
                "SIFT",
                partial(peers.sift, fixed, moving),
            )
    for side in (64, 256):
        pair = _near_pair(head(side))
        for model in ("rigid", "affine"):
            yield Row(
                f"register {side}³, {model}",
                partial(register, *pair, model),
                "peer",
                "SimpleITK rigid",
                partial(peers.itk_register, *pair),
            )


def _score(fixed: np.ndarray, moving: np.ndarray, metric: str, matrices: np.ndarray) -> np.ndarray:
    return gpureg.Scorer(fixed, moving, metric, backend="cpu").score(matrices)


def _warps() -> Iterator[Row]:
    for name, shape in {"256²": (256, 256), "4096²": (4096, 4096), "256³": (256, 256, 256)}.items():
        image, matrix = np.random.default_rng(0).integers(0, 60000, shape, np.uint16), motion(shape, 12, 5.5)
        for interpolation in ("nearest", "linear", "cubic")[: 2 if len(shape) == 3 else 3]:
            ours = partial(gpureg.apply, matrix, image, interpolation=interpolation, backend="cpu")
            theirs = partial(peers.itk_resample, sitk.GetImageFromArray(image), matrix, interpolation)
            yield Row(f"apply {name} uint16, {interpolation}", ours, "peer", "SimpleITK", theirs)
