"""What every reader shares: errors that name the file, whenever its pixels come to be read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import TypeAlias

from gpureg.arrays import Pixels
from gpureg.errors import FileError, GpuregError, InputError, MissingFileError
from gpureg.lazy.array import LazyArray
from gpureg.lazy.boxes import Box
from gpureg.memory import require_memory

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises about a file into one line that names the file."""
    if not path.exists():
        raise MissingFileError(f"{path} does not exist")
    try:
        yield
    except GpuregError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} holds text that is not UTF-8; save it again as UTF-8") from error
    except PermissionError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # every decoder has exceptions of its own
        cause = " ".join(str(error).rpartition("ERROR: ")[2].split()) or type(error).__name__
        raise InputError(f"cannot read {path}: {cause}") from error


class FromFile(LazyArray):
    """A file's lazy array, which is only read while the file is as it was when its header was."""

    def __init__(self, data: LazyArray, path: Path) -> None:
        super().__init__(data.shape, data.dtype, data.chunks)
        require_memory(f"the least that can be read of {path}", prod(self.chunks) * self.dtype.itemsize)
        self._data, self._path, self._version = data, path, version_of(path)

    def __getitem__(self, box: Box) -> Pixels:
        with reading(self._path):
            return self._unchanged()[box]

    def whole(self) -> Pixels:
        with reading(self._path):
            return self._unchanged().whole()

    def _unchanged(self) -> LazyArray:
        if version_of(self._path) != self._version:
            raise FileError(f"{self._path} has changed since it was opened; read it again")
        return self._data


def version_of(path: Path) -> tuple[int, ...]:
    """What changes when a file is written to, or a file or folder is replaced."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns
