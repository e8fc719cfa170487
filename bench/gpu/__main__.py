"""The command: its options, the parity suite, and the table."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import gpureg
from bench.gpu import __doc__ as description
from bench.gpu import rows
from gpureg.backends.selection import get_backend

PARITY = [
    "tests/backends/test_parity.py",
    "tests/backends/test_resident.py",
    "tests/test_scorer.py",
    "tests/test_metrics.py",
    "tests/registration/test_many.py",
    "tests/backends/test_selection.py::test_a_whole_registration_runs_on_every_backend",
]
_FIGURES = {"seconds": ("{:9.2f} ms", 1e3), "samples_per_s": ("{:9.2e} samples/s", 1)}
_FIGURES |= {"pairs_per_s": ("{:9.0f} pairs/s", 1), "busy": ("{:5.0f}% busy", 100)}


def passes_parity() -> bool:
    """Run the parity suite on the card."""
    command = [sys.executable, "-m", "pytest", "-q", "-k", "cuda", "-p", "no:cacheprovider", *PARITY]
    return subprocess.run(command, cwd=Path(__file__).parents[2], check=False).returncode == 0


def measure(plan: rows.Plan, folder: Path | None) -> list[rows.Row]:
    """Print each row as it comes, and return them all."""
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        jobs = rows.registrations(plan), rows.many_pairs(plan), rows.mosaics(plan), rows.stacks(plan)
        real = rows.real_pairs(plan, folder) if folder else ()
        for row in chain(rows.throughput(plan), *jobs, rows.studies(plan, Path(scratch)), real):
            figures = "".join(
                form.format(row[key] * unit) for key, (form, unit) in _FIGURES.items() if key in row
            )
            print(
                f"{row['case']:<46}{row['way']:<11}{figures}{'' if row['right'] else '  WRONG'}", flush=True
            )
            found.append(row)
    return found


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit with 0 if all is right, 1 if anything is wrong, and 2 if there is no card or no such pairs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", type=Path, default=Path("gpu-results.json"), help="where to write the rows")
    parser.add_argument("--quick", action="store_true", help="every row at a small size, on the card alone")
    parser.add_argument(
        "--pairs", type=Path, help="a folder of real pairs, with a pairs.csv or manifest.json"
    )
    options = parser.parse_args(arguments)
    try:
        print(card := get_backend("cuda").hardware, flush=True)
        if options.pairs:
            rows.listed_pairs(options.pairs)
    except gpureg.GpuregError as problem:
        print(problem, file=sys.stderr)
        return 2
    parity = options.quick or passes_parity()
    found = measure(rows.QUICK if options.quick else rows.FULL, options.pairs)
    rates = {row["way"]: row["samples_per_s"] for row in found if row["case"] == "mi"}
    lead = rates.pop("cuda") / max(rate for way, rate in rates.items() if way != "cpu")
    print(f"cuda scores {lead:.1f} times as fast as the faster baseline")
    results = {"card": card, "cpu": get_backend("cpu").hardware, "quick": options.quick, "lead": lead}
    results |= {"parity": None if options.quick else parity, "rows": found}
    options.json.write_text(json.dumps(results, indent=2) + "\n")
    return 0 if parity and all(row["right"] for row in found) else 1


if __name__ == "__main__":
    sys.exit(main())
