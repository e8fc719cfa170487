"""`--grid moving`, `--header-only` and `--nodata`, as the formats' own libraries read the results."""

import nibabel
import numpy as np
import pytest
import rasterio

import gpureg
from tests.io.files import write_geotiff
from tests.scenes import texture

FINE = (5 + 240 * texture((240, 300)).clip(0, 1)).astype(np.uint8)
COARSE = FINE.reshape(120, 2, 150, 2).mean(axis=(1, 3)).astype(np.uint8)
PLACE = rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)


@pytest.fixture(autouse=True)
def maps(tmp_path, monkeypatch):
    """The moving map has twice the resolution, and lies 35 m east and 20 m south of where it should."""
    monkeypatch.chdir(tmp_path)
    write_geotiff("fixed.tif", COARSE[None], PLACE)
    write_geotiff("moving.tif", FINE[None], rasterio.Affine(5, 0, 5e5 + 35, 0, -5, 5e6 - 20))


def both_commands(run, options, suffix=".tif"):
    assert (
        run(*f"register fixed{suffix} moving{suffix} -o out --transform translation {options}".split())[0]
        == 0
    )
    assert run(*f"apply out/transform.json moving{suffix} -o again{suffix} {options}".split())[0] == 0
    return f"out/registered{suffix}", f"again{suffix}"


@pytest.mark.parametrize("options", ["--grid moving --interpolation nearest", "--header-only"])
def test_a_map_keeps_its_finer_pixels_and_takes_the_right_place(run, options):
    for name in both_commands(run, options):
        with rasterio.open(name) as file:
            assert np.array_equal(file.read(1), FINE)
            assert file.transform.almost_equals(rasterio.Affine(5, 0, 5e5, 0, -5, 5e6), 0.5)
            assert file.crs == "EPSG:32633"


def test_a_volume_gets_the_right_affine_and_keeps_its_voxels(run):
    volume, affine = texture((40, 44, 48)).astype(np.float32), np.diag([2.0, 2, 3, 1])
    nibabel.save(nibabel.Nifti1Image(volume, affine), "fixed.nii")
    nibabel.save(nibabel.Nifti1Image(volume, affine + np.outer([5, -3, 7, 0], [0, 0, 0, 1])), "moving.nii")
    for name in both_commands(run, "--header-only", ".nii"):
        file = nibabel.load(name)
        assert np.array_equal(file.get_fdata(), volume)
        np.testing.assert_allclose(file.affine, affine, atol=0.1)
    status, _, errors = run("apply", "out/transform.json", "moving.nii", "-o", "a.tif", "--header-only")
    assert (status, "cannot hold a corrected header" in errors) == (2, True)


def test_pictures_have_no_header_to_correct():
    with pytest.raises(ValueError, match="a map, or a medical volume"):
        gpureg.apply(np.eye(3), FINE, header_only=True)


def test_a_named_no_data_value_is_declared_and_never_blended(run):
    holed = FINE.copy()
    holed[100:140, 130:170] = 0
    write_geotiff("moving.tif", holed[None], rasterio.Affine(5, 0, 5e5 + 35, 0, -5, 5e6 - 20))
    for name in both_commands(run, "--nodata 0"):
        with rasterio.open(name) as file:
            assert file.nodata == 0
            assert (file.read(1)[50:70, 65:85] == 0).all()
    mosaic = gpureg.stitch([FINE[:, :190], holed[:, 110:]], nodata=0)
    assert np.array_equal(mosaic.fuse(), FINE)
