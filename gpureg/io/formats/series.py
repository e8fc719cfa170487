"""Choosing among the images that one file or folder holds."""

from collections.abc import Sequence
from pathlib import Path

from gpureg.errors import InputError

_MOST_LISTED = 12


def chosen_series(path: Path, descriptions: Sequence[str], wanted: int | None) -> int:
    """The wanted image's index. If there are several and none is named, the error lists them."""
    count = len(descriptions)
    if wanted is None and count == 1:
        return 0
    if wanted in range(count):
        return int(wanted or 0)
    listed = "; ".join(f"{k}: {words}" for k, words in enumerate(descriptions[:_MOST_LISTED]))
    fault = f"holds {count} series" if wanted is None else f"has no series {wanted!r}"
    raise InputError(
        f"{path} {fault} ({listed}{'; ...' * (count > _MOST_LISTED)}); "
        "choose one with --fixed-series, --moving-series or --series, or gpureg.read(path, series=)"
    )
