"""Registering one image to another."""

from gpureg.alignment.limits import Limits
from gpureg.alignment.trace import Trace
from gpureg.backends.protocol import Backend
from gpureg.io.images import ImageLike
from gpureg.io.transforms import TransformLike
from gpureg.metrics.protocol import Metric
from gpureg.metrics.sampling import Sampling
from gpureg.optimizers.protocol import Optimizer
from gpureg.progress import Progress, reporting, share_of
from gpureg.registration.problem import PairInputs, RegistrationProblem, Settings, solve
from gpureg.registration.result import Registration
from gpureg.surrogates.schedule import Surrogate

_READING = 0.5  # of the progress bar, if large images have their overviews made


def register(
    fixed: ImageLike,
    moving: ImageLike,
    transform: str = "rigid",
    *,
    metric: str | Metric = "auto",
    optimizer: str | Optimizer = "auto",
    surrogate: str | Surrogate | None = None,
    sampling: str | Sampling | None = None,
    initial: TransformLike | None = None,
    limits: Limits | None = None,
    mirror: bool = False,
    fixed_mask: ImageLike | None = None,
    moving_mask: ImageLike | None = None,
    channel: int | str | None = None,
    backend: str | Backend = "auto",
    seed: int = 0,
    progress: Progress | bool | None = None,
) -> Registration:
    """Find the transform that takes points of `fixed` to the same points of `moving`.

    The search covers every rotation, any shift that leaves a quarter of the smaller image
    overlapping and, where the model has scale, a factor of two either way.

    Args:
        fixed: A path, an `Image`, or an array as `Image.from_array` takes it; 2D or 3D, of any dtype. Of a
            large file or lazy array, only a small level and some patches are read.
        moving: Likewise. It may differ in size, dtype, channels and sensor.
        transform: `translation`, `rigid`, `similarity`, `affine` or, in 2D, `projective`.
        metric: A metric's name or object. It picks among the search's finalists and refines.
        optimizer: An optimizer's name or object, which then does that picking and refining.
        surrogate: A model's name or object, which predicts half of that optimizer's scores.
        sampling: Which pixels that picking and refining use: `all`, `grid`, `random` or `fresh`.
        initial: A matrix, `Transform` or transform file to start from, in the result's unit. The
            answer is this after a motion of the model, and ties go to the match nearest to it.
        limits: How far from `initial` the answer may be.
        mirror: The answer may also be a reflection, if that matches and no other placement does as well.
        fixed_mask: Non-zero on the fixed pixels to use.
        moving_mask: Non-zero on the moving pixels to use.
        channel: The index or name of the channel to match on, in images that have several.
        backend: `auto`, `cuda`, `cuda:N`, `cpu` or `numpy`.
        seed: On one backend, the same input and seed give the same bits.
        progress: True for a bar on the terminal, or a function of the step and the share done.

    Example:
        >>> import numpy as np
        >>> from scipy import ndimage
        >>> scene = ndimage.gaussian_filter(np.random.default_rng(0).random((200, 200)), 2)
        >>> result = register(scene[20:150, 30:160], -scene, "translation")
        >>> result.reliable, result.transform([0, 0]).round(1).tolist()
        (True, [30.0, 20.0])
    """
    settings = Settings.of(
        transform, (metric, optimizer, surrogate, sampling), limits, channel, backend, mirror
    )
    inputs = PairInputs(fixed, moving, fixed_mask, moving_mask, initial, seed)
    with reporting(progress) as report:
        problem = RegistrationProblem.of(inputs, settings, share_of(report, 0, _READING))
        start = _READING if any(own.large for own in problem.matched) else 0
        (result,) = solve([problem], settings, Trace(share_of(report, start, 1)))
        report("Done", 1.0)
    return result
