"""Motion models: parameters to matrices, a whole population at a time."""

from dataclasses import dataclass

import numpy as np

from gpureg.arrays import Floats
from gpureg.errors import InputError, choose
from gpureg.geometry.matrices import carrying, homogeneous, translation
from gpureg.geometry.rotations import rotation
from gpureg.geometry.tensors import traceless_basis


@dataclass(frozen=True)
class Model:
    """A family of transforms. Each model can do all that the one before it in `MODELS` can."""

    name: str
    rotates: bool = False
    scales: bool = False
    shears: bool = False
    perspective: bool = False

    def size(self, ndim: int) -> int:
        """The number of parameters."""
        angles, shears = ndim * (ndim - 1) // 2, len(traceless_basis(ndim))
        return ndim * (1 + self.perspective) + angles * self.rotates + self.scales + shears * self.shears

    def matrices(self, parameters: Floats, centre: Floats, radius: Floats | float) -> Floats:
        """The (..., d+1, d+1) motions about (..., d) centres; zero parameters give the identity.

        The parameters are the shift, then rotation, log scale, shear and perspective, as far as the
        model goes. One unit of any moves points by about one unit, where their root mean square
        distance from the centre is the (..., 1) `radius`.
        """
        ndim = centre.shape[-1]
        angles, basis = ndim * (ndim - 1) // 2, traceless_basis(ndim)
        if not self.rotates:
            return translation(parameters)
        relative = parameters[..., ndim:] / radius
        linear = rotation(relative[..., :angles])
        if self.scales:
            linear *= np.exp(relative[..., angles, None, None])
        if self.shears:
            amounts = relative[..., None, angles + 1 : angles + 1 + len(basis)] * np.sqrt(ndim)
            linear = linear @ (np.eye(ndim) + (amounts @ basis.reshape(len(basis), -1)).reshape(linear.shape))
        if not self.perspective:
            return carrying(linear, centre, centre + parameters[..., :ndim])
        local = homogeneous(linear, parameters[..., :ndim])
        local[..., ndim, :ndim] = relative[..., -ndim:] / radius
        return translation(centre) @ local @ translation(-centre)


MODELS = {
    model.name: model
    for model in (
        Model("translation"),
        Model("rigid", rotates=True),
        Model("similarity", rotates=True, scales=True),
        Model("affine", rotates=True, scales=True, shears=True),
        Model("projective", rotates=True, scales=True, shears=True, perspective=True),
    )
}


def get_model(name: str, ndim: int) -> Model:
    """The model of this name, if it exists in `ndim` dimensions."""
    model = choose("transform", name, MODELS)
    if model.perspective and ndim != 2:
        raise InputError("the projective transform is for 2D images; use affine for volumes")
    return model
