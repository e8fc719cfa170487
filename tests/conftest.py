import sys
from functools import cache

import pytest

from gpureg.backends.cuda import CudaBackend
from gpureg.backends.selection import get_backend, open_backend
from tests.standin import cupy as standin_cupy


@cache
def cuda_backend():
    """The card if there is one, else the real backend on the stand-in.

    A card that is there but fails its check fails the tests; it is not passed over.
    """
    try:
        import cupy
    except ImportError:
        return CudaBackend(standin_cupy)
    return CudaBackend(cupy if cupy.is_available() else standin_cupy)


@pytest.fixture(params=["numpy", "cpu", "cuda"])
def backend(request):
    chosen = cuda_backend() if request.param == "cuda" else get_backend(request.param)
    with chosen.active():
        yield chosen


def use_the_stand_in(monkeypatch):
    """`import cupy` gives the stand-in, and backends are chosen afresh."""
    for name in ("cupy", "cupyx", "cupyx.scipy"):
        monkeypatch.setitem(sys.modules, name, standin_cupy)
    open_backend.cache_clear()


@pytest.fixture
def standin(monkeypatch):
    use_the_stand_in(monkeypatch)
    yield standin_cupy
    open_backend.cache_clear()


@pytest.fixture
def large(monkeypatch):
    """Images of more than 64 KiB count as too large to hold."""
    monkeypatch.setattr("gpureg.geometry.image.LARGE_BYTES", 2**16)
    monkeypatch.setattr("gpureg.io.images._AT_ONCE_BYTES", 0)


@pytest.fixture
def run(capsys):
    """Run the command line in this process, giving its status, output and errors."""
    from gpureg.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capsys.readouterr()

    return run
