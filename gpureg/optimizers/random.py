"""Random numbers for many runs at once, each run with a stream of its own."""

from math import prod

import numpy as np

from gpureg.arrays import Floats, Integers

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_AHEAD = 2**13  # numbers drawn at once over all runs, which spreads NumPy's cost a call


class Streams:
    """SplitMix64, keyed by (seed, run): what a run draws does not depend on the runs beside it.

    There is one seed, or one a run. Every method returns shape (runs, *shape).
    """

    def __init__(self, seed: int | Integers, runs: Integers) -> None:
        seeds = np.array([own % 2**64 for own in np.ravel(seed).tolist()], np.uint64)
        self._keys = _scramble(_scramble(seeds) + runs.astype(np.uint64) * _GOLDEN)
        self._drawn = 0
        self._ready = np.empty((len(runs), 0))

    def uniform(self, *shape: int) -> Floats:
        """Between 0 and 1, never either."""
        count, runs = prod(shape), len(self._keys)
        if count > self._ready.shape[1]:
            counters = np.arange(max(count, _AHEAD // runs), dtype=np.uint64) + np.uint64(self._drawn)
            bits = _scramble(self._keys[:, None] + counters * _GOLDEN) >> np.uint64(12)
            self._ready = (bits.view(np.int64) + 0.5) * 2.0**-52
        values, self._ready = self._ready[:, :count], self._ready[:, count:]
        self._drawn += count
        return values.reshape(runs, *shape)

    def integers(self, limit: int, *shape: int) -> Integers:
        """From 0 to `limit - 1`."""
        return (self.uniform(*shape) * limit).astype(np.intp)

    def normal(self, *shape: int) -> Floats:
        """Standard Gaussian."""
        from scipy.special import ndtri

        return np.asarray(ndtri(self.uniform(*shape)))

    def cauchy(self, *shape: int) -> Floats:
        """Standard Cauchy."""
        return np.tan(np.pi * (self.uniform(*shape) - 0.5))


def _scramble(state: Integers) -> Integers:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
