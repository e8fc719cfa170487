"""How much of a job's time the card spends working."""

import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from gpureg.backends.cuda import CudaBackend


class _TimedCupy:
    """CuPy, with a CUDA event on either side of every kernel and FFT."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self.events = cupy, []
        self.fft = SimpleNamespace(rfftn=self._timed(cupy.fft.rfftn), irfftn=self._timed(cupy.fft.irfftn))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cupy, name)

    def RawKernel(self, *source: Any, **options: Any) -> Callable[..., Any]:  # noqa: N802
        return self._timed(self._cupy.RawKernel(*source, **options))

    def _timed(self, work: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            self.events.append((start := self._cupy.cuda.Event(), end := self._cupy.cuda.Event()))
            start.record()
            result = work(*arguments, **options)
            end.record()
            return result

        return call


def busy_share(cupy: Any, job: Callable[..., object]) -> float:
    """The share of `job(backend=...)` inside kernels and FFTs, without copies and array operations."""
    backend = CudaBackend(timed := _TimedCupy(cupy))
    job(backend=backend)
    timed.events.clear()
    start = time.perf_counter()
    job(backend=backend)
    cupy.cuda.runtime.deviceSynchronize()
    seconds = time.perf_counter() - start
    return sum(cupy.cuda.get_elapsed_time(*both) for both in timed.events) / 1e3 / seconds
