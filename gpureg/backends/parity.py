"""A tiny problem on which a backend must agree with the reference before it is trusted."""

import numpy as np

from gpureg.arrays import Pixels
from gpureg.backends.protocol import Backend, Binning, Window
from gpureg.backends.reference import NumpyBackend
from gpureg.errors import BackendError
from gpureg.geometry.models import MODELS

_TOLERANCE = 0.01  # of the largest value: a fused multiply-add may move a sample to the next bin


def check_parity(backend: Backend) -> None:
    """Raise unless every operation gives the reference's result."""
    with backend.active():
        found = _exercise(backend)
    for operation, expected in _exercise(NumpyBackend()).items():
        if not np.allclose(found[operation], expected, rtol=0, atol=_TOLERANCE * np.abs(expected).max()):
            raise BackendError(f"its {operation} disagrees with the reference")


def _exercise(backend: Backend) -> dict[str, Pixels]:
    random = np.random.default_rng(0)
    pixels = random.random((48, 56, 1), np.float32)
    matrices = MODELS["affine"].matrices(random.normal(0, 0.5, (2, 6)), np.full(2, 12.0), 10)
    which = np.zeros(len(matrices), int)
    image = backend.shrink(backend.upload(pixels), None, np.ones(1), Window(0.3, 0.7), (2, 2))
    points = backend.upload(np.indices(image.shape, np.float32)[::-1].reshape(1, 2, -1))
    pairs = backend.pair(points, image.reshape(1, 1, -1), image[None, None])
    images = {
        "shrinking": image,
        "filtering": backend.filter(image, np.array([0.2, 0.5, 0.3]), 0),
        "gradient": backend.gradient_forms(image[None], np.array([[[1, 0.5], [0.5, -2]]])),
        "warping": backend.warp(image[..., None], matrices, image.shape, 1, np.zeros(1, np.float32), np.nan),
        "FFT": backend.fft.rfftn(image - 0.5, image.shape, (0, 1)),
    }
    sums = backend.histogram_sums(pairs, matrices, which, Binning(8, 1.5))
    results = {operation: backend.download(values) for operation, values in images.items()}
    return results | {"histogram": np.array(sums), "moments": backend.moments(pairs, matrices, which)}
