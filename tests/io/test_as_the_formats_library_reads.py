"""Files that are easy to misread. Each expected value comes from the format's own library or writer."""

import nibabel
import numpy as np
import pydicom
import pytest
import rasterio
import rasterio.warp
import SimpleITK as sitk
import tifffile
import zarr
from PIL import Image as Pillow
from PIL import ImageOps
from pylibCZIrw.czi import create_czi

import gpureg
from tests.io.files import write_dicom, write_geotiff
from tests.scenes import texture

PICTURES = np.stack([(255 * texture((96, 120), seed).clip(0, 1)).astype(np.uint8) for seed in range(4)])
VOLUME = np.random.default_rng(0).integers(0, 4000, (6, 20, 24), np.uint16)
OME = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
UTM = rasterio.Affine(10, 0, 7e5, 0, -10, 5e6)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_file_of_an_ome_set_gives_its_own_pixels_and_size():
    uuids = [f"urn:uuid:00000000-0000-4000-8000-00000000000{k}" for k in range(2)]
    images = "".join(
        f'<Image ID="Image:{k}"><Pixels ID="Pixels:{k}" DimensionOrder="XYZCT" Type="uint8" SizeX="120" '
        f'SizeY="96" SizeZ="1" SizeC="1" SizeT="1" PhysicalSizeX="{k + 2}"><Channel ID="Channel:{k}:0"/>'
        f'<TiffData><UUID FileName="{k}.ome.tif">{uuids[k]}</UUID></TiffData></Pixels></Image>'
        for k in range(2)
    )
    for k, uuid in enumerate(uuids):
        xml = f'<?xml version="1.0"?><OME xmlns="{OME}" UUID="{uuid}">'
        tifffile.imwrite(
            f"{k}.ome.tif", PICTURES[k], description=f"{xml}{images}</OME>", metadata=None, ome=False
        )
    for k in range(2):
        image = gpureg.read(f"{k}.ome.tif")
        assert np.array_equal(image, PICTURES[k])
        assert image.grid.spacing.tolist() == [k + 2] * 2


def test_several_images_are_listed_and_one_is_chosen(run):
    with tifffile.TiffWriter("a.ome.tif") as file:
        for name, picture in zip(("left", "right", "label image"), PICTURES, strict=False):
            file.write(picture, metadata={"Name": name})
    with pytest.raises(ValueError, match=r"holds 2 series \(0: left .*; 1: right "):
        gpureg.read("a.ome.tif")
    with pytest.raises(ValueError, match="no series 2"):
        gpureg.read("a.ome.tif", series=2)
    command = "register a.ome.tif a.ome.tif --fixed-series 1 --moving-series 1 -o out --interpolation nearest"
    assert run(*command.split())[0] == 0
    assert np.array_equal(gpureg.read("out/registered.ome.tif"), PICTURES[1])


def test_previews_and_masks_are_not_further_images():
    with tifffile.TiffWriter("a.tif") as file:
        file.write(PICTURES[0], metadata=None)
        file.write(PICTURES[0, :9, :30], subfiletype=1, metadata=None)
        file.write(PICTURES[0, :20, :21], metadata=None)
        file.write(PICTURES[0] > 0, subfiletype=4, photometric="mask", metadata=None)
    assert np.array_equal(gpureg.read("a.tif"), PICTURES[0])


def test_appended_pages_are_all_read():
    for picture in PICTURES:
        tifffile.imwrite("a.tif", picture, append=True)
    assert np.array_equal(gpureg.read("a.tif"), PICTURES)
    assert len(gpureg.register_stack("a.tif", "translation").matrices) == len(PICTURES)


@pytest.mark.parametrize("mode", ["CMYK", "YCbCr", "P"])
def test_colour_spaces_are_shown_as_a_viewer_shows_them(mode):
    picture = Pillow.fromarray(np.dstack(PICTURES[:3])).convert(mode)
    for x in (0, 40):
        picture.crop((x, 0, x + 80, 96)).save(f"{x}.tif")
    shown = np.asarray(picture.convert("RGB"))
    assert np.array_equal(gpureg.read("0.tif"), shown[:, :80])
    assert np.array_equal(gpureg.stitch(["0.tif", "40.tif"], [(0, 0), (40, 0)], align=False).fuse(), shown)


def imagej(**metadata):
    return {"imagej": True, "resolution": (0.2, 0.2), "metadata": {"axes": "ZYX"} | metadata}


@pytest.mark.parametrize(
    ("options", "spacing", "unit"),
    [
        (
            {"description": "Aperio Image Library\n24x20|AppMag = 20|MPP = 0.499", "metadata": None},
            [0.499] * 2,
            "um",
        ),
        ({"resolution": (1e4 / 0.325,) * 2, "resolutionunit": "CENTIMETER"}, [0.325] * 2, "um"),
        ({"resolution": (28.35, 28.35), "resolutionunit": "CENTIMETER"}, [1, 1], "px"),
        ({"resolution": (300, 600), "resolutionunit": "INCH"}, [1, 1], "px"),
        (imagej(unit="inch", spacing=20), [127, 127, 508], "mm"),
        (imagej(unit="inch"), [1, 1, 1], "px"),
        (imagej(unit="\\u00C5", spacing=20), [0.5, 0.5, 2], "nm"),
    ],
)
def test_a_tiff_has_its_own_pixel_size_or_none(options, spacing, unit):
    tifffile.imwrite("a.tif", VOLUME if len(spacing) == 3 else VOLUME[0], **options)
    grid = gpureg.read("a.tif").grid
    assert (grid.spacing.tolist(), grid.unit) == (pytest.approx(spacing), unit)


