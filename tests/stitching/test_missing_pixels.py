"""No-data, mask bands and transparency never count, in any job."""

import numpy as np
import pytest
import rasterio
import tifffile

import gpureg
from tests.io.files import write_geotiff
from tests.scenes import texture

SCENE = (5 + 240 * texture((150, 300)).clip(0, 1)).astype(np.uint8)
PLACE = rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)
VALID = np.ones((150, 190), bool)
VALID[:, :12] = VALID[40:60, 120:140] = False  # in the overlap, and where no other tile helps


def write_masked(path, pixels, valid):
    with rasterio.open(write_geotiff(path, (pixels * valid)[None], PLACE), "r+") as file:
        file.write_mask(valid)
    return path


def marked(kind, path, pixels, valid):
    if kind == "nodata":
        return write_geotiff(path, np.where(valid, pixels.astype(np.int16), -9999)[None], PLACE, nodata=-9999)
    if kind == "mask band":
        return write_masked(path, pixels, valid)
    rgba = np.dstack([np.where(valid, pixels, 255)] * 3 + [255 * valid.astype(np.uint8)])
    if kind == "array":
        return rgba
    gpureg.write(path := path.with_suffix(".png"), rgba)
    return path


@pytest.mark.parametrize("kind", ["nodata", "mask band", "array", "png"])
def test_missing_pixels_are_neither_matched_nor_blended(tmp_path, kind, backend):
    tiles = [
        marked(kind, tmp_path / "0.tif", SCENE[:, :190], np.ones_like(VALID)),
        marked(kind, tmp_path / "1.tif", SCENE[:, 110:], VALID),
    ]
    mosaic = gpureg.stitch(tiles, [(0, 0), (114, 3)], backend=backend)
    np.testing.assert_allclose(mosaic.positions, [(0, 0), (110, 0)], atol=0.05)
    expected = SCENE.astype(int)
    expected[40:60, 230:250] = -9999 if kind == "nodata" else 0
    assert np.array_equal(np.atleast_3d(mosaic.fuse())[..., 0], expected)
    corrected = np.atleast_3d(mosaic.fuse(flat_field=True, match_exposure=True))[..., 0]
    assert np.abs(corrected - expected).max() <= 3
    mosaic.write(tmp_path / "out/m.tif")
    with tifffile.TiffFile(tmp_path / "out/m.tif") as file:
        assert file.pages.first.nodata == expected.min()
    if kind in ("nodata", "mask band"):
        with rasterio.open(tmp_path / "out/m.tif") as file, rasterio.open(tiles[0]) as first:
            assert (file.crs, file.res) == (first.crs, first.res)


def test_a_stack_keeps_its_no_data_apart(tmp_path):
    frames = [marked("nodata", tmp_path / f"{k}.tif", SCENE[:, 3 * k : 3 * k + 190], VALID) for k in range(3)]
    stack = gpureg.register_stack(frames, "translation")
    np.testing.assert_allclose(stack.matrices[:, 0, 2], [0, -3, -6], atol=0.05)
    stack.write(tmp_path / "out")
    written = tifffile.imread(tmp_path / "out/registered.tif")
    assert written.dtype == np.int16
    assert (written[2, :, :17] == -9999).all()
    assert np.abs(written - SCENE[:, :190])[written != -9999].max() <= 2


def test_a_mask_band_is_warped_with_its_image(tmp_path):
    fixed = write_geotiff(tmp_path / "fixed.tif", SCENE[None, :, :190], PLACE)
    moving = write_masked(tmp_path / "moving.tif", SCENE[:, 7:197], VALID)
    gpureg.save(gpureg.register(fixed, moving, "translation"), tmp_path / "out")
    with rasterio.open(tmp_path / "out/registered.tif") as file:
        valid, pixels = file.read_masks(1) > 0, file.read(1)
    assert not valid[:, :19].any()
    assert not valid[40:60, 127:147].any()
    assert valid.mean() > 0.85
    assert np.abs(pixels - SCENE[:, :190].astype(int))[valid].max() <= 2


def test_an_alpha_that_a_camera_left_at_zero_hides_nothing():
    rgba = np.dstack([SCENE] * 3 + [0 * SCENE])
    assert np.array_equal(gpureg.stitch([rgba[:, :190], rgba[:, 110:]]).fuse(), rgba[..., :3])
