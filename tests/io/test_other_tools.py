"""Our transforms and images, as ITK, scikit-image and GDAL take them."""

import json

import nibabel
import numpy as np
import pytest
import rasterio
import SimpleITK as sitk
import skimage.transform
import tifffile
from PIL import Image

import gpureg
from tests.io.files import itk_image, write_dicom, write_geotiff
from tests.scenes import error, mapped, motion, other_sensor, pair, texture


def resampled_by_itk(fixed, moving, folder):
    images = (sitk.ReadImage(path, sitk.sitkFloat32) for path in (moving, fixed))
    return sitk.GetArrayFromImage(
        sitk.Resample(*images, sitk.ReadTransform(folder / "transform.tfm"), sitk.sitkLinear, 0)
    )


@pytest.mark.parametrize(
    ("suffix", "dpi"),
    [
        (".png", None),
        (".jpg", None),
        (".tif", None),
        (".png", 300),
        (".jpg", 300),
        (".tif", 300),
        (".bmp", 300),
    ],
)
def test_itk_warps_pictures_as_we_do_whatever_their_dpi(tmp_path, suffix, dpi):
    paths = tmp_path / f"fixed{suffix}", tmp_path / f"moving{suffix}"
    for path, image, share in zip(paths, pair(), (1, 0.5), strict=False):
        Image.fromarray((image.clip(0, 1) * 255).astype(np.uint8)).save(
            path, **{"dpi": (dpi * share,) * 2} if dpi else {}
        )
    result = gpureg.register(*paths)
    gpureg.save(result, tmp_path / "out")
    np.testing.assert_allclose(result.warp(fill=0), resampled_by_itk(*paths, tmp_path / "out"), atol=0.51)
    back = gpureg.apply(tmp_path / "out/transform.tfm", paths[1], like=paths[0], fill=0)
    assert np.array_equal(back.array, result.warp(fill=0))


@pytest.fixture(scope="module")
def volumes():
    """Oblique and anisotropic, on different grids, with headers that put them half a metre apart."""
    fixed = itk_image(texture((30, 50, 60)))
    motion = sitk.Euler3DTransform(
        fixed.TransformIndexToPhysicalPoint([30, 25, 15]), 1.0, -2.0, 0.5, (2, -3, 1)
    )
    origin = np.array(motion.GetCenter()) - 45
    moving = sitk.Resample(
        itk_image(other_sensor(texture((30, 50, 60)))),
        [60, 75, 50],
        motion.GetInverse(),
        sitk.sitkLinear,
        origin,
        (1.5, 1.2, 1.8),
    )
    moving.SetOrigin(origin + 500)
    return fixed, moving, lambda point: np.array(motion.TransformPoint(point)) + 500


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_volumes_register_in_physical_space_and_itk_agrees(tmp_path, volumes, suffix):
    fixed, moving, truth = volumes
    paths = (tmp_path / f"fixed{suffix}", tmp_path / "moving.mha")
    sitk.WriteImage(fixed, paths[0])
    sitk.WriteImage(moving, paths[1])
    result, point = gpureg.register(*paths), fixed.TransformIndexToPhysicalPoint([10, 40, 5])
    assert result.reliable
    np.testing.assert_allclose(result.transform(point), truth(point), atol=0.3)
    gpureg.save(result, tmp_path / "out", fill=0, report=True)
    written = sitk.ReadImage(tmp_path / f"out/registered{suffix}")
    np.testing.assert_allclose(
        sitk.GetArrayFromImage(written), resampled_by_itk(*paths, tmp_path / "out"), atol=1e-4
    )
    np.testing.assert_allclose(
        [*written.GetOrigin(), *written.GetDirection()],
        [*fixed.GetOrigin(), *fixed.GetDirection()],
        atol=1e-5,
    )
    again = gpureg.register(
        *paths, initial=tmp_path / "out/transform.tfm", limits=gpureg.Limits(shift=2, angle=2)
    )
    np.testing.assert_allclose(again.transform(point), truth(point), atol=0.3)


def test_one_slice_volumes_give_a_3d_tfm(tmp_path):
    paths = tmp_path / "fixed.nii", tmp_path / "moving.nii"
    for path, image in zip(paths, pair(), strict=False):
        sitk.WriteImage(itk_image(image[None], (0.5, 0.5, 3)), path)
    gpureg.save(result := gpureg.register(*paths), tmp_path / "out")
    np.testing.assert_allclose(result.warp(fill=0), resampled_by_itk(*paths, tmp_path / "out")[0], atol=1e-4)


