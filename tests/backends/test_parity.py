"""Every backend against computations that share no code with it."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import xlogy

from gpureg.backends.parity import check_parity
from gpureg.backends.protocol import Binning, Window
from gpureg.backends.selection import get_backend
from gpureg.imaging.correlation import Correlator, highest_peaks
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


def prepared(backend, shape, channels):
    """Two pairs with holes."""
    images = np.array([texture(shape, seed) for seed in range(4 * channels)]).reshape(2, 2, channels, *shape)
    images[0, 0, ..., 3:6, 4:9] = images[1, 1, ..., 5:8, 2:6] = np.nan
    points = np.stack([pixel_points(shape).T.astype(np.float32)] * 2)
    arrays = points, images[0].reshape(2, channels, -1), images[1]
    return images, backend.pair(*map(backend.upload, arrays))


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


def test_a_score_has_the_same_bits_whatever_shares_its_launch(backend):
    shape = (130, 150)  # enough samples for a lone candidate to be split over blocks
    _, pairs = prepared(backend, shape, 1)
    matrices, which = np.tile(population(shape), (4, 1, 1)), np.zeros(20, int)
    for sums in (lambda *a: np.array(backend.histogram_sums(*a, Binning(32, 1.3))).T, backend.moments):
        assert np.array_equal(sums(pairs, matrices[:1], which[:1])[0], sums(pairs, matrices, which)[5])


@SHAPES
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_shrinking_averages_the_pixels_that_count(backend, shape, dtype):
    pixels = (1000 * np.stack([texture(shape, seed) for seed in range(2)], axis=-1)).astype(dtype)
    mask, factors = texture(shape, 5) > 0.3, (2, 3, 4)[-len(shape) :]
    if dtype == np.float32:
        pixels[..., 3, 4, 0], pixels[..., 8, 8, 1] = np.nan, np.inf
    weights = np.array([0.25, 0.75])
    found = backend.shrink(backend.upload(pixels), backend.upload(mask), weights, Window(100, 800), factors)
    grey = np.ma.masked_invalid(np.where(mask, pixels @ weights, np.nan))
    grey = ((grey - 100) / 700).clip(0, 1)[
        tuple(slice(n // f * f) for n, f in zip(shape, factors, strict=True))
    ]
    blocks = grey.reshape([k for n, f in zip(shape, factors, strict=True) for k in (n // f, f)])
    expected = blocks.mean(axis=tuple(range(1, 2 * len(shape), 2))).filled(np.nan)
    np.testing.assert_allclose(backend.download(found), expected, atol=1e-5)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("shape", [(3, 40, 70), (2, 3, 3000)])
def test_filtering_matches_scipy(backend, shape, axis):
    values, taps = np.random.default_rng(0).random(shape, np.float32), np.linspace(-1, 2, 9)
    found = backend.download(backend.filter(backend.upload(values), taps, axis))
    np.testing.assert_allclose(found, ndimage.correlate1d(values, taps, axis, mode="nearest"), atol=1e-5)


@SHAPES
def test_gradient_forms_match_numpy(backend, shape):
    values = np.array([texture(shape, seed) for seed in range(2)])
    values[1, ..., 4, 6] = np.nan
    forms = np.random.default_rng(0).normal(size=(3, len(shape), len(shape)))
    forms += forms.swapaxes(1, 2)
    for found, image in zip(
        backend.download(backend.gradient_forms(backend.upload(values), forms)), values, strict=True
    ):
        inner = (slice(1, -1),) * len(shape)
        gradient = np.stack([part[inner] for part in np.gradient(np.pad(image, 1, "edge"))[::-1]], axis=-1)
        expected = [np.where(np.isnan(image), np.nan, (gradient @ form * gradient).sum(-1)) for form in forms]
        np.testing.assert_allclose(found, expected, atol=1e-5)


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
    template, target = texture((9, 11)) - texture((9, 11)).mean(), np.zeros((40, 50), np.float32)
    target[20:29, 5:16], target[3:12, 30:41] = 3 * template, 2.5 * template
    surfaces = Correlator(backend, backend.upload(target[None, None]), (48, 60)).surfaces(
        backend.upload(template[None, None])
    )
    peaks = highest_peaks(backend, surfaces, 2, 2)
    assert peaks.positions[0, 0].tolist() == [[20, 5], [3, 30]]
    np.testing.assert_allclose(peaks.heights[0, 0], np.array([3, 2.5]) * (template**2).sum(), rtol=1e-4)


def test_the_check_that_auto_makes_passes_a_sound_backend_and_fails_a_faulty_one(backend):
    class Faulty(type(get_backend("numpy"))):
        def moments(self, *arguments):
            return 1.05 * super().moments(*arguments)

    check_parity(backend)
    with pytest.raises(RuntimeError, match="moments"):
        check_parity(Faulty())
