"""A study's report."""

from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.report.charts import COLOURS, line_chart
from gpureg.report.page import write_page
from gpureg.study.result import Study
from gpureg.study.statistics import Summary, summarise


def write_report(path: Path, result: Study) -> None:
    """The methods ranked, their convergence, and their results by pair, distortion and setting."""
    plan, summaries = result.plan, summarise(result)
    ranked = sorted(summaries, key=lambda summary: (-summary.rate, summary.median))
    curves = {
        s.setting.label: (
            np.linspace(0, s.setting.evaluations, len(s.curve) + 1)[1:],
            np.log10(s.curve + 1e-4),
        )
        for s in ranked[: len(COLOURS)]
        if s.curve is not None
    }
    parts = {pair.name: summarise(result, pair=pair.name) for pair in plan.pairs if len(plan.pairs) > 1}
    parts |= {
        d.name: summarise(result, distortion=d.name) for d in plan.distortions if len(plan.distortions) > 1
    }
    write_page(
        path, "study.html", plan=plan, ranked=ranked, parts=parts, maps=_heat_maps(summaries),
        tests=[summary.against(ranked[0]) for summary in ranked],
        curves=line_chart(curves) if curves else None,
    )  # fmt: skip


def _heat_maps(summaries: list[Summary]) -> list[dict[str, Any]]:
    """The median error and the success rate over each two settings of the grid."""
    points = [dict(summary.setting.point) for summary in summaries]
    values = {key: list(dict.fromkeys(point[key] for point in points)) for key in points[0]}
    maps = []
    for down, across in combinations([key for key, taken in values.items() if len(taken) > 1], 2):
        runs: dict[tuple[str, str], list[float]] = {}
        for summary, point in zip(summaries, points, strict=True):
            runs.setdefault((point[down], point[across]), []).extend(summary.errors)
        errors = np.array([[runs[y, x] for x in values[across]] for y in values[down]])
        medians, rates = np.median(errors, axis=2), (errors <= summaries[0].threshold).mean(axis=2)
        logs = np.log(medians + 1e-9)
        cells = np.dstack([medians, rates, (logs - logs.min()) / (np.ptp(logs) or 1)])
        rows = list(zip(values[down], cells.tolist(), strict=True))
        maps.append({"down": down, "across": across, "columns": values[across], "rows": rows})
    return maps
