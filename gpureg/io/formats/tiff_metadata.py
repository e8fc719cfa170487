"""Pixel sizes, stage positions, channels and timing, as each kind of TIFF states them."""

import re
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from gpureg.geometry.grid import METRES, Grid
from gpureg.geometry.image import Image
from gpureg.geometry.metadata import NO_METADATA, Metadata
from gpureg.geometry.units import SECONDS, Length, has_size, length_unit, metric

_WAVELENGTHS = ("ExcitationWavelength", "EmissionWavelength")
_LEAST_PIXELS_A_CM = 500  # microscopes state their pixel size so; lower densities are print settings


def pixel_sizes(file: tifffile.TiffFile, ome: ElementTree.Element | None) -> list[Length]:
    """Along x, y and z, from OME, LSM, Aperio or ImageJ metadata, or a microscope's pixels a centimetre."""
    if ome is not None:
        return [
            (float(ome.get(f"PhysicalSize{a}", "nan")), ome.get(f"PhysicalSize{a}Unit", "um")) for a in "XYZ"
        ]
    if lsm := file.lsm_metadata:
        return [(1e6 * lsm[f"VoxelSize{axis}"] or np.nan, "um") for axis in "XYZ"]
    page, imagej = file.pages.first, file.imagej_metadata or {}
    if aperio := file.is_svs and re.search(r"\|MPP\s*=\s*(\d*[.,]?\d+)", page.description):
        return [(float(aperio[1].replace(",", ".")), "um")] * 3
    sizes = [1 / density if density else np.nan for density in page.get_resolution()]
    units = [imagej.get(key, imagej.get("unit")) for key in ("unit", "yunit", "zunit")]
    is_dpi = units[0] == "inch" and "spacing" not in imagej
    if metric((1, units[0]))[1] and not is_dpi:
        return list(zip([*sizes, imagej.get("spacing", 1)], units, strict=True))
    is_fine = page.resolutionunit == tifffile.RESUNIT.CENTIMETER and max(sizes) <= 1 / _LEAST_PIXELS_A_CM
    return [(1e4 * size if is_fine else np.nan, "um") for size in (*sizes, np.nan)]


def stage(image: ElementTree.Element | None, grid: Grid) -> tuple[float, float] | None:
    """An OME image's stage position: in pixels if their size is known, and else in micrometres."""
    for where, prefix in (("{*}Pixels/{*}Plane", "Position"), ("{*}StageLabel", "")):
        element = None if image is None else image.find(where)
        if element is not None and all(prefix + axis in element.attrib for axis in "XY"):
            x, y = (
                float(element.attrib[prefix + axis])
                * METRES[length_unit(element.get(f"{prefix}{axis}Unit")) or "um"]
                * 1e6
                / float(size)
                for axis, size in zip(
                    "XY", grid.in_unit("um").spacing if has_size(grid) else (1, 1), strict=False
                )
            )
            return x, y
    return None


def channel_names(file: tifffile.TiffFile, ome: ElementTree.Element | None) -> tuple[str, ...]:
    """From OME's, LSM's or QPTIFF's channels or ImageJ's labels, if every channel has one."""
    if ome is not None:
        names = tuple(channel.get("Name", "") for channel in ome.findall("{*}Channel"))
        return names if all(names) else ()
    if lsm := file.lsm_metadata:
        return tuple((lsm.get("ChannelColors") or {}).get("ColorNames", ()))
    if file.is_qpi:
        described = (ElementTree.fromstring(page.aspage().description) for page in file.series[0] if page)
        names = tuple(own.findtext("Biomarker") or own.findtext("Name") or "" for own in described)
        return names if all(names) else ()
    imagej = file.imagej_metadata or {}
    count, labels = imagej.get("channels", 1), tuple(imagej.get("Labels", ()))
    repeats = count > 1 and labels == labels[:count] * (len(labels) // count)  # ImageJ labels planes
    return labels[:count] if repeats and all(labels) else ()


def read_metadata(file: tifffile.TiffFile, ome: ElementTree.Element | None) -> Metadata:
    """From an OME `Pixels` element, or LSM's or ImageJ's fields. Malformed ones do not cost the pixels."""
    try:
        if ome is None and (lsm := file.lsm_metadata):
            colours = (lsm.get("ChannelColors") or {}).get("Colors", ())
            return Metadata(
                tuple(int.from_bytes(bytes(own[:3])) for own in colours),
                interval=lsm["TimeIntervall"] or None,
            )
        return _from_imagej(file.imagej_metadata or {}) if ome is None else _from_ome(ome)
    except (ValueError, TypeError):
        return NO_METADATA


def _from_imagej(imagej: dict[str, Any]) -> Metadata:
    if not imagej:
        return NO_METADATA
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


def ome_fields(image: Image) -> dict[str, Any]:
    """The same for tifffile to write. OME's colour is RGBA in a signed 32-bit integer."""
    metadata, grid, channels = image.metadata, image.grid, image.channels // image.samples
    colours = [int.from_bytes(rgb.to_bytes(3) + b"\xff", signed=True) for rgb in metadata.colours]
    columns = zip(("Color", *_WAVELENGTHS), (colours, metadata.excitation, metadata.emission), strict=True)
    known: dict[str, Any] = {key: list(values) for key, values in columns if len(values) == channels}
    known |= {"Name": list(image.channel_names)} if len(image.channel_names) == channels else {}
    fields: dict[str, Any] = {"Channel": known} if known else {}
    for axis, size in zip("XYZ", grid.spacing.tolist() * has_size(grid), strict=False):
        fields[f"PhysicalSize{axis}"] = size
        fields[f"PhysicalSize{axis}Unit"] = grid.unit.replace("u", "\N{MICRO SIGN}")
    return fields | ({"TimeIncrement": metadata.interval} if image.times > 1 and metadata.interval else {})
