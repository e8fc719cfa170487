"""Working ahead on threads, for code that releases the GIL: files, codecs and kernels."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

K = TypeVar("K")
R = TypeVar("R")

_MOST_THREADS = 16  # more would only wait for the disk or for the interpreter
_NAME = "gpureg-blocks"


def is_worker() -> bool:
    """Whether this is one of `threaded`'s threads, which keep every core busy between them."""
    return threading.current_thread().name.startswith(_NAME)


def threaded(work: Callable[[K], R], items: Iterable[K]) -> Iterator[R]:
    """`work` on each item in turn, done a few items ahead on threads."""
    items = iter(items)
    if len(first := list(islice(items, 2))) < 2:
        yield from map(work, first)
        return
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    pool, started = ThreadPoolExecutor(threads, _NAME), deque[Future[R]]()
    try:
        for item in chain(first, items):
            started.append(pool.submit(work, item))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def one_ahead(items: Iterable[R]) -> Iterator[R]:
    """The same items, each made on another thread while the one before it is in use."""
    remaining = iter(items)
    with ThreadPoolExecutor(1, "gpureg-ahead") as pool:
        upcoming = pool.submit(list, islice(remaining, 1))
        while ready := upcoming.result():
            upcoming = pool.submit(list, islice(remaining, 1))
            yield ready.pop()
