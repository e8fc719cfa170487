"""Results, mosaics, stacks, batches and studies from Python."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from pystackreg import StackReg

import gpureg
from bench.table import peers
from bench.table.row import Row
from bench.workloads import movie, photograph, population, saved_pair, scan


def rows(folder: Path) -> Iterator[Row]:
    """Each job, small and large."""
    for side in (512, 4096):
        yield from _results(folder, side)
    for side, count in ((512, 3), (512, 8), (2048, 4)):
        yield from _mosaic(folder, side, count)
    for side, count in ((128, 20), (512, 20)):
        frames, _ = movie(side, count)
        theirs = partial(StackReg(StackReg.RIGID_BODY).register_stack, frames, "first")
        yield Row(
            f"stack {count} of {side}²",
            partial(gpureg.register_stack, frames, backend="cpu"),
            "peer",
            "pystackreg",
            theirs,
        )
    yield _batch(folder, 10)
    for runs in (2, 20):
        yield _study(folder, runs)


def _results(folder: Path, side: int) -> Iterator[Row]:
    result = gpureg.register(*saved_pair(folder, side), backend="cpu")

    def write(pictures: int) -> None:
        warped = result.warp()
        step = -(-side // 1024)
        for k, pixels in enumerate([warped, *[np.dstack([warped[::step, ::step]] * 3)] * pictures]):
            (folder / f"{k}.png").write_bytes(imagecodecs.png_encode(pixels, level=1))

    for name, pictures in (("save", 1), ("save with report", 4)):
        ours = partial(gpureg.save, result, folder / "results", report=pictures > 1, overwrite=True)
        yield Row(
            f"{name}, {side}²", ours, "floor", "warping and encoding its pictures", partial(write, pictures)
        )


def _mosaic(folder: Path, side: int, count: int) -> Iterator[Row]:
    tiles, stage, places = scan(side, count)
    place, name = partial(gpureg.stitch, tiles, stage, backend="cpu"), f"{count**2} tiles of {side}²"
    mosaic, blend = place(), partial(peers.feather, tiles, places)

    def write() -> None:
        whole = blend()
        options = {"tile": (1024, 1024), "compression": "zlib", "compressionargs": {"level": 1}}
        tifffile.imwrite(folder / "flat.tif", whole, **options, predictor=True, maxworkers=2)

    yield Row(
        f"place {name}",
        place,
        "floor",
        "phase correlation alone",
        partial(peers.correlate_neighbours, tiles, count, side // 5),
    )
    yield Row(f"fuse {name}", mosaic.fuse, "floor", "NumPy", blend)
    for suffix in (".ome.tif", ".ome.zarr"):
        ours = partial(mosaic.write, folder / f"mosaic{suffix}", overwrite=True)
        yield Row(f"write {name}, {suffix} and report", ours, "floor", "NumPy and one TIFF level", write)


def _batch(folder: Path, count: int) -> Row:
    fixed, moving = saved_pair(folder, 384)
    pairs = [(fixed, folder / f"{k}.png") for k in range(count)]
    for _, copy in pairs:
        copy.write_bytes(moving.read_bytes())

    def loop() -> None:
        for pair in pairs:
            gpureg.save(gpureg.register(*pair, backend="cpu"), folder / "loop", overwrite=True)

    ours = partial(gpureg.register_batch, pairs, folder / "batch", overwrite=True, backend="cpu")
    return Row(f"batch of {count}", ours, "floor", "a bare loop", loop)


def _study(folder: Path, runs: int) -> Row:
    gpureg.write(path := folder / "slice.npy", photograph(200), overwrite=True)
    plan, matrices = {"runs": runs, "evaluations": 2000}, population((200, 200), 2000).repeat(runs, axis=0)
    ours = partial(
        gpureg.run_study, plan, folder / "study", pairs=[(path, path)], backend="cpu", overwrite=True
    )
    score = partial(gpureg.Scorer(path, path, backend="cpu").score, matrices)
    return Row(f"study of {runs} runs, with report", ours, "floor", "its scores in one launch", score)
