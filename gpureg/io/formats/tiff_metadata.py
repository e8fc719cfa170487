"""Channels and timing in OME-TIFF and ImageJ TIFF."""

from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from gpureg.geometry.grid import METRES
from gpureg.geometry.metadata import NO_METADATA, Metadata
from gpureg.io.formats.microscopy import SECONDS, metric

_WAVELENGTHS = ("ExcitationWavelength", "EmissionWavelength")


def channel_names(file: tifffile.TiffFile, ome: ElementTree.Element | None) -> tuple[str, ...]:
    """From OME's channels or ImageJ's labels, if every channel has one."""
    if ome is not None:
        names = tuple(channel.get("Name", "") for channel in ome.findall("{*}Channel"))
        return names if all(names) else ()
    imagej = file.imagej_metadata or {}
    count, labels = imagej.get("channels", 1), tuple(imagej.get("Labels", ()))
    repeats = count > 1 and labels == labels[:count] * (len(labels) // count)  # ImageJ labels planes
    return labels[:count] if repeats and all(labels) else ()


def read_metadata(file: tifffile.TiffFile, ome: ElementTree.Element | None) -> Metadata:
    """From an OME `Pixels` element, or else from ImageJ's fields. Malformed ones do not cost the pixels."""
    try:
        return _from_imagej(file.imagej_metadata or {}) if ome is None else _from_ome(ome)
    except (ValueError, TypeError):
        return NO_METADATA


def _from_imagej(imagej: dict[str, Any]) -> Metadata:
    brightest = np.reshape(imagej.get("LUTs", ()), (-1, 3, 256))[:, :, -1]
    interval = imagej.get("finterval", 0) * SECONDS.get(imagej.get("tunit", "s"), 0)
    return Metadata(
        tuple(int.from_bytes(bytes(rgb)) for rgb in brightest.tolist()), interval=interval or None
    )


def _from_ome(ome: ElementTree.Element) -> Metadata:
    channels = ome.findall("{*}Channel")
    colours = [
        int(channel.attrib["Color"]) >> 8 & 0xFFFFFF for channel in channels if "Color" in channel.attrib
    ]
    excitation, emission = (_nanometres(channels, key) for key in _WAVELENGTHS)
    interval = float(ome.get("TimeIncrement", 0)) * SECONDS.get(ome.get("TimeIncrementUnit", "s"), 0)
    return Metadata(tuple(colours) * (len(colours) == len(channels)), excitation, emission, interval or None)


def _nanometres(channels: list[ElementTree.Element], key: str) -> tuple[float, ...]:
    stated = [metric((float(own.get(key, 0)), own.get(f"{key}Unit", "nm"))) for own in channels]
    lengths = tuple(size * (METRES[unit] / METRES["nm"]) if unit else 0 for size, unit in stated)
    return lengths if all(lengths) else ()


def ome_fields(names: tuple[str, ...], metadata: Metadata, channels: int, *, timed: bool) -> dict[str, Any]:
    """The same for tifffile to write. OME's colour is RGBA in a signed 32-bit integer."""
    colours = [int.from_bytes(rgb.to_bytes(3) + b"\xff", signed=True) for rgb in metadata.colours]
    columns = zip(("Color", *_WAVELENGTHS), (colours, metadata.excitation, metadata.emission), strict=True)
    known: dict[str, Any] = {key: list(values) for key, values in columns if len(values) == channels}
    known = known | {"Name": list(names)} if names else known
    fields: dict[str, Any] = {"Channel": known} if known else {}
    return fields | ({"TimeIncrement": metadata.interval} if timed and metadata.interval else {})
