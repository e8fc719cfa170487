"""Agreement of edge directions, whatever their contrast and its sign."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from gpureg.arrays import DeviceArray, Floats
from gpureg.geometry.matrices import stretches
from gpureg.imaging.field import Field
from gpureg.metrics.protocol import Population, Scores
from gpureg.settings import require_number


@dataclass(frozen=True, kw_only=True)
class Orientation:
    """The correlation of the traceless part of g g' / (|g|^2 + e^2), g being the gradient.

    In 2D that is the gradient's direction with its angle doubled. Lengths are in pixels.

    Attributes:
        sigma: The blur before the gradient.
        noise: e as a multiple of the mean gradient length; weaker edges count for less.
        surround: The width of the local mean that is subtracted, so that a broad grain common to
            both images does not match everywhere. 0 keeps it.
    """

    sigma: float = 0.8
    noise: float = 0.4
    surround: float = 4.0

    def __post_init__(self) -> None:
        for name in ("sigma", "noise", "surround"):
            require_number(name, getattr(self, name), 0, 100)

    def features(self, field: Field) -> DeviceArray:
        xp, ndim = field.backend.xp, field.grid.ndim
        forms = field.blurred(self.sigma).gradient_forms(
            np.concatenate([np.eye(ndim)[None], stretches(ndim)])
        )
        squared = forms[:, :1]
        floor = self.noise * field.holding(xp.sqrt(xp.abs(squared))).mean()
        tensor = forms[:, 1:] / (squared + (floor * floor + 1e-12))
        return field.holding(tensor).without_surround(self.surround).values if self.surround else tensor

    def score(self, population: Population) -> Scores:
        sums = population.moments()
        channels = sums.shape[-1] // 2
        fixed, moving = slice(1, 1 + channels), slice(1 + channels, None)
        steering = self.steering(population.linear)
        agreement = np.einsum("pij,pij->p", steering, sums[:, moving, fixed])
        energy = np.einsum("pii->p", sums[:, fixed, fixed]) * np.einsum("pii->p", sums[:, moving, moving])
        return Scores(agreement / np.sqrt(energy + 1e-12), sums[:, 0, 0])

    def steering(self, linear: Floats) -> Floats:
        """The (..., channels, channels) maps that features undergo under (..., d, d) linear maps."""
        ndim, batch = linear.shape[-1], linear.shape[:-2]
        flat, channels = linear.reshape(-1, ndim * ndim), len(stretches(ndim))
        steering = np.einsum(
            "pk,kc->pc", (flat[:, :, None] * flat[:, None]).reshape(len(flat), -1), _steering_terms(ndim)
        )
        size = np.sqrt(np.einsum("pk,pk->p", steering, steering) / channels)
        return np.asarray(steering / size[:, None]).reshape(*batch, channels, channels)


@cache
def _steering_terms(ndim: int) -> Floats:
    """<B_i, A B_j A'> is linear in the products of A's entries; these are the coefficients."""
    basis = stretches(ndim)
    return np.asarray(np.einsum("iac,jbd->abcdij", basis, basis)).reshape(ndim**4, -1)
