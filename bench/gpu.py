"""Check and time the `cuda` backend on this machine's card: `python -m bench.gpu`.

Runs from an uninstalled checkout with CuPy, NumPy, SciPy, Numba, scikit-image, PyTorch and pytest.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpureg
from bench import baselines
from bench.workloads import best_seconds, head, movie, photograph, population, scan, turned_pair
from gpureg.backends.selection import get_backend
from tests.scenes import error, other_sensor

Row = dict[str, Any]
Baselines = dict[str, Callable[[np.ndarray, np.ndarray], baselines.Score]]
PARITY = [
    "tests/backends/test_parity.py",
    "tests/test_scorer.py",
    "tests/test_metrics.py",
    "tests/backends/test_selection.py::test_a_whole_registration_runs_on_every_backend",
]
AGREEMENT = 0.005  # relative, between any two ways of computing a score


@dataclass(frozen=True)
class Sizes:
    """How large the workloads are."""

    side: int = 512
    volume_side: int = 256
    candidates: int = 4096  # on the card; the slower ways get a sixteenth of them
    repeats: int = 3


def passes_parity() -> bool:
    """Run the parity suite on the card."""
    command = [sys.executable, "-m", "pytest", "-q", "-k", "cuda", "-p", "no:cacheprovider", *PARITY]
    return subprocess.run(command, cwd=Path(__file__).parents[1], check=False).returncode == 0


def throughput(sizes: Sizes, rivals: Baselines) -> Iterator[Row]:
    """Samples a second, on the card, on the CPU and by each baseline."""
    plane, volume, many = photograph(sizes.side), head(sizes.volume_side // 2), sizes.candidates
    cases = [
        ("mi", plane, "mi", many, rivals),
        ("mi, 8 candidates", plane, "mi", 8, {}),
        ("mi, empty background", plane * (plane > 0.8), "mi", many, {}),
        ("renyi", plane, "renyi", many, {}),
        ("mi, partial volume", plane, "mi:interpolation=partial-volume", many, {}),
        ("gmi", plane, "gmi", many, {}),
        ("rmi", plane, "rmi", max(many // 8, 1), {}),
        ("orientation", plane, "orientation", many, {}),
        ("mi, volume", volume, "mi", max(many // 8, 1), {}),
    ]
    for name, fixed, metric, count, others in cases:
        fixed, moving = ((image - image.min()) / np.ptp(image) for image in (fixed, other_sensor(fixed)))
        ways = {
            backend: gpureg.Scorer(fixed, moving, metric, backend=backend).score
            for backend in ("cuda", "cpu")
        }
        ways |= {label: make(fixed, moving) for label, make in others.items()}
        matrices = population(fixed.shape, count)
        expected = ways["cpu"](matrices[:2])
        for way, score in ways.items():
            scored = matrices if way == "cuda" else matrices[: max(count // 16, 8)]
            seconds = best_seconds(partial(score, scored), sizes.repeats)
            agrees = np.allclose(score(matrices[:2]), expected, rtol=AGREEMENT, atol=1e-4)
            yield {
                "case": name,
                "way": way,
                "samples_per_s": len(scored) * fixed.size / seconds,
                "right": agrees,
            }


def registrations(sizes: Sizes) -> Iterator[Row]:
    """Whole global registrations, from host arrays to the verdict."""
    plane, volume = photograph(sizes.side), head(sizes.volume_side)
    for image, models in ((plane, ("rigid", "affine")), (volume, ("rigid",))):
        fixed, moving, truth = turned_pair(image)
        for model in models:
            for way in ("cuda", "cpu"):
                work = partial(gpureg.register, fixed, moving, model, backend=way)
                right = bool(error(work().pixel_matrix, truth, fixed.shape) < 1)
                name = f"register {model}, {' x '.join(map(str, fixed.shape))}"
                yield {"case": name, "way": way, "seconds": best_seconds(work, sizes.repeats), "right": right}


def jobs(sizes: Sizes) -> Iterator[Row]:
    """A scan placed, and a movie aligned."""
    tiles, stage, places = scan(sizes.side * 2, 4)
    frames, motions = movie(sizes.side, sizes.candidates // 32 + 2)
    for way in ("cuda", "cpu"):
        stitch = partial(gpureg.stitch, tiles, stage, backend=way)
        stack = partial(gpureg.register_stack, frames, backend=way)
        right = bool(np.abs(stitch().positions - places + places.min(axis=0)).max() < 0.3)
        yield {
            "case": "stitch 16 tiles",
            "way": way,
            "seconds": best_seconds(stitch, sizes.repeats),
            "right": right,
        }
        right = bool(error(stack().matrices[-1], motions[-1], frames.shape[1:]) < 0.5)
        yield {
            "case": f"stack {len(frames)} frames",
            "way": way,
            "seconds": best_seconds(stack, sizes.repeats),
            "right": right,
        }


def measure(sizes: Sizes, rivals: Baselines) -> dict[str, Any]:
    """Print each row as it comes, and return them all."""
    rows = []
    for table in (throughput(sizes, rivals), registrations(sizes), jobs(sizes)):
        for row in table:
            figure = (
                f"{1e3 * row['seconds']:9.1f} ms"
                if "seconds" in row
                else f"{row['samples_per_s']:9.2e} samples/s"
            )
            print(f"{row['case']:<34}{row['way']:<8}{figure}{'' if row['right'] else '  WRONG'}", flush=True)
            rows.append(row)
    rates = {row["way"]: row["samples_per_s"] for row in rows if row["case"] == "mi"}
    lead = rates["cuda"] / max(rates[name] for name in rivals)
    print(f"cuda scores {lead:.1f} times as fast as the faster baseline")
    return {
        "card": get_backend("cuda").hardware,
        "cpu": get_backend("cpu").hardware,
        "lead": lead,
        "rows": rows,
    }


def main() -> int:
    """Exit with 0 if all is right, 1 if anything is wrong, and 2 if there is no card to use."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("gpu-results.json"))
    output = parser.parse_args().json
    try:
        print(get_backend("cuda").hardware, flush=True)
    except gpureg.GpuregError as problem:
        print(problem, file=sys.stderr)
        return 2
    import cupy
    from cupyx.scipy import ndimage

    rivals = {
        "cupy": partial(baselines.one_by_one, cupy, ndimage),
        "torch": partial(baselines.batched_torch, "cuda"),
    }
    results = {"parity": passes_parity()} | measure(Sizes(), rivals)
    output.write_text(json.dumps(results, indent=2) + "\n")
    return 0 if results["parity"] and all(row["right"] for row in results["rows"]) else 1


if __name__ == "__main__":
    sys.exit(main())
