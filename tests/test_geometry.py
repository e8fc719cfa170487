import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gpureg
from gpureg.geometry.matrices import jacobian, project
from gpureg.geometry.models import MODELS
from gpureg.geometry.rotations import quarter_turns, rotation, small_turns
from tests.scenes import motion


def test_rotations_match_scipy():
    vectors = np.random.default_rng(0).normal(size=(20, 3)) * np.linspace(0, 2, 20)[:, None]
    np.testing.assert_allclose(rotation(vectors), Rotation.from_rotvec(vectors).as_matrix(), atol=1e-12)


def test_the_search_leaves_no_rotation_far_from_one_it_tries():
    tried = Rotation.from_matrix(
        (quarter_turns(3)[:, None] @ small_turns(3, 2400)).reshape(-1, 3, 3)
    ).as_quat()
    nearest = np.abs(Rotation.random(2000, rng=0).as_quat() @ tried.T).max(axis=1)
    assert np.degrees(2 * np.arccos(nearest)).max() < 20


@pytest.mark.parametrize(("name", "ndim"), [("projective", 2), ("affine", 3)])
def test_one_unit_of_any_parameter_moves_points_by_about_one_unit(name, ndim):
    model, points = MODELS[name], np.random.default_rng(0).normal(500, 100, (4000, ndim))
    matrices = model.matrices(np.eye(model.size(ndim)), np.full(ndim, 500.0), 100 * np.sqrt(ndim))
    displacement = np.sqrt(((project(matrices, points) - points) ** 2).sum(axis=-1).mean(axis=-1))
    np.testing.assert_allclose(displacement, 1, atol=0.2)


def test_the_jacobian_of_a_perspective_matches_finite_differences():
    matrix = np.array([[1, 0.2, 3], [0.1, 0.9, -4], [1e-3, -2e-3, 1]])
    point = np.array([30.0, 70.0])
    steps = (project(matrix, point + 1e-6 * np.eye(2)) - project(matrix, point[None])) / 1e-6
    np.testing.assert_allclose(jacobian(matrix, point), steps.T, atol=1e-6)


def test_transforms_compose_and_invert_across_units():
    def placed(matrix, unit):
        return gpureg.Transform(matrix, *[gpureg.Grid((5, 5), np.eye(3), unit)] * 2)

    turn, shift = placed(motion((1, 1), 90), "mm"), placed(motion((1, 1), shift=(2000, 0)), "um")
    np.testing.assert_allclose((shift @ turn)([[1, 0]]), [[2, 1]], atol=1e-12)
    np.testing.assert_allclose((shift @ turn).inverse([2, 1]), [1, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "axes", "spatial", "channels"),
    [
        ((20, 30, 3), None, (20, 30), 3),
        ((3, 20, 30), None, (3, 20, 30), 1),
        ((1, 20, 30), None, (20, 30), 1),
        ((3, 20, 30), "cyx", (20, 30), 3),
        ((20, 30, 3), "zyx", (20, 30, 3), 1),
        ((5, 2, 20, 30), "zcyx", (5, 20, 30), 2),
    ],
)
def test_the_rule_for_an_arrays_axes(shape, axes, spatial, channels):
    image = gpureg.Image.from_array(np.zeros(shape), axes=axes)
    assert image.pixels.shape == (*spatial, channels)
