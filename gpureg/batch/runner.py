"""A batch as users call it: its table, its folder, and its pairs in this process or on a cluster."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from gpureg.backends.selection import get_backend
from gpureg.batch.job import COLUMNS, FORMAT, MARK, Job, Row, failure
from gpureg.errors import InputError, OutputExistsError, choose
from gpureg.geometry.models import MODELS
from gpureg.io.pairs import read_pairs
from gpureg.io.reading import PathLike
from gpureg.io.staging import check_free, remove_unfinished, staged
from gpureg.io.tables import write_table
from gpureg.parallel import completed, connected
from gpureg.progress import Progress, reporting
from gpureg.recipe import Recipe
from gpureg.registration.many import register_each
from gpureg.registration.pairwise import register
from gpureg.registration.problem import PairInputs, Settings
from gpureg.threads import one_ahead, threaded

_FILES = ("fixed", "moving", "fixed_mask", "moving_mask", "initial")
_PAIRS_A_TASK = (
    64  # at most, on a cluster: enough to share launches, and little to repeat if a worker is lost
)
_TASKS_A_THREAD = 4  # at least, so that the workers end together
_WRITTEN_AT_ONCE = 64  # results that may wait for the disk while the next pairs are aligned


def register_batch(
    pairs: PathLike | Iterable[tuple[PathLike, PathLike]],
    output: PathLike,
    *,
    report: bool = False,
    client: Any = None,
    overwrite: bool = False,
    progress: Progress | bool | None = None,
    **options: Any,
) -> list[Row]:
    """Register every pair, and return the rows of `results.csv`. A pair that fails is a row with its error.

    Args:
        pairs: A table with columns `fixed` and `moving`, and perhaps `name`, `fixed_mask` and
            `moving_mask`; or (fixed, moving) paths.
        output: The folder. Run again, only pairs whose files or settings have changed are redone.
        report: Also write each pair's `report.html`.
        client: A `dask.distributed.Client`, or a scheduler's address. Workers must see the same files.
        overwrite: Redo every pair. Files that the batch did not write are still never replaced.
        progress: True for a bar on the terminal, or a function of the step and the share done.
        **options: Those of `register`.
    """
    folder, table = Path(output).absolute(), None
    if isinstance(pairs, str | os.PathLike):
        listed = read_pairs(table := Path(pairs))
    else:
        listed = [{"fixed": str(Path(a).absolute()), "moving": str(Path(b).absolute())} for a, b in pairs]
    _check_options(options, on_cluster=client is not None)
    jobs = _jobs(folder, listed, options, report)
    with reporting(progress) as tell, connected(client) as cluster:
        _claim(folder, jobs, table, overwrite)
        rows = {job.folder: None if overwrite else job.stored() for job in jobs}
        missing = list({job.folder: job for job in jobs if rows[job.folder] is None}.values())
        outcomes = zip(missing, _run(missing), strict=True) if cluster is None else _spread(missing, cluster)
        for done, (job, outcome) in enumerate(outcomes, 1):
            rows[job.folder] = job.row(**outcome)
            tell(f"{done} of {len(missing)} pairs", done / len(missing))
    results = [rows[job.folder] or {} for job in jobs]
    with staged(folder / "results.csv", overwrite=True) as draft:
        write_table(draft, COLUMNS, (list(row.values()) for row in results))
    return results


def _check_options(options: Mapping[str, Any], *, on_cluster: bool) -> None:
    """A mistake in the settings should stop the batch, not fail each pair."""
    if unknown := options.keys() - {"transform", *(register.__kwdefaults__ or {})}:
        raise InputError(f"register has no option {min(unknown)!r}")
    choose("transform", options.get("transform", "rigid"), MODELS)
    Recipe.of(*(options.get(part) for part in Recipe._fields))
    if not on_cluster:
        get_backend(options.get("backend", "auto"))


def _jobs(folder: Path, listed: list[dict[str, str]], options: dict[str, Any], report: bool) -> list[Job]:
    """Every path is absolute, since a cluster's workers have other working folders."""
    shared = {
        role: str(Path(value).absolute())
        for role, value in options.items()
        if role in _FILES and isinstance(value, str | os.PathLike)
    }
    options = {name: value for name, value in options.items() if name not in shared}
    paths = [shared | {role: entry[role] for role in _FILES if role in entry} for entry in listed]
    inputs: dict[Path, list[Path]] = {}  # one pair's result may be another's input
    for path in (Path(own).resolve() for own in {own for entry in paths for own in entry.values()}):
        inputs.setdefault(path.parent, []).append(path)
    return [
        Job(folder / name, own, options, report, tuple(inputs.get((folder / name).resolve(), ())))
        for name, own in zip(_names(listed), paths, strict=True)
    ]


