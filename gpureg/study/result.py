"""What `run_study` returns."""

from dataclasses import dataclass
from typing import Any

from gpureg.study.cell import Cell, Outcome
from gpureg.study.plan import Plan


@dataclass(frozen=True)
class Study:
    """A finished study: each cell with its runs' outcomes."""

    plan: Plan
    cells: list[tuple[Cell, Outcome]]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One row a run, as in `runs.csv`."""
        rows = []
        for cell, outcome in self.cells:
            setting = cell.setting
            names = {"pair": cell.pair.name, "distortion": cell.distortion.name, "method": setting.label}
            names |= {
                part: getattr(setting, part) for part in ("metric", "optimizer", "surrogate", "sampling")
            }
            names |= {f"grid.{key}": value for key, value in setting.point}
            for run, error in enumerate(outcome["error"]):
                measured = {
                    key: outcome[key][run] if key in outcome else None
                    for key in ("evaluations", "seconds", "score")
                }
                rows.append(
                    names | {"run": run, "error": error, "success": error <= self.plan.success} | measured
                )
        return rows
