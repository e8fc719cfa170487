"""From a user's arguments to pairs that the core can align, and from its answers to results."""

import os
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpureg.alignment.global_alignment import align_globally
from gpureg.alignment.large_pyramids import LargePyramids
from gpureg.alignment.limits import NO_LIMITS, Limits
from gpureg.alignment.pairs import PairSet, magnification
from gpureg.alignment.regions import regions_of_interest
from gpureg.alignment.trace import Trace
from gpureg.alignment.verdict import Hypotheses
from gpureg.arrays import Flags, Floats, Integers
from gpureg.backends.protocol import Backend
from gpureg.backends.selection import get_backend
from gpureg.errors import InputError, InputTypeError, choose
from gpureg.geometry.grids import Grids
from gpureg.geometry.image import LARGE_BYTES, Image
from gpureg.geometry.models import MODELS, Model, get_model
from gpureg.geometry.transform import Transform
from gpureg.geometry.worlds import share_world
from gpureg.imaging.matched import Matched, matched_pair
from gpureg.io.images import ImageLike, as_image, as_mask
from gpureg.io.transforms import TransformLike, as_transform
from gpureg.progress import Progress, silence
from gpureg.recipe import Recipe
from gpureg.registration.result import Registration
from gpureg.settings import require_integer

LEAST_SIDE = 8  # pixels along x and y; a volume needs two slices
_LEVEL_PIXELS = {2: 2**18, 3: 2**20}  # about the most that a level of the smaller image has
_LEVEL_BYTES = {2: 32, 3: 110}  # for each of those pixels, over all the levels that a hard pair needs


class Settings(NamedTuple):
    """The options that all the pairs of a job share, checked."""

    model: Model
    recipe: Recipe
    limits: Limits
    channel: int | str | None
    backend: Backend

    @classmethod
    def of(
        cls, transform: str, methods: Sequence[object], limits: Limits | None, channel: int | str | None,
        backend: str | Backend,
    ) -> "Settings":  # fmt: skip
        """From `register`'s arguments; `methods` are its metric, optimizer, surrogate and sampling."""
        if not isinstance(limits, Limits | None):
            raise InputTypeError(
                f"limits must be a gpureg.Limits(shift=..., angle=..., scale=...), not {limits!r}"
            )
        model, recipe = choose("transform", transform, MODELS), Recipe.of(*methods)
        return cls(model, recipe, limits or NO_LIMITS, channel, get_backend(backend))


class PairInputs(NamedTuple):
    """What a user gives for one pair, as `register` takes it."""

    fixed: ImageLike
    moving: ImageLike
    fixed_mask: ImageLike | None = None
    moving_mask: ImageLike | None = None
    initial: TransformLike | None = None
    seed: int = 0


class RegistrationProblem(NamedTuple):
    """One pair, read and checked.

    Attributes:
        images: The fixed and the moving image, as they came.
        matched: What is matched of them, in one world.
        start: The user's initial matrix in that world, if there is one.
        seed: Of every random choice.
        notes: What the user should be told about that world.
        files: Those that any of it was read from.
    """

    images: tuple[Image, Image]
    matched: tuple[Matched, Matched]
    start: Floats | None
    seed: int
    notes: tuple[str, ...]
    files: tuple[Path, ...]

    @classmethod
    def of(
        cls, inputs: PairInputs, settings: Settings, progress: Progress = silence
    ) -> "RegistrationProblem":
        """Read whatever is a file, or its overview, and raise if the pair cannot be aligned."""
        require_integer("seed", inputs.seed, 0)
        images = _usable(inputs.fixed, "the fixed image"), _usable(inputs.moving, "the moving image")
        start = (
            None if inputs.initial is None else as_transform(inputs.initial, *share_world(*images)[:2]).matrix
        )
        masks = as_mask(inputs.fixed_mask, "the fixed mask"), as_mask(inputs.moving_mask, "the moving mask")
        get_model(settings.model.name, min(image.ndim for image in images))
        matched, notes = matched_pair(images, masks, settings.channel, settings.backend, progress)
        paths = [path for image in (*images, *masks) if image for path in image.files]
        paths += [Path(inputs.initial).absolute()] if isinstance(inputs.initial, str | os.PathLike) else []
        return cls(images, matched, start, inputs.seed % 2**63, notes, tuple(paths))

    @property
    def ndim(self) -> int:
        """2 or 3."""
        return self.images[0].ndim

    @property
    def pixel_bytes(self) -> int:
        """The memory of both images, or of what is kept of them."""
        return sum(
            min(image.nbytes, 2 * LARGE_BYTES) if image.is_lazy else image.nbytes for image in self.images
        )

    @property
    def feature_bytes(self) -> float:
        """About the most memory that aligning them takes besides."""
        small, large = sorted(prod(own.grid.shape) for own in self.matched)
        return float(_LEVEL_BYTES[self.ndim] * (small + large) * min(_LEVEL_PIXELS[self.ndim] / small, 1))


