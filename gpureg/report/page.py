"""Rendering self-contained HTML pages. Every value is escaped, so a file's name stays text."""

from base64 import b64encode
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from gpureg import __version__
from gpureg.arrays import Pixels
from gpureg.io.formats.picture import encode_png


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill in one of the package's templates."""
    page = _environment().get_template(template).render(version=__version__, **values)
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters["png"] = _data_address
    return environment


def _data_address(pixels: Pixels) -> str:
    return "data:image/png;base64," + b64encode(encode_png(pixels)).decode()
