import json

import numpy as np
import pytest
import tifffile
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader
from scipy import signal

import gpureg
from tests.stitching.scans import SIDE, cut, grid, saved, scene

WIDE = scene(1, (420, 2301)).astype(np.uint16)


@pytest.fixture(scope="module")
def mosaic():
    return gpureg.stitch(
        [WIDE[y : y + 240, x : x + 501] for y in (0, 180) for x in range(0, 1801, 450)],
        grid=(2, 5),
        pixel_size=0.25,
    )


@pytest.mark.parametrize("blend", ["feather", "none"])
def test_tiles_cut_from_one_image_fuse_back_to_it(mosaic, blend):
    assert np.array_equal(mosaic.fuse(blend=blend), WIDE)


def halved(image):
    even = np.pad(image, [(0, n % 2) for n in image.shape], "edge")
    return even.reshape(len(even) // 2, 2, -1, 2).mean(axis=(1, 3)).round()


def test_tifffile_reads_the_pyramid(mosaic, tmp_path):
    mosaic.write(tmp_path / "m.ome.tif")
    with tifffile.TiffFile(tmp_path / "m.ome.tif") as file:
        levels = [level.asarray() for level in file.series[0].levels]
        assert 'PhysicalSizeX="0.25"' in file.ome_metadata
    assert [level.shape for level in levels] == [(420, 2301), (210, 1151), (105, 576)]
    assert np.array_equal(levels[0], WIDE)
    assert np.array_equal(levels[2], halved(halved(WIDE)))


def test_ome_zarr_py_reads_the_pyramid(mosaic, tmp_path):
    mosaic.write(tmp_path / "m.ome.zarr")
    node = next(Reader(parse_url(tmp_path / "m.ome.zarr"))())
    assert np.array_equal(node.data[0].compute(), WIDE)
    assert np.array_equal(node.data[1].compute(), halved(WIDE))
    assert [steps[0]["scale"] for steps in node.metadata["coordinateTransformations"]] == [
        [0.25] * 2,
        [0.5] * 2,
        [1] * 2,
    ]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ome.tif", ".ome.zarr"])
def test_colour_tiles_in_every_format(tmp_path, suffix):
    colour = np.dstack([scene(seed) // 32 for seed in range(3)]).astype(np.uint8)[:200, :350]
    gpureg.stitch([colour[:, :200], colour[:, 150:]]).write(tmp_path / f"m{suffix}")
    assert np.array_equal(gpureg.read(tmp_path / f"m{suffix}").pixels, colour)


def test_a_seam_is_a_ramp_or_a_step():
    mosaic = gpureg.stitch(
        [np.full((20, 40), value, np.float32) for value in (0, 20)], [[0, 0], [20, 0]], align=False
    )
    np.testing.assert_allclose(mosaic.fuse()[10, 19:41], [0, *np.arange(0.5, 20), 20], atol=0.01)
    assert mosaic.fuse(blend="none")[10, 28:32].tolist() == [0, 0, 20, 20]


def test_shading_is_kept_by_default_suggested_and_removed_on_request(tmp_path):
    tiles, stage, truth = cut(grid(4, 4), whole=True)
    u, gains = np.linspace(-1, 1, SIDE), np.random.default_rng(0).uniform(0.8, 1.2, 16)
    flat = 1 - 0.15 * (u[:, None] ** 2 + u**2)
    mosaic = gpureg.stitch(
        [(tile * flat * gain).astype(np.uint16) for tile, gain in zip(tiles, gains, strict=True)], stage
    )
    x, y = truth.min(axis=0).astype(int) + 15

    def unevenness(**options):
        ratio = np.log(mosaic.fuse(**options)[15:515, 15:515] / scene()[y : y + 500, x : x + 500])
        return signal.detrend(signal.detrend(ratio, 0), 1).std()

    assert unevenness() > 0.06
    assert unevenness(flat_field=True, match_exposure=True) < 0.01
    assert unevenness(flat_field=flat * 7, match_exposure=True) < 0.01
    mosaic.write(tmp_path / "m.tif")
    assert all(
        option in (tmp_path / "m.report.html").read_text() for option in ("--flat-field", "--match-exposure")
    )


def test_an_interrupted_write_leaves_nothing(mosaic, tmp_path):
    def interrupt(_step, done):
        if done > 0.5:
            raise KeyboardInterrupt

    for name in ("m.ome.tif", "m.ome.zarr"):
        with pytest.raises(KeyboardInterrupt):
            mosaic.write(tmp_path / name, progress=interrupt)
    assert not any(tmp_path.iterdir())


def test_positions_in_the_wrong_unit_are_refused_before_fusing():
    with pytest.raises(MemoryError, match="nearly all empty"):
        gpureg.stitch([scene()[:50, :50]] * 2, [[0, 0], [1e9, 1e9]], align=False).fuse()


def test_the_command_writes_everything_and_can_fuse_again(run, tmp_path):
    saved(tmp_path, [f"<b>{k}.tif" for k in range(6)], cut(grid(3, 2))[0])
    (tmp_path / "TileConfiguration.registered.txt").write_text("Fiji's own")
    status, output, _ = run("stitch", tmp_path, "-o", tmp_path / "m.ome.tif", "--json")
    assert (status, len(json.loads(output)["tiles"])) == (0, 6)
    assert "<b>" not in (tmp_path / "m.report.html").read_text()
    assert (tmp_path / "TileConfiguration.registered.txt").read_text() == "Fiji's own"
    assert run("stitch", tmp_path, "-o", tmp_path / "m.ome.tif")[0] == 2
    assert (
        run(
            "stitch",
            tmp_path,
            "-o",
            tmp_path / "again.tif",
            "--positions",
            tmp_path / "m.positions.csv",
            "--no-align",
        )[0]
        == 0
    )
    assert np.array_equal(*(gpureg.read(tmp_path / name) for name in ("m.ome.tif", "again.tif")))


def test_a_doubtful_mosaic_is_written_and_exits_with_3(run, tmp_path):
    saved(tmp_path / "in", [f"{k}.tif" for k in range(3)], [scene(seed, (SIDE, SIDE)) for seed in range(3)])
    assert run("stitch", tmp_path / "in", "-o", tmp_path / "m.tif")[0] == 3
    assert "set aside" in (tmp_path / "m.report.html").read_text()
