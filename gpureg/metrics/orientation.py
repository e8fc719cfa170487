"""Agreement of edge directions, whatever their contrast and its sign."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from gpureg.arrays import DeviceArray, Floats, Integers
from gpureg.geometry.matrices import stretches
from gpureg.imaging.field import Field, mix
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
        gradient = field.blurred(self.sigma).gradient()
        rows, columns, parts = _products(ndim)
        products = [gradient[i] * gradient[j] for i, j in zip(rows, columns, strict=True)]
        squared = mix(rows == columns, products)
        floor = self.noise * field.holding(xp.sqrt(squared)).mean()
        gain = 1 / (squared + (floor * floor + 1e-12))
        tensor = xp.stack([mix(part, products) * gain for part in parts], axis=1)
        return tensor - field.holding(tensor).blurred(self.surround).values if self.surround else tensor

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
def _products(ndim: int) -> tuple[Integers, Integers, Floats]:
    """The two axes of each product of a gradient's parts, and each channel's weights on those."""
    rows, columns = np.array(list(combinations_with_replacement(range(ndim), 2))).T
    return rows, columns, stretches(ndim)[:, rows, columns] * np.where(rows == columns, 1, 2)


@cache
def _steering_terms(ndim: int) -> Floats:
    """<B_i, A B_j A'> is linear in the products of A's entries; these are the coefficients."""
    basis = stretches(ndim)
    return np.asarray(np.einsum("iac,jbd->abcdij", basis, basis)).reshape(ndim**4, -1)
