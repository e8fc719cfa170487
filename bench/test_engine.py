"""The engine on the `cpu` backend, beside its peers: `make bench`."""

import tracemalloc

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import gpureg
from bench.workloads import head, photograph, population, turned_pair
from gpureg.metrics import METRICS
from tests.scenes import error, motion, texture


@pytest.mark.parametrize("model", ["translation", "rigid", "similarity", "affine", "projective"])
def test_register_512(benchmark, model):
    fixed, moving, _ = turned_pair(photograph(512))
    assert benchmark(
        gpureg.register, fixed, fixed if model == "translation" else moving, model, backend="cpu"
    ).reliable


def test_register_256_cubed(benchmark):
    fixed, moving, truth = turned_pair(head(256))
    assert (
        error(benchmark(gpureg.register, fixed, moving, backend="cpu").pixel_matrix, truth, fixed.shape) < 0.5
    )


def large_pair(side):
    """A uint16 pair with detail at every scale, a quarter turn and a whole shift apart."""
    size = side + 200
    scene = ndimage.zoom((texture((1020, 1020)) * 50000).astype(np.uint16), size / 1020, order=0)
    scene += np.resize(
        (texture((997, 997), 1) * 9000).astype(np.uint16).repeat(11, axis=1)[:, :size], scene.shape
    )
    return scene[:side, :side].copy(), np.rot90(scene[150 : side + 150, 70 : side + 70]).copy()


@pytest.mark.benchmark(group="large pair")
@pytest.mark.parametrize("side", [1_000, 10_000])
def test_register_large(benchmark, side):
    fixed, moving = large_pair(side)
    result = benchmark(gpureg.register, fixed, moving, backend="cpu")
    assert error(result.pixel_matrix, [[0, 1, -150], [-1, 0, side + 69], [0, 0, 1]], fixed.shape) < 0.2
    tracemalloc.start()
    gpureg.register(fixed, moving, backend="cpu")
    benchmark.extra_info["extra_megabytes"] = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()


@pytest.mark.benchmark(group="large pair")
def test_one_pass_over_the_large_pair(benchmark):
    images = large_pair(10_000)
    assert benchmark(lambda: sum(image.sum() for image in images)) > 0


@pytest.mark.benchmark(group="256 candidates of 512 x 512")
@pytest.mark.parametrize("metric", METRICS)
def test_score(benchmark, metric):
    scorer = gpureg.Scorer(photograph(512), 1 - photograph(512), metric, backend="cpu")
    assert np.isfinite(benchmark(scorer.score, population((512, 512), 256))).all()


@pytest.mark.parametrize("tool", ["gpureg", "SimpleITK"])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize("shape", [(4096, 4096), (256, 256, 256)], ids=["4096^2", "256^3"])
def test_warp(benchmark, shape, dtype, tool):
    benchmark.group = f"warp {shape} {dtype}"
    image, matrix = (np.random.default_rng(0).integers(0, 60000, shape).astype(dtype), motion(shape, 12, 5.5))
    if tool == "gpureg":
        assert benchmark(gpureg.apply, matrix, image, backend="cpu").array.shape == shape
    else:
        transform = sitk.AffineTransform(matrix[:-1, :-1].ravel(), matrix[:-1, -1])
        assert benchmark(sitk.Resample, sitk.GetImageFromArray(image), transform).GetSize() == shape
