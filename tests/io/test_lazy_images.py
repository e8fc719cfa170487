"""Any box of any level is read alone, and holds what the format's own library reads there."""

import tracemalloc
import zlib

import dask.array
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import xarray
import zarr

import gpureg
from tests.io.files import write_geotiff
from tests.scenes import pair

VALUES = np.random.default_rng(0).integers(0, 4000, (2, 3, 5, 70, 90), np.uint16)  # t, c, z, y, x
RGB = np.moveaxis(VALUES[0, :, 0] // 16, 0, -1).astype(np.uint8)

pytestmark = pytest.mark.usefixtures("large")


def assert_boxes_match(image, expected):
    rng = np.random.default_rng(0)
    for _ in range(8):
        box = tuple(slice(*sorted(rng.choice(n + 1, 2, replace=False).tolist())) for n in image.grid.shape)
        sides = dict(zip("zyx"[-image.ndim :], box, strict=True))
        assert np.array_equal(
            image.cropped(box), expected[tuple(sides.get(a, slice(None)) for a in image.axes)]
        )
    assert image.is_lazy
    assert np.array_equal(image, expected)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"byteorder": ">"},
        {"tile": (32, 48)},
        {"compression": "lzw", "rowsperstrip": 9, "predictor": True},
    ],
)
@pytest.mark.parametrize(
    ("pixels", "options", "axes"),
    [
        (VALUES, {"metadata": {"axes": "TCZYX"}, "ome": True, "photometric": "minisblack"}, "tczyx"),
        (VALUES[0, 0], {"metadata": None}, "zyx"),
        (RGB, {}, "yxc"),
        (VALUES[0, :, 0], {"photometric": "rgb", "planarconfig": "separate"}, "cyx"),
    ],
)
def test_tiff(tmp_path, layout, pixels, options, axes):
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, **layout, **options)
    image = gpureg.read(path)
    assert image.axes == axes
    assert_boxes_match(image, tifffile.imread(path))


def test_other_formats(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VALUES[:, 0].T, np.eye(4)), tmp_path / "a.nii")
    np.save(tmp_path / "a.npy", VALUES)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(VALUES[0, 0]))
    write_geotiff(tmp_path / "a.tif", VALUES[0, 0], rasterio.Affine(10, 0, 7e5, 0, -10, 5e6))
    assert_boxes_match(gpureg.read(tmp_path / "a.nii"), VALUES[:, 0])
    assert_boxes_match(gpureg.read(tmp_path / "a.npy", axes="tczyx"), VALUES)
    assert_boxes_match(gpureg.read(tmp_path / "fortran.npy"), VALUES[0, 0])
    assert_boxes_match(gpureg.read(tmp_path / "a.tif"), np.moveaxis(VALUES[0, 0], 0, -1))
    assert np.array_equal(gpureg.read(tmp_path / "a.npy", axes="tczyx").frame(1), VALUES[1])


def test_a_box_of_a_vast_file_takes_little_memory(tmp_path):
    tiles = (zlib.compress(b"\t" * 2**20) if k == 101 else b"" for k in range(100 * 100))
    tifffile.imwrite(
        path := tmp_path / "a.tif",
        tiles,
        shape=(102_400,) * 2,
        dtype="u1",
        tile=(1024, 1024),
        compression="zlib",
    )
    tracemalloc.start()
    assert gpureg.read(path).cropped(np.s_[1023:1025, 1023:1025]).array.tolist() == [[0, 0], [0, 9]]
    assert tracemalloc.get_traced_memory()[1] < 2**24
    tracemalloc.stop()


def test_a_level_lies_where_its_image_does(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        file.write(RGB, subifds=1, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
        file.write(RGB[:68:4, :88:4], subfiletype=1)
    level = gpureg.read(path, level=1)
    assert np.array_equal(level, tifffile.imread(path, level=1))
    assert level.grid.to_world.tolist() == [[2, 0, 0.75], [0, 2, 0.75], [0, 0, 1]]
    with pytest.raises(ValueError, match="no level 2; choose from 0 to 1"):
        gpureg.read(path, level=2)


def test_a_file_that_changed_after_it_was_opened_is_not_read(tmp_path):
    gpureg.write(path := tmp_path / "a.tif", VALUES[0, 0])
    opened, loaded = gpureg.read(path), gpureg.read(path).loaded()
    gpureg.write(path, gpureg.read(path).cropped(np.s_[1:, :, :]), overwrite=True)
    assert np.array_equal(loaded.array[1:], gpureg.read(path))
    with pytest.raises(gpureg.GpuregError, match="has changed"):
        opened.loaded()


def test_axes_that_a_file_does_not_name_are_asked_for(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", VALUES[:, 0], photometric="minisblack")
    with pytest.raises(ValueError, match="--axes"):
        gpureg.read(path)
    assert gpureg.read(path, axes="tzyx").times == 2


def test_dask_and_zarr_arrays_compute_only_the_box():
    computed = []
    array = dask.array.from_array(VALUES, (1, 1, 5, 35, 45))
    array = array.map_blocks(lambda block: computed.append(1) or block, meta=VALUES[:0])
    image = gpureg.Image.from_array(array, axes="tczyx")
    assert np.array_equal(image.frame(1).cropped(np.s_[:, :9, :9]), VALUES[1, :, :, :9, :9])
    assert len(computed) == 3
    assert_boxes_match(
        gpureg.Image.from_array(zarr.array(VALUES, chunks=(1, 2, 2, 32, 32)), axes="tczyx"), VALUES
    )


def test_an_xarray_names_its_axes_channels_and_pixel_size():
    *images, truth = pair()
    coordinates = {
        axis: (axis, np.arange(n) / 2, {"units": "µm"}) for axis, n in zip("yx", images[0].shape, strict=True)
    }
    fixed, moving = (
        xarray.DataArray(
            np.stack([0 * own, own]), coordinates | {"channel": ["blank", "DAPI"]}, ("channel", "y", "x")
        ).chunk(64)
        for own in images
    )
    result = gpureg.register(fixed, moving, channel="dapi")
    assert (result.transform.unit, result.warp().shape) == ("um", fixed.shape)
    np.testing.assert_allclose(result.transform.matrix[:2, 2], truth[:2, 2] / 2, atol=0.2)


def test_changes_to_the_array_belong_to_the_image(tmp_path):
    gpureg.write(tmp_path / "a.tif", VALUES[0, 0])
    (image := gpureg.read(tmp_path / "a.tif")).array[:] = 5
    gpureg.write(tmp_path / "b.tif", image)
    assert (tifffile.imread(tmp_path / "b.tif") == 5).all()


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float16])
@pytest.mark.parametrize("repeats", [1, 20])
def test_rare_types_are_written_from_a_lazy_array(tmp_path, dtype, repeats):
    values = np.tile(VALUES[0, 0, 0, :, :50] % 9, 2 * repeats - 1).astype(dtype)
    gpureg.write(tmp_path / "a.tif", dask.array.from_array(values, 50))
    assert np.array_equal(tifffile.imread(tmp_path / "a.tif"), values)
    assert np.array_equal(gpureg.read(tmp_path / "a.tif"), values)
