"""From a user's arguments to pairs that the core can align, and from its answers to results."""

import os
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpureg.alignment.answers import ImagePair, Options
from gpureg.alignment.limits import NO_LIMITS, Limits
from gpureg.alignment.second_looks import align_pairs
from gpureg.alignment.trace import Trace
from gpureg.arrays import Floats
from gpureg.backends.protocol import Backend
from gpureg.backends.selection import get_backend
from gpureg.errors import InputError, InputTypeError, choose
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
    mirror: bool = False

    @classmethod
    def of(
        cls, transform: str, methods: Sequence[object], limits: Limits | None, channel: int | str | None,
        backend: str | Backend, mirror: bool = False,
    ) -> "Settings":  # fmt: skip
        """From `register`'s arguments; `methods` are its metric, optimizer, surrogate and sampling."""
        if not isinstance(limits, Limits | None):
            raise InputTypeError(
                f"limits must be a gpureg.Limits(shift=..., angle=..., scale=...), not {limits!r}"
            )
        model, recipe = choose("transform", transform, MODELS), Recipe.of(*methods)
        return cls(model, recipe, limits or NO_LIMITS, channel, get_backend(backend), bool(mirror))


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
    """Align pairs of one dimension in lock step."""
    known: dict[tuple[int, ...], Matched] = {}  # each image once, however many pairs share it
    pairs, identity = [], np.eye(problems[0].ndim + 1)
    for images, matched, start, seed, *_ in problems:
        keys = (
            (id(image.data), id(own.grey.grid), id(own.grey.mask))
            for image, own in zip(images, matched, strict=True)
        )
        fixed, moving = map(known.setdefault, keys, matched)
        pairs.append(ImagePair(fixed, moving, identity if start is None else start, start is not None, seed))
    options = Options(settings.model, settings.backend, settings.recipe, settings.limits, settings.mirror)
    return [
        Registration(
            transform=Transform.of_search(answer.matrix, *(own.grid for own in problem.matched)),
            reliable=answer.reliable,
            reason=answer.reason,
            margin=answer.ratio,
            error=answer.error,
            model=settings.model.name,
            notes=problem.notes + answer.notes,
            channel=settings.channel,
            device=settings.backend,
            sources=problem.images,
            files=problem.files,
            overviews=tuple(own.large.overview if own.large else None for own in problem.matched),
            rivals=answer.rivals,
            steps=trace.steps.get(row, []),
        )
        for row, (problem, answer) in enumerate(
            zip(problems, align_pairs(pairs, options, trace), strict=True)
        )
    ]


def _usable(source: ImageLike, name: str) -> Image:
    """The image, in memory unless it is better left in its file."""
    image = as_image(source, name)
    if min(image.grid.shape[-2:]) < LEAST_SIDE or min(image.grid.shape) < 2:
        raise InputError(
            f"{image.name} has shape {image.grid.shape}; at least {LEAST_SIDE} pixels a side are needed"
        )
    return image if image.stays_lazy else image.loaded()
