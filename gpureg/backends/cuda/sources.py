"""The CUDA source text of each kernel, with its compile-time constants filled in."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpureg.backends import protocol
from gpureg.geometry.models import Model
from gpureg.optimizers import local

OPTIONS = ("--std=c++17",)
SLICE_LENGTH = 2048  # values that are worth a block of their own in a sum
MOST_SLICES = 64
_REGISTER_CHANNELS = 5  # the most whose products a thread can hold in registers

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the sources inside the package; a checkout keeps them beside it.
FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

_C_TYPES = {"i1": "signed char", "i2": "short", "i4": "int", "i8": "long long", "f4": "float", "f8": "double"}
_C_TYPES |= {"u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned", "u8": "unsigned long long"}


class Source(NamedTuple):
    """Files to join after `common.cuh`, and the constants to compile them with."""

    files: tuple[str, ...]
    threads: int
    constants: tuple[tuple[str, object], ...]

    def text(self) -> str:
        """One translation unit: CuPy's cache would not notice a change to an included file."""
        common = (
            ("THREADS", self.threads),
            ("SLICE_LENGTH", f"{SLICE_LENGTH}u"),
            ("MOST_SLICES", f"{MOST_SLICES}u"),
        )
        defines = [f"#define {name} {value}\n" for name, value in (*common, *self.constants)]
        files = [f'#line 1 "{name}"\n' + (FOLDER / name).read_text() for name in ("common.cuh", *self.files)]
        return "".join(defines + files)


def pixels() -> Source:
    """`grey_samples` and `shrink`."""
    return _source("pixels.cu", 256)


def filtering(ndim: int) -> Source:
    """`filter_axis`, `sum_gradients`, `orientation`, `sum_squares` and `normalize`."""
    modes = _named(protocol, "CORRELATE", "HIGH_PASS")
    return _source("filtering.cu", 128, DIM=ndim, ROUNDING=f"{protocol.ROUNDING!r}f", **modes)


def resampling(ndim: int) -> Source:
    """`resample`, `pack_samples` and `pack_cells`."""
    return _source("resampling.cu", 256, DIM=ndim)


def correlation(ndim: int) -> Source:
    """`cross_spectra` and `peaks`."""
    return _source("correlation.cu", 128, DIM=ndim, PEAK_RADIUS=protocol.PEAK_RADIUS)


def warp(ndim: int, order: int, dtype: np.dtype[Any]) -> Source:
    """`warp`."""
    return _source("warp.cu", 128, DIM=ndim, ORDER=order, PIXEL=_c_type(dtype))


def fusion(dtype: np.dtype[Any]) -> Source:
    """`fuse`."""
    return _source("fusion.cu", 256, PIXEL=_c_type(dtype), REAL=_c_type(np.result_type(dtype, np.float32)))


def histogram(ndim: int, interpolation: int, channels: int = 1, *, perspective: bool = False) -> Source:
    """`histogram_sums`, `histogram_count` and `histogram_reduce`."""
    binning = {"INTERPOLATION": interpolation, "NUDGE": f"{protocol.BIN_NUDGE!r}f"}
    return _scoring("histogram.cu", 256, ndim, channels, perspective, **binning)


def moments(ndim: int, channels: int, *, perspective: bool = False) -> Source:
    """`moments`."""
    file = "moments.cu" if channels <= _REGISTER_CHANNELS else "wide_moments.cu"
    return _scoring(file, 128, ndim, channels, perspective)


def cosine(ndim: int, channels: int, *, perspective: bool = False) -> Source:
    """`cosine_sums`."""
    return _scoring("cosine.cu", 128, ndim, channels, perspective)


def gradients(ndim: int, *, perspective: bool = False) -> Source:
    """`gradient_sums`."""
    return _scoring("gradients.cu", 128, ndim, 1 + ndim, perspective)


def ascent(ndim: int, model: Model, *, newton: bool) -> Source:
    """`ascend`."""
    parts = {
        name.upper(): int(getattr(model, name)) for name in ("rotates", "scales", "shears", "perspective")
    }
    steps = _named(local, "LAST_PROBE", "LONGEST_AXIS_STEP", "DAMPING", "TRUST_RADIUS", "FLATTEST")
    scores = _named(protocol, "COSINE_FLOOR", "LEAST_OVERLAP")
    return _source(
        "ascent.cu", 32, DIM=ndim, NEWTON=int(newton), SIZE=model.size(ndim), **parts, **steps, **scores
    )


def _source(file: str, threads: int, **constants: object) -> Source:
    return Source((file,), threads, tuple(constants.items()))


def _scoring(file: str, threads: int, ndim: int, channels: int, perspective: bool, **more: object) -> Source:
    constants = {"DIM": ndim, "CHANNELS": channels, "PERSPECTIVE": int(perspective), **more}
    return Source(("sampling.cuh", file), threads, tuple(constants.items()))


def _named(module: object, *names: str) -> dict[str, object]:
    return {name: getattr(module, name) for name in names}


def _c_type(dtype: np.dtype[Any]) -> str:
    return _C_TYPES[dtype.str[1:]]
