"""How time and memory grow with the size of the images."""

import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

import gpureg
from tests.scenes import error, texture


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
