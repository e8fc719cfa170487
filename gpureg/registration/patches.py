"""Small boxes of two large images, so that fine levels cost the same at any image size."""

import numpy as np

from gpureg.arrays import Floats
from gpureg.geometry.matrices import jacobian, project
from gpureg.imaging.field import Field
from gpureg.metrics.comparison import features
from gpureg.metrics.protocol import Metric
from gpureg.registration.scene import Scene
from gpureg.registration.views import View

_PATCHES = {2: 16, 3: 16}
_WIDTH = {2: 36, 3: 14}  # of a patch, in pixels of its level
_SLACK = 3  # pixels around a moving patch, for the search and for the filters' edges
_SURVEY_PIXELS = {2: 48, 3: 16}


def textured_places(scene: Scene, matrix: Floats) -> Floats:
    """Points spread over the fixed image's edges, where the images overlap.

    Strong edges get no more than their share: they are often an outline or the end of the field of
    view, which the two images place differently.
    """
    ndim = scene.ndim
    level = scene.fixed.level(scene.resolution(_SURVEY_PIXELS[ndim], float(scene.scale_of(matrix))))
    strength = _edge_strength(level).ravel()
    places = project(level.grid.to_world, np.indices(level.grid.shape, float)[::-1].reshape(ndim, -1).T)
    weights = np.cumsum(
        np.minimum(strength, strength.mean()) * scene.moving.grid.contains(project(matrix, places))
    )
    if weights[-1] == 0:
        return places[:0]
    shares = (np.arange(_PATCHES[ndim]) + 0.5) / _PATCHES[ndim]
    return np.asarray(places[np.unique(np.searchsorted(weights, shares * weights[-1]))])


def patch_view(scene: Scene, metric: Metric, matrix: Floats, places: Floats, resolution: float) -> View:
    """Patches of the fixed image at `places`, and of the moving image where `matrix` takes them."""
    ndim, scale = scene.ndim, float(scene.scale_of(matrix))
    fixed = scene.fixed.patches(places, _WIDTH[ndim] * resolution / scene.fixed.grid.spacing, resolution)
    centres = fixed.grid.centre + fixed.offsets
    to_moving = scene.moving.grid.to_pixels[:ndim, :ndim] @ jacobian(matrix, centres.mean(axis=0))
    extent = np.abs(to_moving @ fixed.grid.to_world[:ndim, :ndim]) @ fixed.grid.size
    extent += 2 * _SLACK * resolution * scale / scene.moving.grid.spacing
    moving = scene.moving.patches(project(matrix, centres), extent, resolution * scale)
    return View(metric, features(metric, fixed), features(metric, moving), scale)


def _edge_strength(level: Field) -> Floats:
    squares = level.holding(level.gradient_forms(np.eye(level.grid.ndim)[None]))
    return level.backend.download(squares.filled())
