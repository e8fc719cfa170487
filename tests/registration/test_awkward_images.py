"""What users of other tools run into."""

import numpy as np
import pytest
from scipy import ndimage

import gpureg
from tests.scenes import error, motion, moved, other_sensor, pair, texture


def solved(result, truth, shape, within=0.1):
    return result.reliable and error(result.pixel_matrix, truth, shape) < within


@pytest.mark.parametrize("turns", [0, 1, 2])
@pytest.mark.parametrize(("shape", "axes"), [((90, 120), (0, 1)), ((30, 40, 36), (0, 2))])
def test_an_image_against_itself_turned(shape, axes, turns):
    image = texture(shape)
    result = gpureg.register(image, np.rot90(image, turns, axes))
    assert result.reliable
    np.testing.assert_allclose(result.warp(), image, atol=0.02)


@pytest.mark.parametrize("swapped", [False, True])
def test_a_small_crop_is_found_in_a_large_image(swapped):
    scene = texture((700, 900))
    images = [np.rot90(other_sensor(scene)[500:590, 130:220]), scene]
    result = gpureg.register(*images[:: -1 if swapped else 1])
    found = result.transform.inverse if swapped else result.transform
    assert result.reliable
    assert error(found.matrix, [[0, -1, 219], [1, 0, 500], [0, 0, 1]], (90, 90)) < 0.1


def test_a_slab_is_found_in_a_turned_volume():
    fixed, moving, truth = pair((48, 48, 48), (50, 90, -30), (1, 2, -1))
    result = gpureg.register(fixed[26:38], moving)
    assert solved(result, truth @ motion((1, 1, 1), shift=(0, 0, 26)), (12, 48, 48), 0.2)


def test_a_long_strip():
    scene = texture((60, 2000))
    result = gpureg.register(scene[:50, :1500], other_sensor(scene)[7:, 400:])
    assert solved(result, motion((1, 1), shift=(-400, -7)), (50, 1500))


@pytest.mark.parametrize("missing", [np.nan, np.inf, -np.inf])
def test_pixels_that_are_not_finite_are_masked(missing):
    fixed, moving, truth = (array.copy() for array in pair())
    fixed[40:70, 20:90] = moving[np.random.default_rng(0).random(moving.shape) < 0.03] = missing
    assert solved(gpureg.register(fixed, moving), truth, fixed.shape)


def test_no_data_transparency_and_masked_arrays_are_masks():
    fixed, moving, _ = pair()
    shown, moving = texture(fixed.shape, 9) > 0.15, (moving.clip(0, 1) * 250).astype(np.uint8)
    expected = gpureg.register(fixed, moving, moving_mask=shown).pixel_matrix
    for hidden in (
        gpureg.Image.from_array(np.where(shown, moving, 255), nodata=255),
        np.dstack([np.where(shown, moving, 9)] * 3 + [255 * shown]).astype(np.uint8),
        np.ma.masked_array(moving, ~shown),
    ):
        assert error(gpureg.register(fixed, hidden).pixel_matrix, expected, fixed.shape) < 0.03


def test_pixels_outside_a_mask_have_no_effect():
    fixed, moving, truth = pair((300, 320))
    mask = np.zeros(fixed.shape, bool)
    mask[110:200, 100:180] = True  # a twelfth of the image: overlap is counted inside it
    mask[140:150, 120:140] = False
    decoy = np.where(mask, fixed, 1e4 * moving)
    plain, tempted = (gpureg.register(image, moving, fixed_mask=mask) for image in (fixed, decoy))
    assert np.array_equal(plain.pixel_matrix, tempted.pixel_matrix)
    assert solved(plain, truth, fixed.shape, 0.2)


def test_hot_pixels_and_a_narrow_range_change_little():
    fixed, moving, truth = pair()
    hot = (moving.clip(0, 1) * 255).astype(np.uint16)
    hot.flat[np.random.default_rng(1).choice(hot.size, 25)] = 65535
    assert solved(gpureg.register(fixed, hot), truth, fixed.shape)


def test_a_small_object_on_a_large_empty_canvas():
    fixed = np.zeros((1200, 1200), np.float32)
    fixed[300:380, 700:790] = texture((80, 90))
    truth = motion(fixed.shape, 33, (40, -25))
    result = gpureg.register(fixed, moved(fixed, truth))
    assert result.reliable
    assert np.abs(result.transform([745, 340]) - gpureg.Transform(truth)([745, 340])).max() < 0.05


def test_sparse_spots_on_noise():
    random, spots = np.random.default_rng(0), np.zeros((400, 400))
    spots.flat[random.choice(spots.size, 60)] = 1000
    spots, truth = ndimage.gaussian_filter(spots, 1.5), motion(spots.shape, 25, (10, 5))
    fixed, moving = (image + random.normal(100, 2, spots.shape) for image in (spots, moved(spots, truth)))
    assert solved(gpureg.register(fixed, moving), truth, spots.shape, 0.3)


@pytest.mark.parametrize("dtype", [bool, np.int8, ">u2", np.int64, np.float16])
def test_any_dtype_works_and_is_kept(dtype):
    fixed, moving, truth = pair()
    moving = moving > 0.2 if dtype is bool else (moving * 120).astype(dtype)
    result = gpureg.register(fixed, moving)
    assert solved(result, truth, fixed.shape, 0.3)
    assert result.warp().dtype == np.dtype(dtype).newbyteorder("=")


