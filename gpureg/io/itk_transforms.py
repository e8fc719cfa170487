"""Transforms for ITK, Slicer, ANTs and elastix, in the space that ITK itself gives the image files."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from gpureg.arrays import Floats
from gpureg.errors import InputError
from gpureg.geometry.grid import METRES, PIXEL, Grid
from gpureg.geometry.image import Image
from gpureg.geometry.matrices import homogeneous
from gpureg.geometry.transform import Transform
from gpureg.io.images import READERS, suffix_of

ITK_SUFFIXES = (".tfm", ".txt", ".mat", ".h5", ".hdf5")


def itk_grid(image: Image) -> Grid:
    """The geometry that ITK reads from the image's file: a picture's DPI, say, becomes its spacing.

    An image that ITK cannot read keeps its own geometry, in millimetres.
    """
    own = image.in_native_grid().grid
    own = own.in_unit("mm") if own.unit in METRES and not own.crs else own
    kind = READERS.get(suffix_of(image.path)) if image.path else None
    is_read_otherwise = kind in ("picture", "tiff", "nifti") or (kind == "itk" and image.grid.unit != "mm")
    if image.path and kind and is_read_otherwise and not _has_unit_pixels(image.path, kind, own):
        from gpureg.io.formats import itk

        with suppress(RuntimeError):
            read = itk.grid_of(itk.read_header(image.path))
            axes = [*range(min(read.ndim, own.ndim)), read.ndim]
            if len(axes) == own.ndim + 1 or own.shape[0] == 1:
                own = Grid(own.shape[1 - len(axes) :], read.to_world[np.ix_(axes, axes)])
    return Grid(
        own.shape,
        own.to_world @ _to_stored(image.path) if image.path and kind == "picture" else own.to_world,
        "mm",
    )


def _to_stored(path: Path) -> Floats:
    """The matrix from a picture's pixels as shown to those as stored: ITK ignores their EXIF orientation."""
    from gpureg.io.formats.picture import open_header, orientation, upright

    with open_header(path) as picture:
        corners = np.array([[(x, y) for x in (0, picture.width - 1)] for y in (0, picture.height - 1)], float)
        (origin, right), (below, _) = upright(corners, orientation(picture))
    return homogeneous(np.sign([right - origin, below - origin]).T, origin)


def _has_unit_pixels(path: Path, kind: str, grid: Grid) -> bool:
    """Whether a 2D file states no pixel size of any kind, which spares loading ITK to learn that."""
    if grid.unit != PIXEL or grid.ndim > 2:
        return False
    if kind == "tiff":
        from gpureg.io.formats.tiff import opened

        with opened(path) as tiff:
            return tiff.pages.first.tags.valueof(
                "ResolutionUnit", 1
            ) == 1 and tiff.pages.first.resolution == (1, 1)
    from gpureg.io.formats.picture import open_header

    with open_header(path) as picture, path.open("rb") as file:
        if picture.format == "JPEG":
            return picture.info.get("jfif_unit") == 0
        return (
            picture.format == "PNG"
            and not {"dpi", "aspect"} & picture.info.keys()
            and b"sCAL" not in file.read(2**16)
        )


def _itk_grids(fixed: Image, moving: Image) -> list[Grid]:
    grids = [itk_grid(fixed), itk_grid(moving)]
    return [grid.flattened() if grid.ndim > min(g.ndim for g in grids) else grid for grid in grids]


def from_itk_space(transform: Transform, fixed: Image, moving: Image) -> Transform:
    """An ITK transform between these images' files, in their pixels."""
    grids = _itk_grids(fixed, moving)
    if transform.ndim != grids[0].ndim:
        raise InputError(
            f"the transform is {transform.ndim}D, but ITK takes {fixed.name} to be {grids[0].ndim}D"
        )
    axes = [*range(fixed.ndim), transform.ndim]
    in_pixels = Transform(transform.matrix, *grids).pixel_matrix[np.ix_(axes, axes)]
    return Transform(in_pixels, Grid.of_pixels(fixed.grid.shape), Grid.of_pixels(moving.grid.shape))


def format_itk_transform(pixel_matrix: Floats, fixed: Image, moving: Image) -> str:
    """The text of a `.tfm` file. Between one-slice volumes it is 3D, as ITK takes them to be."""
    grids = _itk_grids(fixed, moving)
    ndim, axes = grids[0].ndim, [*range(fixed.ndim), grids[0].ndim]
    in_pixels = np.eye(ndim + 1)
    in_pixels[np.ix_(axes, axes)] = pixel_matrix
    matrix = grids[1].to_world @ in_pixels @ grids[0].to_pixels
    parameters = " ".join(map(repr, [*matrix[:-1, :-1].ravel().tolist(), *matrix[:-1, -1].tolist()]))
    return (
        f"#Insight Transform File V1.0\n#Transform 0\nTransform: AffineTransform_double_{ndim}_{ndim}\n"
        f"Parameters: {parameters}\nFixedParameters:{' 0' * ndim}\n"
    )


def read_itk_transform(path: Path) -> Transform:
    """Any linear transform that ITK reads."""
    import SimpleITK as sitk

    transform = sitk.ReadTransform(str(path))
    if not transform.IsLinear():
        raise ValueError("it holds a deformable transform; only linear ones can be used")
    ndim = transform.GetDimension()
    origin, *tips = np.array(
        [transform.TransformPoint(point) for point in np.eye(ndim + 1, ndim, -1).tolist()]
    )
    return Transform(homogeneous((np.array(tips) - origin).T, origin))
