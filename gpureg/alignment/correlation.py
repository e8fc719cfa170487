"""Cross-correlation by FFT: every shift of many templates against many targets, in shared launches."""

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Index, Integers, Shape, distinct_rows, take_rows
from gpureg.backends.batches import ImageBatch
from gpureg.backends.protocol import Backend

# Few sizes, so that unequal pairs still share a launch and a cuFFT plan; all have small prime factors.
_FFT_SIZES = np.unique([base * 2**power // 8 for base in (16, 18, 20, 24, 27, 30) for power in range(28)])
_LEAST_TARGETS = 8  # that are transformed together, so that a template's spectrum serves several
_FOOTPRINTS = 5  # templates whose mean footprint stands for all of a set in estimating overlaps
_SUBPIXEL = 32  # peaks are rounded to this part of a pixel, which hides an FFT's last bits


class Views(NamedTuple):
    """Sets of turned copies of feature images, all the copies in a set being of one image and one size.

    Attributes:
        images: Each set's image.
        matrices: (sets, copies, d+1, d+1), from a copy's pixels to the image's.
        steering: (sets, copies, channels, channels): what turning does to the features.
        extents: (sets, d): the size of each copy.
    """

    images: ImageBatch
    matrices: Floats
    steering: Floats
    extents: Integers

    def take(self, sets: Index) -> "Views":
        """Some of the sets."""
        return Views(self.images.take(sets), self.matrices[sets], self.steering[sets], self.extents[sets])

    def distinct(self) -> tuple[Integers, Integers]:
        """The first of each kind of set, and the kind of every set."""
        return distinct_rows(self.images.table[:, 0], self.matrices[:, 0], self.extents)


class Shifts(NamedTuple):
    """Which shifts of a template's middle from a target's count, for each correlation, in pixels.

    Attributes:
        least_overlaps: A correlation is divided by the root of the pixels that overlap, or of this many.
            Below half as many it is zero.
        boxes: (n, 2, d): the sizes of two full, upright images, whose overlap is then plain geometry.
            With zeros it is measured, by correlating the images' footprints.
        origins: (n, d): the shift that `radii` are measured from.
        radii: (n, 2): only shifts between these distances count.
    """

    least_overlaps: Floats
    boxes: Floats
    origins: Floats
    radii: Floats


def fft_sizes(least: Integers) -> Integers:
    """The standard sizes that hold these."""
    return np.asarray(_FFT_SIZES[_FFT_SIZES.searchsorted(least)])


def correlation_peaks(
    backend: Backend, templates: Views, targets: Views, sizes: Integers, shifts: Shifts, count: int
) -> tuple[Floats, Floats]:
    """Correlate each of set i's templates with the one target of set i, padded to `sizes[i]`.

    Returns the (sets, templates, count) heights of the highest peaks, and their shifts as x, y[, z].
    """
    blocks = list(_blocks(backend, templates, targets, sizes, shifts))
    found = backend.map(partial(_correlate, backend, templates, targets, shifts, count), blocks)
    pieces = [piece for _, own in found for piece in own]
    peaks = np.empty((*templates.matrices.shape[:2], count, 1 + sizes.shape[1]))
    joined = backend.download(backend.xp.concatenate(pieces) if len(pieces) > 1 else pieces[0])
    peaks.reshape(-1, *peaks.shape[2:])[np.concatenate([order for order, _ in found])] = joined
    positions = np.rint(peaks[..., 1:] * _SUBPIXEL) / _SUBPIXEL
    firsts = (templates.extents - targets.extents)[:, None, None] / 2
    return peaks[..., 0], _wrapped(positions + firsts, sizes[:, None, None])


class _Block(NamedTuple):
    """Sets that have one FFT size, and few enough targets and weights to hold at once."""

    size: Shape
    sets: Integers
    template_kinds: Integers
    target_kinds: Integers
    weight_kinds: Integers


def _blocks(
    backend: Backend, templates: Views, targets: Views, sizes: Integers, shifts: Shifts
) -> Iterator[_Block]:
    template_kinds, target_kinds, measured = (
        templates.distinct()[1],
        targets.distinct()[1],
        not shifts.boxes.any(),
    )
    geometry = (template_kinds, target_kinds) if measured else (templates.extents, targets.extents)
    weight_kinds = distinct_rows(*geometry, *shifts)[1]
    firsts, size_kinds = distinct_rows(sizes)
    for kind, size in enumerate(sizes[firsts].tolist()):
        sets = np.flatnonzero(size_kinds == kind)
        most = max(
            backend.batch_bytes // (4 * targets.images.channels * prod(size)) // 24 * 24, _LEAST_TARGETS
        )
        groups = np.zeros(len(sets), int)
        if len(sets) > most:
            groups = distinct_rows(
                *(distinct_rows(own[sets])[1] // most for own in (target_kinds, weight_kinds))
            )[1]
        for own in np.split(sets[groups.argsort(kind="stable")], np.bincount(groups).cumsum()[:-1]):
            yield _Block(tuple(size[::-1]), own, template_kinds[own], target_kinds[own], weight_kinds[own])


def _correlate(
    backend: Backend, templates: Views, targets: Views, shifts: Shifts, count: int, block: _Block
) -> tuple[Integers, list[DeviceArray]]:
    """Each surface's place in the results, and their peaks on the device."""
    size, sets, copies = block.size, block.sets, templates.matrices.shape[1]
    (template_sets, template_of), (target_sets, target_of), (weight_sets, weight_of) = map(
        distinct_rows, block[2:]
    )
    own_templates, own_targets = templates.take(sets[template_sets]), targets.take(sets[target_sets])
    spectra = _transformed(backend, _render(backend, own_targets, np.arange(len(target_sets)), size))
    which = np.column_stack([template_of, target_of])[weight_sets]
    weights = _weights(backend, own_templates, own_targets, which, take_rows(shifts, sets[weight_sets]), size)
    # In the order of their templates, so that each batch of surfaces transforms only a few of those.
    used = (template_of[:, None] * copies + np.arange(copies)).ravel()
    order, most = used.argsort(kind="stable"), max(backend.batch_bytes // (8 * prod(size)), 1)
    batch = -(-len(order) // -(-len(order) // most))

    def peaks(start: int) -> DeviceArray:
        surfaces = order[start : start + batch]
        needed, owners = used[surfaces], surfaces // copies
        own = _transformed(
            backend, _render(backend, own_templates, np.arange(needed[0], needed[-1] + 1), size)
        )
        products = backend.cross_spectra(
            own, spectra, np.column_stack([needed - needed[0], target_of[owners]])
        )
        return backend.peaks(_inverted(backend, products, size), weights, weight_of[owners], count)

    return sets[order // copies] * copies + order % copies, backend.map(peaks, range(0, len(order), batch))


def _render(
    backend: Backend, views: Views, copies: Integers, size: Shape, *, footprints: bool = False
) -> DeviceArray:
    """Some copies, counted over all the sets, as (n, channels, *size) with zeros where they have no value.

    Their `footprints` are one where they have a value.
    """
    chosen, ndim = divmod(copies, views.matrices.shape[1]), len(size)
    images = views.images.take(chosen[0])._replace(channels=1 if footprints else views.images.channels)
    mixing = np.zeros((len(copies), images.channels, ndim + images.channels))
    if not footprints:
        mixing[..., ndim:] = views.steering[chosen]
    sizes, extents = np.full((len(copies), ndim), size[::-1]), views.extents[chosen[0]]
    values = backend.resample(
        images, views.matrices[chosen], sizes, extents, mixing, float(footprints)
    ).values
    return (1 - values if footprints else values).reshape(len(copies), -1, *size)


def _weights(
    backend: Backend, templates: Views, targets: Views, which: Integers, shifts: Shifts, size: Shape
) -> DeviceArray:
    """For each (template set, target) of `which`: the (n, *size) factors that give chance one spread."""
    firsts, lags = (templates.extents[which[:, 0]] - targets.extents[which[:, 1]]) / 2, []
    for axis, length in enumerate(size[::-1]):
        lags.append(_wrapped(np.arange(length, dtype=float) + firsts[:, axis, None], length))

    def along(axis: int, values: Floats) -> DeviceArray:
        shape = [len(values), *(-1 if k == axis else 1 for k in reversed(range(len(size))))]
        return backend.upload(values.astype(np.float32).reshape(shape))

    if shifts.boxes.any():
        one, other = shifts.boxes.transpose(1, 2, 0)[..., None]
        widths = (
            ((a + b) / 2 - abs(lag)).clip(0, np.minimum(a, b))
            for a, b, lag in zip(one, other, lags, strict=True)
        )
        overlaps: DeviceArray = prod(along(axis, width) for axis, width in enumerate(widths))
    else:
        overlaps = _measured_overlaps(backend, templates, targets, which, size)
    least = along(0, shifts.least_overlaps)
    weights = (overlaps > least / 2) / backend.xp.sqrt(backend.xp.maximum(overlaps, least))
    if shifts.radii[:, 0].any() or np.isfinite(shifts.radii[:, 1]).any():
        squares = sum(
            along(axis, (lag - shifts.origins[:, axis, None]) ** 2) for axis, lag in enumerate(lags)
        )
        weights *= (squares >= along(0, shifts.radii[:, 0] ** 2)) & (
            squares <= along(0, shifts.radii[:, 1] ** 2)
        )
    return weights


def _measured_overlaps(
    backend: Backend, templates: Views, targets: Views, which: Integers, size: Shape
) -> DeviceArray:
    sets, copies = templates.matrices.shape[:2]
    chosen = np.arange(sets)[:, None] * copies + np.arange(0, copies, max(copies // _FOOTPRINTS, 1))
    ours = _render(backend, templates, chosen.ravel(), size, footprints=True).reshape(*chosen.shape, 1, *size)
    theirs = _render(backend, targets, np.arange(len(targets.extents)), size, footprints=True)
    spectra = _transformed(backend, ours.mean(axis=1)), _transformed(backend, theirs)
    return _inverted(backend, backend.cross_spectra(*spectra, which), size)


def _transformed(backend: Backend, images: DeviceArray) -> DeviceArray:
    return backend.fft.rfftn(images, None, tuple(range(2, images.ndim)))


def _inverted(backend: Backend, spectra: DeviceArray, size: Shape) -> DeviceArray:
    return backend.fft.irfftn(spectra, size, tuple(range(1, spectra.ndim)))


def _wrapped(shifts: Floats, periods: Integers | int) -> Floats:
    return np.asarray((shifts + periods / 2) % periods - periods / 2)
