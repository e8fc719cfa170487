"""Outputs that appear whole or not at all."""

import io
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from gpureg.errors import FileError, GpuregError, OutputExistsError

_UNFINISHED = ".gpureg-unfinished-"
_ZARR_MARKS = ("zarr.json", ".zgroup")


def check_free(paths: Iterable[Path], *, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Raise if writing these paths would replace anything that it may not."""
    sources = [source.resolve() for source in inputs if source]
    for path in paths:
        if blocker := next((parent for parent in path.parents if parent.is_file()), None):
            raise FileError(f"cannot write {path}: {blocker} is a file, not a folder")
        if not path.exists():
            continue
        if any(source.is_relative_to(path.resolve()) for source in sources):
            raise OutputExistsError(f"{path} is an input, so it will not be replaced; write somewhere else")
        if path.is_dir() and not any((path / mark).exists() for mark in _ZARR_MARKS):
            raise OutputExistsError(f"{path} is a folder, so it will not be replaced; write somewhere else")
        if not overwrite:
            raise OutputExistsError(f"{path} exists; pass --overwrite (overwrite=True) to replace it")


@contextmanager
def staged(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """A path to write to, which becomes `path` if all goes well."""
    check_free([path], overwrite=overwrite)
    with staged_folder(path.parent, overwrite=overwrite, subject=path) as drafts:
        yield drafts / path.name


@contextmanager
def staged_folder(
    folder: Path, *, overwrite: bool, replacing: Iterable[Path] = (), subject: Path | None = None
) -> Iterator[Path]:
    """A hidden folder to write in. If all goes well its files move to `folder`, and `replacing` go.

    Without `overwrite`, none moves if another run has taken one of their names meanwhile.
    """
    created = [parent for parent in (folder, *folder.parents) if not parent.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _hidden_folder(folder) as name:
            yield (drafts := Path(name))
            written = sorted(drafts.iterdir())
            if not overwrite:
                _reserve(folder, written)
            taken = {*replacing, *(folder / draft.name for draft in written)}
            # A file replaces a file in one step. Whatever else is in the way must first go aside.
            retiring = [
                old for old in taken if old.is_dir() or (old.exists() and not (drafts / old.name).is_file())
            ]
            with _hidden_folder(folder) if retiring else nullcontext("") as retired:
                for old in retiring:
                    shutil.move(old, retired)
                for draft in written:
                    draft.replace(folder / draft.name)
        created.clear()
    except GpuregError:
        raise
    except (OSError, RuntimeError) as error:  # SimpleITK raises RuntimeError
        cause = getattr(error, "strerror", None) or str(error).strip().splitlines()[-1]
        raise FileError(f"cannot write {subject or folder}: {cause}") from error
    finally:
        for parent in created:
            with suppress(OSError):
                parent.rmdir()


class _TrackedFile(io.BufferedWriter):
    reached = 0

    def seek(self, target: int, whence: int = io.SEEK_SET, /) -> int:
        self.reached = max(self.reached, position := super().seek(target, whence))
        return position


@contextmanager
def checked_file(path: Path) -> Iterator[io.BufferedWriter]:
    """A new file, which raises if it ends up shorter than what was written.

    NumPy writes past Python, misses a disk that fills in the last few bytes, and then seeks to where it
    believes the file ends.
    """
    with _TrackedFile(io.FileIO(path, "w")) as file:
        yield file
    if path.stat().st_size < file.reached:
        raise OSError("the file is incomplete; the disk may be full")


def remove_unfinished(folder: Path) -> None:
    """Clear away the drafts that a killed process left in a folder."""
    for unfinished in folder.glob(f"{_UNFINISHED}*"):
        shutil.rmtree(unfinished, ignore_errors=True)


def _reserve(folder: Path, drafts: list[Path]) -> None:
    """Take all the drafts' names in the folder, or none. Of two runs, only one can create a name."""
    for count, draft in enumerate(drafts):
        try:
            (folder / draft.name).touch(exist_ok=False)
        except OSError as error:
            for reserved in drafts[:count]:
                (folder / reserved.name).unlink()
            if isinstance(error, FileExistsError):
                problem = f"{folder / draft.name} was written by another run meanwhile, and is kept"
                raise OutputExistsError(f"{problem}; write somewhere else") from error
            raise


def _hidden_folder(folder: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=folder)
