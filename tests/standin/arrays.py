"""Arrays that behave as CuPy's do: they never mix with host arrays or become one unasked."""

import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

EVENTS = Counter()
"""Counts of `launch`, `array operation`, `upload` and `download`."""
BYTES = Counter()
"""What went through each `upload` and `download`."""
SECONDS = Counter()
"""The time spent in each of those, which on a card would not be the host's."""

VIEWS = ("reshape", "swapaxes", "transpose", "ravel", "view")
METHODS = ("all", "any", "argmax", "astype", "conj", "copy", "max", "mean", "min", "sum", "clip")


@contextmanager
def timed(event):
    """Count what happens inside as one such event, and time it; None only times it."""
    start, before = time.perf_counter(), SECONDS.total()
    try:
        yield
    finally:
        EVENTS[event] += event is not None
        SECONDS[event] += time.perf_counter() - start - (SECONDS.total() - before)


def on_host(value):
    """What NumPy should see in place of an argument."""
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a host array cannot take part in a device operation")
    if isinstance(value, tuple | list):
        return type(value)(map(on_host, value))
    return value


def on_device(function, *, is_view=False):
    """A NumPy function that takes and returns device arrays. A view that must copy is an operation too."""

    def call(*arguments, **options):
        with timed(None if is_view else "array operation"), np.errstate(all="ignore"):
            result = np.asarray(function(*on_host(arguments), **{k: on_host(v) for k, v in options.items()}))
            if is_view and not np.may_share_memory(result, arguments[0].memory):
                EVENTS["array operation"] += 1
            return DeviceArray(result)

    return call


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, memory):
        self.memory = memory

    def __del__(self):
        if self.memory.nbytes > 2**20:  # CuPy would keep it in a pool
            with timed(None):
                del self.memory

    @timed("download")
    def get(self):
        BYTES["download"] += self.memory.nbytes
        return self.memory.copy()

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        return self.memory.__dlpack__(**options)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        return self.memory.__array_interface__

    @property
    def T(self):  # noqa: N802
        return DeviceArray(self.memory.T)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype", "nbytes"):
            return getattr(self.memory, name)
        if name in VIEWS + METHODS:
            return partial(on_device(getattr(np.ndarray, name), is_view=name in VIEWS), self)
        raise AttributeError(name)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return on_device(getattr(ufunc, method))(*inputs, **options)

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, DeviceArray) for part in parts):
            return on_device(np.ndarray.__getitem__)(self, index)
        return DeviceArray(np.asarray(self.memory[on_host(index)]))

    @timed("array operation")
    def __setitem__(self, index, value):
        self.memory[on_host(index)] = on_host(value)

    def __len__(self):
        return len(self.memory)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __bool__(self):
        raise TypeError("testing a device array would wait for the card; download it")
