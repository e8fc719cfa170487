"""Running a study, and resuming one."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.backends.protocol import Backend
from gpureg.backends.selection import get_backend
from gpureg.errors import InputError, OutputExistsError
from gpureg.geometry.image import Image
from gpureg.io.images import read
from gpureg.io.reading import PathLike, reading
from gpureg.io.staging import check_free, staged, staged_folder
from gpureg.io.tables import write_records
from gpureg.parallel import completed, connected
from gpureg.progress import Progress, reporting
from gpureg.study.cell import Cell, Outcome, run_cell
from gpureg.study.plan import Pair, make_plan, read_plan
from gpureg.study.result import Study

FORMAT = 1
OUTPUTS = ("runs.csv", "report.html")


def run_study(
    plan: PathLike | Mapping[str, Any],
    output: PathLike | None = None,
    *,
    pairs: Sequence[tuple[PathLike, PathLike]] | None = None,
    backend: str | Backend = "auto",
    client: Any = None,
    overwrite: bool = False,
    progress: Progress | bool | None = None,
) -> Study:
    """Compare methods over image pairs, distortions, a grid of settings and seeds.

    Args:
        plan: A study file, or its content as a dictionary.
        output: A folder for `runs.csv` and `report.html`. Run again, the study resumes there.
        pairs: The (fixed, moving) paths of aligned images, instead of the file's.
        backend: `auto`, `cuda`, `cuda:N`, `cpu` or `numpy`.
        client: A `dask.distributed.Client`, or a scheduler's address, to spread the cells over.
        overwrite: Start afresh. The folder's earlier results go once the new ones are written.
        progress: True for a bar on the terminal, or a function of the step and the share done.
    """
    folder, files = (
        None if output is None else Path(output),
        [plan] if isinstance(plan, str | os.PathLike) else [],
    )
    if folder:
        check_free([folder / name for name in OUTPUTS], overwrite=True, inputs=map(Path, files))
    result, keys = _run_cells(plan, folder, pairs, backend, client, overwrite, progress)
    if folder:
        from gpureg.study.report import write_report

        with staged_folder(folder, overwrite=True) as drafts:
            write_records(drafts / "runs.csv", result.rows)
            write_report(drafts / "report.html", result)
            if not overwrite:  # another study may have ended here meanwhile
                _check_own(folder, keys)
        for key, path in _cell_files(folder).items() if overwrite else ():
            if key not in keys:
                path.unlink()
    return result


def _run_cells(
    plan: PathLike | Mapping[str, Any],
    folder: Path | None,
    pairs: Sequence[tuple[PathLike, PathLike]] | None,
    backend: str | Backend,
    client: Any,
    overwrite: bool,
    progress: Progress | bool | None,
) -> tuple[Study, set[str]]:
    """Run the cells that `folder` does not hold yet, storing each as it ends. Also gives their keys."""
    study = make_plan(plan, Path()) if isinstance(plan, Mapping) else read_plan(Path(plan))
    study = replace(
        study,
        pairs=_named(
            study.pairs if pairs is None else [Pair(fixed=Path(a), moving=Path(b)) for a, b in pairs]
        ),
    )
    images = {pair.name: (read(pair.fixed).loaded(), read(pair.moving).loaded()) for pair in study.pairs}
    own = replace(study, title="", success=0, pairs=(), distortions=(), methods=())
    cells = [Cell(own, *parts) for parts in product(study.pairs, study.distortions, study.methods)]
    contents = {name: _content(pair) for name, pair in images.items()}
    keys = [_key(cell, contents[cell.pair.name]) for cell in cells]
    outcomes = _stored(folder, set(keys)) if folder and not overwrite else {}
    if client is None:
        get_backend(backend)
    with reporting(progress) as report, connected(client) as cluster:
        tasks = [
            (key, (cell, images[cell.pair.name], backend))
            for key, cell in zip(keys, cells, strict=True)
            if key not in outcomes
        ]
        report("Running", len(outcomes) / len(cells))
        for key, outcome in completed(run_cell, tasks, cluster):
            outcomes[key] = outcome
            if folder:
                with staged(folder / "cells" / f"{key}.json", overwrite=True) as draft:
                    draft.write_text(json.dumps({"format": FORMAT} | outcome))
            report(f"{len(outcomes)} of {len(cells)} cells", len(outcomes) / len(cells))
    return Study(study, [(cell, outcomes[key]) for key, cell in zip(keys, cells, strict=True)]), set(keys)


def _named(pairs: Sequence[Pair]) -> tuple[Pair, ...]:
    if not pairs:
        raise InputError("pairs: the study has none; add [[pairs]] with fixed and moving, or pass --pairs")
    names = [pair.name or f"{pair.fixed.name} / {pair.moving.name}" for pair in pairs]
    return tuple(
        replace(pair, name=name if names.count(name) == 1 else f"{name} ({k + 1})")
        for k, (pair, name) in enumerate(zip(pairs, names, strict=True))
    )


def _content(images: tuple[Image, Image]) -> list[str]:
    return [
        f"{image.pixels.shape}{hashlib.sha256(np.ascontiguousarray(image.pixels).data).hexdigest()}"
        for image in images
    ]


def _key(cell: Cell, content: list[str]) -> str:
    """The same wherever the files lie, and different if they or any setting change."""
    described = asdict(cell) | {"pair": [cell.pair.name, cell.pair.truth, content]}
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:24]


def _cell_files(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in (folder / "cells").glob("[0-9a-f]" * 24 + ".json")}


def _check_own(folder: Path, keys: set[str]) -> None:
    """A study may grow, but one that drops stored runs would replace their results."""
    stored = _cell_files(folder).keys()
    if any((folder / name).exists() for name in OUTPUTS) and not (stored and stored <= keys):
        raise OutputExistsError(
            f"{folder} holds the results of another study; pass --overwrite to replace them"
        )


def _stored(folder: Path, keys: set[str]) -> dict[str, Outcome]:
    """The outcomes to resume from."""
    _check_own(folder, keys)
    paths = _cell_files(folder)
    outcomes = {}
    for key in paths.keys() & keys:
        with reading(paths[key]):
            outcomes[key] = json.loads(paths[key].read_text())
            if outcomes[key].pop("format") != FORMAT:
                raise ValueError("it was written by a newer gpureg")
    return outcomes
