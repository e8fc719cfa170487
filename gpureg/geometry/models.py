"""Motion models: parameters to matrices, a whole population at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Floats, Integers
from gpureg.errors import InputError, choose
from gpureg.geometry.matrices import homogeneous, stretches, translation
from gpureg.geometry.rotations import rotation


@dataclass(frozen=True)
class Model:
    """A family of transforms. Each model can do all that the one before it in `MODELS` can."""

    name: str
    turns: bool = False
    scales: bool = False
    stretches: bool = False
    tilts: bool = False

    def size(self, ndim: int) -> int:
        """The number of parameters."""
        angles = ndim * (ndim - 1) // 2
        shapes = len(stretches(ndim))
        return ndim * (1 + self.tilts) + angles * self.turns + self.scales + shapes * self.stretches

    def matrices(self, parameters: Floats, centre: Floats, radius: float) -> Floats:
        """The (..., d+1, d+1) motions about `centre`; zero parameters give the identity.

        The parameters are the shift, then rotation, log scale, stretch and perspective, as far as
        the model goes. One unit of any moves points by about one unit, where their root mean
        square distance from the centre is `radius`.
        """
        ndim = len(centre)
        angles, basis = ndim * (ndim - 1) // 2, stretches(ndim)
        relative = parameters[..., ndim:] / radius
        linear = rotation(relative[..., :angles]) if self.turns else np.eye(ndim)
        if self.scales:
            linear = linear * np.exp(relative[..., angles, None, None])
        if self.stretches:
            amounts = relative[..., angles + 1 : angles + 1 + len(basis)] * np.sqrt(ndim)
            linear = linear @ (np.eye(ndim) + np.einsum("...k,kij->...ij", amounts, basis))
        if not self.tilts:
            return homogeneous(linear, parameters[..., :ndim] + centre - linear @ centre)
        local = homogeneous(linear, parameters[..., :ndim])
        local[..., ndim, :ndim] = relative[..., -ndim:] / radius
        return translation(centre) @ local @ translation(-centre)

    def motions(self, starts: Floats, centre: Floats, radius: float) -> Callable[[Floats, Integers], Floats]:
        """A function from (n, size) parameters, and the run of each, to those runs' starts after them."""
        return lambda parameters, runs: starts[runs] @ self.matrices(parameters, centre, radius)


MODELS = {
    model.name: model
    for model in (
        Model("translation"),
        Model("rigid", turns=True),
        Model("similarity", turns=True, scales=True),
        Model("affine", turns=True, scales=True, stretches=True),
        Model("projective", turns=True, scales=True, stretches=True, tilts=True),
    )
}


def get_model(name: str, ndim: int) -> Model:
    """The model of this name, if it exists in `ndim` dimensions."""
    model = choose("transform", name, MODELS)
    if model.tilts and ndim != 2:
        raise InputError("the projective transform is for 2D images; use affine for volumes")
    return model
