"""Where a fixed image is sampled."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Integers, Shape
from gpureg.geometry.matrices import homogeneous
from gpureg.imaging.field import Field
from gpureg.settings import require_integer, require_number

Samples = tuple[DeviceArray, DeviceArray]
"""(d, n) pixel positions, and the (count, channels, n) features there."""


@runtime_checkable
class Sampling(Protocol):
    """A choice of points."""

    def draws(self, features: Field, seed: int) -> Iterator[Samples]:
        """The samples of each generation. The last draw serves all that follow."""


@dataclass(frozen=True)
class AllPixels:
    """Every pixel's centre."""

    def draws(self, features: Field, seed: int) -> Iterator[Samples]:
        if features.has_holes:
            yield _at(features, _present(features))
        else:
            shape = features.grid.shape
            points = _lattice(shape, np.zeros(len(shape)), np.ones(len(shape)))
            yield features.backend.upload(points), _flat(features)


@dataclass(frozen=True, kw_only=True)
class RandomPixels:
    """One random subset of the pixels.

    Attributes:
        share: How much of the image is taken.
        count: How many pixels are taken instead, if given.
    """

    share: float = 0.1
    count: int | None = None

    def __post_init__(self) -> None:
        require_number("share", self.share, 1e-9, 1)
        require_integer("the count of samples", 1 if self.count is None else self.count, 1)

    def draws(self, features: Field, seed: int) -> Iterator[Samples]:
        yield next(self._subsets(features, seed))

    def _size(self, present: int) -> int:
        return min(self.count or max(round(self.share * present), 1), present)

    def _subsets(self, features: Field, seed: int) -> Iterator[Samples]:
        present, random = _present(features), np.random.default_rng(seed)
        while True:
            yield _at(
                features,
                np.sort(random.choice(present, self._size(len(present)), replace=False, shuffle=False)),
            )


@dataclass(frozen=True, kw_only=True)
class FreshPixels(RandomPixels):
    """A new random subset for every generation: the thesis's non-deterministic sampling."""

    def draws(self, features: Field, seed: int) -> Iterator[Samples]:
        return self._subsets(features, seed)


@dataclass(frozen=True, kw_only=True)
class GridPixels(RandomPixels):
    """The pixels of a regular grid, with about as many."""

    def draws(self, features: Field, seed: int) -> Iterator[Samples]:
        present, shape = _present(features), features.grid.shape
        step = (len(present) / self._size(len(present))) ** (1 / len(shape))
        lines = np.ix_(*(np.arange(min(step, n) / 2, n, step).astype(int) for n in shape))
        yield _at(features, np.ravel_multi_index(lines, shape).ravel())


SAMPLINGS: dict[str, type[Sampling]] = {
    "all": AllPixels,
    "grid": GridPixels,
    "random": RandomPixels,
    "fresh": FreshPixels,
}


@dataclass(frozen=True)
class LatticeSampling:
    """A lattice about `step` world units apart that drifts evenly across the pixel grid.

    Samples on pixel centres would meet the other image's centres all at once, at whole shifts, and
    ripple the score there. It keeps `margin` from the border, where filters have less to go on.
    """

    step: float
    margin: float = 0.0

    def draws(self, features: Field, seed: int) -> Iterator[Samples]:
        backend, grid = features.backend, features.grid
        span = np.maximum(grid.size - 1 - 2 * np.round(self.margin / grid.spacing), grid.size // 2)
        counts = np.maximum(np.round(span * grid.spacing / self.step), 1)
        # A whole number of samples to each pixel, or of pixels to each sample, would not drift.
        while (locked := (np.gcd(counts.astype(int), span.astype(int)) > 2) & (counts > 3)).any():
            counts -= locked
        steps, shape = span / counts, tuple(counts[::-1].astype(int).tolist())
        start = (grid.size - 1 - steps * (counts - 1)) / 2
        # The lattice keeps inside each layer, so the layers can lie end to end as one image.
        layers = backend.xp.ascontiguousarray(features.values).reshape(-1, *grid.shape[1:], 1)
        lattices = np.tile(homogeneous(np.diag(steps), start), (len(layers) // grid.shape[0], 1, 1))
        lattices[:, -2, -1] += np.arange(len(lattices)) * grid.shape[0]
        values = backend.warp(layers, lattices, shape, 1, np.full(1, np.nan, np.float32), np.nan)
        yield backend.upload(_lattice(shape, start, steps)), values.reshape(*features.values.shape[:2], -1)


def _lattice(shape: Shape, start: Floats, steps: Floats) -> Floats:
    """The (d, n) points of a grid, by x, y[, z]."""
    points = np.empty((len(shape), *shape), np.float32)
    for axis, count in enumerate(shape[::-1]):
        points[axis] = (start[axis] + steps[axis] * np.arange(count)).reshape(-1, *(1,) * axis)
    return points.reshape(len(shape), -1)


def _flat(features: Field) -> DeviceArray:
    return features.values.reshape(*features.values.shape[:2], -1)


def _present(features: Field) -> Integers:
    """The flat indices of the pixels that any image has; pixel 0 if there are none."""
    absent = features.backend.download(features.backend.xp.isnan(_flat(features)[:, 0])).all(axis=0)
    return np.zeros(1, int) if absent.all() else np.flatnonzero(~absent)


def _at(features: Field, chosen: Integers) -> Samples:
    points = np.array(np.unravel_index(chosen, features.grid.shape)[::-1], np.float32)
    return features.backend.upload(points), _flat(features)[:, :, features.backend.upload(chosen)]
