"""A tiny problem on which a backend must agree with the reference, in every kernel, before it is trusted."""

from collections.abc import Iterator

import numpy as np

from gpureg.arrays import Floats, Integers, Pixels
from gpureg.backends.batches import ImageBatch, PixelBatch
from gpureg.backends.protocol import COSINE_FLOOR, HIGH_PASS, AscentRuns, Backend, Binning, Pairs, TilePart
from gpureg.backends.reference import NumpyBackend
from gpureg.errors import BackendError
from gpureg.geometry.matrices import translation
from gpureg.geometry.models import MODELS
from gpureg.optimizers.local import CoordinateAscent, LocalMethod, Newton

_TOLERANCE = 0.01  # of the largest value: a fused multiply-add may move a sample to the next bin


def check_parity(backend: Backend, ndim: int = 2) -> None:
    """Raise unless every operation gives the reference's result."""
    with backend.active():
        found = dict(exercise(backend, ndim))
    for operation, expected in exercise(NumpyBackend(), ndim):
        if not np.allclose(found[operation], expected, 0, _TOLERANCE * np.nanmax(np.abs(expected)), True):
            raise BackendError(f"its {operation} disagrees with the reference")


def exercise(backend: Backend, ndim: int) -> Iterator[tuple[str, Pixels]]:
    """The name and the result of each operation, on two images of unequal size and dtype."""
    random, shapes = np.random.default_rng(0), [(12, 36, 44)[-ndim:], (14, 40, 30)[-ndim:]]
    arrays = [
        backend.upload((255 * random.random((*shape, 2))).astype(t))
        for shape, t in zip(shapes, "fB", strict=True)
    ]
    pixels = PixelBatch.of(
        arrays, [backend.upload(random.random(shapes[0]) > 0.4), None], [np.full(2, 0.5)] * 2
    )
    matrices = MODELS["affine"].matrices(random.normal(0, 0.3, (2, ndim * (ndim + 1))), np.full(ndim, 5.0), 5)
    taps = [np.array([0.2, 0.5, 0.3])], np.zeros((2, ndim), int)

    def values(images: ImageBatch) -> Pixels:
        return backend.download(images.values)

    yield "sampling", backend.statistics(pixels, 6).windows
    grey = backend.shrink(pixels, np.array([[40.0, 200.0]] * 2), np.full((2, ndim), 2))
    yield "shrinking", values(grey)
    yield "filtering", values(detail := backend.filter(grey, *taps, HIGH_PASS))
    yield "orientation", values(tensors := backend.orientation(grey, matrices[:, :-1, :-1], 0.4))
    yield "normalizing", values(backend.normalize(detail, grey, 0.5))
    yield (
        "warping",
        backend.download(backend.warp(arrays[1], matrices, shapes[0], 1, np.zeros(2, "B"), np.nan)),
    )
    if ndim == 2:
        tile, size = arrays[1], np.array(shapes[1][::-1])
        parts = [TilePart(tile, 0 * size, size, matrix, np.array([1, 2.0])) for matrix in matrices]
        yield "fusion", backend.download(backend.fuse(parts, None, (*shapes[0], 2), feather=True))
    yield from _correlation(backend, detail, matrices)
    yield from _scoring(backend, grey, tensors, matrices)


def _correlation(backend: Backend, images: ImageBatch, matrices: Floats) -> Iterator[tuple[str, Pixels]]:
    ndim, shape = images.ndim, (16,) * images.ndim
    sizes, mixing, axes = np.array([shape] * 2), np.eye(ndim + 1)[[[ndim]] * 2], tuple(range(-ndim, 0))
    turned = backend.resample(images.take(np.zeros(2, int)), matrices, sizes, sizes - 1, mixing, 0).values
    yield "resampling", backend.download(turned)
    spectra = backend.fft.rfftn(turned.reshape(2, 1, *shape), None, axes)
    surfaces = backend.fft.irfftn(backend.cross_spectra(spectra, spectra, np.array([[0, 1]])), shape, axes)
    yield "FFT correlation", backend.download(surfaces)
    weights = backend.upload(np.linspace(1, 2, surfaces.size, dtype=np.float32).reshape(surfaces.shape))
    yield "peak search", backend.download(backend.peaks(surfaces, weights, np.zeros(1, int), 2))


def _scoring(
    backend: Backend, grey: ImageBatch, tensors: ImageBatch, matrices: Floats
) -> Iterator[tuple[str, Pixels]]:
    ndim, both = grey.ndim, np.arange(2)
    identities = np.tile(np.eye(ndim + 1), (2, 1, 1))
    frames = np.concatenate([identities.reshape(2, -1)] * 2 + [np.full((2, ndim), 5.0)], axis=1)

    def paired(images: ImageBatch, channels: int) -> Pairs:
        """Each image against itself, with its channels mixed into this many."""
        mixing = np.eye(channels, images.channels) + np.cos(np.arange(channels * images.channels)).reshape(
            channels, -1
        ) * (channels > 1)
        mixing = np.pad(mixing, [(0, 0), (ndim, 0)])
        moving = backend.resample(
            images, identities, images.sizes, images.sizes, np.array([mixing] * 2), np.nan
        )
        mixing = np.concatenate([np.eye(ndim, mixing.shape[1]), mixing])
        samples = backend.resample(
            images, identities, images.sizes, images.sizes, np.array([mixing] * 2), np.nan
        )
        return backend.pair(backend.pack_samples(samples, ndim), backend.pack_cells(moving), channels, frames)

    for bins in (8, 100):  # in shared memory, and not
        yield (
            f"histogram of {bins} bins",
            np.array(backend.histogram_sums(paired(grey, 1), matrices, both, Binning(bins, 1.5))),
        )
    for channels in (2, 6):  # in registers, and not
        yield f"moments of {channels} channels", backend.moments(paired(tensors, channels), matrices, both)
    yield "gradient sum", backend.gradient_sums(paired(tensors, 1 + ndim), matrices, both)
    pairs = paired(tensors, tensors.channels)
    yield "cosine", backend.cosine_sums(pairs, matrices, both)
    starts, ones = translation(np.full((2, ndim), 0.3)), np.ones(2)
    runs = AscentRuns(starts, frames[:, -ndim:], 5 * ones, ones, 0 * ones, 0 * ones, both, np.ones(2, int))
    for method in (CoordinateAscent(radius=0.4, steps=2), Newton(radius=0.4, steps=2)):
        yield type(method).__name__, _ascended(backend, pairs, runs, method)


def _ascended(backend: Backend, pairs: Pairs, runs: AscentRuns, method: LocalMethod) -> Floats:
    """The scores at the end of a rigid search: on the device if it can, else from the host."""
    model = MODELS["rigid"]

    def objective(parameters: Floats, rows: Integers) -> tuple[Floats, Floats]:
        matrices = runs.starts[rows, None] @ model.matrices(parameters, runs.centres[0], runs.radii[0])
        sums = backend.cosine_sums(pairs, np.concatenate(matrices), rows.repeat(matrices.shape[1]))
        samples, products, fixed, moving = sums.T.reshape(4, len(rows), -1)
        return np.where(samples > 0, products / np.sqrt(fixed * moving + COSINE_FLOOR), -np.inf), samples

    found = backend.ascend(pairs, runs, model, method)
    return (found or method.maximize(objective, model.size(pairs.cells.ndim), runs.tolerances)).score
