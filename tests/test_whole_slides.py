"""Images that are too large to hold give the results of those that are not, as pyramids."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from scipy import ndimage

import gpureg
from tests.io.files import write_geotiff
from tests.scenes import error, motion, moved, texture

SHAPE = (1100, 1300)
TRUTH = motion(SHAPE, 25, (31.3, -17.6))

pytestmark = pytest.mark.usefixtures("large")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpureg.imaging.large._OVERVIEW_PIXELS", 2**14)


@cache
def slides():
    """Two stains of one section."""
    scene = texture(SHAPE)[..., None]
    other = moved(texture(SHAPE), TRUTH, 1)[..., None]
    return [
        (240 - own * stain).astype(np.uint8)
        for own, stain in ((scene, [90, 200, 60]), (other, [50, 120, 220]))
    ]


def save_slide(path, pixels, factors=(1, 4), **options):
    """Its levels are every fourth pixel, which puts them off the middles of their blocks."""
    with tifffile.TiffWriter(path) as file:
        for factor in factors:
            file.write(pixels[::factor, ::factor], subfiletype=int(factor > 1), metadata=None, **options)
    return path


JPEG = {"tile": (240, 240), "compression": "jpeg"}


@pytest.mark.parametrize(
    "layout", [JPEG, JPEG | {"factors": [1]}, {"factors": [1]}, {"compression": "zlib", "rowsperstrip": 8}]
)
def test_a_slide_is_registered_to_a_fraction_of_its_finest_pixel(layout):
    steps, paths = [], [save_slide(f"{k}.tif", own, **layout) for k, own in enumerate(slides())]
    result = gpureg.register(*paths, progress=lambda _, done: steps.append(done))
    assert (result.reliable, result.moving.is_lazy, steps == sorted(steps)) == (True, True, True)
    assert error(result.pixel_matrix, TRUTH, SHAPE) < 0.15


def test_a_masked_slide_and_an_array_share_a_set(backend):
    fixed, moving = slides()
    spoilt, mask = moving.copy(), np.ones(SHAPE, np.uint8)
    spoilt[:, :600], mask[:, :600] = fixed[:, :600], 0
    paths = save_slide("moving.tif", spoilt, **JPEG), save_slide("mask.tif", mask, [1], tile=(256, 256))
    for result in gpureg.register_many(
        fixed, [paths[0], moving], moving_mask=[paths[1], None], backend=backend
    ):
        assert error(result.pixel_matrix, TRUTH, SHAPE) < 0.2


def test_a_large_volume_is_registered_and_warped_from_its_chunks():
    volume, truth = texture((70, 90, 100)), motion((70, 90, 100), (5, -8, 12), 2.5)
    fixed, moving = volume, moved(volume, truth)
    result = gpureg.register(*(zarr.array(own, chunks=(32, 32, 32)) for own in (fixed, moving)))
    assert error(result.pixel_matrix, truth, volume.shape) < 0.1
    gpureg.write("a.ome.tif", result.warped_image(fill=0))
    np.testing.assert_allclose(
        tifffile.imread("a.ome.tif"), gpureg.apply(result.transform, moving, fill=0), atol=1e-5
    )


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("tilt", [0, 1e-4, -1e-3])
def test_block_by_block_equals_all_at_once(monkeypatch, interpolation, tilt):
    monkeypatch.setattr("gpureg.imaging.warped._MOST_SOURCE_BYTES", 2**20)
    matrix, pixels = TRUTH + np.outer([0, 0, 1], [tilt, 0.1 * tilt, 0]), slides()[1]
    options = {"interpolation": interpolation, "fill": [1, 2, 3], "backend": "cpu"}
    lazy = gpureg.apply(
        matrix, save_slide("a.tif", pixels, [1], tile=(256, 256), compression="zstd"), **options
    )
    assert lazy.is_lazy
    differences = np.abs(lazy.array.astype(int) - gpureg.apply(matrix, pixels, **options).array)
    assert differences.max() <= 1


def test_wide_strips_are_decoded_once_in_bounded_memory(monkeypatch):
    monkeypatch.setattr("gpureg.lazy.cache._CACHE_BYTES", 2**16)
    pixels = np.tile(slides()[0][:300, :, 0], 4)
    warped = gpureg.apply(motion(pixels.shape, 180), save_slide("a.tif", pixels, [1], compression="zlib"))
    assert np.array_equal(warped, pixels[::-1, ::-1])


@pytest.mark.parametrize(("compression", "codec"), [("auto", 8), ("zstd", 50000), ("jpeg", 7)])
def test_the_command_writes_a_pyramid_that_others_read(run, compression, codec):
    paths = [save_slide(f"{k}.svs", own, **JPEG) for k, own in enumerate(slides())]
    assert run("register", *paths, "-o", "out", "--compression", compression, "--report")[0] == 0
    with tifffile.TiffFile("out/registered.ome.tif") as file:
        page, (full, half) = file.pages.first, (level.asarray() for level in file.series[0].levels)
        assert (file.is_ome, page.is_tiled, page.compression) == (True, True, codec)
    expected = gpureg.apply("out/transform.json", tifffile.imread(paths[1])).array
    means = expected.reshape(550, 2, 650, 2, 3).mean(axis=(1, 3))
    with rasterio.open("out/registered.ome.tif") as file:
        gdal = np.moveaxis(file.read(), 0, -1)
    for found, wanted in ((full, expected), (half, means), (gdal, expected)):
        assert np.abs(found.astype(float) - wanted)[200:-200, 250:-250].mean() < (3.5 if codec == 7 else 0.3)


def test_a_large_map_is_cloud_optimised_and_keeps_its_mask():
    with rasterio.open(
        write_geotiff("a.tif", np.moveaxis(slides()[0], -1, 0), rasterio.Affine(2, 0, 7e5, 0, -2, 5e6)), "r+"
    ) as file:
        file.write_mask(valid := texture(SHAPE) > 0.3)
    gpureg.write("b.tif", gpureg.apply([[1, 0, 20], [0, 1, 0], [0, 0, 1]], "a.tif"))
    with rasterio.open("b.tif") as file:
        assert (file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.overviews(1), file.crs.to_epsg()) == (
            "COG",
            [2, 4],
            32633,
        )
        assert np.array_equal(file.read(2)[:, :-10], slides()[0][:, 10:, 1])
        assert np.array_equal(file.read_masks(1) > 0, np.pad(valid[:, 10:], ((0, 0), (0, 10))))
    assert gpureg.read("b.tif").levels == 3


def test_no_level_mixes_labels_or_no_data():
    labels = ndimage.label(texture(SHAPE) > 0.6)[0].astype(np.uint16) % 9 * 100
    gpureg.write("labels.ome.tif", gpureg.apply(TRUTH, labels, labels=True))
    assert not (tifffile.imread("labels.ome.tif", level=1) % 100).any()
    gpureg.write(
        "gaps.ome.tif", gpureg.Image.from_array(np.where(labels, -9999, 50).astype(np.int16), nodata=-9999)
    )
    assert np.unique(tifffile.imread("gaps.ome.tif", level=1)).tolist() == [-9999, 50]


def test_a_slide_that_shrinks_is_read_from_a_smaller_level():
    with tifffile.TiffWriter("a.tif") as file:
        for value, side in ((10, 1024), (20, 256)):
            file.write(
                np.full((side, side), value, np.uint8),
                tile=(128, 128),
                subfiletype=int(side < 1024),
                metadata=None,
            )
    options = {"transform": np.diag([5, 5, 1]), "image": "a.tif", "like": np.zeros((99, 99))}
    assert (gpureg.apply(**options).array.max(), gpureg.apply(**options, labels=True).array.max()) == (20, 10)


def test_memory_does_not_grow_with_the_slide(monkeypatch):
    monkeypatch.setattr("gpureg.lazy.cache._CACHE_BYTES", 2**22)
    monkeypatch.setattr("gpureg.threads._MOST_THREADS", 1)

    def peak(repeats):
        save_slide("a.tif", np.tile(slides()[0][..., 0], (repeats, 2)), [1], **JPEG)
        tracemalloc.start()
        gpureg.write(
            "b.tif",
            gpureg.apply(motion(SHAPE, 2), "a.tif", backend="cpu"),
            compression="jpeg",
            overwrite=True,
        )
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(24) - peak(8) < 0.25 * 16 * 2 * np.prod(SHAPE)


@pytest.mark.parametrize(
    ("name", "pixels", "cause"),
    [
        ("a.tif", np.ones((9, 9), np.uint16), "8-bit"),
        ("a.png", np.ones((9, 9), np.uint8), "cannot take jpeg"),
    ],
)
def test_jpeg_is_refused_where_it_would_spoil(name, pixels, cause):
    with pytest.raises(ValueError, match=cause):
        gpureg.write(name, pixels, compression="jpeg")
