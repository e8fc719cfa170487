"""The CUDA source text of each kernel, with its compile-time constants filled in."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpureg.backends.protocol import BIN_NUDGE

OPTIONS = ("--std=c++17",)
_REGISTER_CHANNELS = 5  # the most whose products a thread can hold in registers

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the sources inside the package; a checkout keeps them beside it.
FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

_C_TYPES = {"i1": "signed char", "i2": "short", "i4": "int", "i8": "long long", "f4": "float", "f8": "double"}
_C_TYPES |= {"u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned", "u8": "unsigned long long"}


class Source(NamedTuple):
    """Files to join, and the constants to compile them with."""

    files: tuple[str, ...]
    threads: int
    constants: tuple[tuple[str, object], ...]

    def text(self) -> str:
        """One translation unit: CuPy's cache would not notice a change to an included file."""
        defines = [
            f"#define {name} {value}\n" for name, value in (("THREADS", self.threads), *self.constants)
        ]
        return "".join(defines + [f'#line 1 "{name}"\n' + (FOLDER / name).read_text() for name in self.files])


def histogram(ndim: int, interpolation: int) -> Source:
    """`histogram_sums`, `histogram_count` and `histogram_reduce`."""
    constants = ("DIM", ndim), ("INTERPOLATION", interpolation), ("NUDGE", f"{BIN_NUDGE!r}f")
    return Source(("sampling.cuh", "histogram.cu"), 256, constants)


def moments(ndim: int, channels: int) -> Source:
    """`moments`."""
    file = "moments.cu" if channels <= _REGISTER_CHANNELS else "wide_moments.cu"
    return Source(("sampling.cuh", file), 128, (("DIM", ndim), ("CHANNELS", channels)))


def gradients(ndim: int) -> Source:
    """`gradient_sums`."""
    return Source(("sampling.cuh", "gradients.cu"), 128, (("DIM", ndim),))


def filtering(dtype: np.dtype[np.generic]) -> Source:
    """`shrink` and `filter_axis`."""
    return Source(("filtering.cu",), 256, (("PIXEL", _C_TYPES[dtype.str[1:]]),))


def gradient_forms(ndim: int) -> Source:
    """`gradient_forms`."""
    return Source(("gradient_forms.cu",), 256, (("DIM", ndim),))


def warp(ndim: int, order: int, dtype: np.dtype[np.generic]) -> Source:
    """`warp`."""
    return Source(("warp.cu",), 128, (("DIM", ndim), ("ORDER", order), ("PIXEL", _C_TYPES[dtype.str[1:]])))
