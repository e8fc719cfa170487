"""Batches in this process, after a kill, and on a real cluster of processes."""

import csv
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import gpureg
from tests.scenes import error, pair
from tests.stitching.scans import cut, grid, saved
from tests.test_study import GRID, untimed

TURNS = range(0, 160, 10)


@pytest.fixture
def table(tmp_path):
    gpureg.write(tmp_path / "fixed.tif", pair()[0])
    for turn in TURNS:
        gpureg.write(tmp_path / f"m{turn}.tif", pair(turn=turn)[1])
    (tmp_path / "pairs.csv").write_text(
        "fixed,moving\n" + "".join(f"fixed.tif,m{turn}.tif\n" for turn in TURNS)
    )
    return tmp_path / "pairs.csv"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_bad_pair_is_a_row_and_names_stay_text(run, table, tmp_path):
    table.write_text(
        "My pairs\n\nName;Moving;FIXED\n=1+1;m10.tif;fixed.tif\n../up;=lost.tif;fixed.tif\nhalf;;fixed.tif\n"
    )
    assert run("batch", table, "-o", tmp_path / "out")[0] == 3
    rows = list(csv.DictReader((tmp_path / "out/results.csv").read_text().splitlines()))
    assert [(row["name"], row["status"]) for row in rows] == [
        ("_1_1", "done"),
        ("_up", "error"),
        ("half", "error"),
    ]
    assert error(json.loads(rows[0]["matrix"]), pair(turn=10)[2], (150, 170)) < 0.05
    assert "lost.tif does not exist" in rows[1]["error"]
    assert (tmp_path / "out/_1_1/registered.tif").exists()


def test_only_what_is_missing_or_changed_is_done_again(table, tmp_path):
    def redone(**options):
        steps = []
        rows = gpureg.register_batch(
            table, tmp_path / "out", progress=lambda *step: steps.append(step), **options
        )
        return len(steps), rows

    count, rows = redone()
    assert (count, redone()) == (16, (0, rows))
    (tmp_path / "out" / rows[0]["name"] / "overlay.png").unlink()
    (tmp_path / "m10.tif").write_bytes(b"spoilt")
    count, changed = redone()
    assert (count, changed[1]["status"]) == (2, "error")
    assert "keeps the results of an earlier run" in changed[1]["error"]
    assert redone(transform="similarity")[0] == 16


def test_someone_elses_results_and_wrong_options_stop_it(table, tmp_path):
    with pytest.raises(ValueError, match="unknown metric"):
        gpureg.register_batch(table, tmp_path, metric="ssim")
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(FileExistsError):
        gpureg.register_batch(table, tmp_path)


def test_killed_and_run_again_it_ends_as_an_unbroken_run(table, tmp_path):
    command = [sys.executable, "-m", "gpureg", "batch", table, "--backend", "cpu", "-o"]
    process = subprocess.Popen([*command, tmp_path / "broken"])
    while len(list((tmp_path / "broken").glob("*/batch.json"))) < 3 and process.poll() is None:
        time.sleep(0.002)
    process.kill()
    process.wait()
    for name in ("broken", "whole"):
        gpureg.register_batch(table, tmp_path / name, backend="cpu")
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


def test_an_unreachable_scheduler_is_a_clear_error(table, tmp_path):
    with pytest.raises(ValueError, match="cannot reach"):
        gpureg.register_batch(table, tmp_path / "out", client="nonsense://127.0.0.1:1")


def test_a_cluster_gives_the_same_results_even_if_a_worker_dies(table, tmp_path):
    from distributed import Client, LocalCluster

    tiles = saved(tmp_path / "tiles", [f"{k}.tif" for k in range(6)], cut(grid(3, 2))[0])
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**settings, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        victims = list(client.run(os.getpid).values())[:1]

        def kill_one(_step, done):
            if done > 0.2 and victims:
                os.kill(victims.pop(), signal.SIGKILL)

        spread = gpureg.register_batch(
            table, tmp_path / "a", client=cluster.scheduler_address, progress=kill_one, backend="cpu"
        )
        study = gpureg.run_study(GRID, client=client, backend="cpu")
        mosaic = gpureg.stitch(tiles, client=client, backend="cpu")
        mosaic.write(tmp_path / "m.tif", client=client)
    assert not victims
    assert spread == gpureg.register_batch(table, tmp_path / "b", backend="cpu")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert untimed(study) == untimed(gpureg.run_study(GRID, backend="cpu"))
    assert np.array_equal(gpureg.read(tmp_path / "m.tif"), gpureg.stitch(tiles, backend="cpu").fuse())
