"""A small image in a vast one: finding a few places at which it may lie, in bounded time and memory."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from math import prod

import numpy as np

from gpureg.alignment import verdict
from gpureg.alignment.answers import Answer, ImagePair, Options, first_answers, pair_set
from gpureg.alignment.effort import BUDGET
from gpureg.alignment.limits import Limits
from gpureg.alignment.pairs import LEVEL_PIXELS, magnification
from gpureg.alignment.passes import locating_passes
from gpureg.alignment.search import coarse_search
from gpureg.alignment.trace import Trace
from gpureg.arrays import Floats
from gpureg.errors import InputError
from gpureg.geometry.matrices import from_blocks, project
from gpureg.imaging.grey import Grey
from gpureg.imaging.matched import Matched

_LEAST_SIDE = {2: 100, 3: 28}  # pixels of the small image, on the finest level that the other can be held at
_TILE_SIDES = {2: 32, 3: 8}  # of the small image, along a tile of the vast one
_TILES_AT_ONCE = {2: 8, 3: 1}
_PLACES = {2: 12, 3: 4}
_EFFORT = {2: 4.0, 3: 1.5}  # budgets of one pass, for all the tiles
_OVERVIEW_SIDE = 64  # pixels; a part of a large image's overview that has fewer is read afresh


def is_vast(pair: ImagePair) -> bool:
    """Whether one image is too large beside the other for a search to hold its features."""
    ndim = pair.fixed.grid.ndim
    if max(prod(own.grid.shape) for own in pair[:2]) <= LEVEL_PIXELS[ndim]:
        return False
    small, large = np.sort(_sides(pair))
    pixels = prod((pair.moving if _is_in_moving(pair) else pair.fixed).grid.shape)
    return bool(min(pixels, (_LEAST_SIDE[ndim] * large / small) ** ndim) > LEVEL_PIXELS[ndim])


def locate(pair: ImagePair, options: Options, trace: Trace) -> tuple[ImagePair, Answer]:
    """The pair with its vast image cut down to where the other matches best, and that match."""
    side = float(_sides(pair).min()) * (_scale(pair) if _is_in_moving(pair) else 1)
    near = options._replace(limits=Limits(shift=0.4 * side, angle=25, scale=1.3))
    if pair.guided and (found := _matches(pair, [pair.start], near)) and found[0][1].reliable:
        return found[0]
    found = _matches(pair, _likely_places(pair, options, trace), near)
    anchor = min((pair.fixed.grid, pair.moving.grid), key=lambda grid: grid.volume).centre
    anchor = anchor if _is_in_moving(pair) else project(np.linalg.inv(pair.start), anchor[None])[0]
    found = [
        own for own in found if options.limits.allow(own[1].matrix[None], pair.start[None], anchor[None])[0]
    ]
    if not found:
        raise InputError(f"{verdict.NO_OVERLAP} where both show something")
    window, best = max(found, key=lambda own: own[1].ratio)
    rivals = [
        own.ratio for _, own in found if best.distance(own.matrix, window) > verdict.SAME_ANSWER * best.side
    ]
    if best.reliable and best.ratio < verdict.CLEAR_RATIO * max([1.0, *rivals]):
        best = best.doubted(verdict.AMBIGUOUS if best.ratio > verdict.REAL else verdict.UNRELATED)
    return window._replace(start=pair.start, guided=False), best


def _matches(pair: ImagePair, starts: list[Floats], options: Options) -> list[tuple[ImagePair, Answer]]:
    """A search close to each start, in the part of the vast image that it leads to."""
    small, vast = (pair.fixed, pair.moving) if _is_in_moving(pair) else (pair.moving, pair.fixed)
    windows = []
    for start in starts:
        corners = project(
            vast.grid.to_pixels @ (start if _is_in_moving(pair) else np.linalg.inv(start)), small.grid.corners
        )
        low, high = corners.min(axis=0), corners.max(axis=0)
        if part := _part(vast, low - (high - low) / 4, high + (high - low) / 4, 1):
            windows.append(_with_vast(pair, part)._replace(start=start, guided=True))
    return list(zip(windows, first_answers(windows, options) if windows else [], strict=True))


def _likely_places(pair: ImagePair, options: Options, trace: Trace) -> list[Floats]:
    """The best few of every tile's matches."""
    ndim, vast = pair.fixed.grid.ndim, pair.moving if _is_in_moving(pair) else pair.fixed
    side = _sides(pair).min() / _sides(pair).max() * vast.grid.volume ** (1 / ndim) / vast.grid.spacing
    counts = np.ceil(vast.grid.size / (_TILE_SIDES[ndim] * side))
    steps, passes = vast.grid.size / counts, locating_passes(ndim, options.model, options.limits)
    parts = (
        _part(vast, steps * cell - 0.7 * side, steps * np.add(cell, 1) + 0.7 * side, side / 64)
        for cell in product(*map(range, counts.astype(int)))
    )
    tiles: Iterator[ImagePair] = (_with_vast(pair, part) for part in parts if part)
    budget, found, done = (
        _EFFORT[ndim] * BUDGET[ndim] / counts.prod() / len(passes),
        list[tuple[float, Floats]](),
        0,
    )
    while some := list(islice(tiles, _TILES_AT_ONCE[ndim])):
        trace.progress("Searching the larger image", 0.8 * done / counts.prod())
        (pairs, swapped), done = pair_set(some, options), done + len(some)
        for search_pass in passes:
            scales = pairs.rows.start_scales * search_pass.scale
            best = coarse_search(pairs, search_pass, scales, Trace(), budget=budget)
            matrices = np.where(swapped[:, None, None, None], np.linalg.inv(best.matrices), best.matrices)
            found += zip(best.scores[best.valid].tolist(), matrices[best.valid], strict=True)
    return [matrix for _, matrix in sorted(found, key=lambda own: -own[0])[: _PLACES[ndim]]]


