import csv
import tracemalloc
from functools import cache

import numpy as np
import pytest
import tifffile

import gpureg
from tests.scenes import error, motion, moved, texture

SHAPE = (128, 144)


@cache
def movie(count=12):
    random, corner = np.random.default_rng(0), motion((1, 1), shift=36)
    steps = np.vstack([np.zeros(3), random.normal(0, 1, (count - 1, 3)).cumsum(axis=0)])
    motions = [motion((200, 216), turn, (2 * x, 2 * y)) for turn, x, y in steps]
    frames = [
        moved(texture((200, 216)), matrix)[36:164, 36:180] * 3000 + random.normal(500, 40, SHAPE)
        for matrix in motions
    ]
    return np.array(frames).astype(np.uint16), np.linalg.inv(corner) @ motions @ corner


def errors(aligned, truth):
    return np.array([error(found, true, SHAPE) for found, true in zip(aligned.matrices, truth, strict=True)])


@pytest.mark.parametrize("reference", ["first", "previous", "mean"])
def test_a_drifting_movie_is_aligned_and_bad_frames_spoil_nothing(reference):
    frames, truth = (array.copy() for array in movie())
    frames[4], frames[7] = 0, texture(SHAPE, 5) * 3000
    aligned = gpureg.register_stack(frames, reference=reference)
    assert np.flatnonzero(~aligned.reliable).tolist() == [4, 7]
    assert errors(aligned, truth)[aligned.reliable].max() < 0.1
    assert np.array_equal(aligned.matrices[7], aligned.matrices[6])


def test_every_backend_aligns_a_stack(backend):
    frames, truth = movie(3)
    aligned = gpureg.register_stack(frames, backend=backend)
    assert errors(aligned, truth).max() < 0.05
    assert aligned.warp()[:, 20:-20, 20:-20].std(axis=0).mean() < 50


def test_serial_sections_at_any_angle():
    truth = np.array([motion(SHAPE, turn, 3 * (turn > 0)) for turn in (0, 100, 130, 10)])
    aligned = gpureg.register_stack([moved(texture(SHAPE), matrix) for matrix in truth], reference="previous")
    assert errors(aligned, truth).max() < 0.2


def test_a_blank_first_frame_is_not_the_reference():
    frames = np.concatenate([np.zeros((1, *SHAPE), np.uint16), movie(3)[0]])
    assert gpureg.register_stack(frames).reliable.tolist() == [False, True, True, True]


def test_the_command_keeps_channels_and_flags_a_frame(run, tmp_path):
    frames = movie(5)[0].copy()
    frames[2] = 9
    tifffile.imwrite(
        tmp_path / "a.tif", np.stack([frames, frames // 2], axis=1), imagej=True, metadata={"axes": "TCYX"}
    )
    assert run("stack", tmp_path / "a.tif", "-o", tmp_path / "out")[0] == 3
    written = tifffile.imread(tmp_path / "out/registered.tif")
    assert (written.shape, written.dtype) == ((5, 2, *SHAPE), np.uint16)
    assert np.abs(written[4, 1, 20:-20, 20:-20] - frames[0, 20:-20, 20:-20] / 2).mean() < 30
    rows = list(csv.DictReader((tmp_path / "out/transforms.csv").read_text().splitlines()))
    assert [row["reason"] for row in rows] == ["", "", "the frame is constant", "", ""]


@pytest.mark.parametrize("kind", ["folder", "npy", "pages"])
def test_every_kind_of_series_gives_the_same(tmp_path, kind):
    frames = movie(3)[0]
    path = {"folder": tmp_path, "npy": tmp_path / "a.npy", "pages": tmp_path / "a.tif"}[kind]
    if kind == "folder":
        for k, frame in enumerate(frames):
            gpureg.write(tmp_path / f"t{9 + k}.png", frame)
    else:
        gpureg.write(path, frames)
    assert np.array_equal(gpureg.register_stack(path).matrices, gpureg.register_stack(frames).matrices)


def test_memory_does_not_grow_with_the_movie(tmp_path, monkeypatch):
    monkeypatch.setattr("gpureg.stacks.alignment._BATCH_PIXELS", 0)

    def peak(repeats):
        tifffile.imwrite(path := tmp_path / "a.tif", np.tile(movie()[0], (repeats, 1, 1)))
        tracemalloc.start()
        gpureg.register_stack(path, "translation", backend="cpu").write(tmp_path / "out", overwrite=True)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(30) - peak(6) < 0.25 * 24 * movie()[0].nbytes


def test_a_folder_with_a_file_for_each_time_and_channel(tmp_path):
    for k, frame in enumerate(movie(3)[0]):
        for channel in (1, 2):
            gpureg.write(tmp_path / f"cell_t{k}_ch{channel}.tif", frame // channel)
    assert gpureg.register_stack(tmp_path).warp().shape == (3, *SHAPE, 2)


@pytest.mark.parametrize(
    "options",
    [{"imagej": True, "truncate": True, "byteorder": ">"}, {"compression": "zlib"}],
    ids=["one page", "compressed"],
)
def test_tiffs_as_imagej_stores_large_ones_and_compressed_ones(tmp_path, options):
    frames = movie(5)[0]
    tifffile.imwrite(tmp_path / "a.tif", frames, metadata={"axes": "TYX"}, **options)
    assert np.array_equal(
        gpureg.register_stack(tmp_path / "a.tif").matrices, gpureg.register_stack(frames).matrices
    )


def test_frames_that_tracking_loses_are_searched_together(monkeypatch):
    sets, search = [], gpureg.register_many
    monkeypatch.setattr(
        "gpureg.stacks.alignment.register_many", lambda *a, **k: sets.append(len(a[0])) or search(*a, **k)
    )
    truth = np.array([motion(SHAPE, turn, 3 * (turn > 0)) for turn in (0, 100, 130, 170, 60)])
    aligned = gpureg.register_stack([moved(texture(SHAPE), matrix) for matrix in truth])
    assert errors(aligned, truth).max() < 0.2
    assert max(sets) > 1
