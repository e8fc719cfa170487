"""A reliable answer is right on data with overlays, lattices, mirrors, spots, slabs and stated geometry."""

import csv
import json

import numpy as np
import pytest
from scipy import ndimage

import gpureg
from tests import traps
from tests.scenes import error, motion, moved, texture
from tests.stitching import scans


@pytest.mark.parametrize("name", traps.KINDS)
def test_a_trap_is_solved_or_if_no_answer_is_right_doubted(name):
    outcome = traps.KINDS[name](np.random.default_rng(0))
    assert outcome.solved if outcome.solvable else not outcome.reliable, outcome


@pytest.mark.parametrize(("name", "cause"), [("mirrored", "--mirror"), ("torn", "mask"), ("bent", "bend")])
def test_the_reason_names_the_cause(name, cause):
    assert cause in traps.KINDS[name](np.random.default_rng(1)).reason


@pytest.mark.parametrize("overlay", traps.OVERLAYS)
def test_what_does_not_move_is_still_right_under_an_overlay(overlay):
    random = np.random.default_rng(0)
    image = traps.scene(random, blur=1)
    frames = [overlay(traps.view(image, np.eye(3), random), k) for k in range(5)]
    for result in (gpureg.register(frames[0], other) for other in frames[:2]):
        assert result.reliable
        assert error(result.pixel_matrix, np.eye(3), frames[0].shape) < 0.1
    aligned = gpureg.register_stack(frames)
    assert aligned.reliable.all()
    assert max(error(own, np.eye(3), frames[0].shape) for own in aligned.matrices) < 0.1


def test_leaving_out_the_frame_is_noted():
    random = np.random.default_rng(0)
    image = traps.scene(random, blur=5)
    fixed, moving = (traps.octagon(traps.view(image, motion((1, 1), shift=k), random), 0) for k in (0, 14))
    assert "stays put" in gpureg.register(fixed, moving).notes[0]


@pytest.mark.parametrize("shape", [(200, 200), (56, 60, 64)])
def test_a_reflection_is_found_only_if_it_is_allowed(shape):
    image, flip = traps.symmetric_object(np.random.default_rng(0), shape), np.eye(len(shape) + 1)
    flip[0, [0, -1]] = -1, shape[-1] - 1
    assert not gpureg.register(image, image[..., ::-1]).reliable
    result = gpureg.register(image, image[..., ::-1], mirror=True)
    assert result.reliable
    assert error(result.pixel_matrix, flip, shape) < 0.1
    assert error(gpureg.register(image, image, mirror=True).pixel_matrix, np.eye(len(flip)), shape) < 0.1


@pytest.mark.parametrize("size", [1, 2.5, 6, 12])
def test_the_error_is_about_the_misfit_and_decides_the_verdict(size):
    image = texture((400, 400))
    field = traps.bend(np.random.default_rng(0), image.shape, size)
    result = gpureg.register(traps.bent(image, field), image)
    assert size / 2 < result.error < 2 * size
    assert result.reliable == (size < 4)


def test_the_error_is_in_the_transforms_unit_and_in_every_output(tmp_path):
    image = texture((300, 300))
    arrays = traps.bent(image, traps.bend(np.random.default_rng(0), image.shape, 2)), image[:, ::-1]
    for name, array in zip("ab", arrays, strict=True):
        gpureg.write(
            tmp_path / f"{name}.tif",
            gpureg.Image.from_array(array, grid=gpureg.Grid(array.shape, np.diag([10.0, 10, 1]), "um")),
        )
    (row,) = gpureg.register_batch(
        [(tmp_path / "a.tif", tmp_path / "b.tif")], tmp_path / "out", report=True, mirror=True
    )
    folder = tmp_path / "out" / row["name"]
    assert 10 < row["misfit"] < 40
    assert json.loads((folder / "transform.json").read_text())["error"] == row["misfit"]
    assert f"about {row['misfit']:.2g} um" in (folder / "report.html").read_text()
    with (tmp_path / "out/results.csv").open(encoding="utf-8-sig") as file:
        assert float(next(csv.DictReader(file))["misfit"]) == row["misfit"]


