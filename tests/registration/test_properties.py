"""Seeded properties of the default search."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gpureg
from tests.scenes import error, motion, moved, other_sensor, pair, texture

PLANE, VOLUME = (160, 190), (44, 52, 48)
CASES = [(model, PLANE) for model in ("translation", "rigid", "similarity", "affine", "projective")]
CASES += [(model, VOLUME) for model in ("translation", "rigid", "similarity", "affine")]


def random_motion(model, shape, random):
    ndim = len(shape)
    turn = random.uniform(-180, 180) if ndim == 2 else Rotation.random(rng=random).as_rotvec(degrees=True)
    stretch = {"translation": 1, "rigid": 1, "similarity": random.uniform(0.85, 1.18)}.get(
        model, random.uniform(0.9, 1.1, ndim)
    )
    matrix = motion(
        shape, turn * (model != "translation"), random.uniform(-0.12, 0.12, ndim) * min(shape), stretch
    )
    if model == "projective":
        tilt = np.eye(3)
        tilt[2, :2] = random.uniform(-3e-4, 3e-4, 2)
        matrix = matrix @ tilt
    return matrix


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("model", "shape"), CASES)
def test_a_random_motion_is_recovered(model, shape, seed):
    fixed, truth = texture(shape, seed), random_motion(model, shape, np.random.default_rng(seed))
    result = gpureg.register(fixed, moved(other_sensor(fixed), truth), model)
    assert result.reliable
    assert error(result.transform.matrix, truth, shape) < 0.15


@pytest.mark.parametrize("scale", [0.5, 0.7, 1.45, 2.0])
def test_scales_from_a_half_to_two_are_found(scale):
    fixed, truth = texture((260, 260)), motion((260, 260), 70, (4, -3), scale)
    result = gpureg.register(fixed, moved(other_sensor(fixed), truth), "similarity")
    assert result.reliable
    assert error(result.transform.matrix, truth, fixed.shape) < 0.3


@pytest.mark.parametrize("shift", [(112, 0), (0, -112), (-74, 74)])
def test_a_quarter_of_overlap_is_enough(shift):
    scene, (x, y) = texture((400, 400)), 125 + np.array(shift)
    result = gpureg.register(scene[125:275, 125:275], other_sensor(scene)[y : y + 150, x : x + 150])
    assert result.reliable
    assert error(result.transform.matrix, motion((150, 150), shift=-np.array(shift)), (150, 150)) < 0.2


@pytest.mark.parametrize(
    ("shape", "turn", "shift"), [(PLANE, 130, (5, 8)), (VOLUME, (40, -70, 20), (2, 1, -3))]
)
def test_swapping_the_images_gives_the_inverse(shape, turn, shift):
    fixed, moving, _ = pair(shape, turn, shift)
    there, back = gpureg.register(fixed, moving).transform, gpureg.register(moving, fixed).transform
    assert error(there.matrix, back.inverse.matrix, shape) < 0.1


@pytest.mark.parametrize(("gain", "offset"), [(10, 0), (1e-30, 0), (1e200, 0), (-3, 5), (1, 1e9)])
def test_rescaling_intensities_changes_nothing(gain, offset):
    fixed, moving, _ = pair()
    plain, rescaled = (
        gpureg.register(fixed, image).transform.matrix
        for image in (moving, moving.astype(float) * gain + offset)
    )
    assert error(plain, rescaled, fixed.shape) < 0.005


def test_the_same_call_gives_the_same_bits():
    first, second = (
        gpureg.register(*pair()[:2], optimizer="session-hs", seed=4).pixel_matrix for _ in range(2)
    )
    assert np.array_equal(first, second)


def test_a_large_pair_is_refined_at_full_resolution():
    tile = (texture((700, 700)) * 60000).astype(np.uint16)
    scene = (
        np.block([[tile, tile.T[::-1] // 2], [tile[:, ::-1] // 3, 60000 - tile.T]]).repeat(2, 0).repeat(2, 1)
    )
    result = gpureg.register(scene[:2500, :2600], np.rot90(scene[171:, 93:]))
    assert error(result.pixel_matrix, [[0, 1, -171], [-1, 0, 2799], [0, 0, 1]], (2500, 2600)) < 0.05