def _names(listed: list[dict[str, str]]) -> list[str]:
    """Folder names that stay the same when rows are added or reordered."""
    given = (entry.get("name") or Path(entry.get("moving", "pair")).name.split(".")[0] for entry in listed)
    stems = [re.sub(r"[^\w-]+", "_", name)[:80] or "pair" for name in given]
    counts = Counter(stem.lower() for stem in stems)
    return [
        stem
        if "name" in entry and counts[stem.lower()] == 1
        else f"{stem}-{hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).hexdigest()[:8]}"
        for stem, entry in zip(stems, listed, strict=True)
    ]


def _claim(folder: Path, jobs: list[Job], table: Path | None, overwrite: bool) -> None:
    """Only a folder that a batch has marked as its own is changed without `overwrite`."""
    check_free([folder / "results.csv"], overwrite=True, inputs=[table])
    if not (folder / MARK).exists():
        taken = [path for path in (folder / "results.csv", *(job.folder for job in jobs)) if path.exists()]
        if (folder / "results.csv").exists():
            raise OutputExistsError(
                f"{taken[0]} is not from a batch, so it will not be replaced; write somewhere else"
            )
        if taken and not overwrite:
            raise OutputExistsError(
                f"{taken[0]} exists and is not from a batch; pass --overwrite to write there"
            )
        with staged(folder / MARK, overwrite=True) as draft:
            draft.write_text(json.dumps({"format": FORMAT}))
    remove_unfinished(folder)


def _spread(jobs: list[Job], cluster: Any, most: int = _PAIRS_A_TASK) -> Iterator[tuple[Job, Row]]:
    """Each job's outcome from a cluster. The pairs of a task that kills its workers are tried again alone."""
    threads = max(sum(cluster.nthreads().values()), 1)
    size = min(len(jobs) // (_TASKS_A_THREAD * threads) + 1, most)
    tasks = ((own := jobs[start : start + size], (own,)) for start in range(0, len(jobs), size))
    for own, outcomes in completed(_run_task, tasks, cluster, lambda error: [failure(error)]):
        yield from zip(own, outcomes, strict=True) if len(outcomes) == len(own) else _spread(own, cluster, 1)


def _run_task(jobs: list[Job]) -> list[Row]:
    return list(_run(jobs))


def _run(jobs: list[Job]) -> Iterator[Row]:
    """Each job's outcome. While some pairs are aligned, later ones are read and earlier ones written."""
    if not jobs:
        return
    options = {"transform": "rigid", **(register.__kwdefaults__ or {}), **jobs[0].options}
    methods = [options[name] for name in Recipe._fields]
    settings = Settings.of(
        options["transform"],
        methods,
        options["limits"],
        options["channel"],
        options["backend"],
        options["mirror"],
    )
    # Keys are taken before the files are read, so that a file which changes meanwhile is done again.
    keys = [job.key() for job in jobs]
    given: Iterator[dict[str, Any]] = (
        {"fixed": None, "moving": None, **options, **job.paths} for job in jobs
    )
    inputs = (PairInputs(*(own[name] for name in PairInputs._fields)) for own in given)
    results = (result for _, result in register_each(inputs, settings))
    waves = one_ahead(iter(lambda: list(islice(results, _WRITTEN_AT_ONCE)), []))
    yield from threaded(
        lambda own: own[0].publish(*own[1:]), zip(jobs, keys, chain.from_iterable(waves), strict=True)
    )
