"""Whole processes. The floor is one that only imports Numba and `scipy.fft`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

import gpureg
from bench.table.row import Row
from bench.workloads import movie, saved_pair, scan


def rows(folder: Path) -> Iterator[Row]:
    """Small jobs, in which starting up counts most."""
    python = partial(_python, folder)
    floor = "floor", "imports", partial(python, "-c", "import numba, scipy.fft")
    for name, words in _commands(folder).items():
        options = ["--overwrite", "--backend", "cpu"] * (len(words) > 1)
        yield Row(f"gpureg {name}", partial(python, "-m", "gpureg", *words, *options), *floor)

    def cold() -> None:
        with tempfile.TemporaryDirectory() as cache:
            words = "register", *saved_pair(folder, 512), "-o", "out", "--overwrite", "--backend", "cpu"
            python("-m", "gpureg", *words, NUMBA_CACHE_DIR=cache)

    yield Row("gpureg register, the first run after installing", cold, *floor)


def _python(folder: Path, *words: object, **environment: str) -> None:
    command = [sys.executable, *map(str, words)]
    subprocess.run(command, cwd=folder, env=os.environ | environment, check=True, capture_output=True)


def _commands(folder: Path) -> dict[str, list[object]]:
    fixed, moving = saved_pair(folder, 512)
    gpureg.save(gpureg.register(fixed, moving, backend="cpu"), folder / "known")
    for index, tile in enumerate(scan(512, 3)[0]):
        gpureg.write(folder / "tiles" / f"r{index // 3}_c{index % 3}.tif", tile)
    tifffile.imwrite(folder / "movie.tif", movie(128, 20)[0])
    np.savetxt(
        folder / "points.csv", np.random.default_rng(0).random((10_000, 2)) * 512, "%.3f", ",", header="x,y"
    )
    (folder / "pairs.csv").write_text(f"fixed,moving\n{fixed.name},{moving.name}\n")
    plan = "runs = 2", "evaluations = 200", "sampling = 'grid'", "[[pairs]]"
    (folder / "study.toml").write_text(
        "\n".join([*plan, f"fixed = '{fixed.name}'", f"moving = '{fixed.name}'"])
    )
    return {
        "--help": ["--help"],
        **{
            f"register, 512² {suffix}": ["register", *saved_pair(folder, 512, suffix), "-o", "out"]
            for suffix in (".png", ".jpg", ".tif", ".nii.gz")
        },
        "register --report": ["register", fixed, moving, "-o", "out", "--report"],
        "apply, 512²": ["apply", "known/transform.json", moving, "-o", "again.png"],
        "apply, 10,000 points": ["apply", "known/transform.json", "points.csv", "-o", "moved.csv"],
        "stitch, 9 tiles of 512²": ["stitch", "tiles", "-o", "mosaic.ome.tif"],
        "stack, 20 of 128²": ["stack", "movie.tif", "-o", "stack"],
        "batch of 1": ["batch", "pairs.csv", "-o", "batch"],
        "study of 2 short runs": ["study", "study.toml", "-o", "study"],
    }