def test_voxels_with_no_unit_keep_their_proportions():
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [4.0, 1.0, 1.0]}]}
    multiscale = {"axes": [{"name": axis, "type": "space"} for axis in "zyx"], "datasets": [level]}
    zarr.create_group("a.zarr", attributes={"multiscales": [multiscale]}).create_array("0", data=VOLUME)
    gpureg.write("b.zarr", gpureg.read("a.zarr"))
    assert gpureg.read("b.zarr").grid.spacing.tolist() == [1, 1, 4]


@pytest.mark.parametrize(
    ("name", "world"), [("a.tif", "a.tfw"), ("a.png", "a.pgw"), ("a.jpg", "a.wld"), ("a.tif", None)]
)
def test_a_map_with_no_projection_lies_where_gdal_puts_it(here, name, world):
    if world:
        gpureg.write(name, PICTURES[0])
        (here / world).write_text("10\n0.5\n0.25\n-10\n500005\n4999995\n")
    else:
        write_geotiff(name, PICTURES[:1], UTM, crs=None)
    with rasterio.open(name) as file:
        np.testing.assert_allclose(gpureg.read(name).grid.to_world @ [7, 3, 1], [*file.xy(3, 7), 1])


def test_a_neighbouring_projection_is_brought_over():
    fixed = write_geotiff("fixed.tif", PICTURES[:1], UTM)
    with rasterio.open(fixed) as file:
        bands, place = rasterio.warp.reproject(
            file.read(), src_transform=UTM, src_crs=file.crs, dst_crs="EPSG:32634", dst_nodata=0, resampling=1
        )
    result = gpureg.register(fixed, write_geotiff("moving.tif", bands, place, "EPSG:32634", 0))
    corners = result.fixed.grid.corners
    assert np.abs(result.transform(corners) - corners).max() < 2  # metres, of pixels of 10
    assert "map projection" in result.notes[0]


def test_a_mask_of_half_the_resolution_is_placed_by_its_geometry():
    image = write_geotiff("image.tif", PICTURES[:1], UTM)
    coarse = np.zeros((1, 40, 50), np.uint8)
    coarse[:, 5:30, 10:] = 1
    mask = write_geotiff("mask.tif", coarse, rasterio.Affine(20, 0, UTM.c, 0, -20, UTM.f))
    fine = np.pad(coarse[0].repeat(2, 0).repeat(2, 1), ((0, 16), (0, 20)))
    scores = [gpureg.Scorer(image, image, fixed_mask=own).score(np.eye(3)) for own in (mask, fine, None)]
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize("as_files", [False, True])
def test_a_fourth_channel_of_16_bits_is_not_alpha(as_files):
    scene = 200 * np.moveaxis(PICTURES, 0, -1).astype(np.uint16)
    tiles = [scene[:, :80], scene[:, 40:]]
    if as_files:
        for k, tile in enumerate(tiles):
            tifffile.imwrite(f"{k}.tif", tile)
        tiles = ["0.tif", "1.tif"]
    assert np.array_equal(gpureg.stitch(tiles, [(0, 0), (40, 0)], align=False).fuse(), scene)


@pytest.mark.parametrize(("images", "channel"), [(PICTURES, 0), (PICTURES, "DAPI"), (PICTURES[0], 1)])
def test_a_channel_that_neither_image_has_is_an_error(images, channel):
    with pytest.raises(ValueError, match="axes"):
        gpureg.register(images, images, channel=channel)


def test_czi_channels_of_different_types_keep_their_values():
    channels = [PICTURES[0], PICTURES[1].astype(np.uint16) * 200]
    with create_czi("a.czi") as file:
        for x in (0, 40):
            for c, channel in enumerate(channels):
                file.write(np.ascontiguousarray(channel[:, x : x + 80, None]), (x, 0), {"C": c})
    assert np.array_equal(gpureg.stitch("a.czi", align=False).fuse(), np.dstack(channels))


@pytest.mark.parametrize("option", ["zstd0:", "zstd1:", "zstd1:PreProcess=HiLoByteUnpack"])
@pytest.mark.parametrize("scene", [200 * PICTURES[0, ..., None].astype(np.uint16), np.dstack(PICTURES[:3])])
def test_zstd_czi(option, scene):
    with create_czi("a.czi", compression_options=option) as file:
        for x in (0, 40):
            file.write(np.ascontiguousarray(scene[:, x : x + 80, ::-1]), (x, 0))
    assert np.array_equal(gpureg.stitch("a.czi", align=False).fuse(), scene.squeeze())
    assert np.array_equal(gpureg.read("a.czi"), scene.squeeze())


