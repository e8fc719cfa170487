"""What is fixed to the camera's frame and not to the scene: surrounds, burnt-in text and hot pixels."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpureg.alignment.pictures import noise_of
from gpureg.arrays import Flags, Pixels

_HOT = 4.0  # deviations of noise, by which a hot or dead pixel stands out from all its neighbours
_SURROUND = 0.03  # of the pictures' range, within which a noisy surround is even
_LEAST_SURROUND = 0.004  # of the frame
_LOOSE_OUTLINE = 0.25  # of a region's outline; where more differs among the pictures, it is the scene's own
_AGREEING = 0.75  # the likeness of gradients that stay put; in a window, chance seldom reaches it
_WINDOW = 9  # pixels
_MARGIN = 3  # pixels around what is found, for blur and for digits that change
_INTERIOR = 0.15  # of each side: what is burnt in usually lies outside this margin
_STILLER = 0.5  # of what differs between the pictures at the stillest edges of the interior
_STILL = 0.5  # of the interior's structure, and its likeness: if so much agrees, the scene does


class Frame(NamedTuple):
    """What some pictures share, pixel for pixel.

    Attributes:
        certain: Hot and dead pixels, and an even surround whose outline stays put, as an aperture's does.
        likely: Edges that stay put while the scene does not, such as text and scale bars.
        possible: Those and, if the scene hardly moves, every other edge that stays put.
        is_still: Whether most of the scene agrees too, or there is none to tell by.
    """

    certain: Flags
    likely: Flags
    possible: Flags
    is_still: bool

    @property
    def everything(self) -> Flags:
        """All that is to be left out."""
        return self.certain | self.likely

    def note(self) -> str:
        """For the user."""
        share = self.everything.mean()
        part = f"{share:.0%}" if share > 0.01 else "under 1%"
        return (
            f"{part} of the frame stays put, as a surround, burnt-in text or hot pixels do, and was left out"
        )


def find_frame(pictures: Sequence[Pixels]) -> Frame:
    """From two or more grey pictures of one shape, in which NaN marks a missing pixel."""
    stack = np.array(pictures, np.float32)
    missing = np.asarray(np.isnan(stack).any(axis=0))
    stack = np.where(missing, np.float32(np.nanmin(stack)), stack)
    noise = float(np.mean([noise_of(picture) for picture in stack]))
    surround, hot = _surround(stack, missing), _hot_pixels(stack, noise)
    if hot.any():
        count, sides = 3**missing.ndim, (1, *[3] * missing.ndim)
        stack = np.where(hot, (count * ndimage.uniform_filter(stack, sides) - stack) / (count - 1), stack)
    interior = np.zeros_like(missing)
    interior[tuple(slice(int(_INTERIOR * n), n - int(_INTERIOR * n)) for n in missing.shape)] = True
    has_structure, agrees = _broad_likeness(stack, ~(surround | missing), noise)
    is_still = (has_structure & agrees & interior).sum() >= _STILL * (has_structure & interior).sum()
    likeness = _edge_likeness(stack, noise)
    edges, inner = (likeness > _AGREEING) & ~(surround | missing), likeness[interior & has_structure]
    possible = _grown(edges, _MARGIN)
    if is_still:  # then only what is far stiller than the scene is no part of it
        least = 1 - _STILLER * (1 - np.percentile(inner, 95)) if len(inner) > 0.01 * likeness.size else 1
        edges &= ~interior & (likeness > least)
    return Frame(surround | hot, _grown(edges, _MARGIN) if is_still else possible, possible, bool(is_still))


def _hot_pixels(stack: Pixels, noise: float) -> Flags:
    """Pixels that stand alone in every picture. A star or a bead lifts its neighbours too."""
    lone = np.zeros(stack.shape[1:], bool)
    for least in (stack.min(axis=0), -stack.max(axis=0)):
        padded, middle = np.pad(least, 1, "reflect"), (1,) * least.ndim
        around = [
            padded[tuple(slice(k, k + n) for k, n in zip(offset, least.shape, strict=True))]
            for offset in np.ndindex((3,) * least.ndim)
            if offset != middle
        ]
        high, low = reduce(np.maximum, around), reduce(np.minimum, around)
        lone |= least - high > np.maximum(_HOT * noise, 0.7 * (high - low))
    return lone


def _surround(stack: Pixels, missing: Flags) -> Flags:
    """Regions that reach the border, are even in every picture, and end at the same place in each."""
    smooth = ndimage.uniform_filter(stack, (1, *[3] * missing.ndim))
    border = np.ones_like(missing)
    border[(slice(1, -1),) * missing.ndim] = False
    found, rim = np.zeros_like(missing), smooth[:, border]
    span = float(np.ptp(np.percentile(smooth.ravel()[::17], [1, 99])))
    for level, tolerance in {
        (float(np.median(rim)), 1e-6),
        (float(rim.min()), 1e-6),
        (float(np.percentile(rim, 10)), _SURROUND),
    }:
        even = np.abs(smooth - level) <= tolerance * span
        labels, _ = ndimage.label(even.all(axis=0) & ~missing)
        sizes = np.bincount(labels.ravel())
        for label in np.unique(labels[border & (labels > 0)]):
            if _LEAST_SURROUND * labels.size < sizes[label] < 0.9 * labels.size:
                region = labels == label
                grown = _grown(region, _MARGIN)
                outline = grown & ~_grown(region, _MARGIN - 1) & ~missing
                if outline.any() and even[:, outline].any(axis=0).mean() < _LOOSE_OUTLINE:
                    found |= grown
    return found


def _broad_likeness(stack: Pixels, kept: Flags, noise: float) -> tuple[Flags, Flags]:
    """Where the pictures have structure a few pixels across, above their noise, and where that agrees."""
    weights, axes = kept.astype(np.float32), tuple(range(1, stack.ndim))
    near, far = (
        ndimage.uniform_filter(stack * weights, side, axes=axes)
        / np.maximum(ndimage.uniform_filter(weights, side), 1e-3)
        for side in (5, 21)
    )
    likeness, energy = _likeness([(near - far) * weights], 2 * _WINDOW - 1)
    floor = max(6 * noise**2 / 5**kept.ndim, 0.01 * float(energy[kept].mean()) if kept.any() else 0)
    return kept & (energy > floor), likeness > _STILL


def _edge_likeness(stack: Pixels, noise: float) -> Pixels:
    """Zero where there are no edges."""
    smooth = ndimage.uniform_filter(stack, (1, *[2] * (stack.ndim - 1)))
    likeness, energy = _likeness([np.gradient(smooth, axis=axis) for axis in range(1, stack.ndim)], _WINDOW)
    return np.asarray(likeness * (energy > max(noise**2, 1e-4 * float(energy.max()))))


def _likeness(parts: Sequence[Pixels], window: int) -> tuple[Pixels, Pixels]:
    """In a window: the mean product of two pictures' values over their mean square, and that square."""
    count = len(parts[0])
    squares = ndimage.uniform_filter(sum((part * part).sum(axis=0) for part in parts), window)
    products = ndimage.uniform_filter(sum(part.sum(axis=0) ** 2 for part in parts), window) - squares
    return products / ((count - 1) * np.maximum(squares, 1e-20)), squares / count


def _grown(flags: Flags, by: int) -> Flags:
    return np.asarray(ndimage.maximum_filter(flags, 2 * by + 1))
