"""What is measured. Every row also says whether its result is right."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpureg
from bench.gpu import baselines
from bench.gpu.busy import busy_share
from bench.workloads import best_seconds, head, movie, photograph, population, scan, turned_pair, turned_pairs
from gpureg.backends.selection import get_backend
from gpureg.io.pairs import read_pairs
from gpureg.io.reading import reading
from tests.scenes import error, other_sensor

Row = dict[str, Any]
AGREEMENT = 0.005  # relative, between any two ways of computing a score
_SAME_ANSWER = 0.1  # pixels, between two backends


@dataclass(frozen=True)
class Plan:
    """How large the workloads are, and which backends run them."""

    side: int
    volume_side: int
    candidates: int  # on the card; the slower ways get a sixteenth of them
    pairs: int
    frames: int
    runs: int  # of a study
    repeats: int
    backends: tuple[str, ...]


FULL = Plan(512, 256, candidates=4096, pairs=512, frames=128, runs=256, repeats=3, backends=("cuda", "cpu"))
# Without the cpu backend, whose first use would compile for most of a minute.
QUICK = Plan(96, 32, candidates=8, pairs=3, frames=3, runs=2, repeats=1, backends=("cuda",))


def throughput(plan: Plan) -> Iterator[Row]:
    """Samples a second, on each backend and by each baseline."""
    plane, volume, many = photograph(plan.side), head(plan.volume_side // 2), plan.candidates
    cases = [
        ("mi", plane, "mi", many),
        ("mi, 8 candidates", plane, "mi", 8),
        ("mi, empty background", plane * (plane > 0.8), "mi", many),
        ("renyi", plane, "renyi", many),
        ("mi, partial volume", plane, "mi:interpolation=partial-volume", many),
        ("gmi", plane, "gmi", many),
        ("rmi", plane, "rmi", max(many // 8, 2)),
        ("orientation", plane, "orientation", many),
        ("mi, volume", volume, "mi", max(many // 8, 2)),
    ]
    for name, image, metric, count in cases:
        fixed, moving = ((own - own.min()) / np.ptp(own) for own in (image, other_sensor(image)))
        ways = {way: gpureg.Scorer(fixed, moving, metric, backend=way).score for way in plan.backends}
        ways |= baselines.on_the_card(fixed, moving) if name == "mi" else {}
        matrices = population(fixed.shape, count)
        expected = gpureg.Scorer(fixed, moving, metric, backend="numpy").score(matrices[:2])
        for way, score in ways.items():
            scored = matrices if way == "cuda" else matrices[: max(count // 16, 8)]
            rate = len(scored) * fixed.size / best_seconds(partial(score, scored), plan.repeats)
            right = bool(np.allclose(score(matrices[:2]), expected, rtol=AGREEMENT, atol=1e-4))
            yield {"case": name, "way": way, "samples_per_s": rate, "right": right}


def registrations(plan: Plan) -> Iterator[Row]:
    """Single global registrations, from host arrays to the verdict."""
    for image, models in ((photograph(plan.side), ("rigid", "affine")), (head(plan.volume_side), ("rigid",))):
        fixed, moving, truth = turned_pair(image)
        for model in models:
            name, job = f"register {model}, {_size(fixed)}", partial(gpureg.register, fixed, moving, model)
            yield from _timed(plan, name, job, partial(_are_solved, [truth], fixed.shape))


def many_pairs(plan: Plan) -> Iterator[Row]:
    """Pairs in lock step, from the host and from the card."""
    fixed, moving, truths = turned_pairs(plan.side, plan.pairs)
    name, right = (
        f"register_many {plan.pairs} of {_size(fixed[0])}",
        partial(_are_solved, truths, fixed[0].shape),
    )
    yield from _timed(plan, name, partial(gpureg.register_many, fixed, moving), right, pairs=plan.pairs)
    resident = partial(
        gpureg.register_many, *(get_backend("cuda").upload(np.array(own)) for own in (fixed, moving))
    )
    yield from _timed(plan, f"{name}, resident", resident, right, pairs=plan.pairs, backends=("cuda",))


def mosaics(plan: Plan) -> Iterator[Row]:
    """A scan placed, and then fused."""
    tiles, stage, places = scan(plan.side * 2, 4 if plan.side > 100 else 2)
    places, name = places - places.min(axis=0), f"{len(tiles)} tiles of {_size(tiles[0])}"
    job = partial(gpureg.stitch, tiles, stage)
    yield from _timed(plan, f"place {name}", job, lambda found: np.abs(found.positions - places).max() < 0.3)
    placed: dict[Any, gpureg.Mosaic] = {}

    def fuse(backend: Any) -> np.ndarray:
        placed[backend] = placed.get(backend) or gpureg.stitch(tiles, places, align=False, backend=backend)
        return placed[backend].fuse()

    def holds_the_tiles(fused: np.ndarray) -> bool:
        side = len(tiles[0])
        return all(
            np.array_equal(fused[y : y + side, x : x + side], own)
            for own, (x, y) in zip(tiles, places, strict=True)
        )

    yield from _timed(plan, f"fuse {name}", fuse, holds_the_tiles)


def stacks(plan: Plan) -> Iterator[Row]:
    """A movie aligned."""
    frames, motions = movie(plan.side, plan.frames)
    name, job = f"stack {len(frames)} frames of {_size(frames[0])}", partial(gpureg.register_stack, frames)
    yield from _timed(
        plan, name, job, lambda found: error(found.matrices[-1], motions[-1], frames[0].shape) < 0.5
    )


def studies(plan: Plan, scratch: Path) -> Iterator[Row]:
    """Many runs of one population method, on all pixels."""
    np.save(path := scratch / "image.npy", photograph(plan.side // 2))
    study = {
        "runs": plan.runs,
        "evaluations": 1000,
        "optimizer": "pso",
        "distortions": [{"shift": 4, "angle": 5}],
    }
    job = partial(gpureg.run_study, study, pairs=[(path, path)])
    yield from _timed(
        plan, f"study of {plan.runs} runs", job, lambda found: np.median([r["error"] for r in found.rows]) < 1
    )


def real_pairs(plan: Plan, folder: Path) -> Iterator[Row]:
    """A folder's pairs, already in memory. They are right if verdicts and reliable answers are the cpu's."""
    fixed, moving = ([gpureg.read(path) for path in side] for side in zip(*listed_pairs(folder), strict=True))
    job = partial(gpureg.register_many, fixed, moving)
    expected = job(backend="cpu")

    def agrees(ours: Any, theirs: Any) -> bool:
        if not (ours.reliable and theirs.reliable):
            return ours.reliable == theirs.reliable
        return error(ours.pixel_matrix, theirs.pixel_matrix, ours.fixed.grid.shape) < _SAME_ANSWER

    name = f"register_many {len(fixed)} real pairs"
    yield from _timed(plan, name, job, lambda found: all(map(agrees, found, expected)), pairs=len(fixed))


def listed_pairs(folder: Path) -> list[tuple[Path, Path]]:
    """The pairs of a folder's `pairs.csv`, as `gpureg batch` takes it, or of its `manifest.json`."""
    with reading(
        manifest := folder / "manifest.json" if (folder / "manifest.json").exists() else folder / "pairs.csv"
    ):
        entries = json.loads(manifest.read_text()) if manifest.suffix == ".json" else read_pairs(manifest)
        return [(folder / entry["fixed"], folder / entry["moving"]) for entry in entries]


def _timed(
    plan: Plan, name: str, job: Callable[..., Any], is_right: Callable[[Any], Any], *, pairs: int = 0,
    backends: tuple[str, ...] = (),
) -> Iterator[Row]:  # fmt: skip
    """A row for each backend that `job(backend=...)` runs on."""
    for way in backends or plan.backends:
        right, seconds = (
            bool(is_right(job(backend=way))),
            best_seconds(partial(job, backend=way), plan.repeats, warm=False),
        )
        row = {"case": name, "way": way, "seconds": seconds, "right": right}
        row |= {"pairs_per_s": pairs / seconds} if pairs else {}
        yield row | ({"busy": busy_share(get_backend(way).xp, job)} if way == "cuda" else {})


def _are_solved(truths: Any, shape: tuple[int, ...], found: Any) -> bool:
    results = found if isinstance(found, list) else [found]
    return all(
        own.reliable and error(own.pixel_matrix, truth, shape) < 1
        for own, truth in zip(results, truths, strict=True)
    )


def _size(image: np.ndarray) -> str:
    return " x ".join(map(str, image.shape))
