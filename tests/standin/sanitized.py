"""Runs every kernel under a sanitizer: `python -m tests.standin.sanitized KIND [OLD NEW]`.

With OLD and NEW, a fault is first planted in the source, to show that the sanitizer would see one.
"""

import os
import sys

import numpy as np

from gpureg.backends.cuda import CudaBackend
from gpureg.backends.parity import exercise
from gpureg.backends.protocol import PARTIAL_VOLUME, Binning
from tests.backends.test_parity import paired
from tests.standin import cupy
from tests.standin.kernels import RawKernel


def score_to_the_border(backend, shape):
    """What the self-check leaves out: samples on the last pixels, partial volumes, and a split histogram."""
    image = np.random.default_rng(0).random((1, *shape), np.float32)
    identity, first = np.eye(len(shape) + 1)[None], np.zeros(1, int)
    for fixed in (image, np.tile(image, 2 + 16384 // image.size)):
        pairs = paired(backend, [fixed], [image])
        backend.histogram_sums(pairs, identity, first, Binning(7, 1.5))
        backend.histogram_sums(pairs, identity, first, Binning(7, 1.0, PARTIAL_VOLUME))
        backend.moments(pairs, identity, first)
    backend.warp(backend.upload(image[0, ..., None]), identity, shape, 3, np.zeros(1, np.float32), np.nan)


def main(kind, old="", new=""):
    os.environ.pop("LD_PRELOAD", None)  # the compiler need not be watched

    class Planted(RawKernel):
        flags = ("-O0", f"-fsanitize={kind}", "-fno-sanitize-recover=all")

        def __init__(self, code, name, options=()):
            super().__init__(code.replace(old, new, 1), name, options)

    cupy.RawKernel = Planted
    for shape in ((5, 6, 7), (11, 13)):
        score_to_the_border(CudaBackend(cupy), shape)
    for ndim in (2,) if kind == "thread" else (2, 3):  # threads share memory alike in either dimension
        list(exercise(CudaBackend(cupy), ndim))


if __name__ == "__main__":
    main(*sys.argv[1:])
