"""`gpureg apply`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gpureg
from gpureg.cli import common
from gpureg.errors import InputError


def apply(
    transform: Annotated[Path, Argument(help="A transform.json, an ITK .tfm or a FLIRT .mat.")],
    source: Annotated[
        Path,
        Argument(metavar="IMAGE_OR_POINTS", help="An image, or a CSV table with columns x, y and in 3D z."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")],
    inverse: Annotated[bool, Option("--inverse", help="Go from fixed to moving instead.")] = False,
    labels: Annotated[bool, Option("--labels", help="The values are labels, and must not be mixed.")] = False,
    interpolation: Annotated[str | None, Option(help="nearest, linear or cubic. [default: linear]")] = None,
    fill: common.Fill = None,
    nodata: common.NoData = None,
    grid: common.OutputGrid = "fixed",
    header_only: common.HeaderOnly = False,
    like: Annotated[
        Path | None, Option(help="An image whose grid the output takes; a .tfm has none.")
    ] = None,
    axes: common.Axes = None,
    series: common.Series = None,
    compression: common.Compression = "auto",
    scheduler: common.Scheduler = None,
    backend: common.Backend = "auto",
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Bring an image or points from the moving image to the fixed one."""
    from gpureg.io.points import POINT_SUFFIXES, read_points
    from gpureg.io.staging import check_free, staged
    from gpureg.io.writing import check_keeps_place, check_writable

    check_free([output], overwrite=overwrite, inputs=(transform, source, like))
    if source.suffix.lower() in POINT_SUFFIXES:
        if output.suffix.lower() not in POINT_SUFFIXES:
            raise InputError(f"points are written as CSV, so {output} should end in .csv")
        to_moving = gpureg.read_transform(transform)
        chosen = to_moving if inverse else to_moving.inverse
        points = read_points(source, chosen.ndim, chosen.unit, chosen.fixed)
        with staged(output, overwrite=overwrite) as draft:
            points.write(draft, chosen(points.coordinates), chosen.moving)
        notes, what = (
            list[str](),
            f"{len(points.coordinates)} points in {points.stated_in or 'the physical space of ITK'}",
        )
    else:
        check_writable(output, compression)
        image, what = gpureg.read(source, axes=axes, series=series, nodata=nodata), "the image"
        warped = gpureg.apply(
            transform,
            image,
            inverse=inverse,
            labels=labels,
            interpolation=interpolation,
            fill=fill,
            like=like,
            grid=grid,
            header_only=header_only,
            backend=backend,
        )
        notes = [f"Note: {note}." for note in image.notes]
        check_free([output], overwrite=overwrite, inputs=image.files)
        if header_only:
            check_keeps_place(output, warped)
        gpureg.write(
            output, warped, compression=compression, client=scheduler, overwrite=overwrite, progress=True
        )
    direction = "fixed to moving" if inverse else "moving to fixed"
    common.finish(
        {"output": str(output), "direction": direction},
        [*notes, f"Wrote {output}: {what}, brought from {direction}."],
        as_json=as_json,
    )