def test_colour_against_grey_and_strided_arrays():
    fixed, moving, truth = pair()
    colour = np.asfortranarray(np.dstack([moving, 1 - moving, moving**2]))
    result = gpureg.register(fixed.repeat(2, axis=1)[:, ::2], colour)
    assert solved(result, truth, fixed.shape)
    assert result.warp().shape == (*fixed.shape, 3)


def test_a_named_channel_is_matched_and_every_channel_is_warped():
    fixed, moving, truth = pair()
    channels = gpureg.Image.from_array(np.stack([fixed * 50, moving]), axes="cyx")
    result = gpureg.register(fixed, channels, channel=1)
    assert solved(result, truth, fixed.shape)
    assert result.warp().shape == (2, *fixed.shape)


Y, X = np.indices((200, 200))
AMBIGUOUS = {
    "checks": np.sin(X / 4) * np.sin(Y / 4),
    "tiles": np.tile(texture((50, 50)), (4, 4)),
    "two periods": np.tile(texture((200, 100)), (1, 2)),
    "stripes": np.sin(X / 5 + np.sin(X / 17)),
    "one edge": np.tanh((X - 90) / 2),
    "rings": np.sin(np.hypot(X - 100, Y - 100) / 3),
    "ramp": X + 0.5 * Y,
    "smooth": ndimage.gaussian_filter(np.random.default_rng(0).normal(size=X.shape), 40),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_pair_is_solved_or_doubted(name):
    scene = AMBIGUOUS[name]
    result = gpureg.register(scene[:140, :140], scene[33:173, 58:198])
    assert not result.reliable or error(result.pixel_matrix, motion((1, 1), shift=(-58, -33)), (140, 140)) < 1


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("shape", "model"), [((150, 170), "rigid"), ((150, 170), "affine"), ((24, 24), "rigid")]
)
def test_unrelated_images_are_doubted(shape, model, seed):
    result = gpureg.register(texture(shape, 10 + seed), texture(shape, 20 + seed), model)
    assert not result.reliable
    assert "chance" in result.reason


def test_unrelated_volumes_are_doubted():
    assert not gpureg.register(texture((32, 32, 32), 1), texture((32, 32, 32), 2)).reliable


@pytest.mark.parametrize("scale", [1.06, 1.15])
def test_a_model_that_cannot_fit_is_doubted(scale):
    fixed = texture((300, 300))
    result = gpureg.register(fixed, moved(fixed, motion(fixed.shape, 10, 3, scale)), "rigid")
    assert not result.reliable


IMAGE = texture((40, 50))
BAD_INPUT = {
    "constant": ({"fixed": np.ones((40, 40))}, ValueError, "fixed image is constant"),
    "all NaN": ({"moving": np.full((40, 40), np.nan)}, ValueError, "no pixel left"),
    "empty mask": ({"fixed_mask": np.zeros((40, 50))}, ValueError, "fixed mask is empty"),
    "mask shape": ({"moving_mask": np.ones((4, 5))}, ValueError, r"mask has shape \(4, 5\)"),
    "2D and 3D": ({"moving": texture((20, 20, 20))}, ValueError, "both must be 2D or both 3D"),
    "1D": ({"fixed": np.arange(50)}, ValueError, "2D or 3D"),
    "empty": ({"fixed": np.ones((0, 9))}, ValueError, "empty"),
    "tiny": ({"fixed": IMAGE[:3]}, ValueError, "at least 8 pixels"),
    "complex": ({"fixed": IMAGE * 1j}, TypeError, "real numbers"),
    "None": ({"fixed": None}, TypeError, "real numbers"),
    "no file": ({"fixed": "absent.png"}, FileNotFoundError, "absent.png"),
    "model": ({"transform": "elastic"}, ValueError, "choose from translation, rigid"),
    "metric": ({"metric": "ssim"}, ValueError, "choose from mi, nmi"),
    "setting": ({"metric": "renyi:order=2"}, ValueError, "no setting 'order'; it has alpha"),
    "setting's value": ({"metric": "mi:bins=1"}, ValueError, "bins must be"),
    "optimizer": ({"optimizer": 5}, TypeError, "optimizer must be"),
    "singular start": ({"initial": np.zeros((3, 3))}, ValueError, "invertible"),
    "3D start": ({"initial": np.eye(4)}, ValueError, "3D"),
    "limits": ({"limits": 5}, TypeError, "Limits"),
    "seed": ({"seed": -1}, ValueError, "seed"),
    "channel": ({"fixed": np.dstack([IMAGE] * 3), "channel": 3}, ValueError, "no channel 3"),
}


@pytest.mark.parametrize("name", BAD_INPUT)
def test_bad_input_is_an_error_that_names_the_cause(name):
    arguments, kind, words = BAD_INPUT[name]
    with pytest.raises(kind, match=words) as raised:
        gpureg.register(**{"fixed": IMAGE, "moving": IMAGE} | arguments)
    assert isinstance(raised.value, gpureg.GpuregError)
