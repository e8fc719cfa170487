"""`gpureg batch`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gpureg
from gpureg.cli import common


def batch(
    pairs: Annotated[Path, Argument(metavar="PAIRS.csv", help="A table with the columns fixed and moving.")],
    output: Annotated[
        Path,
        Option("--output", "-o", help="The folder to write; run again to do what is missing or changed."),
    ],
    transform: common.Model = "rigid",
    report: Annotated[bool, Option("--report", help="Also write each pair's report.html.")] = False,
    metric: common.Metric = "auto",
    optimizer: common.Optimizer = "auto",
    mirror: common.Mirror = False,
    channel: common.Channel = None,
    scheduler: common.Scheduler = None,
    backend: common.Backend = "auto",
    seed: common.Seed = 0,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Register many pairs. One that fails does not stop the others."""
    rows = gpureg.register_batch(
        pairs, output, report=report, client=scheduler, overwrite=overwrite, progress=True,
        transform=transform, metric=metric, optimizer=optimizer, channel=channel, backend=backend, seed=seed,
        **{"mirror": True} if mirror else {},  # a batch is redone if its options change
    )  # fmt: skip
    counts = Counter(row["status"] for row in rows)
    line = f"{counts['done']} done, {counts['doubtful']} doubtful, {counts['error']} failed."
    common.finish(
        {"pairs": rows},
        [line, f"Wrote {output / 'results.csv'}."],
        as_json=as_json,
        reliable=counts["done"] == len(rows),
    )
