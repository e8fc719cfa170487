"""Registering one image to another."""

from dataclasses import replace

import numpy as np

from gpureg.backends.protocol import Backend
from gpureg.backends.selection import get_backend
from gpureg.errors import InputError, InputTypeError
from gpureg.geometry.image import Image
from gpureg.geometry.models import get_model
from gpureg.geometry.transform import Transform
from gpureg.geometry.worlds import share_world
from gpureg.imaging.grey import Grey
from gpureg.io.images import ImageLike, as_image, as_mask
from gpureg.io.transforms import TransformLike, as_transform
from gpureg.metrics.protocol import Metric
from gpureg.metrics.sampling import Sampling
from gpureg.optimizers.protocol import Optimizer
from gpureg.progress import Progress, reporting
from gpureg.recipe import Recipe
from gpureg.registration.choice import choose_answer, heed
from gpureg.registration.exposure import Exposure, survey
from gpureg.registration.fit import check_fit
from gpureg.registration.limits import Limits
from gpureg.registration.pyramid import Pyramid
from gpureg.registration.refinement import refine
from gpureg.registration.result import Registration
from gpureg.registration.scene import Scene
from gpureg.registration.search import search
from gpureg.registration.trace import Trace
from gpureg.settings import require_integer
from gpureg.surrogates.schedule import Surrogate

LEAST_SIDE = 8  # pixels along x and y; a volume needs two slices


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
        fixed: A NumPy or CuPy array, a path or an `Image`; 2D or 3D, of any dtype.
        moving: Likewise. It may differ in size, dtype, channels and sensor.
        transform: `translation`, `rigid`, `similarity`, `affine` or, in 2D, `projective`.
        metric: A metric's name or object. It picks among the search's finalists and refines.
        optimizer: An optimizer's name or object, which then does that picking and refining.
        surrogate: A model's name or object, which predicts half of that optimizer's scores.
        sampling: Which pixels that picking and refining use: `all`, `grid`, `random` or `fresh`.
        initial: A matrix, `Transform` or transform file to start from, in the result's unit. The
            answer is this after a motion of the model, and ties go to the match nearest to it.
        limits: How far from `initial` the answer may be.
        fixed_mask: Non-zero on the fixed pixels to use.
        moving_mask: Non-zero on the moving pixels to use.
        channel: The index or name of the channel to match on, in images that have several.
        backend: `auto`, `cuda`, `cuda:N`, `cpu` or `numpy`.
        seed: On one backend, the same input and seed give the same bits.
        progress: True for a bar on the terminal, or a function of the step and the share done.

    Example:
        >>> from scipy import ndimage
        >>> scene = ndimage.gaussian_filter(np.random.default_rng(0).random((200, 200)), 2)
        >>> result = register(scene[20:150, 30:160], -scene, "translation")
        >>> result.reliable, result.transform([0, 0]).round(1).tolist()
        (True, [30.0, 20.0])
    """
    recipe = Recipe.of(metric, optimizer, surrogate, sampling)
    require_integer("seed", seed, 0)
    if not isinstance(limits, Limits | None):
        raise InputTypeError(
            f"limits must be a gpureg.Limits(shift=..., angle=..., scale=...), not {limits!r}"
        )
    images = as_image(fixed, "the fixed image"), as_image(moving, "the moving image")
    world = share_world(*images)
    model = get_model(transform, world.fixed.ndim)
    grids = world.fixed.grid, world.moving.grid
    start = (
        np.eye(world.fixed.ndim + 1)
        if initial is None
        else as_transform(initial, world.fixed, world.moving).matrix
    )
    exposures = (
        _survey(world.fixed, fixed_mask, "the fixed mask", channel),
        _survey(world.moving, moving_mask, "the moving mask", channel),
    )
    device = get_backend(backend)
    with reporting(progress) as report, device.active():
        trace = Trace(report)
        first, second = (Pyramid(exposure, device) for exposure in exposures)
        scene = Scene(
            first, second, model, start, initial is not None, limits or Limits(), grids[0].centre, seed
        )
        if swapped := second.volume < first.volume * scene.start_scale**scene.ndim * 0.99:
            scene = replace(
                scene, fixed=second, moving=first, start=np.linalg.inv(start), anchor=grids[1].centre
            )
        contest = search(scene, trace)
        verdict = choose_answer(scene, contest, recipe)
        if contest.looks:
            verdict = heed(contest, verdict, refine(scene, verdict.matrix, recipe, trace))
            verdict = check_fit(scene, verdict)
        report("Done", 1.0)
    matrix = np.linalg.inv(verdict.matrix) if swapped else verdict.matrix
    rivals = {
        look: sorted(matches.evidence.tolist(), reverse=True) for look, matches in contest.looks.items()
    }
    return Registration(
        Transform(matrix / matrix[-1, -1], *grids), verdict.reliable, verdict.reason, verdict.margin,
        model.name, world.notes, channel, device, *images, rivals, trace.steps,
    )  # fmt: skip


def _survey(image: Image, mask: ImageLike | None, mask_name: str, channel: int | str | None) -> Exposure:
    if min(image.grid.shape[-2:]) < LEAST_SIDE or min(image.grid.shape) < 2:
        raise InputError(
            f"{image.name} has shape {image.grid.shape}; at least {LEAST_SIDE} pixels a side are needed"
        )
    return survey(Grey.of(image, as_mask(mask, mask_name), channel))
