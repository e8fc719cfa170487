import numpy as np
import pytest
from scipy import ndimage

import gpureg
from tests.scenes import mapped, motion, pixel_points
from tests.stitching.scans import SIDE, cut, grid, misplacement, scene

DISH = [
    (column + (4 - width) / 2, row) for row, width in enumerate((2, 3, 4, 3, 2)) for column in range(width)
]
LAYOUTS = {
    "grid": grid(4, 3),
    "2 x 2": grid(2, 2),
    "two": grid(2, 1),
    "row": grid(6, 1),
    "dish": DISH,
    "ring": [c for c in grid(3, 3) if c != (1, 1)],
}


@pytest.mark.parametrize("with_stage", [True, False], ids=["stage", "shuffled"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_any_layout_is_placed_with_or_without_positions(name, with_stage):
    tiles, stage, truth = cut(LAYOUTS[name])
    order = np.random.default_rng(1).permutation(len(tiles))
    mosaic = gpureg.stitch([tiles[k] for k in order], stage[order] if with_stage else None)
    assert mosaic.reliable
    assert misplacement(mosaic.positions, truth[order]).max() < 0.05


def test_every_backend_places_and_fuses(backend):
    tiles, stage, truth = cut(grid(2, 2), whole=True)
    mosaic = gpureg.stitch(tiles, stage, backend=backend)
    assert misplacement(mosaic.positions, truth).max() < 0.05
    (x, y), fused = truth.min(axis=0).astype(int), mosaic.fuse()
    assert np.array_equal(fused[15:270, 15:270], scene().round()[y + 15 : y + 270, x + 15 : x + 270])


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ([[1, 0], [0, -1]], "y runs against"),
        ([[0, 1], [1, 0]], "swapped"),
        ([[1.25, 0], [0, 1.25]], "overlap was misstated"),
        ([[0.003, 0], [0, 0.003]], "overlap was misstated"),
        ([[1, -0.04], [0.04, 1]], "tilted by"),
    ],
)
def test_a_wrong_stage_is_found_and_reported(wrong, words):
    tiles, stage, truth = cut(grid(5, 4))
    tiles[7] = np.full_like(tiles[7], 3000)
    mosaic = gpureg.stitch(tiles, stage @ np.transpose(wrong))
    errors = misplacement(mosaic.positions, truth)
    assert np.delete(errors, 7).max() < 0.05
    assert errors[7] < 12
    assert words in " ".join(mosaic.notes)


def test_a_strong_match_beats_one_wild_position():
    tiles, stage, truth = cut(grid(4, 3))
    stage[5] += 55, -40
    assert misplacement(gpureg.stitch(tiles, stage).positions, truth).max() < 0.05


@pytest.mark.parametrize("with_stage", [True, False], ids=["stage", "file order"])
def test_blank_tiles_are_placed_by_the_stage_and_named(with_stage):
    tiles, stage, truth = cut(grid(4, 4))
    for k in (0, 10):
        tiles[k] = np.random.default_rng(k).normal(3000, 20, tiles[k].shape).astype(np.uint16)
    mosaic = gpureg.stitch(tiles, stage if with_stage else None)
    assert mosaic.reliable
    assert [row["file"] for row in mosaic.table() if row["placed_by"] == "stage"] == ["tile 0", "tile 10"]
    assert misplacement(mosaic.positions, truth).max() < 15


def test_sparse_cells_on_noise():
    random, spots = np.random.default_rng(0), np.zeros((760, 900))
    spots.flat[random.choice(spots.size, 1500)] = 30_000
    tiles, stage, truth = cut(grid(4, 3), image=ndimage.gaussian_filter(spots, 2) + 200)
    mosaic = gpureg.stitch([random.poisson(tile).astype(np.uint16) for tile in tiles], stage)
    assert misplacement(mosaic.positions, truth).max() < 0.5


@pytest.mark.parametrize("with_stage", [True, False])
@pytest.mark.parametrize("cells", [grid(3, 1), grid(3, 3)], ids=["3", "9"])
def test_dust_vignetting_and_a_scale_bar_make_no_false_match(cells, with_stage):
    tiles, stage, truth = cut(cells)
    u = np.linspace(-1, 1, SIDE)
    dust = ndimage.gaussian_filter(1.0 * (np.random.default_rng(0).random((SIDE, SIDE)) > 0.997), 1.5)
    tiles = [tile * (1 - 0.2 * (u[:, None] ** 2 + u**2)) * (1 - 3 * dust) for tile in tiles]
    for tile in tiles:
        tile[110:115, 50:110] = 9000
    assert misplacement(gpureg.stitch(tiles, stage if with_stage else None).positions, truth).max() < 0.5


@pytest.mark.parametrize("with_stage", [True, False])
def test_unrelated_tiles_are_doubted(with_stage):
    tiles = [scene(seed, (SIDE, SIDE)) for seed in range(6)]
    mosaic = gpureg.stitch(tiles, np.array(grid(3, 2)) * 130 if with_stage else None)
    assert not mosaic.reliable
    assert "out of focus" in mosaic.reason
    assert not mosaic.placement.seams


def test_tiles_may_differ_in_size_and_dtype_range():
    image = scene() * 1e-9 - 5e-6
    tiles = [image[:200, :300], image[20:150, 250:420], image[160:400, 30:200]]
    assert misplacement(gpureg.stitch(tiles).positions, np.array([[0, 0], [250, 20], [30, 160]])).max() < 0.05


def test_tiles_that_turn():
    stage, angles = np.array(grid(3, 2)) * 210.0 + 40, np.array([0, 3, -2, 1.5, -4, 1.5])
    poses = [
        motion((1, 1), shift=place) @ motion((300, 300), angle)
        for place, angle in zip(stage, angles, strict=True)
    ]
    tiles = [
        ndimage.map_coordinates(scene(), mapped(pose, pixel_points((300, 300))).T[::-1]).reshape(300, 300)
        for pose in poses
    ]
    mosaic = gpureg.stitch(tiles, stage, transform="rigid")
    np.testing.assert_allclose(mosaic.angles, angles, atol=0.02)
    assert misplacement(mosaic.positions, np.array([pose[:2, 2] for pose in poses])).max() < 0.1
    x, y = poses[0][:2, 2] - mosaic.positions[0]
    fused = mosaic.fuse()[40:480, 40:680]
    assert np.corrcoef(fused.ravel(), ndimage.shift(scene(), (-y, -x))[40:480, 40:680].ravel())[0, 1] > 0.995
    assert not gpureg.stitch(tiles, stage).reliable


def test_the_theses_own_method_sets_the_seams():
    tiles, stage, truth = cut(grid(2, 2))
    plain, named = (
        gpureg.stitch(tiles, stage, **method).positions
        for method in ({}, {"metric": "mi", "optimizer": "session-hs"})
    )
    assert not np.array_equal(plain, named)
    assert misplacement(named, truth).max() < 0.3


def test_one_tile_is_its_own_mosaic():
    assert np.array_equal(gpureg.stitch([scene()]).fuse(), scene())
