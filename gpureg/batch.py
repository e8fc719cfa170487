"""Registering many pairs, each into a folder of its own, and doing only what is missing."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from gpureg.backends.selection import get_backend
from gpureg.errors import FileError, InputError, OutputExistsError, choose
from gpureg.geometry.models import MODELS
from gpureg.io.images import PathLike, file_stamp
from gpureg.io.pairs import read_pairs
from gpureg.io.staging import check_free, remove_unfinished, staged, staged_folder
from gpureg.io.tables import write_table
from gpureg.parallel import completed, connected, one_ahead, threaded
from gpureg.progress import Progress, reporting
from gpureg.recipe import Recipe
from gpureg.registration.many import Outcome, register_each
from gpureg.registration.output import check_folder, save
from gpureg.registration.pairwise import register
from gpureg.registration.problem import PairInputs, Settings

FORMAT = 1
_MARK = "batch.json"  # in the output folder it claims the folder; in a pair's it says that the pair is done
_IMAGES = ("fixed", "moving", "fixed_mask", "moving_mask")
_COLUMNS = (
    "name",
    "fixed",
    "moving",
    "status",
    "reliable",
    "margin",
    "reason",
    "error",
    "matrix",
    "unit",
    "format",
)
_PAIRS_A_TASK = (
    64  # at most, on a cluster: enough to share launches, and little to repeat if a worker is lost
)
_TASKS_A_THREAD = 4  # at least, so that the workers end together
_WRITTEN_AT_ONCE = 64  # results that may wait for the disk while the next pairs are aligned

Row = dict[str, Any]


@dataclass(frozen=True)
class _Job:
    folder: Path
    paths: dict[str, str]
    options: dict[str, Any]
    report: bool

    def key(self) -> str:
        """Changes when a file or a setting does."""
        files = {role: file_stamp(Path(path)) for role, path in self.paths.items()}
        settings = {name: repr(value) for name, value in self.options.items() if name != "backend"}
        return hashlib.sha256(json.dumps([files, settings, self.report], sort_keys=True).encode()).hexdigest()

    def row(self, **outcome: Any) -> Row:
        named = {
            "name": self.folder.name,
            "fixed": self.paths.get("fixed"),
            "moving": self.paths.get("moving"),
        }
        return dict.fromkeys(_COLUMNS) | named | {"format": FORMAT} | outcome

    def stored(self) -> Row | None:
        """The row of an earlier run, if it is current and its files are all there."""
        try:
            mark = json.loads((self.folder / _MARK).read_text())
        except (OSError, ValueError):
            return None
        current = mark.get("key") == self.key() and all(
            (self.folder / name).exists() for name in mark["files"]
        )
        return self.row(**mark["outcome"]) if current else None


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
        overwrite: Redo every pair.
        progress: True for a bar on the terminal, or a function of the step and the share done.
        **options: Those of `register`.
    """
    folder, table = Path(output).absolute(), None
    if isinstance(pairs, str | os.PathLike):
        listed = read_pairs(table := Path(pairs))
    else:
        listed = [{"fixed": str(Path(a).absolute()), "moving": str(Path(b).absolute())} for a, b in pairs]
    _check_options(options, on_cluster=client is not None)
    paths = [{role: entry[role] for role in _IMAGES if role in entry} for entry in listed]
    jobs = [
        _Job(folder / name, own, options, report) for name, own in zip(_names(listed), paths, strict=True)
    ]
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
        write_table(draft, _COLUMNS, (list(row.values()) for row in results))
    return results


def _check_options(options: Mapping[str, Any], *, on_cluster: bool) -> None:
    """A mistake in the settings should stop the batch, not fail each pair."""
    if unknown := options.keys() - {"transform", *(register.__kwdefaults__ or {})}:
        raise InputError(f"register has no option {min(unknown)!r}")
    choose("transform", options.get("transform", "rigid"), MODELS)
    Recipe.of(*(options.get(part) for part in Recipe._fields))
    if not on_cluster:
        get_backend(options.get("backend", "auto"))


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


