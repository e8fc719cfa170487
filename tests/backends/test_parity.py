"""Every backend against computations that share no code with it."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import xlogy

from gpureg.backends.batches import ImageBatch, PixelBatch
from gpureg.backends.parity import check_parity
from gpureg.backends.protocol import CORRELATE, HIGH_PASS, SMOOTH, Binning, TilePart
from gpureg.backends.reference import NumpyBackend
from gpureg.geometry.tensors import traceless_basis
from tests.scenes import mapped, motion, pixel_points, texture

SHAPES = pytest.mark.parametrize("shape", [(37, 45), (11, 14, 17)], ids=["2D", "3D"])


def population(shape):
    matrices = [motion(shape, turn, shift) for turn, shift in ((7, 1.3), (-100, -2.1), (0, 0), (0, 1e4))]
    tilted = motion(shape, 3, 0.4, 0.9)
    tilted[-1, :-1] = 1e-3
    return np.array([*matrices, tilted])


def overlap(fixed, moving, matrix):
    """The (n, channels) values of both images wherever both have one."""
    at = mapped(matrix, pixel_points(fixed.shape[1:])).T[::-1]

    def sample(image):
        return ndimage.map_coordinates(image.astype(float), at, order=1, cval=np.nan)

    own = fixed.reshape(len(fixed), -1).T
    counts = (sample(np.isnan(moving[0])) == 0) & ~np.isnan(own[:, 0])
    return own[counts], np.array([sample(np.nan_to_num(channel)) for channel in moving]).T[counts]


def batch(backend, images):
    """(channels, *shape) images of any sizes, on the device."""
    return ImageBatch.join(
        [ImageBatch.of(backend.upload(image[None].astype(np.float32))) for image in images]
    )


def downloaded(backend, images):
    return [backend.download(images.array(k)) for k in range(len(images.table))]


def unequal(shape, channels=1, seed=0):
    """Two (channels, *shape) images of different sizes, the second with a hole."""
    shapes = shape, tuple(n + 3 * (-1) ** k for k, n in enumerate(shape))
    images = [
        np.array([texture(own, seed + 10 * c + k) for c in range(channels)]) for k, own in enumerate(shapes)
    ]
    images[1][..., 5:8, 2:6] = np.nan
    return images


def paired(backend, fixed, moving):
    ndim = fixed[0].ndim - 1
    samples = [np.concatenate([np.indices(image.shape[1:])[::-1], image]) for image in fixed]
    frames = np.tile([*np.eye(ndim + 1).flat, *np.eye(ndim + 1).flat, *np.zeros(ndim)], (len(fixed), 1))
    packed = backend.pack_samples(batch(backend, samples), ndim), backend.pack_cells(batch(backend, moving))
    return backend.pair(*packed, len(fixed[0]), frames)


def prepared(backend, shape, channels):
    """Two pairs of unequal images, with holes."""
    fixed, moving = unequal(shape, channels), unequal(shape, channels, 5)[::-1]
    return (fixed, moving), paired(backend, fixed, moving)


@SHAPES
@pytest.mark.parametrize("bins", [5, 32, 128])
def test_histogram_sums_match_numpy(backend, shape, bins):
    (fixed, moving), pairs = prepared(backend, shape, 1)
    matrices, which = population(shape), np.array([0, 1, 1, 0, 1])
    found = np.array(backend.histogram_sums(pairs, matrices, which, Binning(bins, 0.6))).T
    for sums, matrix, k in zip(found, matrices, which, strict=True):
        a, b = overlap(fixed[k], moving[k], matrix)
        joint = np.histogram2d(a[:, 0], b[:, 0], bins, [(0, 1), (0, 1)])[0]
        across, down = joint.sum(1), joint.sum(0)
        power = (joint**0.6 * (np.outer(across, down) / max(len(a), 1)) ** 0.4).sum() - len(a)
        expected = [len(a), *(xlogy(c, c).sum() for c in (joint, across, down)), power]
        np.testing.assert_allclose(sums, expected, rtol=2e-3, atol=3)


@pytest.mark.parametrize(
    ("shape", "channels"), [((37, 45), 1), ((37, 45), 2), ((11, 14, 17), 5), ((17, 15), 9)]
)
def test_moments_match_numpy(backend, shape, channels):
    (fixed, moving), pairs = prepared(backend, shape, channels)
    matrices, which = population(shape), np.array([1, 0, 1, 0, 0])
    for sums, matrix, k in zip(backend.moments(pairs, matrices, which), matrices, which, strict=True):
        a, b = overlap(fixed[k], moving[k], matrix)
        table = np.column_stack([np.ones(len(a)), a, b])
        np.testing.assert_allclose(sums, table.T @ table, rtol=1e-4)


@pytest.mark.parametrize(("shape", "channels"), [((37, 45), 1), ((37, 45), 2), ((11, 14, 17), 5)])
def test_cosine_sums_turn_the_fixed_tensor_with_the_candidate(backend, shape, channels):
    (fixed, moving), pairs = prepared(backend, shape, channels)
    matrices, which, basis = population(shape)[:4], np.array([1, 0, 1, 0]), traceless_basis(len(shape))
    for sums, matrix, k in zip(backend.cosine_sums(pairs, matrices, which), matrices, which, strict=True):
        a, b = overlap(fixed[k], moving[k], matrix)
        agreement = (a * b).sum()
        if channels > 1:
            turn, (ours, theirs) = matrix[:-1, :-1], (np.einsum("nc,cij->nij", own, basis) for own in (a, b))
            agreement = (turn @ ours @ turn.T * theirs).sum()
        np.testing.assert_allclose(sums, [len(a), agreement, (a * a).sum(), (b * b).sum()], rtol=2e-4)


def test_a_score_has_the_same_bits_whatever_shares_its_launch(backend):
    shape = (130, 150)  # enough samples for a lone candidate to be split over blocks
    (fixed, moving), pairs = prepared(backend, shape, 1)
    alone, matrices = paired(backend, fixed[:1], moving[:1]), np.tile(population(shape), (4, 1, 1))
    which = np.arange(20) % 5 // 3
    histogram = lambda *a: np.array(backend.histogram_sums(*a, Binning(32, 1.3))).T  # noqa: E731
    for sums in (histogram, backend.moments, backend.cosine_sums):
        assert np.array_equal(sums(alone, matrices[:1], which[:1])[0], sums(pairs, matrices, which)[5])


@SHAPES
def test_shrinking_averages_the_pixels_that_count_in_boxes_of_any_dtype(backend, shape):
    ndim, dtypes = len(shape), [np.uint16, np.float32, np.int64, np.float64]
    images = [
        (1000 * np.stack([texture(shape, k), texture(shape, 9)], -1)).astype(t) for k, t in enumerate(dtypes)
    ]
    images[1][..., 3, 4, 0], images[1][..., 8, 8, 1] = np.nan, np.inf
    mask, factors, weights = texture(shape, 5) > 0.3, (2, 3, 4)[-ndim:], np.array([0.25, 0.75])
    pixels = PixelBatch.of(
        [backend.upload(image) for image in images], [backend.upload(mask)] * 4, [weights] * 4
    )
    boxes = pixels.cropped(np.ones((4, ndim), int), pixels.sizes - 1)
    found = backend.shrink(boxes, np.tile([100.0, 800.0], (4, 1)), np.tile(factors[::-1], (4, 1)))
    for (values,), image in zip(downloaded(backend, found), images, strict=True):
        grey = (np.ma.masked_invalid(np.where(mask, image @ weights, np.nan)) - 100) / 700
        grey = grey.clip(0, 1)[tuple(slice(1, 1 + n * f) for n, f in zip(values.shape, factors, strict=True))]
        blocks = grey.reshape([k for n, f in zip(shape, factors, strict=True) for k in ((n - 1) // f, f)])
        np.testing.assert_allclose(
            values, blocks.mean(axis=tuple(range(1, 2 * ndim, 2))).filled(np.nan), atol=1e-5
        )


@SHAPES
def test_the_intensity_window_ignores_hot_pixels_and_content_is_found(backend, shape):
    image = np.zeros((*(3 * n for n in shape), 1), np.float32)
    image[..., shape[-1] : 2 * shape[-1], :] = 1 + texture(image.shape[:-1])[..., : shape[-1], None]
    image[(0,) * (len(shape) - 1)][shape[-1] * 3 // 2 - 3 :][:6] = 1e6 * (np.arange(6) % 2)[:, None]
    found = backend.statistics(PixelBatch.of([backend.upload(image)], [None], [np.ones(1)]), 30)
    assert found.windows[0, 0] == 0
    assert 1.7 < found.windows[0, 1] <= 2
    assert np.flatnonzero(found.content[0, 0]).tolist() == list(range(11, 21))


@pytest.mark.parametrize("shapes", [[(3, 40, 70), (2, 3, 3000)], [(40, 70), (900, 5)]], ids=["3D", "2D"])
def test_filtering_matches_scipy(backend, shapes):
    images = [np.random.default_rng(0).random((2, *shape), np.float32) for shape in shapes]
    taps, which = (
        [np.linspace(-1, 2, 9), np.ones(1), np.array([1, 0, -2.0])],
        np.array([[0, 1, 2], [2, 0, 0]]),
    )
    which = which[:, : len(shapes[0])]
    found = downloaded(backend, backend.filter(batch(backend, images), taps, which, CORRELATE))
    for values, expected, chosen in zip(found, images, which, strict=True):
        for axis, k in enumerate(chosen, 1):
            expected = ndimage.correlate1d(expected, taps[k], -axis, mode="nearest")
        np.testing.assert_allclose(values, expected, atol=2e-4)


@SHAPES
def test_smoothing_neither_spreads_nor_leaks_a_hole_and_leaves_no_detail_on_a_plain(backend, shape):
    images = [0 * image + np.float32(0.3) for image in unequal(shape)]
    taps, which = [np.array([0.1, 0.2, 0.4, 0.2, 0.1])], np.zeros((2, len(shape)), int)
    smooth, detail = (
        downloaded(backend, backend.filter(batch(backend, images), taps, which, m))
        for m in (SMOOTH, HIGH_PASS)
    )
    for k, image in enumerate(images):
        np.testing.assert_allclose(smooth[k], image, atol=1e-6)
        np.testing.assert_array_equal(detail[k], 0 * image)


@SHAPES
def test_orientation_is_the_normalised_structure_tensor(backend, shape):
    images, ndim = unequal(shape), len(shape)
    axes = np.random.default_rng(0).normal(size=(2, ndim, ndim))
    found = downloaded(backend, backend.orientation(batch(backend, images), axes, 0.4))
    for channels, (image,), own in zip(found, images, axes, strict=True):
        inner = (slice(1, -1),) * ndim
        g = (
            np.stack([part[inner] + 0 * image for part in np.gradient(np.pad(image, 1, "edge"))[::-1]], -1)
            @ own.T
        )
        length = np.linalg.norm(g, axis=-1)[..., None, None]
        tensor = g[..., None] * g[..., None, :] - length**2 * np.eye(ndim) / ndim
        expected = tensor / (length**2 + (0.4 * np.nanmean(length)) ** 2)
        np.testing.assert_allclose(
            np.einsum("c...,cij->...ij", channels, traceless_basis(ndim)), expected, atol=2e-4
        )


@SHAPES
def test_resampling_mixes_position_and_channels_inside_the_extent(backend, shape):
    ndim, image, matrix = len(shape), unequal(shape, 2)[0], motion(shape, 20, 1.3)
    size, mixing = np.array([shape[::-1]]), np.random.default_rng(0).normal(size=(1, 3, ndim + 2))
    (found,) = downloaded(
        backend, backend.resample(batch(backend, [image]), matrix[None], size, size - 2, mixing, 7)
    )
    at = mapped(matrix, pixel_points(shape)).T
    values = [ndimage.map_coordinates(channel, at[::-1], order=1, mode="nearest") for channel in image]
    inside = ((at >= -0.5) & (at < size.T - 0.5) & (pixel_points(shape).T < size.T - 2)).all(axis=0)
    np.testing.assert_allclose(
        found.reshape(3, -1), np.where(inside, mixing[0] @ [*at, *values], 7), atol=2e-4
    )


@pytest.mark.parametrize("feather", [True, False])
def test_fusion_weighs_tiles_by_depth_and_passes_over_missing_pixels(backend, feather):
    left, right = np.full((2, 8, 10, 1), [[[[100]]], [[[400]]]], np.float32)
    left[:2, 7] = np.nan
    size, flat = np.array([10, 8]), backend.upload(np.full((8, 10, 1), 0.5, np.float32))
    places = [motion((1, 1), shift=(-x, 0)) for x in (0, 6)]
    parts = [
        TilePart(backend.upload(t), 0 * size, size, m, np.array([2.0]))
        for t, m in zip((left, right), places, strict=True)
    ]
    fused = backend.download(backend.fuse(parts, flat, (8, 18, 1), feather=feather))[..., 0]
    overlap = [137.5, 212.5, 287.5, 362.5] if feather else [100, 100, 400, 400]
    np.testing.assert_allclose(fused[4], [100] * 6 + overlap + [400] * 6 + [0] * 2, rtol=1e-6)
    assert fused[:2, 7].tolist() == [400, 400]


def warp(backend, pixels, matrices, order, nodata=np.nan):
    fill = np.full(pixels.shape[-1], 7, pixels.dtype)
    return backend.download(
        backend.warp(backend.upload(pixels), matrices, pixels.shape[:-1], order, fill, nodata)
    )


@SHAPES
@pytest.mark.parametrize("order", [0, 1])
def test_warping_matches_scipy(backend, shape, order):
    pixels = np.stack([texture(shape, seed) for seed in range(2)], axis=-1)
    matrices = population(shape)
    for found, matrix in zip(warp(backend, pixels, matrices, order), matrices, strict=True):
        at = mapped(matrix, pixel_points(shape)).T[::-1]
        inside = ((at >= -0.5) & (at < np.array(shape)[:, None] - 0.5)).all(axis=0)
        expected = ndimage.map_coordinates(pixels[..., 1], at, order=order, mode="nearest")
        np.testing.assert_allclose(found[..., 1].ravel(), np.where(inside, expected, 7), atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 2), (40, 17), (150, 300)])
def test_warping_8_bit_colour_matches_scipy(backend, shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    matrices = np.array(
        [motion(shape, turn, 0.37, stretch) for turn, stretch in ((3, 0.7), (-100, 1.1), (0, 1))]
    )
    for found, matrix in zip(warp(backend, pixels, matrices, 1), matrices, strict=True):
        at = mapped(matrix, pixel_points(shape)).T[::-1]
        inside = ((at >= -0.5) & (at < np.array(shape)[:, None] - 0.5)).all(axis=0)
        for sample in range(3):
            expected = ndimage.map_coordinates(pixels[..., sample], at, float, order=1, mode="nearest")
            np.testing.assert_allclose(found[..., sample].ravel(), np.where(inside, expected, 7), atol=0.51)


@SHAPES
def test_cubic_warping_is_exact_on_a_parabola(backend, shape):
    def parabola(points):
        return ((points - 5) ** 2).sum(axis=1).reshape(*shape, 1).astype(np.float32)

    matrix, inner = motion(shape, 2, 0.3), (slice(3, -3),) * len(shape)
    found = warp(backend, parabola(pixel_points(shape)), matrix[None], 3)[0]
    np.testing.assert_allclose(found[inner], parabola(mapped(matrix, pixel_points(shape)))[inner], atol=1e-3)


def test_cubic_warping_rounds_and_clips_integers(backend):
    step = np.repeat(np.uint8([0, 255]), 5)[None, :, None].repeat(8, axis=0)
    found = warp(backend, step, motion((8, 10), shift=(0.25, 0))[None], 3)
    assert found[0, 4, 2:8, 0].tolist() == [0, 0, 52, 255, 255, 255]  # 255 * 0.203125 is 51.8


def test_warping_never_blends_a_missing_value(backend):
    pixels = np.full((8, 10, 1), 100, np.uint8)
    pixels[:, 5:] = 255
    found = warp(backend, pixels, motion((8, 10), shift=(0.4, 0))[None], 3, nodata=255)
    assert np.array_equal(found[0], pixels)


def test_correlation_finds_both_copies_of_a_template(backend):
    template, images = texture((9, 11)) - texture((9, 11)).mean(), np.zeros((2, 1, 48, 60), np.float32)
    images[0, 0, :9, :11], images[1, 0, 20:29, 5:16], images[1, 0, 3:12, 30:41] = (
        template,
        3 * template,
        2.5 * template,
    )
    spectra = backend.fft.rfftn(backend.upload(images), None, (2, 3))
    surfaces = backend.fft.irfftn(
        backend.cross_spectra(spectra, spectra, np.array([[0, 1]])), (48, 60), (1, 2)
    )
    weights = backend.upload(np.ones((1, 48, 60), np.float32))
    (peaks,) = backend.download(backend.peaks(surfaces, weights, np.zeros(1, int), 2))
    np.testing.assert_allclose(peaks[:, 1:], [[5, 20], [30, 3]], atol=0.01)
    np.testing.assert_allclose(peaks[:, 0], np.array([3, 2.5]) * (template**2).sum(), rtol=1e-4)


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_check_that_auto_makes_passes_a_sound_backend(backend, ndim):
    check_parity(backend, ndim)


@pytest.mark.parametrize(("operation", "words"), [("moments", "moments"), ("gradient_sums", "gradient sum")])
def test_that_check_fails_a_faulty_backend(monkeypatch, operation, words):
    faulty = NumpyBackend()
    sound = getattr(faulty, operation)
    monkeypatch.setattr(faulty, operation, lambda *arguments: 1.05 * sound(*arguments))
    with pytest.raises(RuntimeError, match=words):
        check_parity(faulty)
