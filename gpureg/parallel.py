"""Independent tasks, in this process or on a Dask cluster."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from gpureg.backends.protocol import Backend
from gpureg.errors import InputError
from gpureg.extras import import_extra

K = TypeVar("K")
R = TypeVar("R")

_AHEAD = 4  # tasks in flight for each worker thread; more would only hold memory
_MOST_AT_ONCE = 64
_CONNECT_SECONDS = 10


@contextmanager
def connected(client: Any) -> Iterator[Any]:
    """A `distributed.Client` as it is, a new one for a scheduler's address, or None."""
    if not isinstance(client, str):
        yield client
        return
    distributed = import_extra("distributed", "cluster", "using a scheduler")
    try:
        opened = distributed.Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {client}: {error}") from error
    with opened:
        yield opened


def completed(
    work: Callable[..., R],
    tasks: Iterable[tuple[K, tuple[Any, ...]]],
    client: Any,
    lost: Callable[[Exception], R] | None = None,
) -> Iterator[tuple[K, R]]:
    """Each task's key and `work(*arguments)`, as they finish. Dask repeats what a lost worker held.

    Dask blames every task that a dead worker held, so those are tried again at the end, one at a time.
    `lost` gives the result of a task that kills its workers even then; without it, that is an error.
    """
    tasks = iter(tasks)
    if client is None:
        yield from ((key, work(*arguments)) for key, arguments in tasks)
        return
    distributed = import_extra("distributed", "cluster", "using a cluster")
    running, started, suspects = distributed.as_completed(loop=client.loop), {}, []

    def submit(count: int) -> None:
        for key, arguments in islice(tasks, count):
            # One opaque argument, so that Dask does not search the others for its own keys.
            started[future := client.submit(_Call(work, arguments), pure=False)] = key, arguments
            running.add(future)

    try:
        submit(_AHEAD * max(sum(client.nthreads().values()), 2))
        for future in running:
            key, arguments = started.pop(future)
            try:
                result = future.result()
            except distributed.KilledWorker:
                suspects.append((key, arguments))
            else:
                yield key, result
            submit(1)
        for key, arguments in suspects:
            try:
                result = client.submit(_Call(work, arguments), pure=False).result()
            except distributed.KilledWorker as error:
                if lost is None:
                    raise
                result = lost(error)
            yield key, result
    finally:
        client.cancel(list(started))


def in_order(work: Callable[[K], R], items: Iterable[K], backend: Backend, client: Any) -> Iterator[R]:
    """`work` on each item in turn, a few at a time on the backend's threads or on the cluster."""

    def on_device(item: K) -> R:
        with backend.active():
            return work(item)

    items = iter(items)
    width = (
        _AHEAD * (os.cpu_count() or 1)
        if client is None
        else 2 * _AHEAD * max(sum(client.nthreads().values()), 1)
    )
    while batch := list(islice(items, min(width, _MOST_AT_ONCE))):
        if client is None:
            yield from backend.map(on_device, batch)
        else:
            results = dict(completed(on_device, ((k, (item,)) for k, item in enumerate(batch)), client))
            yield from (results.pop(k) for k in range(len(batch)))


class _Call:
    def __init__(self, work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.work, self.arguments, self.__name__ = work, arguments, getattr(work, "__name__", "gpureg")

    def __call__(self) -> Any:
        return self.work(*self.arguments)
