"""Mutual information between the first principal components of two images' neighbourhoods."""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import next_fast_len

from gpureg.arrays import DeviceArray, Floats
from gpureg.backends.protocol import Backend
from gpureg.errors import InputError
from gpureg.imaging.correlation import Correlator
from gpureg.imaging.field import Field
from gpureg.metrics.information import MutualInformation
from gpureg.settings import require_integer

_EM_STEPS = 50
_EM_TOLERANCE = 1e-3  # of the unit component; the next step would change it a hundredth as much
_BLOCK_VALUES = 2**22


class Neighbourhoods:
    """All of one image's complete neighbourhoods, without the matrix that holds them.

    Each is indexed by its first pixel.
    """

    def __init__(self, backend: Backend, values: DeviceArray, radius: int) -> None:
        xp, ndim = backend.xp, values.ndim
        self.backend, self.shape = backend, (2 * radius + 1,) * ndim
        self.inner = tuple(slice(radius, n - radius) for n in values.shape)
        spread = values
        for axis in range(ndim):
            spread = backend.filter(spread, np.ones(2 * radius + 1), axis)
        self.complete = ~xp.isnan(spread[self.inner])
        self.values = xp.where(xp.isnan(values), np.float32(0), values - 0.5)
        size = tuple(next_fast_len(n, real=True) for n in values.shape)
        self._correlator = Correlator(backend, self.values[None, None], size)

    def project(self, component: Floats) -> DeviceArray:
        """The E step: each neighbourhood's coordinate along the component, less their mean."""
        along = (
            self._correlate(self.backend.upload(component.astype(np.float32)), self.complete.shape)
            * self.complete
        )
        count = self.backend.xp.maximum(self.complete.sum(), 1).astype(np.float32)
        return (along - along.sum() / count) * self.complete

    def weighted_sum(self, coordinates: DeviceArray) -> Floats:
        """The M step, but for its scale: the neighbourhoods added up by their coordinates."""
        return self.backend.download(self._correlate(coordinates, self.shape)).astype(float)

    def _correlate(self, template: DeviceArray, shape: tuple[int, ...]) -> DeviceArray:
        return self._correlator.surfaces(template[None, None])[(0, 0, *map(slice, shape))]


@dataclass(frozen=True, kw_only=True)
class EmpcaMutualInformation(MutualInformation):
    """EMPCA-MI: the component comes from Roweis's EM iteration, whose two steps are both filters.

    It is found once for each image, not again for each candidate.

    Attributes:
        radius: A neighbourhood is 2 * radius + 1 pixels a side.
    """

    radius: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("radius", self.radius, 0, 7)

    def component(self, neighbourhoods: Neighbourhoods) -> Floats:
        """The direction of most variance: a unit vector shaped as a neighbourhood, of either sign."""
        component = np.full(neighbourhoods.shape, prod(neighbourhoods.shape) ** -0.5)
        for _ in range(_EM_STEPS):
            previous, component = component, neighbourhoods.weighted_sum(neighbourhoods.project(component))
            component /= np.linalg.norm(component) + 1e-300
            if np.linalg.norm(component - previous) < _EM_TOLERANCE:
                break
        return component

    def features(self, field: Field) -> DeviceArray:
        if min(field.grid.shape) <= 2 * self.radius:
            raise InputError(
                f"a radius of {self.radius} is too large for a level of shape {field.grid.shape}"
            )
        xp = field.backend.xp
        projected = xp.zeros(field.values.shape, np.float32) + np.float32(np.nan)
        for index in range(len(projected)):
            neighbourhoods = Neighbourhoods(field.backend, field.values[index], self.radius)
            component = self.component(neighbourhoods)
            along = neighbourhoods.project(component if component.sum() >= 0 else -component)
            scaled = (along - along.min()) / (along.max() - along.min() + 1e-20)
            projected[(index, *neighbourhoods.inner)] = xp.where(
                neighbourhoods.complete, scaled, np.float32(np.nan)
            )
        return projected[:, None]


@dataclass(frozen=True, kw_only=True)
class PcaMutualInformation(EmpcaMutualInformation):
    """PCA-MI: the same component, from the whole covariance matrix and all its eigenvectors."""

    def component(self, neighbourhoods: Neighbourhoods) -> Floats:
        values, complete = map(
            neighbourhoods.backend.download, (neighbourhoods.values, neighbourhoods.complete)
        )
        windows, size = sliding_window_view(values, neighbourhoods.shape), prod(neighbourhoods.shape)
        totals, products = np.zeros(size), np.zeros((size, size))
        step = max(_BLOCK_VALUES // windows[0].size, 1)
        for start in range(0, len(windows), step):
            rows = (
                windows[start : start + step][complete[start : start + step]].reshape(-1, size).astype(float)
            )
            totals, products = totals + rows.sum(axis=0), products + rows.T @ rows
        scatter = products - np.outer(totals, totals) / max(complete.sum(), 1)
        return np.linalg.eigh(scatter)[1][:, -1].reshape(neighbourhoods.shape)
