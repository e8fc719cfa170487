"""Registering many pairs in lock step."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import TypeAlias

import numpy as np

from gpureg.alignment.limits import Limits
from gpureg.alignment.trace import Trace
from gpureg.backends.protocol import Backend
from gpureg.errors import GpuregError
from gpureg.io.images import ImageLike
from gpureg.io.transforms import TransformLike
from gpureg.metrics.protocol import Metric
from gpureg.metrics.sampling import Sampling
from gpureg.optimizers.protocol import Optimizer
from gpureg.progress import Progress, reporting
from gpureg.registration.arguments import line_up
from gpureg.registration.problem import PairInputs, RegistrationProblem, Settings, solve
from gpureg.registration.result import FailedRegistration, Registration
from gpureg.surrogates.schedule import Surrogate
from gpureg.threads import one_ahead, threaded

Outcome: TypeAlias = Registration | FailedRegistration

_PAIRS_AT_ONCE = 256  # by then a pair's share of the host's work has levelled off
_HOST_BYTES = 2**30  # of the pixels of those pairs; as much again may be read ahead
_PAIR_ERRORS = GpuregError, MemoryError, np.linalg.LinAlgError


def register_many(
    fixed: ImageLike | Iterable[ImageLike],
    moving: ImageLike | Iterable[ImageLike],
    transform: str = "rigid",
    *,
    metric: str | Metric = "auto",
    optimizer: str | Optimizer = "auto",
    surrogate: str | Surrogate | None = None,
    sampling: str | Sampling | None = None,
    initial: TransformLike | Sequence[TransformLike | None] | None = None,
    limits: Limits | None = None,
    mirror: bool = False,
    fixed_mask: ImageLike | Iterable[ImageLike | None] | None = None,
    moving_mask: ImageLike | Iterable[ImageLike | None] | None = None,
    channel: int | str | None = None,
    backend: str | Backend = "auto",
    seed: int | Iterable[int] = 0,
    progress: Progress | bool | None = None,
) -> list[Outcome]:
    """Register many pairs in shared launches. Each gets the result that `register` would give it.

    The pairs may differ in size, dtype and dimension. They are read and aligned a set at a time, so
    the work takes bounded memory. A result refers to its own arrays, but lets go of images that it
    read from files, and reads them again when they are needed.

    Args:
        fixed: One image for all the pairs, or a sequence: a list, any iterable, or an array whose
            first axis counts the pairs.
        moving: Likewise. At least one of the two is a sequence.
        transform: As in `register`, and so are `metric`, `optimizer`, `surrogate`, `sampling`,
            `limits`, `mirror`, `channel`, `backend` and `progress`.
        initial: One for all the pairs, or a sequence. So are `fixed_mask`, `moving_mask` and `seed`.

    Returns:
        A `Registration` for each pair, in order. A pair that cannot be read or aligned gets a
        `FailedRegistration` instead, which is not `reliable` and gives the `reason`.

    Raises:
        GpuregError: If an option or a shared image is bad, or the sequences differ in length.

    Example:
        >>> from scipy import ndimage
        >>> scene = ndimage.gaussian_filter(np.random.default_rng(0).random((200, 200)), 2)
        >>> found, failed = register_many(scene, [scene[20:150, 30:160], np.ones((90, 90))], "translation")
        >>> found.transform([30, 20]).round(1).tolist() == [0, 0]
        True
        >>> failed.reliable, failed.reason
        (False, 'the moving image is constant (1), so there is nothing to align')
    """
    settings = Settings.of(
        transform, (metric, optimizer, surrogate, sampling), limits, channel, backend, mirror
    )
    pairs, count = line_up(
        fixed=fixed, moving=moving, fixed_mask=fixed_mask, moving_mask=moving_mask, initial=initial, seed=seed
    )
    results: list[Outcome] = []
    with reporting(progress) as report:
        for inputs, result in register_each(pairs, settings):
            results.append(result.without_files(inputs[:2]) if isinstance(result, Registration) else result)
            report(f"{len(results)} pairs", len(results) / (count or len(results) + 1))
    return results


def register_each(pairs: Iterable[PairInputs], settings: Settings) -> Iterator[tuple[PairInputs, Outcome]]:
    """Each pair with its outcome, in order. While some are aligned, the next ones' files are read."""
    pairs = iter(pairs)
    first = list(islice(pairs, 1))
    reads_files = any(isinstance(image, str | os.PathLike) for inputs in first for image in inputs[:2])
    opened = (threaded if reads_files else map)(partial(_opened, settings), chain(first, pairs))
    for wave in (one_ahead if reads_files else iter)(_waves(opened, settings.backend)):
        sets = _sets(
            [problem for _, problem in wave if isinstance(problem, RegistrationProblem)],
            settings.backend.lanes,
        )
        solved = settings.backend.map(partial(_solved, settings), sets)
        outcomes = dict(zip(map(id, chain(*sets)), chain(*solved), strict=True))
        for inputs, problem in wave:
            yield inputs, outcomes[id(problem)] if isinstance(problem, RegistrationProblem) else problem


_Opened: TypeAlias = tuple[PairInputs, RegistrationProblem | FailedRegistration]


def _opened(settings: Settings, inputs: PairInputs) -> _Opened:
    try:
        return inputs, RegistrationProblem.of(inputs, settings)
    except _PAIR_ERRORS as error:
        return inputs, FailedRegistration(error)


def _waves(opened: Iterable[_Opened], backend: Backend) -> Iterator[list[_Opened]]:
    """As many pairs at a time as keep the device busy and fit in memory."""
    wave, pixels, features = list[_Opened](), 0, 0.0
    for inputs, problem in opened:
        wave.append((inputs, problem))
        if isinstance(problem, RegistrationProblem):
            pixels, features = pixels + problem.pixel_bytes, features + problem.feature_bytes
        if len(wave) == _PAIRS_AT_ONCE or pixels >= _HOST_BYTES or features >= backend.working_bytes:
            yield wave
            wave, pixels, features = [], 0, 0.0
    if wave:
        yield wave


def _sets(problems: list[RegistrationProblem], lanes: int) -> list[list[RegistrationProblem]]:
    """The pairs that are aligned together: those of one dimension, dealt out to the lanes."""
    alike = ([problem for problem in problems if problem.ndim == ndim] for ndim in (3, 2))
    return [own[lane::lanes] for own in alike for lane in range(min(lanes, len(own)))]


def _solved(settings: Settings, problems: list[RegistrationProblem]) -> list[Outcome]:
    """If a set fails, its halves are tried apart, until the pairs that cause it stand alone."""
    try:
        return list(solve(problems, settings, Trace()))
    except _PAIR_ERRORS as error:
        if len(problems) == 1:
            return [FailedRegistration(error)]
    middle = len(problems) // 2
    return _solved(settings, problems[:middle]) + _solved(settings, problems[middle:])
