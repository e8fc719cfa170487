"""The CUDA source, checked without a card: by NVIDIA's compiler and under the sanitizers."""

import os
import platform
import re
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

from gpureg.backends.cuda import sources
from gpureg.geometry.models import MODELS
from tests.standin import arrays, cupy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs NVRTC and GCC's sanitizers")

SCORING = [
    sources.histogram(2, 1),
    sources.histogram(3, 2),
    sources.gradients(3),
    sources.moments(2, 121),
    sources.moments(2, 2),
    sources.moments(3, 5),
    sources.cosine(2, 2, perspective=True),
    sources.cosine(3, 5),
]
IMAGING = [
    sources.pixels(),
    sources.filtering(3),
    sources.resampling(3),
    sources.correlation(2),
    sources.fusion(np.dtype("u2")),
    sources.ascent(2, MODELS["projective"], newton=False),
    sources.ascent(3, MODELS["rigid"], newton=True),
    sources.warp(2, 1, np.dtype("f4")),
    sources.warp(3, 3, np.dtype("i8")),
]


def compile_for(source, architecture):
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(source.text(), "gpureg.cu", [], [])
    nvrtc.compileProgram(program, [*sources.OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v"])
    return nvrtc.getCUBIN(program), nvrtc.getProgramLog(program)


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_every_kernel_compiles_and_the_scoring_ones_do_not_spill(architecture):
    for source in SCORING + IMAGING:
        binary, log = compile_for(source, architecture)
        assert binary
        assert "warning" not in log
        if source in SCORING:
            assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}


def test_the_real_cupy_has_all_that_the_stand_in_offers():
    import cupy as real

    assert all(hasattr(real, name) for name in cupy.VIEWS + cupy.FUNCTIONS)
    assert all(hasattr(real.ndarray, name) for name in arrays.VIEWS + arrays.METHODS)
    for path in ("fft", "cuda", "cuda.memory", "cuda.runtime"):
        ours, theirs = map(attrgetter(path), (cupy, real))
        assert set(vars(ours)) <= set(dir(theirs))


@pytest.mark.parametrize(
    ("position", "wrong", "complaint"),
    [
        (3, 1, "takes i4, not i8"),
        (0, np.zeros(4, np.float32), "host array"),
        (0, cupy.zeros(8, np.float32)[::2], "strided"),
        (0, cupy.zeros(4, np.float64), r"takes \*f4, not \*f8"),
    ],
    ids=["python int", "host array", "strided array", "wrong dtype"],
)
def test_the_stand_in_refuses_what_cupy_would_misread(position, wrong, complaint):
    source, values = sources.correlation(2), cupy.zeros(4, np.float32)
    arguments = [values, values, cupy.zeros(1, np.int64), *map(np.int32, (2, 2, 1, 1)), values.copy()]
    arguments[position] = wrong
    with pytest.raises(TypeError, match=complaint):
        cupy.RawKernel(source.text(), "peaks")((1,), (source.threads,), arguments)


def sanitize(kind, *fault):
    name = "libtsan.so" if kind == "thread" else "libasan.so"
    runtime = subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
    settings = [f"LD_PRELOAD={runtime}", "ASAN_OPTIONS=detect_leaks=0", "TSAN_OPTIONS=halt_on_error=1"]
    # Without address randomisation, which the sanitizers of older compilers cannot cope with.
    command = [
        "setarch",
        platform.machine(),
        "-R",
        "env",
        *settings,
        sys.executable,
        "-m",
        "tests.standin.sanitized",
    ]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        [*command, kind, *fault],
        capture_output=True,
        text=True,
        env=environment,
        cwd=Path(__file__).parents[2],
    )


@pytest.mark.parametrize("kind", ["address,undefined", "thread"])
def test_the_kernels_are_clean_under_the_sanitizers(kind):
    outcome = sanitize(kind)
    assert outcome.returncode == 0, outcome.stderr


@pytest.mark.parametrize(
    ("kind", "old", "new", "report"),
    [
        ("address,undefined", "if (place.fraction[2] > 0.0f)", "", "heap-buffer-overflow"),
        ("thread", "dynamic_shared[i] = 0;\n  __syncthreads();", "dynamic_shared[i] = 0;", "data race"),
        ("thread", "atomicAdd(&joint[row + bin_of(value, bins)], 1u)", "++joint[row]", "data race"),
    ],
    ids=["overrun", "missing barrier", "missing atomic"],
)
def test_the_sanitizers_catch_a_planted_fault(kind, old, new, report):
    assert report in sanitize(kind, old, new).stderr
