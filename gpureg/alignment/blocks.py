"""Block matching: where each block of an answer's overlap would go on its own."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpureg.alignment.levels import FeatureLevel
from gpureg.alignment.pairs import PairSet
from gpureg.arrays import DeviceArray, Floats
from gpureg.backends.batches import ImageBatch
from gpureg.backends.protocol import CORRELATE, Backend
from gpureg.geometry.matrices import carrying, jacobian, project
from gpureg.geometry.tensors import tensor_steering


class _Layout(NamedTuple):
    """Lengths are in samples, which are spread evenly over the overlap.

    Attributes:
        across: Blocks along each axis.
        width: Of a block; odd.
        radius: How far each is searched for.
    """

    across: int
    width: int
    radius: int

    @property
    def window(self) -> int:
        return self.width + 2 * self.radius + 1


_LAYOUTS = {2: _Layout(6, 23, 8), 3: _Layout(3, 11, 2)}
_PRIOR = 0.12  # of its correlation, lost at the full radius: along a straight edge, the nearest place wins
_LEAST_ENERGY = 0.1  # of a window's mean, added to each place's, so that an empty place matches nothing


class BlockMatches(NamedTuple):
    """(pairs, blocks) measurements. Lengths are in the fixed image's world.

    Attributes:
        centres: Of the blocks.
        shifts: From where the answer puts each to where it matches best.
        here: Its correlation where the answer puts it.
        best: Its correlation there.
        energies: The product of the two images' root mean square features, where the answer puts it.
        pixels: (pairs,): the pixels of the level that one block holds.
        steps: (pairs,): the distance between samples.
    """

    centres: Floats
    shifts: Floats
    here: Floats
    best: Floats
    energies: Floats
    pixels: Floats
    steps: Floats


def match_blocks(pairs: PairSet, level: FeatureLevel, matrices: Floats) -> BlockMatches:
    """Cut each overlap's box into blocks, and correlate each with the moving image around its place."""
    backend, ndim, count, layout = pairs.backend, pairs.ndim, len(pairs), _LAYOUTS[pairs.ndim]
    fixed, moving = level.fixed.grids, level.moving.grids
    theirs = project(
        fixed.to_pixels @ np.linalg.inv(matrices), moving.centres[:, None] + moving.corner_offsets
    )
    low = np.nan_to_num(theirs.min(axis=1)).clip(0, fixed.sizes - 2)
    high = np.nan_to_num(theirs.max(axis=1), nan=np.inf).clip(low + 1, fixed.sizes - 1)
    steps = ((high - low) / (layout.across * layout.width))[:, None, None] * np.eye(
        ndim
    )  # pixels to a sample
    middles = low[:, None] + (high - low)[:, None] * _middles(layout.across, ndim)
    centres, in_world = project(fixed.to_world, middles), fixed.to_world[:, None, :-1, :-1] @ steps
    linear = jacobian(matrices[:, None], centres)
    half = np.full(ndim, layout.width // 2)
    ours = carrying(steps, half, middles)
    places = project(moving.to_pixels @ matrices, centres)
    others = carrying(moving.to_pixels[:, None, :-1, :-1] @ linear @ in_world, half + layout.radius, places)
    steering = np.broadcast_to(
        tensor_steering(linear), (*middles.shape[:2], *(level.fixed.images.channels,) * 2)
    )

    def measured(rows: slice) -> DeviceArray:
        templates = _rendered(
            backend, level.fixed.images.take(rows), ours[rows], steering[rows], layout.width
        )
        windows = _rendered(backend, level.moving.images.take(rows), others[rows], None, layout.window)
        return _correlated(backend, templates, windows, layout)

    most = max(
        backend.batch_bytes // (8 * level.fixed.images.channels * (layout.across * layout.window) ** ndim), 1
    )
    parts = backend.map(measured, [slice(*ends) for ends in pairwise([*range(0, count, most), count])])
    table = backend.download(backend.xp.concatenate(parts)).reshape(count, -1, 3 + ndim).astype(float)
    lags = table[..., 3:] - layout.radius
    volumes = np.abs(np.linalg.det(in_world[:, 0]))
    return BlockMatches(
        centres=centres,
        shifts=(in_world @ lags[..., None])[..., 0],
        here=table[..., 0],
        best=table[..., 2] / _prior(np.linalg.norm(lags, axis=-1) / layout.radius),
        energies=table[..., 1] / layout.width**ndim,
        pixels=volumes * (layout.width / level.resolutions) ** ndim,
        steps=volumes ** (1 / ndim),
    )


def _rendered(
    backend: Backend, images: ImageBatch, matrices: Floats, steering: Floats | None, extent: int
) -> DeviceArray:
    """Each image through its (n, blocks) matrices, as (n * blocks, channels, *window), zero past `extent`."""
    ndim, channels, window = images.ndim, images.channels, _LAYOUTS[images.ndim].window
    owners = np.arange(len(matrices)).repeat(matrices.shape[1])
    mixing = np.zeros((len(owners), channels, ndim + channels))
    mixing[..., ndim:] = np.eye(channels) if steering is None else steering.reshape(-1, channels, channels)
    sizes, extents = (np.full((len(owners), ndim), side) for side in (window, extent))
    values = backend.resample(
        images.take(owners), matrices.reshape(-1, ndim + 1, ndim + 1), sizes, extents, mixing, 0
    ).values
    return values.reshape(len(owners), channels, *(window,) * ndim)


def _correlated(
    backend: Backend, templates: DeviceArray, windows: DeviceArray, layout: _Layout
) -> DeviceArray:
    """For each block: its correlation and energy with no shift, and its highest peak's height and place."""
    xp, (count, _, *size), each = backend.xp, templates.shape, np.arange(len(templates))
    ndim, axes, half = len(size), tuple(range(2, templates.ndim)), layout.width // 2
    one, other = (backend.fft.rfftn(own, None, axes) for own in (templates, windows))
    products = backend.fft.irfftn(
        backend.cross_spectra(one, other, np.column_stack([each, each])), size, tuple(range(1, ndim + 1))
    )
    squares = ImageBatch.of((windows * windows).sum(axis=1)[:, None])
    theirs = backend.filter(squares, [np.ones(layout.width)], np.zeros((count, ndim), int), CORRELATE).values
    lags, middles = (
        (slice(None), *[slice(first, first + 2 * layout.radius + 1)] * ndim) for first in (0, half)
    )
    theirs, column = theirs.reshape(count, *size)[middles], (count, *[1] * ndim)
    theirs = theirs + _LEAST_ENERGY * theirs.reshape(count, -1).mean(axis=1).reshape(column)
    ours = (templates * templates).reshape(count, -1).sum(axis=1).reshape(column)
    energies = xp.sqrt(ours * theirs / (1 + _LEAST_ENERGY) + np.float32(1e-20))
    surfaces, still = products[lags] / energies, (slice(None), *[layout.radius] * ndim, None)
    peaks = backend.peaks(surfaces, backend.upload(_priors(layout.radius, ndim)), np.zeros(count, int), 1)
    return xp.concatenate([surfaces[still], energies[still], peaks[:, 0].astype(np.float32)], axis=1)


def _prior(distances: Floats) -> Floats:
    capped = np.minimum(distances, 2)
    return np.asarray(1 - _PRIOR * capped**2 / (0.25 + capped))


@cache
def _priors(radius: int, ndim: int) -> Floats:
    distances = np.linalg.norm(np.indices((2 * radius + 1,) * ndim) - radius, axis=0)
    return _prior(distances[None] / radius).astype(np.float32)


@cache
def _middles(count: int, ndim: int) -> Floats:
    """The (count**d, d) middles of the blocks, as shares of the box."""
    return (np.indices((count,) * ndim)[::-1].reshape(ndim, -1).T + 0.5) / count
