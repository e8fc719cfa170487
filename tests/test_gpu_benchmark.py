"""The GPU benchmark's own logic, on the stand-in. No time measured here means anything."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from bench.gpu import __main__ as command
from bench.gpu import baselines, rows
from tests.scenes import pair, texture


@pytest.fixture
def folder(tmp_path):
    for name, image in zip("abc", (*pair((90, 100))[:2], texture((70, 70), 4)), strict=True):
        np.save(tmp_path / f"{name}.npy", image)
    (tmp_path / "pairs.csv").write_text("fixed,moving\na.npy,b.npy\na.npy,c.npy\n")
    return tmp_path


def test_every_row_is_measured_and_right_on_both_backends(standin, folder, monkeypatch):
    monkeypatch.setattr(rows, "FULL", replace(rows.QUICK, backends=rows.FULL.backends))
    monkeypatch.setattr(command, "passes_parity", lambda: True)
    assert command.main(["--pairs", str(folder), "--json", str(folder / "out.json")]) == 0
    found = json.loads((folder / "out.json").read_text())["rows"]
    jobs = {row["case"].split()[0] for row in found if row["way"] == "cuda" and 0 < row.get("busy", 0) <= 1}
    assert jobs == {"register", "register_many", "place", "fuse", "stack", "study"}
    assert {row["way"] for row in found if row["case"] == "mi"} == {"cuda", "cpu", "cupy", "torch cpu"}
    assert found[-1]["case"] == "register_many 2 real pairs"


def test_a_wrong_result_is_marked(standin, monkeypatch):
    monkeypatch.setattr(baselines, "on_the_card", lambda *_: {"wrong": lambda m: np.zeros(len(m))})
    assert [row["way"] for row in rows.throughput(rows.QUICK) if not row["right"]] == ["wrong"]


def test_a_folder_lists_its_pairs_in_a_table_or_a_manifest(folder, standin, capsys):
    (folder / "manifest.json").write_text(json.dumps([{"fixed": "a.npy", "moving": "b.npy"}]))
    assert rows.listed_pairs(folder) == [(folder / "a.npy", folder / "b.npy")]
    assert command.main(["--pairs", str(folder / "absent")]) == 2
    assert "pairs.csv does not exist" in capsys.readouterr().err


def test_it_needs_none_of_the_packages_that_a_bare_gpu_machine_lacks(tmp_path):
    absent = "SimpleITK zarr typer rich nibabel jinja2 imagecodecs psutil rasterio cmaes sklearn"
    code = f"""
import os, sys, pytest
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
sys.modules.update(dict.fromkeys({absent.split()}))
from bench.gpu.__main__ import PARITY, main
failed = pytest.main(["-q", "-k", "cuda", *PARITY])
from tests.conftest import use_the_stand_in
use_the_stand_in(pytest.MonkeyPatch())
sys.exit(failed or main(["--quick", "--json", {str(tmp_path / "out.json")!r}]))
"""
    outcome = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