def test_a_frame_that_bends_is_flagged_but_keeps_its_own_matrix():
    image = texture((300, 300))
    frames = [moved(image, motion((1, 1), shift=3 * k)) for k in range(5)]
    frames[3] = traps.bent(frames[3], traps.bend(np.random.default_rng(0), image.shape, 6))
    aligned = gpureg.register_stack(frames, reference="first")
    assert aligned.reliable.tolist() == [True, True, True, False, True]
    assert "bend" in aligned.reasons[3]


def test_a_series_that_changes_slowly_finds_its_own_reference():
    volume = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(30, 200, 200)), (2.5, 2, 2))
    aligned = gpureg.register_stack([own[k : k + 160, 20:180] for k, own in enumerate(volume)], "translation")
    assert aligned.reliable.all()
    assert "previous" in aligned.notes[0]
    assert np.abs(aligned.matrices[-1, :2, 2] - [0, -29]).max() < 1.5


def test_a_thin_slab_is_found_at_any_turn_in_its_plane():
    volume = texture((12, 160, 160))
    truth = motion(volume.shape, (0, 0, 125), (4, -6, 1))
    result = gpureg.register(volume, moved(volume, truth, order=1))
    assert result.reliable
    assert error(result.pixel_matrix, truth, volume.shape) < 0.3


@pytest.mark.parametrize("lazy", [False, True])
def test_a_patch_is_found_in_a_vast_image_and_doubted_if_it_is_there_twice(lazy):
    import dask.array

    vast = ndimage.zoom(np.random.default_rng(0).random((700, 700), np.float32), 4, order=1)
    patch = np.rot90(vast[2000:2064, 500:564]).copy()
    result = gpureg.register(patch, dask.array.from_array(vast, 512) if lazy else vast)
    assert result.reliable
    assert np.abs(result.transform([0, 0]) - [563, 2000]).max() < 0.1
    vast[100:164, 1500:1564] = patch
    assert not gpureg.register(vast, patch).reliable


def test_maps_that_share_a_sliver_stay_where_their_georeferencing_says(tmp_path):
    rasterio = pytest.importorskip("rasterio")
    ground = 1 + 250 * texture((300, 560))
    for name, left, slip in (("a", 0, 0), ("b", 260, 2)):
        place = rasterio.Affine(30, 0, 5e5 + 30 * (left + slip), 0, -30, 4e6)
        with rasterio.open(
            tmp_path / f"{name}.tif", "w", "GTiff", 300, 300, 1, "EPSG:32633", place, "uint8"
        ) as file:
            file.write(ground[:, left : left + 300].astype(np.uint8), 1)
    result = gpureg.register(tmp_path / "a.tif", tmp_path / "b.tif")
    point = np.array([5e5 + 30 * 280, 4e6 - 4500])
    assert result.reliable
    assert np.abs(result.transform(point) - point - [60, 0]).max() < 6


def test_wells_that_do_not_touch_stay_apart():
    wells = [scans.cut(scans.grid(2, 2), seed=seed, image=scans.scene(seed)) for seed in range(3)]
    stage, truth = (np.concatenate([well[k] + [5000 * n, 0] for n, well in enumerate(wells)]) for k in (1, 2))
    mosaic = gpureg.stitch([tile for well in wells for tile in well[0]], stage)
    assert mosaic.reliable
    assert scans.misplacement(mosaic.positions, truth).max() < 12


@pytest.mark.parametrize(
    "pattern", ["row{row}_c{column}.tif", "strip{row}_c{column}.tif", "line{row}_z{column}.tif"]
)
def test_files_are_one_tile_only_if_their_pixels_show_one_place(tmp_path, pattern):
    tiles, _, truth = scans.cut(cells := scans.grid(3, 3))
    mosaic = gpureg.stitch(scans.saved(tmp_path, [pattern.format(column=c, row=r) for c, r in cells], tiles))
    assert scans.misplacement(mosaic.positions, truth).max() < 0.1
