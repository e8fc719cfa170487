"""Makers' formats, time axes and projections. Each expected value comes from the format's own library."""

import gzip
from pathlib import Path

import liffile
import nd2
import nibabel
import numpy as np
import pytest
import rasterio
import rasterio.warp
import SimpleITK as sitk
import tifffile
from PIL import Image as Pillow
from pylibCZIrw.czi import create_czi, open_czi

import gpureg
from tests.io import vendor_files
from tests.io.files import itk_image, write_geotiff
from tests.scenes import texture

SCENE = np.stack([(4000 * texture((128, 224), seed)).astype(np.uint16) for seed in range(2)])
TILES = np.stack([SCENE[..., :128], SCENE[..., 96:]])
COLOUR = np.dstack([*SCENE // 16, SCENE[0] // 32]).astype(np.uint8)
VOLUME = (texture((24, 30, 36)) * 4000).astype(np.int16)
UTM = rasterio.Affine(10, 0, 7e5, 0, -10, 5e6)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("suffix", [".lif", ".nd2"])
def test_a_tile_scan_serves_every_job(here, suffix):
    path = here / f"a{suffix}"
    if suffix == ".lif":
        vendor_files.write_lif(path, TILES, [(1e-3, 0), (1.048e-3, 0)], 5e-7)
        stored = liffile.imread(path)
    else:
        vendor_files.write_nd2(path, TILES, [(1000, 0), (1048, 0)], 0.5)
        stored = nd2.imread(path)
    with pytest.raises(ValueError, match="holds 2 series"):
        gpureg.read(path)
    first, second = (gpureg.read(path, series=k) for k in range(2))
    assert np.array_equal([first, second], stored)
    assert (second.grid.unit, second.metadata.colours) == ("um", (0xFF, 0xFF00))
    np.testing.assert_allclose(gpureg.register(first, second, "translation").transform([48, 0]), 0, atol=0.1)
    assert np.array_equal(gpureg.stitch(path, align=False).image(), SCENE)


def test_lsm_positions_are_series_and_tiles(here):
    vendor_files.write_lsm(
        path := here / "a.lsm", np.stack([TILES, TILES // 2], axis=1)[:, :, [0, 1, 1]], 5e-7
    )
    image = gpureg.read(path, series=1)
    assert (image.axes, image.grid.spacing.tolist()) == ("zcyx", pytest.approx([0.5, 0.5, 1]))
    assert np.array_equal(image, tifffile.imread(path)[1])
    assert np.array_equal(gpureg.stitch(path).image().array[:2, 0], SCENE)


def test_qptiff_has_its_channels_and_levels(here):
    vendor_files.write_qptiff(path := here / "a.qptiff", SCENE, ["DAPI", "Opal 520"])
    image = gpureg.read(path)
    assert (image.channel_names, image.grid.spacing.tolist()) == (("DAPI", "Opal 520"), [0.5, 0.5])
    for level in range(2):
        assert np.array_equal(gpureg.read(path, level=level), tifffile.imread(path, level=level))


def test_any_box_of_an_ndpi_is_read(here, large):
    shown = vendor_files.write_ndpi(path := here / "a.ndpi", COLOUR)
    image = gpureg.read(path)
    assert (image.colour, image.grid.spacing.tolist()) == (True, [0.5, 0.5])
    assert np.array_equal(image.cropped(np.s_[30:77, 50:201]), shown[30:77, 50:201])


def test_czi_scenes_are_series_and_its_times_a_stack():
    with create_czi("a.czi") as file:
        for scene, time in np.ndindex(2, 3):
            file.write(
                SCENE[scene, time : time + 100, :150, None].copy(), (500 * scene, 7), {"T": time}, scene=scene
            )
    with pytest.raises(ValueError, match="holds 2 series"):
        gpureg.read("a.czi")
    movie = gpureg.read("a.czi", series=1)
    with open_czi("a.czi") as file:
        assert np.array_equal(movie, [file.read(plane={"T": time}, scene=1)[..., 0] for time in range(3)])
    np.testing.assert_allclose(
        gpureg.register_stack(movie, "translation").matrices[:, 1, 2], [0, -1, -2], atol=0.05
    )


def test_jpeg_2000():
    Pillow.fromarray(COLOUR).save("a.jp2")
    assert np.array_equal(image := gpureg.read("a.jp2"), COLOUR)
    assert (image.colour, image.grid.unit) == (True, "px")


def test_an_ome_file_whose_siblings_are_gone_gives_its_own_image():
    uuids = [f"urn:uuid:00000000-0000-4000-8000-00000000000{k}" for k in range(2)]
    images = "".join(
        f'<Image ID="Image:{k}"><Pixels ID="Pixels:{k}" DimensionOrder="XYZCT" Type="uint16" SizeX="224" '
        f'SizeY="128" SizeZ="1" SizeC="1" SizeT="1" PhysicalSizeX="{k + 2}"><Channel ID="Channel:{k}:0"/>'
        f'<TiffData><UUID FileName="{k}.ome.tif">{uuids[k]}</UUID></TiffData></Pixels></Image>'
        for k in range(2)
    )
    xml = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{uuids[1]}">{images}</OME>'
    tifffile.imwrite("1.ome.tif", SCENE[1], description=xml, metadata=None, ome=False)
    assert np.array_equal(image := gpureg.read("1.ome.tif"), SCENE[1])
    assert image.grid.spacing.tolist() == [3, 3]
    with pytest.raises(ValueError, match=r"0\.ome\.tif, a file of its set, is missing"):
        gpureg.stitch("1.ome.tif")


@pytest.mark.filterwarnings("ignore:The DICOM readers")
def test_a_siemens_mosaic_is_a_volume(here):
    from nibabel.nicom import dicomwrappers

    packed = Path(dicomwrappers.__file__).parent / "tests/data/siemens_dwi_1000.dcm.gz"
    (here / "a.dcm").write_bytes(gzip.decompress(packed.read_bytes()))
    image, theirs = gpureg.read("a.dcm"), dicomwrappers.wrapper_from_file("a.dcm")
    assert np.array_equal(image.array.transpose(1, 2, 0), theirs.get_data())
    np.testing.assert_allclose(image.grid.to_world @ [5, 9, 2, 1], theirs.affine @ [9, 5, 2, 1])


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_a_niftis_time_stays_time(suffix):
    series = np.stack([VOLUME, VOLUME // 2, 4000 - VOLUME])
    nibabel.save(nibabel.Nifti1Image(series.T, np.eye(4)), path := f"bold{suffix}")
    nibabel.save(nibabel.Nifti1Image(VOLUME[2:].T, np.eye(4)), "anatomy.nii")
    assert (gpureg.read(path).axes, gpureg.read(path, axes="zyxc").axes) == ("tzyx", "zyxc")
    assert np.array_equal(gpureg.read(path), series)
    assert np.array_equal(gpureg.read(path, axes="zyxc"), np.moveaxis(series, 0, -1))
    assert not gpureg.register("anatomy.nii", path, channel=2).notes
    gpureg.save(result := gpureg.register("anatomy.nii", path, "translation"), "out", interpolation="nearest")
    assert "mean of its 3 time points" in result.notes[0]
    assert np.array_equal(nibabel.load("out/registered.nii").dataobj, series[:, 2:].T)


def test_a_nrrd_has_its_stated_unit_and_itk_still_agrees(here):
    for name, origin in (("fixed", (0, 0, 0)), ("moving", (3, -2, 4))):
        sitk.WriteImage(itk_image(VOLUME, origin=origin), path := here / f"{name}.nrrd")
        plain = gpureg.register("fixed.nrrd", path).transform
        path.write_bytes(path.read_bytes().replace(b"kinds:", b'space units: "um" "um" "um"\nkinds:'))
    result = gpureg.register("fixed.nrrd", "moving.nrrd")
    assert (result.transform.unit, result.transform([0, 0, 0])) == ("um", pytest.approx([3, -2, 4], abs=0.05))
    gpureg.save(result, "out")
    np.testing.assert_allclose(
        sitk.ReadTransform("out/transform.tfm").TransformPoint([0] * 3), [3, -2, 4], atol=0.05
    )
    stored = gpureg.Transform(
        result.transform, *(gpureg.Grid(g.shape, g.to_world, "mm") for g in (plain.fixed, result.moving.grid))
    )
    assert np.array_equal(gpureg.apply(stored, "moving.nrrd", interpolation="nearest"), VOLUME)


@pytest.mark.parametrize("handedness", [1, -1])
def test_a_flirt_matrix_acts_on_scaled_voxels_with_x_running_left(handedness):
    nibabel.save(nibabel.Nifti1Image(VOLUME.T, np.diag([2.0 * handedness, 2, 3, 1])), "a.nii")
    np.savetxt("a.mat", [[1, 0, 0, 4], [0, 1, 0, 0], [0, 0, 1, 9], [0, 0, 0, 1]])
    for transform in ("a.mat", gpureg.read_transform("a.mat")):
        moved = gpureg.apply(transform, "a.nii", like="a.nii").array
        assert np.array_equal(moved[3:, :, 2:-2], np.roll(VOLUME, -2 * handedness, 2)[:-3, :, 2:-2])
    with pytest.raises(ValueError, match="--like"):
        gpureg.apply("a.mat", "a.nii")
    with pytest.raises(ValueError, match="FLIRT"):
        gpureg.read_transform("a.mat")([1, 2, 3])


def test_a_map_of_classes_keeps_its_colour_table_and_its_classes():
    classes = (SCENE[:1] // 1500 * 7).astype(np.uint8)
    table = {0: (0, 0, 0, 255), 7: (9, 8, 7, 255), 14: (1, 2, 3, 255)}
    with rasterio.open(write_geotiff("a.tif", classes, UTM), "r+") as file:
        file.write_colormap(1, table)
    gpureg.write("b.tif", gpureg.apply([[1, 0, 4], [0, 1, 3], [0, 0, 1]], "a.tif"))
    with rasterio.open("b.tif") as file:
        assert {value: file.colormap(1)[value] for value in np.unique(file.read()).tolist()} == table


def test_a_projection_that_bends_is_warped_as_gdal_warps_it(run):
    place, scene = (
        rasterio.Affine(2000, 0, 6e5, 0, -2000, 6e6),
        (4000 * texture((200, 240))).astype(np.uint16) + 1,
    )
    bands, bent = rasterio.warp.reproject(
        scene[None], src_transform=place, src_crs="EPSG:32633", dst_crs="EPSG:3857", dst_nodata=0,
        resampling=2, tolerance=0,
    )  # fmt: skip
    paths = (
        write_geotiff("fixed.tif", scene[None], place),
        write_geotiff("moving.tif", bands, bent, "EPSG:3857", 0),
    )
    result = gpureg.register(*paths)
    assert np.abs(result.transform(result.fixed.grid.corners) - result.fixed.grid.corners).max() < 200
    gpureg.save(result, "out")
    assert "follows its curve" in result.notes[0]
    assert not Path("out/transform.tfm").exists()
    for warped in (gpureg.read("out/registered.tif"), gpureg.apply("out/transform.json", "moving.tif")):
        assert np.corrcoef(warped.array[3:-3, 3:-3].ravel(), scene[3:-3, 3:-3].ravel())[0, 1] > 0.999
    assert "map projection" in run("register", *paths, "-o", "header", "--header-only")[2]


def test_a_mosaic_of_maps_lies_on_their_map():
    for name, tile, x in zip("ba", TILES, (0, 96), strict=True):
        write_geotiff(f"{name}.tif", tile, UTM @ rasterio.Affine.translation(x, 0))
    gpureg.stitch(["a.tif", "b.tif"]).write("out/m.tif")
    with rasterio.open("out/m.tif") as file:
        assert (file.crs.to_epsg(), file.transform) == (32633, pytest.approx(UTM, abs=0.2))
        assert np.array_equal(file.read(), SCENE)


def test_an_animation_is_a_series_in_time():
    first, *rest = (Pillow.fromarray(COLOUR[k : k + 100, :, 0]) for k in range(3))
    first.save("a.gif", save_all=True, append_images=rest)
    assert np.array_equal(gpureg.read("a.gif").array[..., 0], [first, *rest])
    np.testing.assert_allclose(
        gpureg.register_stack("a.gif", "translation").matrices[:, 1, 2], [0, -1, -2], atol=0.05
    )


def test_each_file_of_a_series_has_its_own_mask_band():
    for time in range(3):
        with rasterio.open(write_geotiff(f"map_t{time}.tif", SCENE[:1] + 1, UTM), "r+") as file:
            file.write_mask(np.broadcast_to(np.arange(224) // 10 != time + 5, SCENE[0].shape))
    missing = gpureg.register_stack(".", "translation").warp(interpolation="nearest")[:, 60] == 0
    assert [np.flatnonzero(row).tolist() for row in missing] == [list(range(x, x + 10)) for x in (50, 60, 70)]


def test_saving_prints_nothing(capfd):
    tifffile.imwrite("a.tif", SCENE[[0, 1, 1]], photometric="rgb", tile=(32, 32), resolution=(72, 72))
    for path in ("a.tif", write_geotiff("map.tif", SCENE, UTM, nodata=0)):
        result = gpureg.register(path, path, backend="numpy")
        gpureg.save(result, "out", overwrite=True)
    assert capfd.readouterr() == ("", "")
