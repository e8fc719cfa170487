"""Arrays that behave as CuPy's do: they never mix with host arrays or become one unasked."""

from collections import Counter

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

EVENTS = Counter()
"""Counts of `launch`, `array operation`, `upload` and `download`."""

VIEWS = ("reshape", "swapaxes", "transpose", "ravel")
METHODS = ("argmax", "astype", "conj", "copy", "max", "mean", "min", "sum", "clip")


def on_host(value):
    """What NumPy should see in place of an argument."""
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a host array cannot take part in a device operation")
    if isinstance(value, tuple | list):
        return type(value)(map(on_host, value))
    return value


def on_device(function, *, counted=True):
    """A NumPy function that takes and returns device arrays."""

    def call(*arguments, **options):
        EVENTS["array operation"] += counted
        with np.errstate(all="ignore"):
            result = function(*on_host(arguments), **{k: on_host(v) for k, v in options.items()})
        return DeviceArray(np.asarray(result))

    return call


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, memory):
        self.memory = memory

    def get(self):
        EVENTS["download"] += 1
        return self.memory.copy()

    @property
    def __cuda_array_interface__(self):
        return self.memory.__array_interface__

    @property
    def T(self):  # noqa: N802
        return DeviceArray(self.memory.T)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self.memory, name)
        if name in VIEWS + METHODS:
            return on_device(getattr(self.memory, name), counted=name in METHODS)
        raise AttributeError(name)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return on_device(getattr(ufunc, method))(*inputs, **options)

    def __getitem__(self, index):
        return DeviceArray(np.asarray(self.memory[on_host(index)]))

    def __setitem__(self, index, value):
        EVENTS["array operation"] += 1
        self.memory[on_host(index)] = on_host(value)

    def __len__(self):
        return len(self.memory)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __bool__(self):
        raise TypeError("testing a device array would wait for the card; download it")
