"""`cupy.RawKernel` over the emulator. It refuses the mistakes that CuPy lets through in silence."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from tests.standin.arrays import DeviceArray, timed

HEADER = Path(__file__).with_name("emulator.hpp")
BUILD = Path(__file__).parents[2] / "build" / "standin"
SHARED_BYTES = 48 * 1024
KERNEL = r"__launch_bounds__\(THREADS[^)]*\)\s+(\w+)\("


@cache
def library(code, flags):
    names = re.findall(KERNEL, code)
    source = HEADER.read_text() + code + "".join(f"\nEXPORT({name})" for name in names)
    path = BUILD / f"{hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:16]}.so"
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        options = ["-std=c++17", "-shared", "-fPIC", "-fno-gnu-unique", "-fno-extern-tls-init"]
        options += ["-U_FORTIFY_SOURCE"]
        subprocess.run(
            ["g++", *options, *flags, "-xc++", "-", "-o", draft], input=source.encode(), check=True
        )
        draft.replace(path)
    return ctypes.PyDLL(str(path))  # which keeps the GIL: the emulator runs one launch at a time


class RawKernel:
    flags = ("-O2",)

    @timed(None)
    def __init__(self, code, name, options=()):
        compiled = library(code, self.flags)
        self.launch, signature = compiled[f"{name}_launch"], compiled[f"{name}_signature"]
        signature.restype = ctypes.c_char_p
        self.types = signature().decode().split()
        self.threads = int(re.search(r"#define THREADS (\d+)", code)[1])
        # Without barriers a block's threads can simply run in turn, which is much faster.
        body = code.partition(f"\n{name}(")[2].partition("\n}\n")[0]
        self.has_barriers = any(
            word in body for word in ("__syncthreads", "write_totals", "Candidate", "reduce(")
        )

    @timed("launch")
    def __call__(self, grid, block, arguments, shared_mem=0):
        x, y = (*grid, 1)[:2]
        if len(grid) > 2 or not (0 < x < 2**31 and 0 < y < 2**16) or block != (self.threads,):
            raise ValueError(f"bad launch shape {grid} x {block}")
        if shared_mem > SHARED_BYTES:
            raise ValueError("too much shared memory")
        values = [_checked(*pair) for pair in zip(arguments, self.types, strict=True)]
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        if not self.launch(x, y, self.threads, shared_mem, self.has_barriers, addresses):
            raise RuntimeError("some threads missed a barrier")


def _checked(argument, wanted):
    if isinstance(argument, np.ndarray):
        raise TypeError("a host array was passed to a kernel")
    if isinstance(argument, DeviceArray):
        if not argument.memory.flags.c_contiguous:
            raise TypeError("a strided array was passed to a kernel")
        value, found = np.array(argument.memory.ctypes.data, np.uintp), "*" + argument.dtype.str[1:]
    else:
        value = np.array(argument)  # as in CuPy, an int has 64 bits and a float is a double
        found = value.dtype.str[1:]
    if wanted.startswith("*row") and found in ("*i8", "*f8") and argument.nbytes % int(wanted[4:]) == 0:
        return value
    if found != wanted:
        raise TypeError(f"the kernel takes {wanted}, not {found}")
    return value
