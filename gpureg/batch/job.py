"""One pair of a batch: its folder, and the mark that says which files there are the batch's own."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.errors import InputError, OutputExistsError
from gpureg.geometry.image import Image
from gpureg.geometry.transform import Transform
from gpureg.io.images import file_stamp
from gpureg.io.pyramids import Writing
from gpureg.io.staging import check_free, remove_unfinished, staged, staged_folder
from gpureg.registration.many import Outcome
from gpureg.registration.output import OUTPUTS, saved_files, write_drafts
from gpureg.registration.result import Registration

FORMAT = 1
MARK = "batch.json"  # in the output folder it claims the folder; in a pair's it says that the pair is done
COLUMNS = (
    "name", "fixed", "moving", "status", "reliable", "margin", "reason", "error", "matrix", "unit", "format",
    "misfit",
)  # fmt: skip

Row = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """One pair.

    Attributes:
        folder: Where its results go.
        paths: Its arguments of `register` that are files.
        options: The other arguments.
        report: Whether to write `report.html`.
        inputs: The files in its folder that any pair of the batch reads.
    """

    folder: Path
    paths: dict[str, str]
    options: dict[str, Any]
    report: bool
    inputs: tuple[Path, ...]

    def key(self) -> str:
        """Changes when a file or a setting does."""
        files = {role: file_stamp(Path(path)) for role, path in self.paths.items()}
        settings = {name: _described(value) for name, value in self.options.items() if name != "backend"}
        return hashlib.sha256(json.dumps([files, settings, self.report], sort_keys=True).encode()).hexdigest()

    def row(self, **outcome: Any) -> Row:
        """Its row of `results.csv`."""
        named = {
            "name": self.folder.name,
            "fixed": self.paths.get("fixed"),
            "moving": self.paths.get("moving"),
        }
        return dict.fromkeys(COLUMNS) | named | {"format": FORMAT} | outcome

    def stored(self) -> Row | None:
        """The row of an earlier run, if it is current and its files are all there."""
        mark = self._mark()
        current = mark.get("key") == self.key() and all(
            (self.folder / name).exists() for name in mark["files"]
        )
        return self.row(**mark["outcome"]) if current else None

    def publish(self, key: str, result: Outcome) -> Row:
        """Write the result, and give the outcome. If anything fails, earlier results stay as they are."""
        try:
            if lacking := [role for role in ("fixed", "moving") if role not in self.paths]:
                raise InputError(f"the row has no {lacking[0]} image")
            if isinstance(result, Exception):
                raise result
            return self._write(key, result)
        except Exception as error:  # whatever one pair does, the others go on
            outcome = failure(error)
            outcome["error"] += "; the folder keeps the results of an earlier run" * bool(
                self._mark().get("key")
            )
            return outcome

    def _write(self, key: str, result: Registration) -> Row:
        remove_unfinished(self.folder)
        own = {*saved_files(self.folder), *self._mark().get("files", ())} & set(OUTPUTS)
        earlier = [self.folder / name for name in sorted(own)]
        with staged_folder(self.folder, overwrite=True, replacing=earlier) as drafts:
            names = write_drafts(result, drafts, Writing(), report=self.report)
            check_free(earlier, overwrite=True, inputs=(*self.inputs, *result.files))
            if foreign := [name for name in names if name not in own and (self.folder / name).exists()]:
                raise OutputExistsError(
                    f"{self.folder / foreign[0]} is not from gpureg, so it will not be replaced"
                )
            # Until the files have all moved, they are the batch's own but the pair is not done.
            self._leave_mark(files=sorted({*own, *names}))
        outcome: Row = {
            "status": "done" if result.reliable else "doubtful",
            "reliable": result.reliable,
            "margin": result.margin,
            "misfit": result.error,
            "reason": result.reason,
            "matrix": json.dumps(result.transform.matrix.tolist()),
            "unit": result.transform.unit,
        }
        self._leave_mark(key=key, files=names, outcome=outcome)
        return outcome

    def _mark(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / MARK).read_text()))
        except (OSError, ValueError, TypeError):
            return {}

    def _leave_mark(self, **content: Any) -> None:
        with staged(self.folder / MARK, overwrite=True) as draft:
            draft.write_text(json.dumps({"format": FORMAT} | content))


def failure(error: Exception) -> Row:
    """The outcome of a pair that raised this."""
    return {"status": "error", "reliable": False, "error": str(error) or type(error).__name__}


def _described(value: object) -> str:
    """An option as text. An array's own text would leave out most of its values and digits."""
    if not isinstance(value, np.ndarray | Image | Transform):
        return repr(value)
    return f"{np.shape(value)}{hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()}"
