"""The refinement's own optimizer, on peaks whose tops are known."""

import numpy as np

from gpureg.optimizers.newton import newton

BEND = np.array([[2.0, 0.9, -0.4], [0.9, 1.0, 0.2], [-0.4, 0.2, 1.5]])
TOPS = np.array([[0.1, -0.2, 0.1], [2.5, -1.5, 1.0]])


def peaks(tops, counts=None):
    def objective(points):
        offsets, live = points - tops[:, None], ~np.isnan(points[..., 0])
        if counts is not None:
            counts.append(live.sum(axis=1).tolist())
        return np.where(live, 5 - np.einsum("rpi,ij,rpj->rp", offsets, BEND, offsets) / 2, -np.inf)

    return objective


def test_a_tilted_quadratic_gives_its_top_its_height_and_its_curvature():
    summit = newton(peaks(TOPS), 2, 3, radius=1.0)
    np.testing.assert_allclose(summit.parameters, TOPS, atol=1e-9)
    np.testing.assert_allclose(summit.height, 5)
    np.testing.assert_allclose(summit.curvature, [BEND, BEND], atol=1e-9)


def test_near_the_top_only_the_axes_are_scored_again():
    newton(peaks(np.array([[0.5, 0.5, 0.0], [1.5, -1.0, 1.0]]), counts := []), 2, 3, radius=1.0)
    assert counts == [[13, 13], [7, 13], [0, 7]]


def test_a_run_ends_where_it_would_alone():
    def rough(tops):
        return lambda points: (
            np.exp(peaks(tops)(points) / 3) + 0.05 * np.nan_to_num(np.sin(7 * points)).sum(axis=2)
        )

    together = newton(rough(TOPS), 2, 3, radius=0.7).parameters
    for run in range(2):
        assert np.array_equal(newton(rough(TOPS[[run]]), 1, 3, radius=0.7).parameters[0], together[run])
