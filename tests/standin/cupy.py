"""The part of CuPy that gpureg may use. A test checks that the real one has all of it."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import scipy.fft

from tests.standin.arrays import EVENTS, DeviceArray, on_device
from tests.standin.kernels import RawKernel  # noqa: F401

VIEWS = ("ascontiguousarray", "broadcast_to", "moveaxis")
FUNCTIONS = (
    "abs",
    "arange",
    "concatenate",
    "indices",
    "isnan",
    "maximum",
    "minimum",
    "rint",
    "sqrt",
    "stack",
    "where",
    "zeros",
)
globals().update(
    {name: on_device(getattr(np, name), counted=name in FUNCTIONS) for name in VIEWS + FUNCTIONS}
)


def asarray(array):
    EVENTS["upload"] += 1
    return DeviceArray(np.array(array))


def empty(shape, dtype):
    array = np.empty(shape, dtype)
    array.view(np.uint8).fill(0x5A)  # so that a value left unwritten shows
    return DeviceArray(array)


class OutOfMemoryError(MemoryError):
    pass


fft = SimpleNamespace(rfftn=on_device(scipy.fft.rfftn), irfftn=on_device(scipy.fft.irfftn))
cuda = SimpleNamespace(
    Device=nullcontext,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda _: {"name": b"stand-in", "multiProcessorCount": 2},
        deviceSynchronize=lambda: None,
    ),
)
