import struct
import sys

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image, ImageOps
from rasterio import Affine

import gpureg
from tests.io.files import OBLIQUE, itk_image, write_dicom, write_geotiff
from tests.scenes import texture

GREY = (texture((30, 40)) * 255).astype(np.uint8)
COLOUR = np.dstack([GREY, 255 - GREY, GREY // 2])
VOLUME = (texture((6, 30, 40)) * 4000).astype(np.uint16)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp", ".gif"])
@pytest.mark.parametrize("mode", ["P", "1", "L"])
def test_pictures_read_as_a_viewer_shows_them(tmp_path, suffix, mode):
    Image.fromarray(COLOUR).convert(mode).save(path := tmp_path / f"a{suffix.upper()}")
    pixels, shown = gpureg.read(path).pixels, np.asarray(Image.open(path).convert("RGB"))
    assert np.array_equal(
        np.broadcast_to(pixels * np.uint8(255 if pixels.dtype == bool else 1), shown.shape), shown
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(COLOUR).save(path := tmp_path / f"a{suffix}", exif=exif)
    assert np.array_equal(gpureg.read(path).array, ImageOps.exif_transpose(Image.open(path)))


def test_16_bit_colour_png_keeps_its_depth(tmp_path):
    (path := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep := COLOUR * np.uint16(250)))
    assert np.array_equal(gpureg.read(path).array, deep)


def test_big_endian_white_is_zero_and_dpi(tmp_path):
    tifffile.imwrite(
        path := tmp_path / "a.tif",
        VOLUME[0],
        byteorder=">",
        photometric="miniswhite",
        resolution=(300, 300),
        bigtiff=True,
    )
    image = gpureg.read(path)
    assert np.array_equal(image.array, 65535 - VOLUME[0])
    assert image.grid.unit == "px"


def test_ome_and_imagej_sizes_and_channels(tmp_path):
    stack = np.stack([VOLUME, VOLUME // 2], axis=1)
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 250, "PhysicalSizeYUnit": "nm", "PhysicalSizeZ": 2}
    tifffile.imwrite(
        tmp_path / "a.ome.tif", stack, metadata={"axes": "ZCYX", "Channel": {"Name": ["DAPI", "GFP"]}} | sizes
    )
    tifffile.imwrite(
        tmp_path / "b.tif",
        stack,
        imagej=True,
        resolution=(2, 4),
        metadata={"axes": "ZCYX", "unit": "micron", "spacing": 2},
    )
    for image in map(gpureg.read, sorted(tmp_path.iterdir())):
        assert np.array_equal(image.array, stack)
        assert (image.grid.spacing.tolist(), image.grid.unit) == ([0.5, 0.25, 2], "um")
    assert gpureg.read(tmp_path / "a.ome.tif").channel_names == ("DAPI", "GFP")


def test_three_pages_are_slices_unless_told_otherwise(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", VOLUME[:3], photometric="minisblack")
    assert (gpureg.read(path).ndim, gpureg.read(path, axes="cyx").ndim) == (3, 2)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd", ".mha"])
def test_medical_files_agree_with_itk_both_ways(tmp_path, suffix):
    sitk.WriteImage(original := itk_image(VOLUME), path := tmp_path / f"a{suffix}")
    image = gpureg.read(path)
    assert np.array_equal(image.array, VOLUME)
    np.testing.assert_allclose(
        (image.grid.to_world @ [3, 4, 5, 1])[:3], original.TransformIndexToPhysicalPoint([3, 4, 5]), atol=1e-4
    )
    gpureg.write(path, image, overwrite=True)
    again = sitk.ReadImage(path)
    assert np.array_equal(sitk.GetArrayFromImage(again), VOLUME)
    np.testing.assert_allclose(again.GetDirection(), OBLIQUE.ravel(), atol=1e-6)


def test_a_nifti_keeps_its_shear_slope_and_unit(tmp_path):
    sheared = np.array([[1, 0.3, 0, 5], [0, 1, 0.2, 6], [0, 0, 2, 7], [0, 0, 0, 1]])
    file = nibabel.Nifti1Image(VOLUME.T, sheared)
    file.header.set_slope_inter(0.5, -1000)
    file.header.set_xyzt_units("meter")
    nibabel.save(file, tmp_path / "a.nii")
    image = gpureg.read(tmp_path / "a.nii")
    assert np.array_equal(image.array, VOLUME * 0.5 - 1000)
    np.testing.assert_allclose(image.grid.to_world, np.diag([-1e3, -1e3, 1e3, 1]) @ sheared, rtol=1e-6)


@pytest.mark.parametrize("suffix", [".nii", ".mha"])
def test_one_slice_is_2d_and_keeps_its_place_in_the_world(tmp_path, suffix):
    sitk.WriteImage(itk_image(VOLUME[:1]), tmp_path / f"a{suffix}")
    image = gpureg.read(tmp_path / f"a{suffix}")
    np.testing.assert_allclose(image.grid.spacing, [1, 1.3], rtol=1e-6)
    gpureg.write(tmp_path / f"b{suffix}", image)
    np.testing.assert_allclose(sitk.ReadImage(tmp_path / f"b{suffix}").GetOrigin(), [-30, 12, 400])


def test_a_dicom_series_with_a_tilted_gantry_and_a_slope_a_slice(tmp_path):
    slopes = [1, 0.5, 2, 1, 1.5, 1]
    image = gpureg.read(write_dicom(tmp_path, VOLUME, (0, 0.5, 2.5), slopes))
    assert np.array_equal(image.array, VOLUME * np.array(slopes)[:, None, None] - 1024)
    np.testing.assert_allclose(
        image.grid.to_world[:3], [[0.6, 0, 0, -20], [0, 0.8, 0.5, 5], [0, 0, 2.5, 100]]
    )


def test_a_missing_dicom_slice_is_interpolated_and_two_series_are_listed(tmp_path):
    next(write_dicom(tmp_path, VOLUME).glob("*IM2")).unlink()
    image, expected = gpureg.read(tmp_path), VOLUME - 1024.0
    expected[2] = (expected[1] + expected[3]) / 2
    np.testing.assert_allclose(image.array, expected, atol=0.51)
    assert image.grid.spacing.tolist() == pytest.approx([0.6, 0.8, 2.5])
    assert "resampled to 2.5 mm" in gpureg.register(tmp_path, tmp_path).notes[0]
    with pytest.raises(ValueError, match=r"2 series \(0: CT of \d files"):
        gpureg.read(write_dicom(tmp_path, VOLUME))


@pytest.mark.parametrize("suffix", [".ome.tif", ".tif", ".ome.zarr", ".nii.gz", ".nrrd"])
@pytest.mark.parametrize(
    "pixels",
    [VOLUME[..., None], np.stack([VOLUME, VOLUME // 3], axis=-1), np.dstack([GREY] * 5)],
    ids=["zyx", "zyxc", "yxc"],
)
def test_pixels_and_sizes_survive_a_round_trip(tmp_path, suffix, pixels):
    ndim = pixels.ndim - 1
    grid = gpureg.Grid(pixels.shape[:-1], np.diag([*(0.5, 0.25, 2)[:ndim], 1]), "um")
    gpureg.write(tmp_path / f"a{suffix}", gpureg.Image.from_array(pixels, axes="zyxc"[3 - ndim :], grid=grid))
    image = gpureg.read(tmp_path / f"a{suffix}")
    assert image.pixels.dtype == pixels.dtype
    assert np.array_equal(image.pixels, pixels)
    np.testing.assert_allclose(image.grid.in_unit("um").spacing, grid.spacing, rtol=1e-6)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy"])
@pytest.mark.parametrize("pixels", [GREY, COLOUR, np.dstack([COLOUR, GREY])], ids=["grey", "rgb", "rgba"])
def test_pictures_survive_a_round_trip(tmp_path, suffix, pixels):
    gpureg.write(tmp_path / f"a{suffix}", pixels)
    image = gpureg.read(tmp_path / f"a{suffix}")
    assert np.array_equal(image.array, pixels)
    assert image.has_alpha == (pixels.shape[-1] == 4)


@pytest.mark.parametrize("kept", [0, 0.05, 0.6])
@pytest.mark.parametrize(
    "suffix", [".png", ".jpg", ".tif", ".ome.tif", ".nii", ".nii.gz", ".nrrd", ".mha", ".npy"]
)
def test_a_truncated_file_is_an_error(tmp_path, suffix, kept):
    gpureg.write(
        path := tmp_path / f"a{suffix}", np.tile(GREY, (4, 4)) if suffix in (".png", ".jpg") else VOLUME
    )
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(gpureg.GpuregError, match=f"cannot read .*a{suffix}: [^\n]+$"):
        gpureg.read(path)


def test_a_stack_that_lost_its_last_pages_is_an_error(tmp_path):
    pages = [Image.fromarray(plane) for plane in VOLUME]
    pages[0].save(path := tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    with tifffile.TiffFile(path) as file:
        end = file.pages[4].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(ValueError, match="truncated"):
        gpureg.read(path)


def test_a_singular_header_is_an_error(tmp_path):
    file = nibabel.Nifti1Image(VOLUME.T, None)
    file.header.set_sform(np.diag([1, 1, 0, 1]), code=1)
    nibabel.save(file, tmp_path / "a.nii")
    with pytest.raises(ValueError, match="singular"):
        gpureg.read(tmp_path / "a.nii")


def test_what_cannot_fit_is_refused_from_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000,) * 3)
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    (tmp_path / "a.mha").write_text(
        "ObjectType = Image\nNDims = 2\nDimSize = 2000000 2000000\n"
        "ElementType = MET_FLOAT\nElementDataFile = LOCAL\n"
    )
    Image.fromarray(GREY).save(bitmap := tmp_path / "a.bmp")
    bitmap.write_bytes(
        bitmap.read_bytes().replace(struct.pack("<2i", 40, 30), struct.pack("<2i", 2**21, 2**21), 1)
    )
    tifffile.imwrite(tmp_path / "a.tif", GREY, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(2**21)
    for path in tmp_path.iterdir():
        with pytest.raises(gpureg.GpuregError, match=r"half of this machine's memory|truncated"):
            gpureg.read(path)


def test_a_missing_extra_is_named_with_its_install_command(tmp_path, monkeypatch):
    write_geotiff(tmp_path / "a.tif", GREY[None], Affine(10, 0, 0, 0, -10, 0))
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[geo\]'"):
        gpureg.read(tmp_path / "a.tif")


def test_a_format_that_would_lose_values_is_refused(tmp_path):
    with pytest.raises(ValueError, match="cannot hold"):
        gpureg.write(tmp_path / "new" / "a.png", texture((30, 40)))
    assert not any(tmp_path.iterdir())
