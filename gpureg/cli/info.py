"""`gpureg info`."""

from importlib.util import find_spec
from typing import Any

from gpureg import __version__
from gpureg.cli import common
from gpureg.errors import BackendError
from gpureg.extras import EXTRAS


def info(as_json: common.Json = False) -> None:
    """List the backends, devices and extras, and check each backend against the reference."""
    from gpureg.backends.selection import backend_names

    backends = {name: _probe(name) for name in backend_names()}
    default = next(name for name, state in backends.items() if state["works"])
    extras = {extra: find_spec(module) is not None for extra, module in EXTRAS.items()}
    lines = [f"gpureg {__version__}", "", f"Backends (auto takes {default}):"]
    lines += [f"  {name:<8}{state['detail']}" for name, state in backends.items()]
    lines += [
        "",
        "Extras:",
        *(f"  {extra:<16}{'installed' if there else 'not installed'}" for extra, there in extras.items()),
    ]
    common.finish(
        {"version": __version__, "auto": default, "backends": backends, "extras": extras},
        lines,
        as_json=as_json,
    )


def _probe(name: str) -> dict[str, Any]:
    from gpureg.backends.parity import check_parity
    from gpureg.backends.selection import get_backend

    try:
        check_parity(backend := get_backend(name))
    except BackendError as error:
        return {"works": False, "detail": str(error)}
    return {"works": True, "detail": f"{backend.hardware}; agrees with the reference"}
