"""Stacks, batches and clusters, beside their peers and floors."""

import shutil
import tracemalloc

import numpy as np
import pytest

import gpureg
from bench.workloads import movie, photograph, turned_pair
from tests.scenes import error


@pytest.mark.benchmark(group="500 frames of 512 x 512")
@pytest.mark.parametrize("tool", ["gpureg", "pystackreg"])
def test_stack(benchmark, tool):
    from pystackreg import StackReg

    frames, motions = movie(512, 500)
    gpureg.register_stack(frames[:3], backend="cpu")
    if tool == "gpureg":
        found = benchmark.pedantic(gpureg.register_stack, (frames,), {"backend": "cpu"}).matrices
    else:
        found = benchmark.pedantic(StackReg(StackReg.RIGID_BODY).register_stack, (frames, "first"))
    errors = [error(matrix, true, (512, 512)) for matrix, true in zip(found, motions, strict=True)]
    benchmark.extra_info.update(
        mean_px=round(float(np.mean(errors)), 4), worst_px=round(float(np.max(errors)), 4)
    )


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    for name, image in zip(("fixed", "moving"), turned_pair(photograph(384)), strict=False):
        gpureg.write(folder / f"{name}.png", (255 * image).astype(np.uint8))
    gpureg.save(gpureg.register(folder / "fixed.png", folder / "moving.png", backend="cpu"), folder / "warm")
    return [
        (folder / "fixed.png", shutil.copy(folder / "moving.png", folder / f"m{k}.png")) for k in range(200)
    ]


@pytest.mark.benchmark(group="batch")
def test_bare_loop_of_200(benchmark, pairs, tmp_path):
    benchmark.pedantic(
        lambda: [
            gpureg.save(gpureg.register(*pair, backend="cpu"), tmp_path / str(k))
            for k, pair in enumerate(pairs)
        ]
    )


@pytest.mark.benchmark(group="batch")
@pytest.mark.parametrize("count", [20, 200])
def test_batch(benchmark, pairs, tmp_path, count):
    benchmark.pedantic(gpureg.register_batch, (pairs[:count], tmp_path / "timed"), {"backend": "cpu"})
    tracemalloc.start()
    gpureg.register_batch(pairs[:count], tmp_path / "traced", backend="cpu")
    benchmark.extra_info["megabytes"] = round(tracemalloc.get_traced_memory()[1] / 1e6, 1)
    tracemalloc.stop()


@pytest.mark.benchmark(group="batch")
@pytest.mark.parametrize("workers", [1, 2])
def test_one_thread_workers(benchmark, pairs, tmp_path, workers):
    from distributed import Client, LocalCluster

    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=workers, env={"NUMBA_NUM_THREADS": "1"}, **settings) as cluster,
        Client(cluster) as client,
    ):
        gpureg.register_batch(pairs[:16], tmp_path / "warm", client=client, backend="cpu")
        benchmark.pedantic(
            gpureg.register_batch, (pairs, tmp_path / "timed"), {"client": client, "backend": "cpu"}
        )
