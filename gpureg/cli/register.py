"""`gpureg register`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gpureg
from gpureg.cli import common


def register(
    fixed: Annotated[Path, Argument(help="The image that stays put.")],
    moving: Annotated[Path, Argument(help="The image to align to it.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    transform: common.Model = "rigid",
    report: Annotated[bool, Option("--report", help="Also write report.html.")] = False,
    metric: common.Metric = "auto",
    optimizer: common.Optimizer = "auto",
    surrogate: common.Surrogate = None,
    sampling: common.Sampling = None,
    initial: Annotated[Path | None, Option(help="A transform.json or ITK .tfm to start from.")] = None,
    max_shift: Annotated[
        float | None, Option(help="Limit the shift from the start, in the images' unit.")
    ] = None,
    max_angle: Annotated[float | None, Option(help="Limit the turn from the start, in degrees.")] = None,
    max_scale: Annotated[
        float | None, Option(help="Limit the scale to this factor either way. [default: 2]")
    ] = None,
    mirror: common.Mirror = False,
    fixed_mask: Annotated[Path | None, Option(help="Non-zero on the fixed pixels to use.")] = None,
    moving_mask: Annotated[Path | None, Option(help="Non-zero on the moving pixels to use.")] = None,
    channel: common.Channel = None,
    axes: common.Axes = None,
    fixed_series: common.Series = None,
    moving_series: common.Series = None,
    interpolation: Annotated[str, Option(help="nearest, linear or cubic.")] = "linear",
    fill: common.Fill = None,
    nodata: common.NoData = None,
    grid: common.OutputGrid = "fixed",
    header_only: common.HeaderOnly = False,
    compression: common.Compression = "auto",
    scheduler: common.Scheduler = None,
    backend: common.Backend = "auto",
    seed: common.Seed = 0,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Align MOVING to FIXED, at any angle and from any sensor."""
    from gpureg.errors import choose
    from gpureg.imaging.keeping import GRIDS
    from gpureg.imaging.resampling import INTERPOLATIONS
    from gpureg.io.writing import check_compressible
    from gpureg.registration.output import check_folder, describe_motion, record, saved_files

    choose("interpolation", interpolation, INTERPOLATIONS)
    choose("grid", grid, GRIDS)
    check_folder(output, overwrite=overwrite, inputs=(fixed, moving, fixed_mask, moving_mask, initial))
    first = gpureg.read(fixed, axes=axes, series=fixed_series, nodata=nodata)
    second = gpureg.read(moving, axes=axes, series=moving_series, nodata=nodata)
    check_compressible(second, compression)
    result = gpureg.register(
        first,
        second,
        transform,
        metric=metric,
        optimizer=optimizer,
        surrogate=surrogate,
        sampling=sampling,
        initial=initial,
        limits=gpureg.Limits(shift=max_shift, angle=max_angle, scale=max_scale),
        mirror=mirror,
        fixed_mask=fixed_mask,
        moving_mask=moving_mask,
        channel=channel,
        backend=backend,
        seed=seed,
        progress=True,
    )
    gpureg.save(
        result,
        output,
        report=report,
        interpolation=interpolation,
        fill=fill,
        grid=grid,
        header_only=header_only,
        compression=compression,
        client=scheduler,
        overwrite=overwrite,
        progress=True,
    )
    lines = [
        *common.verdict(result.reliable, result.reason, result.notes),
        f"From fixed to moving, {describe_motion(result)}.",
        f"The misfit that is left is about {result.error:.2g} {result.transform.unit}.",
        f"Wrote {output} ({result.backend} backend).",
    ]
    stored = record(result) | {"files": sorted(saved_files(output))}
    common.finish(stored, lines, as_json=as_json, reliable=result.reliable)
