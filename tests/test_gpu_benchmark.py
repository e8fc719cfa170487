"""The GPU benchmark's own logic, on the stand-in. No time measured here means anything."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from scipy import ndimage

import gpureg
from bench import baselines, gpu
from bench.workloads import photograph, population


def test_every_row_is_measured_and_checked(standin, capsys):
    rivals = {
        "scipy": partial(baselines.one_by_one, np, ndimage),
        "wrong": lambda *_: lambda matrices: np.zeros(len(matrices)),
    }
    results = json.loads(
        json.dumps(gpu.measure(gpu.Sizes(side=96, volume_side=32, candidates=8, repeats=1), rivals))
    )
    assert results["card"] == "stand-in"
    assert [row["way"] for row in results["rows"] if not row["right"]] == ["wrong"]
    assert capsys.readouterr().out.count("WRONG") == 1


def test_the_torch_baseline_computes_the_same_score():
    pytest.importorskip("torch")
    image, matrices = photograph(512), population((512, 512), 3)
    found = baselines.batched_torch("cpu", image, 1 - image)(matrices)
    np.testing.assert_allclose(found, gpureg.Scorer(image, 1 - image).score(matrices), rtol=gpu.AGREEMENT)


def test_it_needs_none_of_the_packages_that_a_bare_gpu_machine_lacks():
    absent = [
        "SimpleITK",
        "zarr",
        "typer",
        "rich",
        "nibabel",
        "jinja2",
        "imagecodecs",
        "psutil",
        "rasterio",
        "cmaes",
        "sklearn",
    ]
    code = f"""
import os, sys, pytest
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
sys.modules.update(dict.fromkeys({absent}))
from bench.gpu import PARITY
sys.exit(pytest.main(["-q", "-k", "cuda", *PARITY]))
"""
    outcome = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert outcome.returncode == 0, outcome.stdout
