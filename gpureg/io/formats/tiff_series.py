"""A TIFF's own images, as against its labels, previews and masks, and the pixels of its siblings."""

from pathlib import Path
from typing import Any

import tifffile

from gpureg.io.formats.series import chosen_series

_SLIDES = ("svs", "ndpi", "qpi", "scn", "bif", "philips", "lsm")  # tifffile puts their main image first
_PREVIEW_SIDE = 640  # pixels, at most
_COMPANIONS = ("label", "macro", "thumbnail", "overview", "preview")


def own_series(file: tifffile.TiffFile, path: Path, wanted: int | None = None) -> tuple[int, Any]:
    """The file's only image or the `wanted` one, and its place among all of tifffile's series."""
    every = file.series
    if len(every) > 1 and _are_appended_pages(every):
        pages = [series.keyframe for series in every]
        first = pages[0]
        every = [
            tifffile.TiffPageSeries(
                pages, (len(pages), *first.shape), first.dtype, "I" + first.axes, parent=file
            )
        ]
    places = [0] if len(every) == 1 or every[0].kind in _SLIDES else _main_images(file, every)
    place = places[chosen_series(path, [_described(every[k]) for k in places], wanted)]
    return place, every[place]


def _are_appended_pages(every: list[Any]) -> bool:
    """A program that appends frame after frame leaves a series for each."""
    layouts = {(series.kind, series.shape, series.keyframe.shape, series.dtype) for series in every}
    kind, shape, page, _ = next(iter(layouts))
    return len(layouts) == 1 and kind == "shaped" and shape == page


def _main_images(file: tifffile.TiffFile, every: list[Any]) -> list[int]:
    """Each file of an OME-TIFF set describes the images of all."""
    here = [k for k, series in enumerate(every) if any(page and page.parent is file for page in series.pages)]
    return [k for k in here if not _is_companion(every[k], every[0])] or here or [0]


def _is_companion(series: Any, first: Any) -> bool:
    """Whether it is a label, a mask or a preview. Cameras often leave a small preview unmarked."""
    page = series.keyframe
    side, first_side = (max(own.imagelength, own.imagewidth) for own in (page, first.keyframe))
    is_unmarked = (
        series.kind == "generic" and len(series.pages) == 1 and side <= min(first_side / 2, _PREVIEW_SIDE)
    )
    is_named = series.name.lower().removesuffix(" image") in _COMPANIONS
    return bool(page.is_reduced or page.is_mask or is_named or is_unmarked)


def _described(series: Any) -> str:
    return f"{series.name} {series.axes} {series.shape}".strip()
