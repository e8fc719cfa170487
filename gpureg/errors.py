"""The errors that gpureg raises on purpose. Each is also the fitting built-in exception."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class GpuregError(Exception):
    """Base of every error whose message is meant for the user."""


class InputError(GpuregError, ValueError):
    """An image, a file's content or a setting cannot be used."""


class InputTypeError(GpuregError, TypeError):
    """An argument is of a kind that gpureg does not take."""


class FileError(GpuregError, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """An input does not exist."""


class OutputExistsError(FileError, FileExistsError):
    """Writing would replace something."""


class TooLargeError(MemoryError, GpuregError):  # in this order, or it cannot come back from a Dask worker
    """The job cannot fit in memory."""


class BackendError(GpuregError, RuntimeError):
    """The backend that was asked for cannot run here."""


class MissingExtraError(GpuregError, ImportError):
    """An optional dependency is needed and not installed."""


class LossWarning(UserWarning):
    """A file was written without something that its format cannot hold."""


def choose(kind: str, name: str, known: Mapping[str, T]) -> T:
    """Look `name` up in `known`, or raise an error that lists the choices."""
    if not isinstance(name, str) or name.lower() not in known:
        raise InputError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
    return known[name.lower()]