def test_a_sheared_header_is_used(tmp_path):
    volume, shear = texture((40, 40, 60)), np.eye(4)
    shear[0, 2] = 0.5
    slanted = np.array([volume[2 * (z // 2), :, z // 2 : z // 2 + 40] for z in range(0, 40, 2)])
    nibabel.save(nibabel.Nifti1Image(volume.T, np.eye(4)), tmp_path / "fixed.nii")
    nibabel.save(nibabel.Nifti1Image(slanted.T, shear @ np.diag([1, 1, 2, 1])), tmp_path / "moving.nii")
    assert (
        error(
            gpureg.register(tmp_path / "fixed.nii", tmp_path / "moving.nii").transform.matrix,
            np.eye(4),
            (40, 40, 40),
        )
        < 0.2
    )


def test_outside_a_ct_lies_air(tmp_path):
    volume = np.pad(texture((20, 30, 30)) * 1500 + 500, 4)
    shifted = gpureg.apply(motion((1, 1, 1), shift=(9, 0, 0)), write_dicom(tmp_path, volume[:27]))
    assert (shifted.array[..., -1] == -1024).all()


def test_scikit_image_warps_as_we_do():
    fixed, moving, _ = pair()
    result = gpureg.register(fixed, moving, "projective")
    theirs = skimage.transform.warp(
        moving.astype(float), result.transform.matrix, output_shape=fixed.shape, order=1, cval=np.nan
    )
    np.testing.assert_allclose(result.warp()[~np.isnan(theirs)], theirs[~np.isnan(theirs)], atol=1e-6)


def test_a_geotiff_takes_the_fixed_map_and_keeps_no_data(tmp_path):
    scene = (texture((300, 300)) * 5000).astype(np.int16)
    grid = rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)
    fixed = write_geotiff(tmp_path / "fixed.tif", scene[None, :240, :240], grid)
    coarse = scene[60:, 40:].reshape(120, 2, 130, 2).mean(axis=(1, 3)).astype(np.int16)
    coarse[50:60, 50:60] = -9999
    misplaced = rasterio.Affine(20, 0, 500_400 + 130, 0, -20, 4_999_400 - 70)
    result = gpureg.register(
        fixed, write_geotiff(tmp_path / "moving.tif", np.stack([coarse] * 2), misplaced, nodata=-9999)
    )
    np.testing.assert_allclose(result.transform([501_500, 4_998_500]), [501_630, 4_998_430], atol=1)
    gpureg.save(result, tmp_path / "out")
    with rasterio.open(tmp_path / "out/registered.tif") as file:
        assert (file.crs.to_epsg(), file.transform, file.nodata, file.count, file.shape) == (
            32633,
            grid,
            -9999,
            2,
            (240, 240),
        )
        values = file.read(1)
    assert values[0, 0] == values[170, 150] == -9999
    assert values[values != -9999].min() >= 0


def test_units_are_converted_and_lone_geometry_falls_back_to_pixels(tmp_path):
    fixed, moving, truth = pair()
    paths = (tmp_path / "fixed.ome.tif", tmp_path / "moving.ome.tif")
    for path, image, (size, unit) in zip(paths, (fixed, moving), ((0.5, "µm"), (500, "nm")), strict=True):
        tifffile.imwrite(
            path,
            image,
            metadata={f"PhysicalSize{a}{k}": v for a in "XY" for k, v in (("", size), ("Unit", unit))},
        )
    both, one = gpureg.register(*paths), gpureg.register(paths[0], moving)
    np.testing.assert_allclose(both.transform([[20, 30]]), mapped(truth, np.array([[40, 60]])) / 2, atol=0.05)
    assert (both.transform.unit, one.transform.unit) == ("um", "px")
    assert "in pixels" in one.notes[0]
    gpureg.save(one, tmp_path / "out")
    gpureg.write(tmp_path / "other.tif", gpureg.apply(tmp_path / "out/transform.json", moving))
    assert gpureg.read(tmp_path / "other.tif").grid.spacing.tolist() == [0.5, 0.5]


def test_a_transform_json_of_format_1_opens(tmp_path):
    grid = {
        "shape": [4, 6],
        "to_world": [[2, 0, 1], [0, 2, 1], [0, 0, 1]],
        "unit": "mm",
        "crs": None,
        "native": None,
    }
    stored = {"format": 1, "matrix": [[1, 0, 8], [0, 1, 0], [0, 0, 1]], "fixed": grid, "moving": grid}
    (path := tmp_path / "transform.json").write_text(json.dumps(stored))
    assert gpureg.read_transform(path).pixel_matrix[0].tolist() == [1, 0, 4]
    path.write_text(json.dumps(stored | {"format": 99}))
    with pytest.raises(ValueError, match="newer gpureg"):
        gpureg.read_transform(path)
