"""Refusing, before it is allocated, what cannot fit in memory."""

from functools import cache
from pathlib import Path

from gpureg.errors import TooLargeError

_ALWAYS_FITS = 2**28  # bytes; below this, asking the system is not worth an import
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def fits_in_memory(size: float) -> bool:
    """Whether `size` bytes are at most half of this machine's memory."""
    return size <= _ALWAYS_FITS or size <= total_memory() / 2


def require_memory(what: str, size: float) -> None:
    """Raise unless `size` bytes fit."""
    if not fits_in_memory(size):
        raise TooLargeError(
            f"{what} would take {size / 2**30:,.1f} GiB; the limit is {total_memory() / 2**31:,.1f} GiB, "
            "half of this machine's memory. Use a smaller level of the image, or a larger machine"
        )


@cache
def total_memory() -> int:
    """The bytes that this machine, or this container, has."""
    import psutil

    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(int(psutil.virtual_memory().total), int(limit) if limit.isdecimal() else 2**63)
