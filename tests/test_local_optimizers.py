"""The core's own optimizers, on peaks whose tops are known."""

import numpy as np
import pytest

from gpureg.optimizers.local import CoordinateAscent, Newton

CURVATURE = np.array([[2.0, 0.9, -0.4], [0.9, 1.0, 0.2], [-0.4, 0.2, 1.5]])
TOPS = np.array([[0.1, -0.2, 0.1], [2.5, -1.5, 1.0]])


def peaks(tops, curvature=CURVATURE, roughness=0.0):
    def objective(points, runs):
        offsets, live = points - tops[runs, None], ~np.isnan(points[..., 0])
        heights = 5 - np.einsum("rpi,ij,rpj->rp", offsets, curvature, offsets) / 2
        return np.where(live, heights + roughness * np.sin(7 * points).sum(axis=2), -np.inf), 1.0 * live

    return objective


def test_newton_gives_a_tilted_quadratics_top_its_height_and_its_curvature():
    found = Newton(radius=1.0).maximize(peaks(TOPS), 3, np.full(2, 0.3))
    np.testing.assert_allclose(found.parameters, TOPS, atol=1e-9)
    np.testing.assert_allclose(found.score, 5)
    np.testing.assert_allclose(found.curvature, [CURVATURE, CURVATURE], atol=1e-9)


def test_coordinate_ascent_reaches_the_top_of_an_upright_quadratic():
    found = CoordinateAscent(radius=1.0, steps=8).maximize(peaks(TOPS, 2 * np.eye(3)), 3, np.zeros(2))
    np.testing.assert_allclose(found.parameters, TOPS, atol=1e-6)
    np.testing.assert_allclose(found.initial, 5 - (TOPS**2).sum(axis=1))


@pytest.mark.parametrize("method", [Newton(radius=0.7), CoordinateAscent(radius=0.7, steps=6)])
def test_a_run_ends_where_it_would_alone(method):
    together = method.maximize(peaks(TOPS, roughness=0.05), 3, np.full(2, 0.3))
    for run in range(2):
        alone = method.maximize(peaks(TOPS[[run]], roughness=0.05), 3, np.full(1, 0.3))
        assert np.array_equal(alone.parameters[0], together.parameters[run])
