"""Layouts from names, folders, tables and metadata."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import gpureg
from gpureg.stitching.names import parse_names
from gpureg.stitching.scan import open_scan
from tests.stitching.scans import STEP, cut, grid, misplacement, saved

TILES, STAGE, TRUTH = cut(grid(3, 2), whole=True)
NAMES = [f"tile{k}.tif" for k in (1, 2, 3, 10, 11, 12)]


@pytest.mark.parametrize(
    ("pattern", "fields", "extent", "cells"),
    [
        ("{a}_r00{b}_c00{c}.tif", (["Alexa488", "DAPI"], "01", "012"), (1, 2, 1), True),
        ("img_{a}_x{b}_y{c}.png", (["488", "561"], "01", "012"), (1, 2, 1), True),
        ("s{c}{b}_t{a}.tif", ("12", "01", "012"), (2, 1, 1), False),
        ("p{c}_z{b}_ch{a}.tif", ("01", "01", "123456"), (1, 2, 2), False),
        ("{a}{c}{b}.jpg", ("AB", [""], "123"), (1, 1, 1), True),
        ("{a}_{c}{b}.jpg", (["top", "bottom"], [""], "123"), (1, 1, 1), False),
        ("t{c}{b}{a}.tif", ([""], [""], "123456"), (1, 1, 1), False),
        ("ex[Grid@{c} {b}]{a}.jpg", ([""], "01", "012"), (1, 1, 1), True),
    ],
)
def test_names_say_which_files_are_one_tile(pattern, fields, extent, cells):
    naming = parse_names(
        [Path(pattern.format(a=a, b=b, c=c)) for a in fields[0] for b in fields[1] for c in fields[2]]
    )
    assert (len(naming.groups), naming.extent, naming.cells is not None) == (6, extent, cells)


def test_channels_and_depths_in_separate_files_are_fused_in_order(tmp_path):
    planes = [
        (f"{dye}_z{z}_r{row}_c{column}.tif", tile // (gain + z))
        for dye, gain in (("DAPI", 1), ("GFP", 3))
        for z in (0, 1)
        for (column, row), tile in zip(grid(3, 2), TILES, strict=True)
    ]
    mosaic = gpureg.stitch(saved(tmp_path, *zip(*planes, strict=True)), channel="gfp")
    fused = mosaic.fuse()
    assert mosaic.image().channel_names == ("DAPI", "GFP")
    assert misplacement(mosaic.positions, TRUTH).max() < 0.05
    assert np.array_equal(fused[1, ..., 1], fused[0, ..., 0] // 4)


@pytest.mark.parametrize("snake", [False, True])
def test_one_folder_a_row_of_any_length(tmp_path, snake):
    rows = [
        [(1, 0), (2, 0)],
        [(0, 1), (1, 1), (2, 1), (3, 1)][:: -1 if snake else 1],
        [(0.5, 2), (1.5, 2), (2.5, 2)],
    ]
    tiles, _, truth = cut([cell for row in rows for cell in row])
    mosaic = gpureg.stitch(
        saved(tmp_path, [f"row{r}/{k}.tif" for r, row in enumerate(rows) for k in range(len(row))], tiles)
    )
    assert misplacement(mosaic.positions, truth).max() < 0.05


@pytest.mark.parametrize(
    ("order", "second_line"),
    [("raster", [0, 1]), ("snake", [2, 1]), ("raster-columns", [1, 1]), ("snake-columns", [1, 0])],
)
def test_a_grid_in_any_order(order, second_line):
    assert (open_scan(TILES, grid="2x3", order=order).stage[3] / 144).round().tolist() == second_line


def rows(form, scale=1):
    return "".join(
        form.format(name=name, x=x * scale, y=y * scale) + "\n"
        for name, (x, y) in reversed(list(zip(NAMES, STAGE, strict=True)))
    )


@pytest.mark.parametrize(
    ("text", "pixel_size"),
    [
        ("file,x,y\n" + rows("{name},{x},{y}"), None),
        (
            "Scan of slide 4\n\nY;X;File Name\n"
            + rows("{y};{x};C:\\scan\\{name}").replace(".0", ",0").upper(),
            None,
        ),
        ("file,x,y\n" + rows("{name},{x},{y}", 0.5), 0.5),
        ("name,Stage X (mm),Stage Y (mm)\n" + rows("{name},{x},{y}", 0.002), 2),
        ("# Fiji\ndim = 2\n\n" + rows("{name}; ; ({x}, {y})"), 7),
        ("dim = 2\n" + rows("{name}; ; ({x}, {y})").replace(".0", ",0"), None),
        ("Operator,Image File,x,y\n" + rows("me,{name},{x},{y}"), None),
        ("tile,x,y\n" + rows("{name},{x},{y}").replace("tile", "").replace(".tif", ""), None),
        ("".join(f"{x}\t{y}\n" for x, y in STAGE), None),
    ],
)
def test_position_files_as_people_save_them(tmp_path, text, pixel_size):
    (tmp_path / "where.txt").write_text(text)
    scan = open_scan(saved(tmp_path, NAMES, TILES), tmp_path / "where.txt", pixel_size=pixel_size)
    np.testing.assert_allclose(scan.stage, STAGE)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("file,x,y\nlost.tif,0,0\n", "lost.tif, which is missing"),
        ("file,x,y\ntile1.tif,0,0\n", "no position for tile2.tif or 4 more"),
        ("file,x,y\ntile1.tif,0,0\ntile1.tif,5,0\n", "two different positions"),
        ("file,x (um),y (um)\n" + rows("{name},{x},{y}"), "--pixel-size"),
        ("dim = 2\ntile1.tif; ; (0, zero)\n", "line 2"),
        ("dim = 2\ntile1.tif; ; (50,5,10,0)\n", "with 2 numbers"),
        ("Source,x,y\n" + rows("old_{name},{x},{y}"), "old_tile12.tif, which is missing"),
        ("file,x,y,unit\n" + rows("{name},{x},{y},inch"), "the unit 'inch'"),
    ],
)
def test_a_position_file_that_does_not_fit_says_why(tmp_path, text, words):
    (tmp_path / "where.csv").write_text(text)
    with pytest.raises(ValueError, match=words):
        open_scan(saved(tmp_path, NAMES, TILES), tmp_path / "where.csv")


def ome(place, planes):
    stage = {
        f"Position{axis}{key}": [value] * planes
        for axis, mm in zip("XY", place / 2000, strict=True)
        for key, value in (("", mm), ("Unit", "mm"))
    }
    return {
        "axes": "ZCYX",
        "PhysicalSizeX": 0.5,
        "PhysicalSizeY": 0.5,
        "PhysicalSizeZ": 3,
        "Channel": {"Name": ["a", "b"]},
        "Plane": stage,
    }


@pytest.mark.parametrize("one_file", [False, True])
def test_ome_stage_positions_sizes_and_names(tmp_path, one_file):
    stacks = [np.array([[tile // (2 * z + c + 1) for c in range(2)] for z in range(3)]) for tile in TILES]
    for chunk in [range(6)] if one_file else [[k] for k in range(6)]:
        with tifffile.TiffWriter(tmp_path / f"f{chunk[0]}.ome.tif") as file:
            for k in chunk:
                file.write(stacks[k], metadata=ome(STAGE[k], 6), photometric="minisblack")
    mosaic = gpureg.stitch(tmp_path)
    np.testing.assert_allclose(mosaic.scan.stage, STAGE)
    mosaic.write(tmp_path / "out/mosaic.ome.tif")
    image = gpureg.read(tmp_path / "out/mosaic.ome.tif")
    assert (image.grid.spacing.tolist(), image.channel_names) == ([0.5, 0.5, 3], ("a", "b"))
    assert np.array_equal(image.pixels[2, ..., 1], image.pixels[0, ..., 0] // 6)
    for table in ("mosaic.positions.csv", "TileConfiguration.registered.txt"):
        np.testing.assert_allclose(
            open_scan(tmp_path, tmp_path / "out" / table).stage, mosaic.positions, atol=1e-4
        )


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("truncated", "cannot read .*tile3.tif"),
        ("dtype", "tile3.tif is uint8 .* most tiles are uint16"),
        ("missing", "tile3.tif does not exist"),
    ],
)
def test_a_bad_tile_is_named_before_any_work(tmp_path, fault, words):
    path = saved(tmp_path, NAMES, TILES) / "tile3.tif"
    if fault == "dtype":
        tifffile.imwrite(path, TILES[0].astype(np.uint8))
    elif fault == "truncated":
        path.write_bytes(path.read_bytes()[:9000])
    else:
        path.unlink()
    with pytest.raises(gpureg.GpuregError, match=words):
        open_scan([tmp_path / name for name in NAMES])


def test_positions_of_format_1_open(tmp_path):
    (tmp_path / "p.csv").write_text(
        "file,x,y,angle,placed_by,seams,unit,format\n" + rows("{name},{x},{y},0.0,seams,2,px,1")
    )
    mosaic = gpureg.stitch(saved(tmp_path, NAMES, TILES), tmp_path / "p.csv", align=False, pixel_size=3)
    assert mosaic.positions.tolist() == (np.array(grid(3, 2)) * STEP).tolist()


def test_a_channel_of_noise_is_passed_over_for_matching():
    noise = np.random.default_rng(0).integers(0, 60000, (6, *TILES[0].shape), np.uint16)
    tiles = [gpureg.Image.from_array(np.stack(both), axes="cyx") for both in zip(noise, TILES, strict=True)]
    assert misplacement(gpureg.stitch(tiles, STAGE).positions, TRUTH).max() < 0.05


def test_a_layout_still_fits_tiles_that_were_converted_to_another_format(tmp_path):
    tiles, stage, _ = cut(grid(2, 2))
    for index, tile in enumerate(tiles):
        gpureg.write(tmp_path / f"t.{index}.png", tile)
    rows = [f"T.{index}.TIF; ; ({x}, {y})" for index, (x, y) in enumerate(stage)]
    (tmp_path / "TileConfiguration.txt").write_text("\n".join(["dim = 2", *rows[::-1]]))
    np.testing.assert_allclose(open_scan(tmp_path).stage, stage)


def test_a_czi_mosaic_keeps_its_channels_and_pixel_size(tmp_path):
    from pylibCZIrw.czi import create_czi

    tiles, stage, truth = cut(grid(3, 2), whole=True)
    with create_czi(str(path := tmp_path / "scan.czi")) as file:
        for tile, place in zip(tiles, stage.astype(int).tolist(), strict=True):
            for channel in range(2):
                file.write(tile[..., None] // (1 + channel), tuple(place), {"C": channel})
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, scale_x=5e-7, scale_y=5e-7)
    mosaic = gpureg.stitch(path)
    assert misplacement(mosaic.positions, truth).max() < 0.05
    assert mosaic.image().channel_names == ("DAPI", "GFP")
    np.testing.assert_allclose(mosaic.grid.spacing, 0.5)
    x, y = mosaic.positions[0].round().astype(int)
    assert np.array_equal(mosaic.fuse()[y : y + 100, x : x + 100, 1], tiles[0][:100, :100] // 2)
