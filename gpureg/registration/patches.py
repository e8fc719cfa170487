"""Small boxes of two large images, so that fine levels cost the same at any image size."""

import numpy as np

from gpureg.arrays import Floats
from gpureg.geometry.matrices import jacobian, project
from gpureg.imaging.field import Field
from gpureg.metrics.comparison import features
from gpureg.metrics.protocol import Metric
from gpureg.registration.scene import Scene
from gpureg.registration.views import View

_CELLS = {2: 5, 3: 2}  # along each axis of the overlap; each gives one patch
_WIDTH = {2: 36, 3: 16}  # of a patch, in pixels of its level
_SLACK = 4  # pixels around a moving patch, for the search and for the filters' edges
_SURVEY_PIXELS = {2: 48, 3: 16}


def busiest_places(scene: Scene, matrix: Floats) -> Floats:
    """The fixed image's strongest edges, one in each cell of a grid over the overlap."""
    ndim = scene.ndim
    level = scene.fixed.level(scene.resolution(_SURVEY_PIXELS[ndim], float(scene.scale_of(matrix))))
    strength = _edge_strength(level).ravel()
    pixels = np.indices(level.grid.shape)[::-1].reshape(ndim, -1).T
    places = project(level.grid.to_world, pixels)
    usable = np.flatnonzero(scene.moving.grid.contains(project(matrix, places)) & (strength > 0))
    if len(usable) == 0:
        return places[usable]
    usable = usable[np.argsort(-strength[usable], kind="stable")]
    offsets = pixels[usable] - pixels[usable].min(axis=0)
    cells = offsets * _CELLS[ndim] // (offsets.max(axis=0) + 1)
    return places[usable[np.unique(cells @ _CELLS[ndim] ** np.arange(ndim), return_index=True)[1]]]


def patch_view(
    scene: Scene, metric: Metric, matrix: Floats, places: Floats, resolution: float
) -> View:
    """Patches of the fixed image at `places`, and of the moving image where `matrix` takes them."""
    ndim, scale = scene.ndim, float(scene.scale_of(matrix))
    fixed = scene.fixed.patches(
        places, _WIDTH[ndim] * resolution / scene.fixed.grid.spacing, resolution
    )
    centres = fixed.grid.centre + fixed.offsets
    to_moving = scene.moving.grid.to_pixels[:ndim, :ndim] @ jacobian(matrix, centres.mean(axis=0))
    extent = np.abs(to_moving @ fixed.grid.to_world[:ndim, :ndim]) @ fixed.grid.size
    extent += 2 * _SLACK * resolution * scale / scene.moving.grid.spacing
    moving = scene.moving.patches(project(matrix, centres), extent, resolution * scale)
    return View(metric, features(metric, fixed), features(metric, moving), scale)


def _edge_strength(level: Field) -> Floats:
    squares = level.holding(sum(part * part for part in level.gradient()))
    return level.backend.download(squares.filled()[0])
