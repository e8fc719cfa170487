"""PNG, JPEG and other ordinary pictures, as a viewer shows them. Their DPI is ignored."""

import io
import threading
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image as Pillow
from PIL import ImageMode, ImageSequence

from gpureg.arrays import Pixels
from gpureg.errors import InputError
from gpureg.geometry.image import Image
from gpureg.lazy.array import Deferred

_EXIF_ORIENTATION = 274
_AS_STORED = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
_JPEG_QUALITY = 95
_limit_lock = threading.Lock()


def read(path: Path, _axes: str | None) -> Image:
    with open_header(path) as picture:
        turn = orientation(picture)
        if (
            picture.format != "MPO" and (times := getattr(picture, "n_frames", 1)) > 1
        ):  # an MPO's are previews
            animation = Deferred(partial(_animation, path), (times, 1, *picture.size[::-1], 4), np.uint8)
            return Image.of(animation, "tyxc", colour=True, name=str(path))
        if picture.format == "PNG":  # Pillow would cut 16-bit colour to 8 bits
            with path.open("rb") as file:
                depth, kind = file.read(26)[24:]
            channels = (3 if kind & 2 else 1) + bool(kind & 4 or "transparency" in picture.info)
            dtype, decode = (
                np.dtype(np.uint16 if depth == 16 else np.uint8),
                partial(_decoded, path, None, turn),
            )
        else:
            mode = "L" if picture.mode == "1" else "RGBA" if picture.has_transparency_data else "RGB"
            layout = ImageMode.getmode(picture.mode if picture.mode in _AS_STORED else mode)
            channels, dtype, decode = (
                len(layout.bands),
                np.dtype(layout.typestr),
                partial(_decoded, path, layout.mode, turn),
            )
        shape = picture.size[:: 1 if 5 <= turn <= 8 else -1]
    data = Deferred(decode, (1, 1, *shape, channels), dtype)
    return Image.of(data, "yxc"[: 2 + (channels > 1)], colour=channels > 1, name=str(path))


def _decoded(path: Path, mode: str | None, turn: int) -> Pixels:
    """In one of Pillow's modes, or with none as the PNG that it is."""
    if mode is None:
        from imagecodecs import png_decode

        return upright(png_decode(path.read_bytes()), turn)
    with open_header(path) as picture:
        return upright(np.asarray(picture if picture.mode == mode else picture.convert(mode)), turn)


def _animation(path: Path) -> Pixels:
    with open_header(path) as picture:
        return np.array([frame.convert("RGBA") for frame in ImageSequence.Iterator(picture)])


def open_header(path: Path) -> Pillow.Image:
    """Open a picture of any size: Pillow's own limit is below that of real scans."""
    with _limit_lock:
        limit, Pillow.MAX_IMAGE_PIXELS = Pillow.MAX_IMAGE_PIXELS, None
        try:
            return Pillow.open(path)
        finally:
            Pillow.MAX_IMAGE_PIXELS = limit


def orientation(picture: Pillow.Image) -> int:
    """The EXIF orientation, from the header alone: Pillow's `getexif` would decode a whole PNG."""
    if picture.format != "PNG":
        return int(picture.getexif().get(_EXIF_ORIENTATION, 1))
    exif = Pillow.Exif()
    exif.load(picture.info.get("exif", b""))
    return int(exif.get(_EXIF_ORIENTATION, 1))


def upright(pixels: Pixels, orientation: int, y: int = 0) -> Pixels:
    """Undo an EXIF or TIFF orientation; `y` is the rows' axis, and the columns' follows it."""
    flips = {2: [y + 1], 3: [y, y + 1], 4: [y], 6: [y + 1], 7: [y, y + 1], 8: [y]}.get(orientation, [])
    return np.flip(pixels.swapaxes(y, y + 1) if 5 <= orientation <= 8 else pixels, tuple(flips))


def to_rgb(samples: Pixels, mode: str) -> Pixels:
    """From 8-bit samples along the last axis, in one of Pillow's colour spaces."""
    rows = samples.reshape(-1, *samples.shape[-2:])
    picture = Pillow.frombytes(mode, rows.shape[1::-1], rows.tobytes())
    return np.asarray(picture.convert("RGB")).reshape(*samples.shape[:-1], 3)


def holds(image: Image) -> bool:
    """Whether a PNG can hold the image's values."""
    is_one_plane = image.ndim == 2 and image.times == 1 and image.samples == image.channels
    return is_one_plane and image.dtype in (np.uint8, np.uint16)


def write(path: Path, image: Image) -> None:
    lossless = path.suffix.lower() == ".png"
    if not holds(image) or (not lossless and (image.dtype != np.uint8 or image.has_alpha)):
        described = f"{image.ndim}D {image.dtype} with {image.channels} channel(s)"
        described += f" and {image.times} time points" * (image.times > 1)
        raise InputError(f"a {path.suffix} file cannot hold this image, which is {described}; use .tif")
    pixels = image.pixels[..., 0] if image.channels == 1 else image.pixels
    if lossless:
        path.write_bytes(encode_png(pixels))
    else:
        encoded = io.BytesIO()  # writing to a file itself, Pillow misses a disk that fills in the last bytes
        Pillow.fromarray(pixels).save(
            encoded, "BMP" if path.suffix.lower() == ".bmp" else "JPEG", quality=_JPEG_QUALITY
        )
        path.write_bytes(encoded.getbuffer())


def encode_png(pixels: Pixels) -> bytes:
    """A quickly compressed PNG."""
    from imagecodecs import PNG, png_encode

    return bytes(
        png_encode(np.ascontiguousarray(pixels), level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.UP)
    )