def solve(problems: Sequence[RegistrationProblem], settings: Settings, trace: Trace) -> list[Registration]:
    """Align pairs of one dimension in lock step. The smaller image of each is the one that is sampled."""
    with settings.backend.active():
        pairs, swapped = _pair_set(problems, settings)
        verdicts, hypotheses = align_globally(pairs, settings.recipe, trace)
    matrices = np.where(swapped[:, None, None], np.linalg.inv(verdicts.matrices), verdicts.matrices)
    matrices /= matrices[:, -1:, -1:]
    columns = (
        verdicts.reliable.tolist(),
        verdicts.reasons,
        verdicts.ratios.tolist(),
        _rivals(hypotheses, len(pairs)),
    )
    results = []
    for row, (problem, reliable, reason, ratio, rivals) in enumerate(zip(problems, *columns, strict=True)):
        transform = Transform.of_search(matrices[row], *(own.grid for own in problem.matched))
        job = (
            settings.model.name,
            problem.notes,
            settings.channel,
            settings.backend,
            problem.images,
            problem.files,
            tuple(own.large.overview if own.large else None for own in problem.matched),
        )
        results.append(
            Registration(transform, reliable, reason, ratio, *job, rivals, trace.steps.get(row, []))
        )
    return results


def _pair_set(problems: Sequence[RegistrationProblem], settings: Settings) -> tuple[PairSet, Flags]:
    """The pairs, and which of them have their images swapped."""
    matched, fixed, moving = _distinct_images(problems)
    images, ndim = regions_of_interest([own.grey for own in matched], settings.backend), problems[0].ndim
    if any(large := [own.large for own in matched]):
        images = LargePyramids(images, large)
    identity, centres = np.eye(ndim + 1), Grids.of([own.grid for own in matched]).centres
    starts = np.array([identity if problem.start is None else problem.start for problem in problems])
    covered = images.volumes[fixed] * magnification(starts, centres[fixed]) ** ndim
    swapped = images.volumes[moving] < 0.99 * covered
    starts = np.where(swapped[:, None, None], np.linalg.inv(starts), starts)
    fixed, moving = np.where(swapped, [moving, fixed], [fixed, moving])
    guided, seeds = np.array([(problem.start is not None, problem.seed) for problem in problems]).T
    pairs = PairSet.of(
        images, fixed, moving, settings.model, starts,
        limits=settings.limits, anchors=centres[fixed], guided=guided > 0, seeds=seeds,
    )  # fmt: skip
    return pairs, swapped


def _distinct_images(problems: Sequence[RegistrationProblem]) -> tuple[list[Matched], Integers, Integers]:
    """Each image once, however many pairs share it, and the indices of the fixed and the moving ones."""
    known: dict[tuple[int, ...], tuple[int, Matched]] = {}
    indices = [
        known.setdefault((id(image.data), id(own.grey.grid), id(own.grey.mask)), (len(known), own))[0]
        for problem in problems
        for image, own in zip(problem.images, problem.matched, strict=True)
    ]
    return [own for _, own in known.values()], np.array(indices[::2]), np.array(indices[1::2])


def _rivals(hypotheses: Hypotheses, count: int) -> list[dict[str, list[float]]]:
    rivals: list[dict[str, list[float]]] = [{} for _ in range(count)]
    for name, finalists in hypotheses.finalists.items():
        for own, z_scores in zip(rivals, (-np.sort(-finalists.z_scores)).tolist(), strict=True):
            if z_scores[0] >= 0:
                own[name] = [z for z in z_scores if z >= 0]
    return rivals


def _usable(source: ImageLike, name: str) -> Image:
    """The image, in memory unless it is better left in its file."""
    image = as_image(source, name)
    if min(image.grid.shape[-2:]) < LEAST_SIDE or min(image.grid.shape) < 2:
        raise InputError(
            f"{image.name} has shape {image.grid.shape}; at least {LEAST_SIDE} pixels a side are needed"
        )
    return image if image.stays_lazy else image.loaded()
