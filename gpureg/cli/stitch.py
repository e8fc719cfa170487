"""`gpureg stitch`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gpureg
from gpureg.cli import common


def stitch(
    tiles: Annotated[
        list[Path],
        Argument(help="A folder of tiles or of rows, the tiles' files, or one file that holds them all."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The mosaic: .ome.tif, .ome.zarr, .tif or .png.")],
    positions: Annotated[
        Path | None, Option(help="A CSV table (file, x, y) or a Fiji TileConfiguration.txt.")
    ] = None,
    grid: Annotated[str | None, Option(metavar="ROWSxCOLUMNS", help="The grid that the tiles fill.")] = None,
    order: Annotated[
        str, Option(help="Of that grid: raster, snake, raster-columns or snake-columns.")
    ] = "raster",
    axes: common.Axes = None,
    nodata: common.NoData = None,
    pixel_size: Annotated[
        float | None, Option(help="In micrometres; positions without a unit are then micrometres too.")
    ] = None,
    transform: Annotated[
        str, Option("--transform", "-t", help="translation, or rigid for tiles that also turn.")
    ] = "translation",
    channel: common.Channel = None,
    group: Annotated[
        bool, Option(help="Take files that differ by channel, depth or time as one tile.")
    ] = True,
    align: Annotated[bool, Option(help="With --no-align, fuse at the positions as they are.")] = True,
    blend: Annotated[str, Option(help="feather or none.")] = "feather",
    flat_field: Annotated[
        bool, Option("--flat-field", help="Estimate the tiles' shading and remove it.")
    ] = False,
    flat_field_image: Annotated[
        Path | None, Option(help="An image of the shading, to divide by instead.")
    ] = None,
    match_exposure: Annotated[
        bool, Option("--match-exposure", help="Scale each tile to agree with its neighbours.")
    ] = False,
    interpolation: Annotated[
        str, Option(help="nearest keeps the tiles' values; linear places them to a fraction of a pixel.")
    ] = "nearest",
    compression: common.Compression = "auto",
    metric: common.Metric = "auto",
    optimizer: common.Optimizer = "auto",
    scheduler: common.Scheduler = None,
    backend: common.Backend = "auto",
    seed: common.Seed = 0,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Place overlapping tiles and fuse them into one image."""
    from gpureg.stitching.blending import Blending
    from gpureg.stitching.mosaic import mosaic_outputs

    outputs = mosaic_outputs(
        output, compression, overwrite=overwrite, inputs=(*tiles, positions, flat_field_image)
    )
    blending = Blending(
        blend,
        gpureg.read(flat_field_image) if flat_field_image else flat_field,
        match_exposure,
        interpolation,
    )
    mosaic = gpureg.stitch(
        tiles, positions, transform=transform, grid=grid, order=order, pixel_size=pixel_size, nodata=nodata,
        axes=axes, channel=channel, group=group, align=align, metric=metric, optimizer=optimizer,
        backend=backend, client=scheduler, seed=seed, progress=True,
    )  # fmt: skip
    mosaic.write(
        output,
        **vars(blending),
        compression=compression,
        client=scheduler,
        overwrite=overwrite,
        progress=True,
    )
    record = {
        "reliable": mosaic.reliable,
        "reason": mosaic.reason,
        "notes": mosaic.notes,
        "shape": mosaic.grid.shape,
        "tiles": mosaic.table(),
    }
    lines = [
        *common.verdict(mosaic.reliable, mosaic.reason, mosaic.notes),
        f"Wrote {output}; see {outputs[2]}.",
    ]
    common.finish(record, lines, as_json=as_json, reliable=mosaic.reliable)
