"""From a file's array, whose axes have tifffile's letters, to an image's data."""

from collections.abc import Iterator

import numpy as np

from gpureg.errors import InputError
from gpureg.geometry.axes import checked_axes
from gpureg.lazy.array import Data
from gpureg.lazy.views import UNUSED, cropped, in_image_order

_AXES = {
    "T": "t",
    "Y": "y",
    "X": "x",
    "C": "c",
    "S": "c",
    "E": "c",
}  # samples and emission bands are channels
_POSITIONS = "MP"


def in_order(stored: Data, letters: str, axes: str | None, name: str) -> tuple[Data, str]:
    """The image's data, and its axes. Any letter but those of time, channels, y and x stands for depth.

    The user's `axes` replace the letters of the axes that are longer than 1.
    """
    kept = [k for k, letter in enumerate(letters) if stored.shape[k] > 1 or letter in "YX"]
    shape, own = tuple(stored.shape[k] for k in kept), "".join(letters[k] for k in kept)
    named = checked_axes(axes, shape, name) if axes else "".join(_AXES.get(letter, "z") for letter in own)
    if named.count("z") > 1 or named.count("y") != 1 or named.count("x") != 1:
        raise InputError(
            f"{name} has axes {own} of shape {shape}, which do not say what they are; name them with --axes "
            "(axes=), as in tzyx or czyx"
        )
    every = "".join(named[kept.index(k)] if k in kept else UNUSED for k in range(len(letters)))
    return in_image_order(stored, every), "".join(dict.fromkeys(named))


def positions(stored: Data, letters: str) -> Iterator[Data]:
    """The array of each stage position or tile, which the letters `P` and `M` count."""
    counted = [letter in _POSITIONS for letter in letters]
    for index in np.ndindex(*(n if own else 1 for n, own in zip(stored.shape, counted, strict=True))):
        sides = zip(index, stored.shape, counted, strict=True)
        yield cropped(stored, tuple(slice(k, k + 1 if own else n) for k, n, own in sides))
