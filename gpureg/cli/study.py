"""`gpureg study`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gpureg
from gpureg.cli import common
from gpureg.errors import InputError


def study(
    plan: Annotated[Path, Argument(metavar="STUDY.toml", help="What to compare.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder to write; run again to resume there.")],
    pairs: Annotated[
        Path | None, Option(help="A CSV table of aligned pairs (fixed, moving) to use instead.")
    ] = None,
    scheduler: common.Scheduler = None,
    backend: common.Backend = "auto",
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Compare methods over pairs, distortions, settings and seeds."""
    from gpureg.io.pairs import read_pairs
    from gpureg.io.staging import check_free
    from gpureg.study.runner import OUTPUTS
    from gpureg.study.statistics import summarise

    check_free([output / name for name in OUTPUTS], overwrite=True, inputs=[pairs])
    rows = read_pairs(pairs) if pairs else []
    if not all({"fixed", "moving"} <= row.keys() for row in rows):
        raise InputError(f"{pairs} has a row without its fixed or its moving image")
    own = [(row["fixed"], row["moving"]) for row in rows] or None
    result = gpureg.run_study(
        plan, output, pairs=own, backend=backend, client=scheduler, overwrite=overwrite, progress=True
    )
    methods = [
        {
            "method": s.setting.label,
            "successes": s.successes,
            "runs": len(s.errors),
            "median_error": s.median,
            "evaluations": s.evaluations,
            "seconds": s.seconds,
        }
        for s in summarise(result)
    ]
    lines = [
        f"{m['successes']:>6} of {m['runs']:<6} median error {m['median_error']:<9.3g} {m['method']}"
        for m in methods
    ]
    common.finish({"methods": methods}, [*lines, f"Wrote {output}."], as_json=as_json)
