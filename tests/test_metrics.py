"""The published metrics that go beyond a plain histogram, against independent computations."""

from itertools import product

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, stats

import gpureg
from gpureg.imaging.grey import Grey
from gpureg.metrics.components import Neighbourhoods
from gpureg.metrics.regional import RIDGE
from gpureg.scorer import whole_image
from tests.scenes import mapped, motion, moved, pixel_points, texture
from tests.test_scorer import SHAPES, images, joint_histogram, nmi


def information(joint):
    return stats.entropy(joint.ravel(), np.outer(joint.sum(1), joint.sum(0)).ravel())


def unit(image):
    return (image.astype(float) - np.nanmin(image)) / (np.nanmax(image) - np.nanmin(image))


def sampled(image, matrix):
    at = mapped(matrix, pixel_points(image.shape)).T[::-1]
    return ndimage.map_coordinates(image, at, order=1, cval=np.nan)


@SHAPES
@pytest.mark.parametrize("interpolation", ["nearest", "partial-volume"])
def test_nearest_and_partial_volume_histograms(backend, shape, interpolation):
    (fixed, moving), matrix = map(unit, images(shape)), motion(shape, 9, 0.8)
    at = mapped(matrix, pixel_points(shape))[:, ::-1]
    inside = ((at >= 0) & (at <= np.array(shape) - 1)).all(axis=1)
    at, joint = at[inside].round() if interpolation == "nearest" else at[inside], 0
    for corner in product((np.floor, lambda v: np.floor(v) + 1), repeat=len(shape)):
        cell = np.column_stack([side(v) for side, v in zip(corner, at.T, strict=True)]).astype(int)
        values = moving[tuple(np.minimum(cell, np.array(shape) - 1).T)]
        weights = (1 - np.abs(cell - at)).prod(axis=1)
        joint += np.histogram2d(fixed.ravel()[inside], values, 32, [(0, 1)] * 2, weights=weights)[0]
    scorer = gpureg.Scorer(fixed, moving, f"mi:interpolation={interpolation}", backend=backend)
    np.testing.assert_allclose(scorer.score([matrix]), information(joint), rtol=1e-3)


@SHAPES
def test_gradient_mutual_information(backend, shape):
    fixed, moving = map(unit, images(shape))
    matrix = motion(shape, 25, 0.6, 1.1)
    ndim = len(shape)

    def gradient(image):
        smooth = ndimage.gaussian_filter(image, 1.5, mode="nearest", truncate=3)
        return [ndimage.correlate1d(smooth, [-0.5, 0, 0.5], axis, mode="nearest") for axis in range(ndim)][
            ::-1
        ]

    a = np.reshape(gradient(fixed), (ndim, -1))
    b = matrix[:-1, :-1].T @ [sampled(part, matrix) for part in gradient(moving)]
    lengths = np.linalg.norm([a, b], axis=1)
    angle = np.arccos(((a * b).sum(axis=0) / lengths.prod(axis=0)).clip(-1, 1))
    expected = nmi(joint_histogram(fixed, moving, matrix, 32)) * np.nansum(
        (np.cos(2 * angle) + 1) / 2 * lengths.min(axis=0)
    )
    np.testing.assert_allclose(
        gpureg.Scorer(fixed, moving, "gmi", backend=backend).score([matrix]), expected, rtol=2e-3
    )


@SHAPES
def test_regional_mutual_information(backend, shape):
    noise = np.random.default_rng(0).normal(0, 0.1, (2, *shape))
    pair, ndim = texture(shape) + noise, len(shape)
    windows = [
        sliding_window_view(np.pad(image, 1, "edge"), (3,) * ndim).reshape(-1, 3**ndim) for image in pair
    ]
    a, b, joint = (
        stats.multivariate_normal(cov=np.cov(v.T)).entropy() for v in (*windows, np.hstack(windows))
    )
    found = gpureg.Scorer(*pair, "rmi", backend=backend).score([np.eye(ndim + 1)])
    np.testing.assert_allclose(found, a + b - joint, rtol=200 * RIDGE)


def first_component(image, radius):
    windows = sliding_window_view(image, (2 * radius + 1,) * image.ndim)
    rows = windows.reshape(-1, (2 * radius + 1) ** image.ndim)
    complete = rows[~np.isnan(rows).any(axis=1)]
    component = np.linalg.svd(complete - complete.mean(axis=0), full_matrices=False)[2][0]
    component *= np.sign(component.sum())
    return component, (rows @ component).reshape(windows.shape[: image.ndim])


@pytest.mark.parametrize(("shape", "radius"), [((50, 60), 1), ((50, 60), 4), ((14, 16, 18), 1)])
@pytest.mark.parametrize("metric", [gpureg.EmpcaMutualInformation, gpureg.PcaMutualInformation])
def test_the_component_and_its_information_equal_those_from_an_svd(backend, metric, shape, radius):
    fixed, moving = map(unit, images(shape))
    fixed[..., 5:7, 8:11] = np.nan
    (component, a), (_, b) = (first_component(image, radius) for image in (fixed, moving))
    values = whole_image(Grey.of(gpureg.Image.from_array(fixed)), backend).images.array(0)[0]
    found = metric(radius=radius).component(Neighbourhoods(backend, values, radius))
    np.testing.assert_allclose(np.abs(found.ravel()), np.abs(component), atol=2e-3)
    joint = np.histogram2d(unit(a)[~np.isnan(a)], unit(b)[~np.isnan(a)], 8, [(0, 1)] * 2)[0]
    score = gpureg.Scorer(fixed, moving, metric(radius=radius, bins=8), backend=backend).score(
        [np.eye(len(shape) + 1)]
    )
    np.testing.assert_allclose(score, information(joint), rtol=0.01)


def test_finding_the_component_again_for_each_candidate_would_change_little():
    image = texture((120, 120))
    once = first_component(image, 2)[0]
    for turn in (10, 45, 90):
        again = first_component(moved(image, motion(image.shape, turn, 3))[20:-20, 20:-20], 2)[0]
        assert once @ again > 0.999


@pytest.mark.parametrize("sampling", ["grid", "random", "fresh"])
def test_a_share_of_the_pixels_estimates_the_whole_and_only_fresh_samples_vary(backend, sampling):
    pair, matrix = images((150, 170)), [motion((150, 170), 2)]
    scorer = gpureg.Scorer(*pair, "ncc", sampling=f"{sampling}:share=0.2", backend=backend)
    first, second = scorer.score(matrix), scorer.score(matrix)
    assert (first != second) == (sampling == "fresh")
    np.testing.assert_allclose(first, gpureg.Scorer(*pair, "ncc").score(matrix), atol=0.03)
