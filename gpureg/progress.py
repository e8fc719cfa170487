"""Telling the user how far a job has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from gpureg.errors import InputTypeError

Progress: TypeAlias = Callable[[str, float], object]
"""Called with the current step and the share of the job that is done. Raising cancels the job."""


def silence(_step: str, _done: float) -> None:
    """Tell nobody."""


def share_of(progress: Progress, start: float, stop: float) -> Progress:
    """For a part of a job, which takes it from the share `start` to the share `stop`."""
    return lambda step, done: progress(step, start + (stop - start) * done)


@contextmanager
def reporting(progress: Progress | bool | None) -> Iterator[Progress]:
    """The user's own callback; for True, a bar on standard error if that is a terminal; else silence."""
    if callable(progress):
        yield progress
    elif progress not in (None, True, False):
        raise InputTypeError(
            f"progress must be True or a function of a step and a fraction, not {progress!r}"
        )
    elif progress and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress as Bar

        with Bar(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("", total=1)
            yield lambda step, done: bar.update(task, description=step, completed=done)
    else:
        yield silence
