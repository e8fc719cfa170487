"""Options and exit statuses that the subcommands share."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

from typer import Exit, Option

BAD_INPUT = 2
DOUBTFUL = 3

Model = Annotated[
    str, Option("--transform", "-t", help="translation, rigid, similarity, affine or (2D) projective.")
]
Metric = Annotated[str, Option(help="A metric, with any settings: mi, or renyi:alpha=1.3,bins=64.")]
Optimizer = Annotated[str, Option(help="An optimizer, with any settings: session-hs:population=100.")]
Surrogate = Annotated[str | None, Option(help="A model that predicts half of the optimizer's scores: svr.")]
Sampling = Annotated[
    str | None, Option(help="all, grid, random or fresh, with any settings: fresh:share=0.05.")
]
Channel = Annotated[str | None, Option(help="The channel to match on, by name or by index from 0.")]
Axes = Annotated[str | None, Option(help="The axes of an array that does not say, from tczyx: cyx, or tzyx.")]
Compression = Annotated[
    str, Option(help="Of a TIFF or OME-Zarr: auto (lossless), deflate, zstd, or jpeg for slides.")
]
Series = Annotated[int | None, Option(help="Which image of a file or folder that holds several, from 0.")]
NoData = Annotated[
    float | None, Option(help="The value that marks a missing pixel, if the files do not say.")
]
OutputGrid = Annotated[str, Option(help="Write at the resolution of the fixed or the moving image.")]
HeaderOnly = Annotated[
    bool, Option("--header-only", help="Resample nothing; correct the affine or geotransform instead.")
]
Fill = Annotated[float | None, Option(help="The value outside the image. [default: no-data or background]")]
Backend = Annotated[str, Option(help="auto, cuda, cuda:N, cpu or numpy.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to spread the work over.")]
Seed = Annotated[int, Option(help="Of every random choice.")]
Mirror = Annotated[bool, Option("--mirror", help="The answer may be a reflection.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def verdict(reliable: bool, reason: str, notes: Sequence[str]) -> list[str]:
    """The lines that open a job's outcome."""
    return [f"{'Reliable' if reliable else 'Doubtful'}: {reason}.", *(f"Note: {note}." for note in notes)]


def finish(record: dict[str, Any], lines: list[str], *, as_json: bool, reliable: bool = True) -> None:
    """Print the outcome, for a script or for a person, and exit with its status."""
    print(json.dumps(record) if as_json else "\n".join(lines).encode(errors="backslashreplace").decode())
    raise Exit(0 if reliable else DOUBTFUL)
