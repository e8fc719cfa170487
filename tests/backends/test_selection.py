import os
import re
import subprocess
import sys

import numpy as np
import pytest

import gpureg
from gpureg.backends import cuda
from gpureg.backends.selection import get_backend
from tests.scenes import error, motion, pair
from tests.standin.arrays import EVENTS
from tests.standin.kernels import KERNEL
from tests.stitching.scans import cut, grid


def test_auto_checks_a_card_once_and_then_uses_it(standin):
    assert get_backend("auto").name == "cuda"
    EVENTS.clear()
    assert get_backend("auto") is get_backend("cuda")
    assert not EVENTS


def test_that_check_runs_every_kernel(standin, monkeypatch):
    launched, compile_kernel = set(), standin.RawKernel

    def watched(code, name, **options):
        launched.add((re.findall(r'#line 1 "(.*)"', code)[-1], name))
        return compile_kernel(code, name, **options)

    monkeypatch.setattr(standin, "RawKernel", watched)
    get_backend("cuda")
    files = cuda.sources.FOLDER.glob("*.cu")
    assert launched == {(file.name, name) for file in files for name in re.findall(KERNEL, file.read_text())}


def test_auto_says_so_when_a_card_computes_wrongly(standin, monkeypatch, caplog):
    sound = cuda.CudaBackend.filter
    monkeypatch.setattr(cuda.CudaBackend, "filter", lambda self, *given: sound(self, *given[:-1], 1))
    assert get_backend("auto").name == "cpu"
    assert "Falling back to the cpu backend" in caplog.text
    assert "filtering disagrees" in caplog.text


def test_without_numba_auto_falls_back_to_numpy(standin, monkeypatch, caplog):
    monkeypatch.setattr(standin.cuda.runtime, "getDeviceCount", lambda: 0)
    monkeypatch.setitem(sys.modules, "gpureg.backends.cpu", None)
    assert get_backend("auto").name == "numpy"
    assert "Numba does not load" in caplog.text


@pytest.mark.parametrize(
    ("name", "kind", "words"), [("cuda:3", RuntimeError, "no GPU 3"), ("opencl", ValueError, "choose from")]
)
def test_a_backend_that_cannot_run_is_an_error_that_says_why(standin, name, kind, words):
    with pytest.raises(kind, match=words) as raised:
        get_backend(name)
    assert isinstance(raised.value, gpureg.GpuregError)


def test_a_full_card_is_a_clear_error(standin, monkeypatch):
    def full(*_):
        raise standin.OutOfMemoryError

    get_backend("cuda")
    monkeypatch.setattr(standin, "empty", full)
    with pytest.raises(gpureg.GpuregError, match="do not fit"):
        gpureg.register(*pair()[:2], backend="cuda")


def test_a_whole_registration_runs_on_every_backend(backend):
    fixed, moving, truth = pair((300, 320))  # large enough to end on patches
    mask = np.ones(fixed.shape, bool)
    mask[100:140, 50:200] = False
    result = gpureg.register(backend.upload(fixed), moving, fixed_mask=mask, backend=backend)
    assert result.reliable
    assert error(result.transform.matrix, truth, fixed.shape) < 0.05
    assert (
        np.corrcoef(result.warp()[110:190, 110:210].ravel(), np.abs(fixed - 0.35)[110:190, 110:210].ravel())[
            0, 1
        ]
        > 0.99
    )


def test_a_population_costs_one_launch_one_upload_and_one_download(standin):
    scorer = gpureg.Scorer(*pair()[:2], samples=500, backend="cuda")
    EVENTS.clear()
    scorer.score([motion((150, 170), turn) for turn in range(40)])
    assert +EVENTS == {"launch": 1, "upload": 1, "download": 1}


def test_tiles_share_the_launches_that_make_their_thumbnails(standin):
    def launches(columns):
        tiles, stage, _ = cut(grid(columns, 2), side=64, step=50)
        EVENTS.clear()
        gpureg.stitch(tiles, stage, align=False, backend="cuda")
        return EVENTS["launch"]

    get_backend("cuda")
    assert launches(2) == launches(8)


def test_a_population_too_large_for_one_launch_is_split(standin, monkeypatch):
    scorer = gpureg.Scorer(*pair()[:2], samples=500, backend="cuda")
    matrices = [motion((150, 170), turn) for turn in range(10)]
    together = scorer.score(matrices)
    monkeypatch.setattr(cuda, "_SCRATCH_BYTES", 3 * 4 * 32 * 32)
    EVENTS.clear()
    assert np.array_equal(scorer.score(matrices), together)
    assert EVENTS["launch"] == 4


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, env=os.environ | environment
    )


def test_kernels_compile_once_and_say_so(tmp_path):
    code = """
import numpy as np
from gpureg.backends.batches import ImageBatch
from gpureg.backends.cpu import CpuBackend
CpuBackend().pack_cells(ImageBatch.of(np.ones((1, 1, 3, 3), "f")))
"""
    first, second = (python(code, NUMBA_CACHE_DIR=str(tmp_path)).stderr for _ in range(2))
    assert first.count("Compiling") == 1
    assert second == ""


def test_the_thread_count_changes_no_bit():
    code = """
import gpureg
from tests.scenes import pair
print(gpureg.register(*pair((300, 320))[:2], "affine", backend="cpu").pixel_matrix.tolist())
"""
    here = gpureg.register(*pair((300, 320))[:2], "affine", backend="cpu").pixel_matrix.tolist()
    assert {python(code, NUMBA_NUM_THREADS=n).stdout for n in ("1", "5")} == {f"{here}\n"}
