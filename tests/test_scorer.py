"""Each metric against an independent computation."""

import numpy as np
import pytest
from scipy import ndimage, stats

import gpureg
from gpureg.metrics.catalogue import METRICS
from tests.scenes import mapped, motion, other_sensor, pixel_points, texture

SHAPES = pytest.mark.parametrize("shape", [(50, 60), (14, 16, 18)], ids=["2D", "3D"])


def images(shape):
    return texture(shape) * 900 + 50, other_sensor(texture(shape)) * 300 + 40 * texture(shape, 1)


def overlap(fixed, moving, matrix):
    warped = ndimage.map_coordinates(
        moving.astype(float), mapped(matrix, pixel_points(fixed.shape)).T[::-1], order=1, cval=np.nan
    )
    return fixed.ravel()[~np.isnan(warped)], warped[~np.isnan(warped)]


def joint_histogram(fixed, moving, matrix, bins=16):
    ranges = [(float(image.min()), float(image.max())) for image in (fixed, moving)]
    return np.histogram2d(*overlap(fixed, moving, matrix), bins, ranges)[0]


def power_sum(joint, alpha):
    p = joint / joint.sum()
    return (p[p > 0] ** alpha * np.outer(p.sum(1), p.sum(0))[p > 0] ** (1 - alpha)).sum()


def nmi(joint):
    return (stats.entropy(joint.sum(0)) + stats.entropy(joint.sum(1))) / stats.entropy(joint.ravel())


OF_HISTOGRAMS = {
    "mi": lambda joint: stats.entropy(joint.ravel(), np.outer(joint.sum(1), joint.sum(0)).ravel()),
    "nmi": nmi,
    "renyi:alpha=0.5": lambda joint: -2 * np.log(power_sum(joint, 0.5)),
    "tsallis:alpha=0.5": lambda joint: -2 * (power_sum(joint, 0.5) - 1),
    "renyi:alpha=2": lambda joint: np.log(power_sum(joint, 2)),
}
OF_VALUES = {"ncc": lambda a, b: stats.pearsonr(a, b)[0], "msd": lambda a, b: -np.mean((a - b) ** 2)}


@SHAPES
@pytest.mark.parametrize("metric", [*OF_HISTOGRAMS, *OF_VALUES])
def test_a_metric_equals_its_definition(backend, shape, metric):
    pair, matrices = images(shape), [motion(shape, 4, 0.7), motion(shape, -30, -2.2, 1.1)]
    if metric in OF_VALUES:
        expected = [OF_VALUES[metric](*overlap(*pair, matrix)) for matrix in matrices]
    else:
        expected = [OF_HISTOGRAMS[metric](joint_histogram(*pair, matrix)) for matrix in matrices]
    np.testing.assert_allclose(
        gpureg.Scorer(*pair, metric, bins=16, backend=backend).score(matrices), expected, rtol=2e-3
    )


def test_orientation_is_the_correlation_of_doubled_gradient_angles(backend):
    def doubled(image):
        gx, gy = (
            ndimage.correlate1d(image.astype(float), [-0.5, 0, 0.5], axis, mode="nearest") for axis in (1, 0)
        )
        length = np.hypot(gx, gy)
        return (gx + 1j * gy) ** 2 / (length**2 + (0.4 * length.mean()) ** 2)

    fixed, moving = images((50, 50))
    a, b = doubled(fixed), doubled(moving)
    expected = np.vdot(a, b).real / np.linalg.norm(a) / np.linalg.norm(b)
    scorer = gpureg.Scorer(fixed, np.rot90(moving), gpureg.Orientation(sigma=0, surround=0), backend=backend)
    np.testing.assert_allclose(scorer.score([motion((50, 50), -90).round()]), expected, rtol=1e-4)


def test_mutual_information_equals_scikit_learns():
    from sklearn.metrics import mutual_info_score

    fixed, moving = ((texture((50, 60), seed) * 7.999).astype(int) for seed in range(2))
    expected = mutual_info_score(fixed.ravel(), moving.ravel())
    np.testing.assert_allclose(gpureg.Scorer(fixed, moving).score([np.eye(3)]), expected)


def test_renyi_tends_to_mutual_information():
    pair, matrix = images((50, 60)), [motion((50, 60), 4)]
    expected = gpureg.Scorer(*pair).score(matrix)
    for alpha in (1 - 1e-9, 1, 1 + 1e-12, 1.0001):
        np.testing.assert_allclose(
            gpureg.Scorer(*pair, gpureg.Renyi(alpha)).score(matrix), expected, rtol=1e-4
        )


@pytest.mark.parametrize("bins", [10, 25, 50, 200])
def test_whole_numbers_on_a_bins_edge_fall_in_the_upper_bin(backend, bins):
    image = np.arange(201, dtype=np.uint8).repeat(4).reshape(12, 67)
    expected = stats.entropy(np.bincount(np.minimum(image.ravel().astype(int) * bins // 200, bins - 1)))
    np.testing.assert_allclose(
        gpureg.Scorer(image, image, bins=bins, backend=backend).score([np.eye(3)]), expected
    )


def test_masks_leave_points_out(backend):
    fixed, moving = images((50, 60))
    first, second = texture((50, 60), 3) > 0.3, texture((50, 60), 4) > 0.3
    scorer = gpureg.Scorer(fixed, moving, "ncc", fixed_mask=first, moving_mask=second, backend=backend)
    np.testing.assert_allclose(
        scorer.score([np.eye(3)]), stats.pearsonr(fixed[first & second], moving[first & second])[0], rtol=1e-4
    )


@pytest.mark.parametrize("metric", METRICS)
def test_no_overlap_scores_minus_infinity(backend, metric):
    matrices = [
        motion((50, 60), shift=500),
        np.full((3, 3), np.nan),
        np.zeros((3, 3)),
        np.full((3, 3), np.inf),
    ]
    assert (gpureg.Scorer(*images((50, 60)), metric, backend=backend).score(matrices) == -np.inf).all()


def test_samples_are_a_seeded_subset():
    pair, matrix = images((150, 170)), [motion((150, 170), 2)]
    first, again, other = (
        gpureg.Scorer(*pair, "ncc", samples=4000, seed=seed).score(matrix) for seed in (0, 0, 1)
    )
    assert first == again != other
    np.testing.assert_allclose(first, gpureg.Scorer(*pair, "ncc").score(matrix), atol=0.04)


def test_populations_keep_their_shape_and_wrong_ones_are_refused():
    scorer = gpureg.Scorer(*images((50, 60)), samples=10)
    assert scorer.score(np.tile(np.eye(3), (2, 40_000, 1, 1))).shape == (2, 40_000)
    assert scorer.score(np.empty((0, 3, 3))).shape == (0,)
    with pytest.raises(ValueError, match=r"\(n, 3, 3\)"):
        scorer.score(np.eye(4))
