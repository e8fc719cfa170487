"""Runs every kernel under a sanitizer: `python -m tests.standin.sanitized KIND [OLD NEW]`.

With OLD and NEW, a fault is first planted in the source, to show that the sanitizer would see one.
"""

import os
import sys

import numpy as np

from gpureg.backends.cuda import CudaBackend
from gpureg.backends.protocol import PARTIAL_VOLUME, Binning, Window
from gpureg.geometry.models import MODELS
from tests.standin import cupy
from tests.standin.kernels import RawKernel


def exercise(backend, shape, *, racing):
    random, ndim = np.random.default_rng(0), len(shape)
    moved = MODELS["affine"].matrices(random.normal(0, 2, MODELS["affine"].size(ndim)), np.full(ndim, 4.0), 4)
    matrices, which = np.array([np.eye(ndim + 1), moved]), np.array([1, 0])
    images = random.random((2, 1, *shape), np.float32)
    points = np.indices(shape, np.float32)[::-1].reshape(1, ndim, -1).repeat(2, axis=0)
    for repeats in (1, 2 + 16384 // points.shape[-1]):  # the second is split over blocks
        samples = np.tile(points, repeats), np.tile(images.reshape(2, 1, -1), repeats)
        pairs = backend.pair(*map(backend.upload, (*samples, images)))
        for bins in (7, 100):
            backend.histogram_sums(pairs, matrices, which, Binning(bins, 1.5))
        backend.moments(pairs, matrices, which)
    for channels in (ndim + 1, 9):
        images = random.random((2, channels, *shape), np.float32)
        pairs = backend.pair(*map(backend.upload, (points, images.reshape(2, channels, -1), images)))
        if channels == 9:
            backend.moments(pairs, matrices, which)
        else:
            backend.histogram_sums(pairs, matrices, which, Binning(7, 1.0, PARTIAL_VOLUME))
            backend.gradient_sums(pairs, matrices, which, matrices[:, :-1, :-1])
    if not racing:  # these kernels share no memory between threads
        pixels = backend.upload(random.random((*shape, 2), np.float32))
        backend.shrink(pixels, backend.upload(np.ones(shape, bool)), np.ones(2), Window(0, 2), (2,) * ndim)
        backend.filter(pixels, np.ones(31), 0)
        backend.gradient_forms(backend.upload(images[0]), matrices[:, :-1, :-1])
        backend.warp(pixels, matrices, shape, 3, np.zeros(2, np.float32), np.nan)


def main(kind, old="", new=""):
    os.environ.pop("LD_PRELOAD", None)  # the compiler need not be watched

    class Planted(RawKernel):
        flags = ("-O0", f"-fsanitize={kind}", "-fno-sanitize-recover=all")

        def __init__(self, code, name, options=()):
            super().__init__(code.replace(old, new, 1), name, options)

    cupy.RawKernel = Planted
    for shape in ((11, 13), (5, 6, 7)):
        exercise(CudaBackend(cupy), shape, racing=kind == "thread")


if __name__ == "__main__":
    main(*sys.argv[1:])
