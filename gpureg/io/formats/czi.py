"""Zeiss CZI. pylibCZIrw composes a scene, but cannot give one field of a mosaic; aicspylibczi does."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from gpureg.arrays import Pixels, Shape
from gpureg.errors import InputError
from gpureg.extras import import_extra
from gpureg.geometry.image import Image, Level
from gpureg.geometry.metadata import Metadata
from gpureg.geometry.units import sized_grid
from gpureg.io.formats.series import chosen_series
from gpureg.io.reading import version_of
from gpureg.lazy.array import LazyArray
from gpureg.lazy.boxes import BLOCK, Box, shape_of

_DTYPES = {
    "Gray8": "u1",
    "Gray16": "u2",
    "Gray32Float": "f4",
    "Bgr24": "u1",
    "Bgr48": "u2",
    "Bgr96Float": "f4",
}
_OTHER_AXES = "RIHVB"  # rotation, illumination, phase, view and block
_Plane = Callable[[dict[str, int], slice, slice], Pixels]


class _Subblock(NamedTuple):
    """One stored picture of the largest level. `place` has its T, C, Z, scene S and mosaic field M."""

    place: dict[str, int]
    rectangle: tuple[int, int, int, int]  # x, y, width, height
    pixel_type: str


def read(path: Path, _axes: str | None, series: int | None = None) -> Image:
    """A scene, with its fields where the stage put them. The series are its scenes and views."""
    subblocks, xml, zooms = _directory(path)
    scenes = _grouped(subblocks, "S" + _OTHER_AXES)
    own = scenes[chosen_series(path, [f"{len(_grouped(own, 'M'))} field(s)" for own in scenes], series)]
    corners = np.array([block.rectangle for block in own])
    (x, y), ends = corners[:, :2].min(axis=0).tolist(), (corners[:, :2] + corners[:, 2:]).max(axis=0)
    width, height = (ends - (x, y)).tolist()

    def level(factor: int) -> LazyArray:
        plane = partial(_composed, path, (x, y), factor)
        return _Planes(own, (height // factor, width // factor), (BLOCK, BLOCK), plane)

    smaller = (Level(level(factor)) for factor in zooms if min(height, width) >= 16 * factor)
    return replace(_image(level(1), own, xml, path), smaller=tuple(smaller))


def tiles(path: Path, axes: str | None) -> list[Image]:
    """The fields of the file's mosaic."""
    subblocks, xml, _ = _directory(path)
    if (scenes := len(_grouped(subblocks, "S" + _OTHER_AXES))) > 1:
        raise InputError(f"{path} holds {scenes} scenes or views; export each as a file of its own")
    if len(fields := _grouped(subblocks, "M")) == 1:
        return [read(path, axes)]
    plane, images = partial(_field, path), []
    for own in fields:
        x, y, width, height = own[0].rectangle
        data = _Planes(own, (height, width), (height, width), plane)
        if len(own) * own[0].pixel_type.count("Bgr") * 2 + len(own) < np.prod(np.take(data.shape, (0, 1, 4))):
            raise ValueError(f"some planes of its tile {own[0].place['M']} are missing")
        images.append(replace(_image(data, own, xml, path), stage=(float(x), float(y))))
    return images


def _directory(path: Path) -> tuple[list[_Subblock], ElementTree.Element, list[int]]:
    """The subblocks of the largest level, the metadata, and how many times smaller the other levels are."""
    subblocks, zooms, kinds = [], set[int](), set()

    def note(_index: int, info: Any) -> bool:
        box, stored = info.logicalRect, info.physicalSize
        kinds.add((info.pixelType.name, info.get_compression_mode().name))
        if (stored.w, stored.h) == (box.w, box.h):
            place = info.coordinate.to_dict() | {"M": info.mIndex if info.is_mindex_valid() else 0}
            subblocks.append(_Subblock(place, (box.x, box.y, box.w, box.h), info.pixelType.name))
        elif stored.w >= 64:  # the size of a sliver is rounded too much to tell its level
            zooms.add(round(box.w / stored.w))
        return True

    reader = _reader(path, version_of(path))
    reader.enumerate_subblocks(note)
    if ("Bgr48", "Zstd1") in kinds:
        raise ValueError("libCZI decodes 48-bit colour with zstd compression wrongly; save it uncompressed")
    return subblocks, ElementTree.fromstring(reader.raw_metadata), sorted(zooms - {0, 1})


def _grouped(subblocks: list[_Subblock], axes: str) -> list[list[_Subblock]]:
    groups: dict[Shape, list[_Subblock]] = {}
    for block in subblocks:
        groups.setdefault(tuple(block.place.get(axis, 0) for axis in axes), []).append(block)
    return [groups[key] for key in sorted(groups)]


