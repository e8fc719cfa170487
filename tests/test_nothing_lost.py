"""Inputs, users' files and finished results outlive every failure and every rerun."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import gpureg
from gpureg.io.staging import staged
from gpureg.parallel import completed
from tests.scenes import texture
from tests.test_batch import contents

SCENE = (255 * texture((200, 350)).clip(0, 1)).astype(np.uint8)
STUDY = 'runs = 1\nevaluations = 100\n[[pairs]]\nfixed = "t/a.png"\nmoving = "t/a.png"\n'


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gpureg.write("t/a.png", SCENE[:, :200])
    gpureg.write("t/b.png", SCENE[:, 150:])
    Path("pairs.csv").write_text("name,fixed,moving\np,t/a.png,t/a.png\n")
    return tmp_path


@contextmanager
def room_for(size):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("lacking", [1, 100, 5000])
@pytest.mark.parametrize(
    "suffix", [".tif", ".ome.tif", ".npy", ".png", ".jpg", ".bmp", ".nii", ".nrrd", ".mha"]
)
def test_a_disk_that_fills_in_the_last_bytes_is_an_error(here, suffix, lacking):
    gpureg.write(path := here / f"out{suffix}", SCENE)
    before = contents(here)
    with room_for(path.stat().st_size - lacking), pytest.raises(gpureg.GpuregError, match="cannot write"):
        gpureg.write(path, SCENE, overwrite=True)
    assert contents(here) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("lacking", [1, 100, 5000])
@pytest.mark.parametrize("crs", [None, "EPSG:32633"])
def test_a_disk_that_fills_under_a_pyramid_is_an_error(here, crs, lacking):
    pixels = np.tile(SCENE, (2, 4))
    image = gpureg.Image.from_array(pixels, grid=gpureg.Grid(pixels.shape, np.diag([2.0, 2, 1]), "m", crs))
    gpureg.write(path := here / "out.tif", image, compression="deflate")
    before = contents(here)
    with room_for(path.stat().st_size - lacking), pytest.raises(gpureg.GpuregError, match="cannot write"):
        gpureg.write(path, image, compression="deflate", overwrite=True)
    assert contents(here) == before


def test_of_two_runs_to_one_output_the_later_is_refused(here):
    def slow_run():
        with staged(here / "out.txt", overwrite=False) as slow:
            slow.write_text("slow")
            with staged(here / "out.txt", overwrite=False) as quick:
                quick.write_text("quick")

    with pytest.raises(FileExistsError, match="another run"):
        slow_run()
    assert (here / "out.txt").read_text() == "quick"


@pytest.mark.parametrize(
    "command",
    [
        "stitch t --positions m.positions.csv -o m.tif",
        "stitch t --flat-field-image flat.tif -o flat.tif",
        "register t/a.png t/a.png --initial out/transform.json -o out",
        "study study/runs.csv -o study",
    ],
)
def test_overwrite_never_replaces_an_input(run, here, command):
    Path("m.positions.csv").write_text("file,x,y,note\na.png,0,0,mine\nb.png,150,0,mine\n")
    gpureg.write("flat.tif", np.full((200, 200), 200, np.uint8))
    gpureg.save(gpureg.register("t/a.png", "t/a.png"), "out")
    Path("study").mkdir()
    Path("study/runs.csv").write_text(STUDY)
    before = contents(here)
    status, _, errors = run(*command.split(), "--overwrite")
    assert (status, "is an input" in errors) == (2, True)
    assert contents(here) == before


def test_a_study_keeps_its_results_until_the_new_ones_are_whole(here):
    Path("s.toml").write_text(STUDY)
    gpureg.run_study("s.toml", "study")
    before = contents(here / "study")
    with pytest.raises(ValueError, match="backend"):
        gpureg.run_study("s.toml", "study", overwrite=True, backend="cpuu")
    assert contents(here / "study") == before


def test_a_batch_keeps_its_results_while_its_inputs_are_offline(here):
    rows = gpureg.register_batch("pairs.csv", "out")
    before = contents(here / "out/p")
    Path("t").rename("offline")
    assert gpureg.register_batch("pairs.csv", "out")[0]["status"] == "error"
    assert contents(here / "out/p") == before
    Path("offline").rename("t")
    assert gpureg.register_batch("pairs.csv", "out") == rows


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_batch_never_replaces_a_file_that_gpureg_did_not_write(overwrite):
    gpureg.register_batch([("t/a.png", "t/a.png")], "out")
    Path("out/p").mkdir()
    Path("out/p/overlay.png").write_text("mine")
    (row,) = gpureg.register_batch("pairs.csv", "out", overwrite=overwrite)
    assert "overlay.png is not from gpureg" in row["error"]
    assert contents(Path("out/p")) == {Path("overlay.png"): b"mine"}


def test_editing_the_initial_file_redoes_a_batch():
    def steps_after_starting_at(shift):
        if shift is not None:
            Path("start.json").write_text(f'{{"matrix": [[1, 0, {shift}], [0, 1, 0], [0, 0, 1]]}}')
        steps = []
        gpureg.register_batch(
            "pairs.csv", "out", initial="start.json", progress=lambda *step: steps.append(step)
        )
        return len(steps)

    assert [steps_after_starting_at(shift) for shift in (1, None, 2.5)] == [1, 0, 1]


@pytest.mark.parametrize("blend", ["feather", "none"])
def test_fusion_keeps_the_values_outside_the_overlaps(blend):
    tiles = [SCENE[:, :200], SCENE[:, 150:]]
    mosaic = gpureg.stitch(tiles, [(0, 0), (150.4, 0.3)], align=False)
    assert np.array_equal(mosaic.fuse(blend=blend), SCENE)
    assert not np.array_equal(mosaic.fuse(blend=blend, interpolation="linear")[:, 210:340], SCENE[:, 210:340])


def test_kernels_compile_where_nothing_can_be_cached():
    """Numba finds no place to cache a function that has no file, as it finds none in a read-only install."""
    code = "from gpureg.backends.cpu.compiler import kernel\nprint(kernel(lambda a: a + 1)(1))"
    ran = subprocess.run([sys.executable, "-"], input=code, capture_output=True, text=True, check=True)
    assert ran.stdout.strip() == "2"


def test_on_a_cluster_paths_are_the_callers_and_a_dying_task_fails_alone(here, large):
    from distributed import Client, LocalCluster

    def work(k):
        time.sleep(0.05)
        return os._exit(1) if k == 1 else "done"

    settings = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(
            **settings, scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "allowed_failures": 0}
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(os.chdir, here / "t")
        rows = gpureg.register_batch([("t/a.png", "t/a.png")], "out", client=client, backend="cpu")
        gpureg.stitch("t", client=client, backend="cpu").write("m.tif", client=client)
        gpureg.write("wide.tif", np.tile(SCENE, 4), compression="zstd")
        slide = gpureg.apply([[1, 0, 350], [0, 1, 0], [0, 0, 1]], "wide.tif", fill=0, backend="cpu")
        gpureg.write("warped.ome.zarr", slide, client=client)
        results = dict(completed(work, ((k, (k,)) for k in range(4)), client, lambda _: "lost"))
    assert rows[0]["status"] == "done"
    assert np.array_equal(gpureg.read("m.tif"), SCENE)
    assert slide.is_lazy
    assert np.array_equal(gpureg.read("warped.ome.zarr"), np.hstack([SCENE] * 3 + [0 * SCENE]))
    assert results == {0: "done", 1: "lost", 2: "done", 3: "done"}
