"""Each feature through the interface that users call, beside its floor."""

import subprocess
import sys

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import zarr

import gpureg
from bench.workloads import photograph, scan, turned_pair
from gpureg.optimizers import OPTIMIZERS

FLOORS = {
    ".png": lambda path: imagecodecs.png_decode(path.read_bytes()),
    ".tif": tifffile.imread,
    ".nii": lambda path: np.asarray(nibabel.load(path, mmap=False).dataobj),
    ".nrrd": lambda path: sitk.GetArrayFromImage(sitk.ReadImage(path)),
    ".zarr": lambda path: zarr.open_group(path, mode="r")["0"][...],
    ".npy": np.load,
}


@pytest.mark.parametrize("way", ["gpureg", "library"])
@pytest.mark.parametrize("suffix", FLOORS)
def test_read(benchmark, tmp_path, suffix, way):
    benchmark.group = "reading 4096 x 4096 uint16"
    gpureg.write(path := tmp_path / f"a{suffix}", (photograph(4096) * 60000).astype(np.uint16))
    benchmark.pedantic(gpureg.read if way == "gpureg" else FLOORS[suffix], (path,), rounds=4)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("pair") / name for name in ("fixed.png", "moving.png")]
    for path, image in zip(paths, turned_pair(photograph(512)), strict=False):
        gpureg.write(path, (255 * image).astype(np.uint8))
    return paths


@pytest.mark.benchmark(group="whole process")
@pytest.mark.parametrize("command", ["import numba and scipy.fft", "--help", "register", "register --report"])
def test_command(benchmark, pair, tmp_path, command):
    arguments = ["-m", "gpureg", *command.split()]
    if command.startswith("import"):
        arguments = ["-c", "import numba, scipy.fft"]
    elif command.startswith("register"):
        arguments += [*pair, "-o", tmp_path, "--overwrite", "--backend", "cpu"]
    options = {"check": True, "capture_output": True}
    benchmark.pedantic(subprocess.run, ([sys.executable, *arguments],), options, rounds=5, warmup_rounds=1)


@pytest.mark.benchmark(group="register 512 x 512 by a named optimizer")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_named_optimizer(benchmark, pair, name):
    assert benchmark.pedantic(gpureg.register, pair, {"optimizer": name, "backend": "cpu"}, rounds=2).reliable


@pytest.mark.benchmark(group="64 tiles of 512 x 512")
@pytest.mark.parametrize("step", ["place", "fuse", "m.ome.tif", "m.ome.zarr"])
def test_stitch(benchmark, tmp_path, step):
    tiles, stage, _ = scan(512, 8)
    mosaic = gpureg.stitch(tiles, stage, backend="cpu")
    steps = {"place": lambda: gpureg.stitch(tiles, stage, backend="cpu"), "fuse": mosaic.fuse}
    benchmark.pedantic(steps.get(step, lambda: mosaic.write(tmp_path / step, overwrite=True)), rounds=2)
