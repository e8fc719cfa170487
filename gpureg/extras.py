"""Optional dependencies."""

from importlib import import_module
from typing import Any

from gpureg.errors import MissingExtraError

EXTRAS = {
    "cuda12, cuda13": "cupy",
    "cuml": "cuml",
    "cluster": "distributed",
    "czi": "pylibCZIrw",
    "geo": "rasterio",
    "lif": "liffile",
    "napari": "napari",
    "nd2": "nd2",
}
"""Each extra, and a module that shows it to be installed."""


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import a module that an extra provides, or say how to get it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the extra {extra}: in gpureg's folder, run pip install '.[{extra}]'"
        ) from error