def _part(image: Matched, low: Floats, high: Floats, block: Floats | float) -> Matched | None:
    """The box between two pixels, unless it is empty or even. One in a file is read in blocks this wide."""
    grid, fineness = image.grid, image.large.fineness if image.large else 1
    low, high = low.clip(0, grid.size).astype(int), (high + 1).clip(0, grid.size).astype(int)
    if (high - low < np.minimum(grid.size, 4)).any():
        return None
    box = tuple(map(slice, low[::-1].tolist(), high[::-1].tolist()))
    if image.large is None or ((high - low) // fineness >= _OVERVIEW_SIDE).all():
        held = tuple(map(slice, (low // fineness)[::-1].tolist(), (high // fineness)[::-1].tolist()))
        part = image._replace(grey=image.grey.cropped(held), grid=grid.cropped(box))
    else:
        blocks = np.maximum(np.floor(block + np.zeros(grid.ndim)), 1)
        shape = tuple(((high - low) // blocks).astype(int)[::-1].tolist())
        own = replace(grid.cropped(box).regridded(shape, from_blocks(blocks)), native=None)
        part = Matched(Grey(image.large.on(own), np.ones(1), None, own, image.grey.name), own)
    return part if part.grey.shows_something() else None


def _sides(pair: ImagePair) -> Floats:
    """Of a square or cube as large as the fixed image, and as the moving one, in the fixed one's world."""
    fixed, moving = pair.fixed.grid, pair.moving.grid
    return np.asarray(np.array([fixed.volume, moving.volume]) ** (1 / fixed.ndim) / [1, _scale(pair)])


def _scale(pair: ImagePair) -> float:
    return float(magnification(pair.start, pair.fixed.grid.centre))


def _is_in_moving(pair: ImagePair) -> bool:
    return bool(_sides(pair).argmax())


def _with_vast(pair: ImagePair, part: Matched) -> ImagePair:
    return pair._replace(moving=part) if _is_in_moving(pair) else pair._replace(fixed=part)
