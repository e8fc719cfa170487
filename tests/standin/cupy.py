"""The part of CuPy that gpureg may use. A test checks that the real one has all of it."""

import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import scipy.fft
import scipy.ndimage

from tests.standin.arrays import BYTES, DeviceArray, on_device, timed
from tests.standin.kernels import RawKernel  # noqa: F401

VIEWS = ("ascontiguousarray",)
FUNCTIONS = (
    "abs", "arange", "bincount", "concatenate", "fmax", "fmin", "isfinite", "isnan", "log", "maximum",
    "minimum", "sort", "sqrt", "stack", "where", "zeros",
)  # fmt: skip
globals().update({name: on_device(getattr(np, name), is_view=name in VIEWS) for name in VIEWS + FUNCTIONS})


def asarray(array):
    if isinstance(array, DeviceArray):
        return array
    with timed("upload"):
        BYTES["upload"] += np.asarray(array).nbytes
        return DeviceArray(np.array(array))


def from_dlpack(array):
    return DeviceArray(np.from_dlpack(array))


@timed(None)
def empty(shape, dtype):
    array = np.empty(shape, dtype)
    array.view(np.uint8).fill(0x5A)  # so that a value left unwritten shows
    return DeviceArray(array)


class Event:
    def record(self):
        self.seconds = time.perf_counter()


class OutOfMemoryError(MemoryError):
    pass


ndimage = SimpleNamespace(affine_transform=on_device(scipy.ndimage.affine_transform))  # of cupyx.scipy
fft = SimpleNamespace(rfftn=on_device(scipy.fft.rfftn), irfftn=on_device(scipy.fft.irfftn))
cuda = SimpleNamespace(
    Device=nullcontext,
    Event=Event,
    get_elapsed_time=lambda start, end: 1e3 * (end.seconds - start.seconds),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda _: {
            "name": b"stand-in",
            "multiProcessorCount": 2,
            "totalGlobalMem": 2**35,
        },
        deviceSynchronize=lambda: None,
    ),
)