def _claim(folder: Path, jobs: list[_Job], table: Path | None, overwrite: bool) -> None:
    """Only a folder that a batch has marked as its own is changed without `overwrite`."""
    check_free([folder / "results.csv"], overwrite=True, inputs=[table])
    if not (folder / _MARK).exists():
        taken = [path for path in (folder / "results.csv", *(job.folder for job in jobs)) if path.exists()]
        if taken and not overwrite:
            raise OutputExistsError(
                f"{taken[0]} exists and is not from a batch; pass --overwrite to replace it"
            )
        with staged(folder / _MARK, overwrite=True) as draft:
            draft.write_text(json.dumps({"format": FORMAT}))
    remove_unfinished(folder)


def _spread(jobs: list[_Job], cluster: Any, most: int = _PAIRS_A_TASK) -> Iterator[tuple[_Job, Row]]:
    """Each job's outcome from a cluster. The pairs of a task that kills its workers are tried again alone."""
    threads = max(sum(cluster.nthreads().values()), 1)
    size = min(len(jobs) // (_TASKS_A_THREAD * threads) + 1, most)
    tasks = ((own := jobs[start : start + size], (own,)) for start in range(0, len(jobs), size))
    for own, outcomes in completed(_run_task, tasks, cluster, lambda error: [_failure(error)]):
        yield from zip(own, outcomes, strict=True) if len(outcomes) == len(own) else _spread(own, cluster, 1)


def _run_task(jobs: list[_Job]) -> list[Row]:
    return list(_run(jobs))


def _run(jobs: list[_Job]) -> Iterator[Row]:
    """Each job's outcome. While some pairs are aligned, later ones are read and earlier ones written."""
    if not jobs:
        return
    options = {"transform": "rigid", **(register.__kwdefaults__ or {}), **jobs[0].options}
    methods = [options[name] for name in Recipe._fields]
    settings = Settings.of(
        options["transform"], methods, options["limits"], options["channel"], options["backend"]
    )
    # Keys are taken before the files are read, so that a file which changes meanwhile is done again.
    keys = [job.key() for job in jobs]
    given: Iterator[dict[str, Any]] = (
        {"fixed": None, "moving": None, **options, **job.paths} for job in jobs
    )
    inputs = (PairInputs(*(own[name] for name in PairInputs._fields)) for own in given)
    results = (result for _, result in register_each(inputs, settings))
    waves = one_ahead(iter(lambda: list(islice(results, _WRITTEN_AT_ONCE)), []))
    yield from threaded(lambda own: _publish(*own), zip(jobs, keys, chain.from_iterable(waves), strict=True))


def _publish(job: _Job, key: str, result: Outcome) -> Row:
    try:
        (job.folder / _MARK).unlink(missing_ok=True)
        remove_unfinished(job.folder)
        if lacking := [role for role in _IMAGES[:2] if role not in job.paths]:
            raise InputError(f"the row has no {lacking[0]} image")
        if isinstance(result, Exception):
            raise result
        save(result, job.folder, report=job.report, overwrite=True)
        outcome: Row = {
            "status": "done" if result.reliable else "doubtful",
            "reliable": result.reliable,
            "margin": result.margin,
            "reason": result.reason,
        }
        outcome |= {"matrix": json.dumps(result.transform.matrix.tolist()), "unit": result.transform.unit}
        files = sorted(path.name for path in job.folder.iterdir())
        (job.folder / _MARK).write_text(
            json.dumps({"format": FORMAT, "key": key, "files": files, "outcome": outcome})
        )
    except Exception as error:  # whatever one pair does, the others go on
        _discard(job)
        return _failure(error)
    return outcome


def _discard(job: _Job) -> None:
    """Results from before a pair's files changed would now be wrong."""
    with suppress(FileError):
        outdated = check_folder(job.folder, overwrite=True, inputs=map(Path, job.paths.values()))
        if job.folder.exists():
            with staged_folder(job.folder, replacing=outdated):
                pass


def _failure(error: Exception) -> Row:
    return {"status": "error", "reliable": False, "error": str(error) or type(error).__name__}
