"""From a backend's name to a backend that is known to work."""

import logging
import re
from functools import cache
from importlib.util import find_spec
from itertools import pairwise

from gpureg.backends.protocol import Backend
from gpureg.errors import BackendError, InputError

NAMES = ("cuda", "cpu", "numpy")


def get_backend(backend: str | Backend = "auto") -> Backend:
    """`auto`, `cuda`, `cuda:N`, `cpu` or `numpy`. Each is set up, and checked, once a process."""
    if not isinstance(backend, str) and isinstance(backend, Backend):
        return backend
    if not re.fullmatch(r"auto|cpu|numpy|cuda(:\d+)?", name := str(backend).lower()):
        raise InputError(f"unknown backend {backend!r}; choose from auto, cuda, cuda:N, cpu, numpy")
    return open_backend(name)


@cache
def open_backend(name: str) -> Backend:
    """The backend of a valid name."""
    if name == "auto":
        return _best()
    if name == "numpy":
        from gpureg.backends.reference import NumpyBackend

        return NumpyBackend()
    return _cpu() if name == "cpu" else _cuda(int(name.partition(":")[2] or 0))


def backend_names() -> list[str]:
    """The backends in order of preference, with one for each card."""
    try:
        cards = get_backend("cuda").xp.cuda.runtime.getDeviceCount()
    except BackendError:
        cards = 1
    return [NAMES[0], *(f"cuda:{card}" for card in range(1, cards)), *NAMES[1:]]


def _best() -> Backend:
    for name, fallback in pairwise(NAMES):
        if name == "cuda" and not find_spec("cupy"):
            continue  # no GPU was ever meant to be used
        try:
            return open_backend(name)
        except BackendError as error:
            logging.getLogger("gpureg").warning("Falling back to the %s backend: %s", fallback, error)
    return open_backend("numpy")


def _cpu() -> Backend:
    try:
        from gpureg.backends.cpu import CpuBackend
    except ImportError as error:
        raise BackendError(f"the cpu backend cannot run: Numba does not load ({error})") from error
    return CpuBackend()


def _cuda(device: int) -> Backend:
    if not find_spec("cupy"):
        raise BackendError(
            "the cuda backend cannot run: CuPy is not installed. It comes with the extra cuda12 or "
            "cuda13: pip install 'cupy-cuda13x[ctk]'"
        )
    from gpureg.backends.cuda import CudaBackend
    from gpureg.backends.parity import check_parity

    try:
        import cupy

        if device >= (count := cupy.cuda.runtime.getDeviceCount()):
            raise BackendError(f"there is no GPU {device}; {count} found")
        backend = CudaBackend(cupy, device)
        check_parity(backend)
    except Exception as error:  # the driver, NVRTC and cuFFT each have exceptions of their own
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise BackendError(f"the cuda backend cannot run: {cause}") from error
    return backend
