"""Scoring whole populations of transforms."""

from dataclasses import fields, is_dataclass, replace
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from gpureg.arrays import Floats
from gpureg.backends.protocol import Backend
from gpureg.backends.selection import get_backend
from gpureg.errors import InputError, TooLargeError
from gpureg.geometry.grids import Grids
from gpureg.imaging.features import FeatureBatch, grey_batch
from gpureg.imaging.grey import Grey, pixel_batch
from gpureg.imaging.matched import matched_pair
from gpureg.interchange import host_array
from gpureg.io.images import ImageLike, as_image, as_mask
from gpureg.memory import require_memory
from gpureg.methods import method
from gpureg.metrics.catalogue import METRICS
from gpureg.metrics.comparison import Comparison
from gpureg.metrics.protocol import Metric
from gpureg.metrics.sampling import SAMPLINGS, AllPixels, DrawnSamples, RandomPixels, Sampling
from gpureg.settings import require_integer

_MOST_PIXELS = 2**31 - 2**24  # the kernels index with 32 bits
_BYTES_A_PIXEL = 20


class Scorer:
    """A metric between two images, by its plain definition, for many transforms at once.

    Interpolation is linear, bins are equal between each image's least and greatest value, and
    points outside the moving image or a mask are left out.

    Args:
        fixed: A NumPy, CuPy, PyTorch or JAX array, a path or an `Image`.
        moving: Likewise.
        metric: A metric's name or object.
        bins: Of a histogram metric, along each axis. By default the metric's own, which is 32.
        samples: How many fixed pixels to draw at random, once. None takes them all.
        fixed_mask: Non-zero on the fixed pixels to use.
        moving_mask: Non-zero on the moving pixels to use.
        sampling: Instead of `samples`: `all`, `grid`, `random` or `fresh`, with any settings.
        channel: The index or name of the channel to use, in images that have several.
        backend: `auto`, `cuda`, `cuda:N`, `cpu` or `numpy`.
        seed: Of the random samples.

    Example:
        >>> stripes = np.tile([0, 0, 1, 1], (8, 2))
        >>> Scorer(stripes, 1 - stripes).score([np.eye(3)]).round(4).tolist()  # log 2
        [0.6931]
    """

    def __init__(
        self,
        fixed: ImageLike,
        moving: ImageLike,
        metric: str | Metric = "mi",
        bins: int | None = None,
        samples: int | None = None,
        backend: str | Backend = "auto",
        *,
        fixed_mask: ImageLike | None = None,
        moving_mask: ImageLike | None = None,
        sampling: str | Sampling | None = None,
        channel: int | str | None = None,
        seed: int = 0,
    ) -> None:
        self.metric = _with_bins(method("metric", metric, METRICS, Metric), bins)
        if samples is not None and sampling is not None:
            raise InputError("give either samples or sampling, not both")
        default = AllPixels() if samples is None else RandomPixels(count=samples)
        points = method("sampling", sampling or default, SAMPLINGS, Sampling)
        require_integer("seed", seed, 0)
        images = as_image(fixed, "the fixed image"), as_image(moving, "the moving image")
        self.backend, self._side = get_backend(backend), images[0].ndim + 1
        masks = as_mask(fixed_mask, "the fixed mask"), as_mask(moving_mask, "the moving mask")
        greys = [own.grey for own in matched_pair(images, masks, channel, self.backend)[0]]
        with self.backend.active():
            first, second = (self.metric.features(whole_image(grey, self.backend)) for grey in greys)
            drawn = DrawnSamples(points, first, np.ones(1, int), np.array([seed]))
            self._comparison = Comparison(self.metric, first, second, drawn)

    def score(self, matrices: ArrayLike) -> Floats:
        """Score (..., 3, 3) or (..., 4, 4) matrices from fixed to moving, in the images' world.

        Higher is better. A matrix that leaves no point to compare, or is not finite, scores -inf.
        """
        side = self._side
        given = matrices if 0 in np.shape(matrices) else host_array(matrices, "the matrices")
        values = np.asarray(given, float)
        if values.shape[-2:] != (side, side):
            raise InputError(f"the matrices must have shape (n, {side}, {side}), not {values.shape}")
        population = values.reshape(-1, side, side)
        with self.backend.active():
            return self._comparison.score(population, np.zeros(len(population), int)).values.reshape(
                values.shape[:-2]
            )


def whole_image(grey: Grey, backend: Backend) -> FeatureBatch:
    """Every pixel, windowed between the least and the greatest value."""
    if (pixels := prod(grey.grid.shape)) > _MOST_PIXELS:
        raise TooLargeError(
            f"{grey.name} has {pixels:,} pixels; at most {_MOST_PIXELS:,} can be scored at once"
        )
    require_memory(f"scoring every pixel of {grey.name}", pixels * _BYTES_A_PIXEL)
    grey, grids = grey.on(backend), Grids.of([grey.grid])
    windows = np.array([grey.full_range(backend)])
    return grey_batch(backend, pixel_batch([grey]), grids, windows, np.ones_like(grids.sizes))


def _with_bins(metric: Metric, bins: int | None) -> Metric:
    if bins is not None and is_dataclass(metric) and "bins" in {field.name for field in fields(metric)}:
        return replace(metric, bins=bins)
    return metric