def test_a_czi_that_libczi_would_garble_is_refused():
    with create_czi("a.czi", compression_options="zstd1:PreProcess=HiLoByteUnpack") as file:
        file.write(np.dstack(VOLUME[:3]))
    with pytest.raises(ValueError, match="48-bit colour"):
        gpureg.read("a.czi")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_itk_warps_a_turned_photograph_as_we_do(orientation):
    exif = Pillow.Exif()
    exif[274] = orientation
    Pillow.fromarray(PICTURES[0]).save("moving.jpg", quality=100, exif=exif)
    with Pillow.open("moving.jpg") as picture:
        gpureg.write("fixed.png", shown := np.asarray(ImageOps.exif_transpose(picture))[3:-5, 7:-2])
    gpureg.save(gpureg.register("fixed.png", "moving.jpg", "translation"), "out")
    images = map(sitk.ReadImage, ("moving.jpg", "fixed.png"))
    warped = sitk.Resample(*images, sitk.ReadTransform("out/transform.tfm"), sitk.sitkNearestNeighbor)
    assert np.abs(sitk.GetArrayFromImage(warped) - shown.astype(int)).max() <= 2


def test_mgz_reads_as_the_same_volume_in_nifti_does():
    affine = np.array([[-1, 0, 0, 9], [0, 0, 2, -4], [0, -1.5, 0, 30], [0, 0, 0, 1]])
    nibabel.save(nibabel.MGHImage(VOLUME.astype(np.int16), affine), "a.mgz")
    nibabel.save(nibabel.Nifti1Image(VOLUME, affine), "a.nii")
    mgz, nifti = map(gpureg.read, ("a.mgz", "a.nii"))
    assert np.array_equal(mgz, nifti)
    np.testing.assert_allclose(mgz.grid.to_world, nifti.grid.to_world, atol=1e-5)


def dataset(**values):
    item = pydicom.Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def save_dicom(name, pixels, kind, photometric="MONOCHROME2", **values):
    file = dataset(SOPClassUID=kind, **values)
    file.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    file.save_as(name, enforce_file_format=True)
    return file


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0], [0, 2, 4, 1, 3, 5]])
def test_each_enhanced_dicom_frame_has_its_own_place_and_slope(order):
    shared = dataset(
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[dataset(PixelSpacing=[0.8, 0.6], SliceThickness=2)],
    )
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=[5, k, 2 * k])],
            PixelValueTransformationSequence=[
                dataset(RescaleSlope=k + 1, RescaleIntercept=-9, RescaleType="US")
            ],
        )
        for k in order
    ]
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    save_dicom("a.dcm", VOLUME[order], pydicom.uid.EnhancedCTImageStorage, Modality="CT", **groups)
    image = gpureg.read("a.dcm")
    assert np.array_equal(image, VOLUME * np.arange(1, 7)[:, None, None] - 9)
    np.testing.assert_allclose(image.grid.to_world @ [1, 1, 5, 1], [5.6, 5.8, 10, 1], atol=1e-5)


def test_a_dicom_capture_of_any_name_has_no_invented_size():
    save_dicom("IM0001", PICTURES[0], pydicom.uid.SecondaryCaptureImageStorage)
    image = gpureg.read("IM0001")
    assert (image.grid.unit, np.array_equal(image, PICTURES[0])) == ("px", True)


def test_the_frames_of_a_dicom_cine_are_times():
    timing = {"FrameTime": 40, "FrameIncrementPointer": 0x00181063}
    save_dicom("a.dcm", PICTURES, pydicom.uid.UltrasoundMultiFrameImageStorage, **timing)
    assert np.array_equal(image := gpureg.read("a.dcm"), pydicom.dcmread("a.dcm").pixel_array)
    assert (image.axes, image.metadata.interval) == ("tyx", 0.04)


def test_run_length_coded_16_bit_colour():
    colour = 16 * np.moveaxis(VOLUME[:3], 0, -1)
    file = save_dicom("a.dcm", colour, pydicom.uid.SecondaryCaptureImageStorage, "RGB")
    file.compress(pydicom.uid.RLELossless)
    file.save_as("a.dcm", enforce_file_format=True)
    assert np.array_equal(gpureg.read("a.dcm"), colour)


def test_a_siemens_mosaic_is_not_taken_for_one_slice():
    save_dicom(
        "a.dcm", VOLUME[0], pydicom.uid.MRImageStorage, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"]
    )
    with pytest.raises(ValueError, match="mosaic"):
        gpureg.read("a.dcm")


def test_a_series_is_chosen_from_the_folders_of_a_study(here):
    (here / "study").mkdir()
    for name, volume in (("a", VOLUME), ("b", VOLUME[:4] // 2)):
        write_dicom(here / "study" / name, volume)
    with pytest.raises(ValueError, match="0: CT of 6 files; 1: CT of 4 files"):
        gpureg.read("study")
    assert np.array_equal(gpureg.read("study", series=1), VOLUME[:4].astype(int) // 2 - 1024)
