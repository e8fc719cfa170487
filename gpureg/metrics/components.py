"""Mutual information between the first principal components of two images' neighbourhoods."""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import next_fast_len

from gpureg.arrays import DeviceArray, Floats
from gpureg.backends.batches import ImageBatch
from gpureg.backends.protocol import CORRELATE, Backend
from gpureg.errors import InputError
from gpureg.imaging.features import FeatureBatch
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
        box, every_axis = [np.ones(2 * radius + 1)], np.zeros((1, ndim), int)
        spread = backend.filter(ImageBatch.of(values[None, None]), box, every_axis, CORRELATE).array(0)[0]
        self.complete = ~xp.isnan(spread[self.inner])
        self.values = xp.where(xp.isnan(values), np.float32(0), values - 0.5)
        self._fft = tuple(next_fast_len(n, real=True) for n in values.shape), tuple(range(ndim))
        self._spectrum = backend.fft.rfftn(self.values, *self._fft)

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
        product = self.backend.fft.rfftn(template, *self._fft).conj() * self._spectrum
        return self.backend.fft.irfftn(product, *self._fft)[tuple(map(slice, shape))]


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

    def features(self, grey: FeatureBatch) -> FeatureBatch:
        return grey.mapped(lambda values: self._projected(grey.backend, values[0])[None])

    def _projected(self, backend: Backend, values: DeviceArray) -> DeviceArray:
        """Each neighbourhood's coordinate along the component, stretched to [0, 1]."""
        if min(values.shape) <= 2 * self.radius:
            raise InputError(f"a radius of {self.radius} is too large for a level of shape {values.shape}")
        xp, missing = backend.xp, np.float32(np.nan)
        neighbourhoods = Neighbourhoods(backend, values, self.radius)
        component = self.component(neighbourhoods)
        along = neighbourhoods.project(component if component.sum() >= 0 else -component)
        scaled = (along - along.min()) / (along.max() - along.min() + 1e-20)
        projected = xp.zeros(values.shape, np.float32) + missing
        projected[neighbourhoods.inner] = xp.where(neighbourhoods.complete, scaled, missing)
        return projected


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
