"""GeoTIFF and JPEG 2000, through rasterio. The world is the map, if the file has one."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import add
from pathlib import Path
from typing import Any

import numpy as np

from gpureg.arrays import Pixels, computable
from gpureg.extras import import_extra
from gpureg.geometry.grid import MAP_UNIT, Grid
from gpureg.geometry.image import Image, Level, is_opaque
from gpureg.geometry.matrices import translation
from gpureg.geometry.metadata import Metadata
from gpureg.io.pyramids import JPEG_QUALITY, Writing, write_blocks
from gpureg.lazy.array import LazyArray
from gpureg.lazy.boxes import BLOCK, Box, box_of
from gpureg.lazy.views import converted, in_image_order
from gpureg.progress import share_of

_CENTRE = translation(np.full(2, 0.5))  # GDAL counts from a pixel's corner
_COLOURS = (["red", "green", "blue"], ["red", "green", "blue", "alpha"], ["gray", "alpha"])
_GDAL_CACHE = 2**28  # bytes; its own default is a share of the machine's memory


def read(path: Path, _axes: str | None) -> Image:
    with _opened(path) as file:
        kinds, nodata = [band.name for band in file.colorinterp], file.nodata
        scales, offsets = (np.array(own, np.float32) for own in (file.scales, file.offsets))
        is_scaled, colour = (scales != 1).any() or offsets.any(), kinds in _COLOURS
        flags = {flag.name for flag in file.mask_flag_enums[0]}

        def level(bands: _Bands) -> Level:
            data = in_image_order(bands, "cyx")
            if kinds[-1] == "alpha":
                valid = None if colour else converted(data, is_opaque)
            else:
                valid = in_image_order(bands.mask(), "cyx") if "per_dataset" in flags else None
            return Level(
                converted(data, partial(_scaled, scales, offsets, nodata)) if is_scaled else data, valid
            )

        levels = [level(_Bands(path, file))]
        for index in range(len(file.overviews(1))):
            with _opened(path, index) as overview:
                levels.append(level(_Bands(path, overview, index)))
        palette = tuple(file.colormap(1).values()) if kinds[0] == "palette" else ()
        return Image.of(
            levels[0].data, "yxc"[: 2 + (file.count > 1)], _grid(file), colour=colour, name=str(path),
            nodata=np.nan if is_scaled and nodata is not None else nodata,
            channel_names=file.descriptions if all(file.descriptions) else (),
            metadata=Metadata(palette=palette, labels=bool(palette)),
            valid=levels[0].valid, smaller=tuple(levels[1:]),
        )  # fmt: skip


def _opened(path: Path, overview: int | None = None) -> Any:
    """Only by the driver that the name calls for: others would follow links to any file or host."""
    rasterio = import_extra("rasterio", "geo", f"reading {path}")
    level = {} if overview is None else {"overview_level": overview}
    if path.suffix.lower() not in (".jp2", ".j2k"):
        return rasterio.open(path, driver="GTiff", **level)
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)  # most are no maps
    return rasterio.open(path, driver="JP2OpenJPEG", **level)


def _grid(file: Any) -> Grid:
    if file.transform.is_identity:
        return Grid.of_pixels(file.shape)
    unit = file.crs.units_factor[0] if file.crs else MAP_UNIT
    to_world = np.array(tuple(file.transform)).reshape(3, 3) @ _CENTRE
    return Grid(
        file.shape, to_world, "m" if unit == "metre" else unit, file.crs.to_string() if file.crs else None
    )


class _Bands(LazyArray):
    """The (band, y, x) values of a file or one of its overviews, or the one band of its mask."""

    def __init__(self, path: Path, file: Any, overview: int | None = None, *, is_mask: bool = False) -> None:
        count, dtype = (1, bool) if is_mask else (file.count, file.dtypes[0])
        # Opening the file takes about as long as decoding a block, so no less is read at once.
        plane = [n * -(-BLOCK // 2 // n) for n in file.block_shapes[0]]
        super().__init__((count, *file.shape), dtype, (count, *plane))
        self._path, self._overview, self._is_raw = (
            path,
            overview,
            file.driver == "GTiff" and not file.compression,
        )
        self._mask = None if is_mask else _Bands(path, file, overview, is_mask=True)

    def mask(self) -> "_Bands":
        return self._mask or self

    def __getitem__(self, box: Box) -> Pixels:
        bands, window = list(range(box[0].start + 1, box[0].stop + 1)), _window(box[1:])
        with _opened(self._path, self._overview) as file:
            return np.asarray(
                file.read(bands, window=window) if self._mask else file.read_masks(bands, window=window) > 0
            )

    def whole(self) -> Pixels:
        return self[box_of(self.shape)] if self._is_raw else super().whole()


def _window(plane: Box) -> tuple[tuple[int, int], ...]:
    return tuple((side.start, side.stop) for side in plane)


def _scaled(scales: Pixels, offsets: Pixels, nodata: float | None, stored: Pixels) -> Pixels:
    return np.where(stored == nodata, np.nan, stored * scales + offsets)


def write(path: Path, image: Image, writing: Writing) -> None:
    rasterio, shutil = (
        import_extra(name, "geo", "writing a GeoTIFF") for name in ("rasterio", "rasterio.shutil")
    )
    with _as_os_errors(), rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_CACHEMAX=_GDAL_CACHE):
        if not writing.is_pyramid(image):
            # Through memory, because GDAL only logs a full disk when it meets one while closing a file.
            with rasterio.MemoryFile() as memory:
                with memory.open(**_profile(image, rasterio)) as file:
                    _fill(file, image, writing)
                path.write_bytes(memory.getbuffer())
            return
        # A cloud-optimised file has its overviews first, so GDAL can only copy it from a finished one.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            quick = {"compress": "zstd", "zstd_level": 1, "blockxsize": 512, "blockysize": 512}
            options = _profile(image, rasterio) | quick | {"num_threads": "all_cpus"}
            with rasterio.open(draft := Path(folder, "draft.tif"), "w", **options) as file:
                _fill(file, image, writing._replace(progress=share_of(writing.progress, 0, 0.5)))
            _check_whole(draft)
            writing.progress("Adding overviews", 0.5)
            shutil.copy(draft, path, driver="COG", **_cog_options(image, writing.compression))
        _check_whole(path)


def _profile(image: Image, rasterio: Any) -> dict[str, Any]:
    transform = rasterio.Affine(*(image.grid.to_world @ np.linalg.inv(_CENTRE))[:2].ravel())
    (height, width), dtype = image.grid.shape, computable(np.empty(0, image.dtype)).dtype
    profile = {"width": width, "height": height, "count": image.times * image.channels, "dtype": dtype}
    profile |= {"crs": image.grid.crs, "transform": transform, "nodata": image.nodata}
    profile |= {"driver": "GTiff", "tiled": True, "bigtiff": "if_safer"}
    profile |= {
        "interleave": "pixel" if image.colour else "band",
        "alpha": "yes" if image.has_alpha else "unspecified",
    }
    return profile | {
        "photometric": "rgb" if image.samples > 2 else "palette" if image.metadata.palette else "minisblack"
    }


def _cog_options(image: Image, compression: str) -> dict[str, Any]:
    lossless = {"compress": "zstd" if compression == "zstd" else "deflate", "level": 1, "predictor": "yes"}
    options = {"compress": "jpeg", "quality": JPEG_QUALITY} if compression == "jpeg" else lossless
    resampling = "nearest" if image.metadata.labels else "average"
    return options | {"resampling": resampling, "bigtiff": "if_safer", "num_threads": "all_cpus"}


def _fill(file: Any, image: Image, writing: Writing) -> None:
    def store(_level: int, box: Box, block: Pixels) -> None:
        first = 1 + box[0].start * image.channels + box[4].start
        file.write(
            np.moveaxis(block[0, 0], -1, 0),
            list(range(first, first + block.shape[-1])),
            window=_window(box[2:4]),
        )

    def store_mask(_level: int, box: Box, block: Pixels) -> None:
        file.write_mask(block[0, 0, :, :, 0] > 0, window=_window(box[2:4]))

    if image.metadata.palette:
        file.write_colormap(1, dict(enumerate(image.metadata.palette)))
    for band, name in enumerate(image.channel_names * image.times, 1):
        file.set_band_description(band, name)
    write_blocks(image, [image.data.shape], np.asarray, store, writing)
    if image.valid is not None:
        mask = replace(image, data=image.valid, colour=False)
        write_blocks(mask, [image.valid.shape], np.asarray, store_mask, Writing(client=writing.client))


def _check_whole(path: Path) -> None:
    """Raise if a tile is missing. GDAL only logs a full disk that it meets while closing a file."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        pages, size = list(file.pages), path.stat().st_size
        if not pages or any(
            0 in p.databytecounts or max(map(add, p.dataoffsets, p.databytecounts)) > size for p in pages
        ):
            raise OSError("the file is incomplete; the disk may be full")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__module__.startswith(("rasterio", "tifffile")):  # GDAL's errors have no public class
            raise OSError(f"{error.__cause__ or error}; the disk may be full") from error
        raise
