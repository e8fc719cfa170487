"""A thread pool for kernels that release the GIL.

Numba's own `parallel=True` is not used: its thread layers break under fork, and when several
threads of a host program call in at once.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any

import numba

from gpureg.backends.protocol import R, T
from gpureg.threads import is_worker

_LEAST_NANOSECONDS = 80_000  # of work for one thread; less is done sooner than it is handed over


def thread_count() -> int:
    """All the cores that the process may use, or `NUMBA_NUM_THREADS`."""
    return int(numba.config.NUMBA_NUM_THREADS)


@cache
def _pool() -> tuple[ThreadPoolExecutor, threading.Semaphore]:
    """The threads, and a token for each idle core. A thread that waits for others gives its core up."""
    threads = ThreadPoolExecutor(2 * thread_count(), thread_name_prefix="gpureg")
    return threads, threading.Semaphore(thread_count() - 1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_map(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `work` to every item, on the calling thread and on any idle cores. Calls may be nested."""
    (threads, idle), results, waiting = _pool(), dict[int, R](), iter(range(len(items)))

    def drain() -> None:
        try:
            for index in waiting:
                results[index] = work(items[index])
        finally:
            for _ in waiting:  # after an error or an interrupt, leave the others nothing to start
                pass

    helpers: list[Future[None]] = []
    while len(helpers) < len(items) - 1 and idle.acquire(blocking=False):
        helpers.append(threads.submit(drain))
        helpers[-1].add_done_callback(lambda _: idle.release())
    try:
        drain()
    finally:
        # Even after an error, since the helpers write to memory that only the caller keeps alive.
        if started := [helper for helper in helpers if not helper.cancel()]:
            idle.release()
            wait(started)
            idle.acquire()
    for helper in started:
        helper.result()
    return [results[index] for index in range(len(items))]


def split(kernel: Callable[..., None], count: int, nanoseconds: float, *arguments: Any) -> None:
    """Run `kernel(start, stop, *arguments)` over `count` items that take about this long in all."""
    shares = int(nanoseconds / _LEAST_NANOSECONDS)
    # Long jobs go in several pieces a thread, so that a slow core does not hold up the rest.
    pieces = max(min(shares, thread_count() * min(max(shares // 64, 1), 8), count), 1)
    if pieces == 1 or is_worker():
        kernel(0, count, *arguments)
        return
    edges = [count * piece // pieces for piece in range(pieces + 1)]
    thread_map(lambda span: kernel(*span, *arguments), list(pairwise(edges)))
