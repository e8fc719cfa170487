"""A thread pool for kernels that release the GIL.

Numba's own `parallel=True` is not used: its thread layers break under fork, and when several
threads of a host program call in at once.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numba

from gpureg.backends.protocol import R, T

_LEAST_NANOSECONDS = 80_000  # of work for one thread; less is done sooner than it is handed over
_state = threading.local()


def thread_count() -> int:
    """All the cores that the process may use, or `NUMBA_NUM_THREADS`."""
    return int(numba.config.NUMBA_NUM_THREADS)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(thread_count() - 1, 1), thread_name_prefix="gpureg")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_map(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `work` to every item, on the calling thread and the pool. Nested calls run in turn."""
    helpers = min(thread_count(), len(items)) - 1
    if helpers < 1 or getattr(_state, "busy", False):
        return [work(item) for item in items]
    results: dict[int, R] = {}
    waiting = iter(range(len(items)))

    def drain() -> None:
        _state.busy = True
        try:
            for index in waiting:
                results[index] = work(items[index])
        finally:
            _state.busy = False
            for _ in waiting:  # after an error or an interrupt, leave the others nothing to start
                pass

    futures = [_pool().submit(drain) for _ in range(helpers)]
    drain()
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[index] for index in range(len(items))]


def split(kernel: Callable[..., None], count: int, nanoseconds: float, *arguments: Any) -> None:
    """Run `kernel(start, stop, *arguments)` over `count` items that take about this long in all."""
    shares = int(nanoseconds / _LEAST_NANOSECONDS)
    # Long jobs go in several pieces a thread, so that a slow core does not hold up the rest.
    pieces = max(min(shares, thread_count() * min(max(shares // 64, 1), 8), count), 1)
    if pieces == 1:
        kernel(0, count, *arguments)
        return
    edges = [count * piece // pieces for piece in range(pieces + 1)]
    thread_map(lambda span: kernel(*span, *arguments), list(pairwise(edges)))
