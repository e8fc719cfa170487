"""`gpureg stack`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gpureg
from gpureg.cli import common

_LISTED = 5  # failed frames


def stack(
    series: Annotated[Path, Argument(help="A file of frames or slices, or a folder of frames.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    transform: common.Model = "rigid",
    reference: Annotated[
        str, Option(help="Align each frame to the first, the previous or the mean; auto chooses.")
    ] = "auto",
    channel: common.Channel = None,
    interpolation: Annotated[str, Option(help="nearest, linear or cubic.")] = "linear",
    axes: common.Axes = None,
    nodata: common.NoData = None,
    compression: common.Compression = "auto",
    backend: common.Backend = "auto",
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Align a time-lapse or serial sections."""
    from gpureg.errors import choose
    from gpureg.imaging.resampling import INTERPOLATIONS
    from gpureg.io.writing import check_writable
    from gpureg.stacks.aligned import stack_outputs

    choose("interpolation", interpolation, INTERPOLATIONS)
    check_writable(output / "registered.tif", compression)
    _, table = stack_outputs(output, overwrite=overwrite, inputs=[series])
    aligned = gpureg.register_stack(
        series,
        transform,
        reference=reference,
        channel=channel,
        axes=axes,
        nodata=nodata,
        backend=backend,
        progress=True,
    )
    aligned.write(
        output, interpolation=interpolation, compression=compression, overwrite=overwrite, progress=True
    )
    failed = {index: reason for index, reason in enumerate(aligned.reasons) if not aligned.reliable[index]}
    count = len(aligned.reasons)
    lines = [f"Frame {index} failed: {reason}." for index, reason in list(failed.items())[:_LISTED]]
    lines[:0] = [f"Note: {note}." for note in aligned.notes]
    if len(failed) > _LISTED:
        lines.append(f"{len(failed) - _LISTED} more failed; see {table}.")
    if len(failed) > count / 4 and reference.lower() in ("first", "mean"):
        lines.append(
            "If the scene changes along the series, as in serial sections, use --reference previous."
        )
    lines.append(f"Wrote {output}: {count - len(failed)} of {count} frames aligned.")
    record = {
        "matrices": aligned.matrices.tolist(),
        "reliable": aligned.reliable.tolist(),
        "reasons": aligned.reasons,
        "notes": aligned.notes,
    }
    common.finish(record, lines, as_json=as_json, reliable=not failed)
