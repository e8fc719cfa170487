"""Applying a transform to other images."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from gpureg.backends.protocol import Backend
from gpureg.backends.selection import get_backend
from gpureg.errors import InputError
from gpureg.geometry.grid import Grid
from gpureg.geometry.image import Image
from gpureg.geometry.projections import PixelMap
from gpureg.geometry.transform import Transform
from gpureg.geometry.worlds import are_comparable, in_world_of, share_world
from gpureg.imaging.keeping import output_grid, with_corrected_header
from gpureg.imaging.resampling import resample, settled
from gpureg.io.flirt import FlirtTransform
from gpureg.io.images import ImageLike, as_image
from gpureg.io.transforms import TransformLike, as_transform, load_transform


def apply(
    transform: TransformLike,
    image: ImageLike,
    *,
    inverse: bool = False,
    labels: bool = False,
    interpolation: str | None = None,
    fill: ArrayLike | None = None,
    like: ImageLike | None = None,
    grid: str = "fixed",
    header_only: bool = False,
    backend: str | Backend = "auto",
) -> Image:
    """Bring an image from the moving image's world onto the fixed image's grid.

    Args:
        transform: From fixed to moving: a `Transform`, a matrix, or a file that `read_transform` reads.
        image: It may have any grid if it has geometry; otherwise, the moving image's shape.
        inverse: Bring it from the fixed image's world onto the moving image's grid instead.
        labels: The values are labels: take the nearest, and put 0 or no-data outside.
        interpolation: `nearest`, `linear` (the default) or `cubic`.
        fill: What lies outside the image. By default its no-data value or its background.
        like: An image whose grid the result takes. A matrix or `.tfm` knows no grid, and without
            this the result keeps the image's own.
        grid: `moving` keeps the moving image's resolution, over the fixed image's extent.
        header_only: Resample nothing, and correct the NIfTI affine or the geotransform instead.
        backend: `auto`, `cuda`, `cuda:N`, `cpu` or `numpy`.

    Returns:
        The image on that grid. If it takes over 128 MiB and comes from a file or a lazy array, it is lazy
        too: `gpureg.write` then warps it block by block, in bounded memory.
    """
    if labels and interpolation not in (None, "nearest"):
        raise InputError(f"labels cannot be interpolated, so they exclude {interpolation} interpolation")
    source = as_image(image, "the image")
    target = None if like is None else as_image(like, "the image to be like")
    known = load_transform(transform).inverse if inverse else load_transform(transform)
    if known.fixed is not None and known.moving is not None:
        onto, sampled = (
            known.fixed if target is None else _placed(target, known.fixed),
            _placed(source, known.moving),
        )
        pixel_matrix = Transform(known.matrix, onto, sampled).pixel_matrix
    else:
        if target is None and isinstance(known, FlirtTransform):
            raise InputError("a FLIRT matrix means nothing without its reference image; pass --like (like=)")
        first, second, _ = share_world(target or source, source)
        between = (
            as_transform(transform, second, first).inverse
            if inverse
            else as_transform(transform, first, second)
        )
        onto, sampled, pixel_matrix = first.grid, second.grid, between.pixel_matrix
    fixed = onto if target is None else target.grid
    mapping = PixelMap.of((fixed, onto), pixel_matrix, (sampled, source.grid))
    if header_only:
        return with_corrected_header(source, mapping, fixed)
    if labels:
        source = replace(source, metadata=replace(source.metadata, labels=True))
        fill = 0 if fill is None and source.nodata is None else fill
    warped = resample(
        source, *output_grid(mapping, fixed, grid), interpolation or "linear", fill, get_backend(backend)
    )
    return settled(warped, source)


def _placed(image: Image, registered: Grid) -> Grid:
    """Where an image lies in the world of the one that was registered."""
    if image.ndim != registered.ndim:
        raise InputError(f"{image.name} is {image.ndim}D, but the transform is {registered.ndim}D")
    # A stored transform may give a NRRD's numbers as millimetres, whatever unit the file states.
    is_relabelled = registered.unit == "mm" and np.array_equal(image.grid.to_world, registered.to_world)
    if are_comparable(image.grid, registered) and not (
        is_relabelled and image.grid.shape == registered.shape
    ):
        return in_world_of(registered, image, "the transform")
    if image.grid.shape != registered.shape:
        raise InputError(
            f"{image.name} has shape {image.grid.shape}, but the transform is for one of {registered.shape}; "
            "if it belongs with the other image, apply the inverse"
        )
    return registered