def _image(data: LazyArray, subblocks: list[_Subblock], xml: ElementTree.Element, path: Path) -> Image:
    times, depths, _, _, channels = data.shape
    sizes = [1e6 * float(xml.findtext(f".//Scaling//Distance[@Id='{axis}']/Value") or 0) for axis in "XYZ"]
    colour = channels == 3 and subblocks[0].pixel_type.startswith("Bgr")
    described = [] if colour else xml.findall(".//Information/Image/Dimensions/Channels/Channel")

    def of_all(values: list[Any]) -> tuple[Any, ...]:
        return tuple(values) if len(values) == channels and all(values) else ()

    colours, excitation, emission = (
        of_all([channel.findtext(key) for channel in described])
        for key in ("Color", "ExcitationWavelength", "EmissionWavelength")
    )
    metadata = Metadata(
        colours=tuple(int(own[-6:], 16) for own in colours),
        excitation=tuple(map(float, excitation)),
        emission=tuple(map(float, emission)),
        interval=float(xml.findtext(".//Dimensions/T/Positions/Interval/Increment") or 0) or None,
    )
    axes = "t" * (times > 1) + "c" * (channels > 1 and not colour) + "z" * (depths > 1) + "yx" + "c" * colour
    grid = sized_grid(data.shape[2 - (depths > 1) : 4], [(size or np.nan, "um") for size in sizes])
    names = of_all([channel.get("Name") for channel in described])
    return Image.of(data, axes, grid, colour=colour, name=str(path), channel_names=names, metadata=metadata)


class _Planes(LazyArray):
    """The planes that some subblocks belong to, in a dtype that holds the values of every channel."""

    def __init__(self, subblocks: list[_Subblock], shape: Shape, chunks: Shape, plane: _Plane) -> None:
        self._place, self._plane = subblocks[0].place, plane
        self._times, self._depths = (
            sorted({block.place.get(axis, 0) for block in subblocks}) for axis in "TZ"
        )
        types = {block.place.get("C", 0): block.pixel_type for block in subblocks}
        # Each of our channels is a sample of one of the file's. Colour is stored blue first.
        self._samples = [(c, k) for c in sorted(types) for k in ((2, 1, 0) if "Bgr" in types[c] else (0,))]
        dtype = np.result_type(*(_DTYPES[own] for own in types.values()))
        counts = len(self._times), len(self._depths), *shape, len(self._samples)
        super().__init__(counts, dtype, (1, 1, *chunks, len(self._samples) // len(types)))

    def __getitem__(self, box: Box) -> Pixels:
        values, samples = np.empty(shape_of(box), self.dtype), self._samples[box[4]]
        for t, z in np.ndindex(values.shape[:2]):
            place = self._place | {"T": self._times[box[0].start + t], "Z": self._depths[box[1].start + z]}
            places = {
                c: {axis: k for axis, k in (place | {"C": c}).items() if axis in self._place}
                for c, _ in samples
            }
            planes = {c: self._plane(own, *box[2:4]) for c, own in places.items()}
            for index, (channel, sample) in enumerate(samples):
                values[t, z, :, :, index] = planes[channel][..., sample]
        return values


def _composed(
    path: Path, corner: tuple[int, int], factor: int, place: dict[str, int], rows: slice, columns: slice
) -> Pixels:
    height, width = shape_of((rows, columns))
    region = (
        corner[0] + columns.start * factor,
        corner[1] + rows.start * factor,
        width * factor,
        height * factor,
    )
    plane, reader = (
        {axis: k for axis, k in place.items() if axis not in "SM"},
        _reader(path, version_of(path)),
    )
    pixels = reader.read(region, plane, place.get("S"), 1 / factor)
    # libCZI rounds a zoomed size down, in single precision.
    return np.pad(pixels, [(0, height - pixels.shape[0]), (0, width - pixels.shape[1]), (0, 0)], "edge")


def _field(path: Path, place: dict[str, int], rows: slice, columns: slice) -> Pixels:
    pixels, axes = _subblock_reader(path, version_of(path)).read_image(**place, cores=1)
    plane = pixels.reshape(*(n for axis, n in axes if axis in "YX"), -1)
    return np.asarray(plane[rows, columns])


@lru_cache(maxsize=2)  # opening a file reads its whole directory
def _reader(path: Path, _version: Shape) -> Any:
    return import_extra("pylibCZIrw.czi", "czi", f"reading {path}").CziReader(str(path))


@lru_cache(maxsize=2)
def _subblock_reader(path: Path, _version: Shape) -> Any:
    return import_extra("aicspylibczi", "czi", f"reading the tiles of {path}").CziFile(path)
