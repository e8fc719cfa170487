"""A TIFF's own images, as against its labels, previews and masks, and the pixels of its siblings."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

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


def ome_images(file: tifffile.TiffFile) -> list[ElementTree.Element]:
    """The `Image` elements of an OME-TIFF."""
    return ElementTree.fromstring(file.ome_metadata).findall("{*}Image") if file.ome_metadata else []


def own_xml(file: tifffile.TiffFile) -> str | None:
    """If the file is one of an OME-TIFF set, its metadata less the images that lie wholly in others."""
    if "FileName=" not in (file.ome_metadata or ""):
        return None
    root = ElementTree.fromstring(str(file.ome_metadata))
    images = root.findall("{*}Image")
    others = [own for own in images if 0 < len(_links(file, root, own)) == len(own.findall(".//{*}TiffData"))]
    for image in others:
        root.remove(image)
    return ElementTree.tostring(root, "unicode") if 0 < len(others) < len(images) else None


def check_complete(file: tifffile.TiffFile) -> None:
    """Raise if the file is one of an OME-TIFF set that lacks another."""
    if "FileName=" in (file.ome_metadata or ""):
        root = ElementTree.fromstring(str(file.ome_metadata))
        for name in dict.fromkeys(_links(file, root, root)):
            if not Path(file.filehandle.dirname, name).exists():
                raise ValueError(f"{name}, a file of its set, is missing")


def _links(file: tifffile.TiffFile, root: ElementTree.Element, within: ElementTree.Element) -> list[str]:
    """The other file of each run of planes that lies in another. A file may have been renamed."""
    links = within.findall(".//{*}TiffData/{*}UUID[@FileName]")
    names = (link.attrib["FileName"] for link in links if link.text != root.get("UUID"))
    return [name for name in names if name.lower() != file.filename.lower()]


def companion_xml(path: Path) -> str | None:
    """The metadata that an OME-TIFF keeps in a file beside it."""
    if ".ome." not in path.name.lower():
        return None
    with tifffile.TiffFile(path) as file:
        link = ElementTree.fromstring(file.ome_metadata).find("{*}BinaryOnly") if file.ome_metadata else None
    companion = path.parent / Path(link.get("MetadataFile", "")).name if link is not None else path
    return (
        companion.read_text(encoding="utf-8-sig")
        if companion.suffix == ".ome" and companion.exists()
        else None
    )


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
