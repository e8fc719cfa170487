"""Arrays that are on a card stay there, and jobs seldom wait for it."""

import numpy as np
import pytest
import torch

import gpureg
from gpureg.arrays import is_on_gpu
from gpureg.backends.selection import get_backend
from tests.scenes import error, motion, moved, pair, texture
from tests.standin.arrays import BYTES, EVENTS
from tests.stitching.scans import cut, grid


class Foreign:
    """An array of another library on a card, as JAX's is: all that it offers is DLPack."""

    def __init__(self, array):
        self._array, self.shape = array, array.shape

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, 0


class CardTensor(torch.Tensor):
    """A real tensor that says it is on a card, and so refuses to become a NumPy array."""

    __cuda_array_interface__ = None

    def __dlpack_device__(self):
        return 2, 0

    def __array__(self, *_, **__):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")


def on_the_card(kind, array, cupy):
    if kind == "torch":
        return torch.tensor(array, requires_grad=array.dtype.kind == "f").as_subclass(CardTensor)
    return cupy.asarray(array) if kind == "cupy" else Foreign(np.array(array))


@pytest.fixture
def card(standin):
    get_backend("cuda")
    return standin


@pytest.mark.parametrize("kind", ["cupy", "torch", "dlpack"])
def test_an_array_on_the_card_is_registered_and_warped_with_no_copy_through_the_host(card, kind):
    fixed, moving, truth = pair((400, 420))
    images = [on_the_card(kind, own, card) for own in (fixed, np.dstack([moving] * 3), fixed > 0.05)]
    BYTES.clear()
    result = gpureg.register(*images[:2], fixed_mask=images[2], backend="cuda")
    warped = result.warp(device=True, fill=0)
    assert BYTES["upload"] + BYTES["download"] < fixed.nbytes / 4
    assert result.reliable
    assert error(result.transform.matrix, truth, fixed.shape) < 0.05
    assert is_on_gpu(warped)
    assert np.array_equal(warped.get(), result.warp(fill=0))


def test_a_series_and_tiles_on_the_card_are_not_copied_up_again(card):
    frames = np.array([moved(texture((256, 256)), motion((256, 256), k, k)) for k in range(3)])
    tiles, stage, _ = cut(grid(2, 1))
    series, resident = Foreign(frames), [card.asarray(tile) for tile in tiles]
    BYTES.clear()
    aligned = gpureg.register_stack(series, backend="cuda")
    assert BYTES["upload"] < frames[0].nbytes / 2
    assert error(aligned.matrices[2], motion((256, 256), 2, 2), (256, 256)) < 0.1
    ours, theirs = (gpureg.stitch(own, stage, backend="cuda") for own in (resident, tiles))
    assert np.array_equal(ours.fuse(match_exposure=True), theirs.fuse(match_exposure=True))


def test_an_array_on_the_card_serves_the_cpu_backend_and_is_saved(card, tmp_path):
    fixed, moving, _ = pair()
    result = gpureg.register(Foreign(fixed.copy()), card.asarray(moving), backend="cpu")
    assert np.array_equal(result.pixel_matrix, gpureg.register(fixed, moving, backend="cpu").pixel_matrix)
    assert isinstance(result.warp(device=True), np.ndarray)
    gpureg.save(result, tmp_path, report=True)
    gpureg.write(tmp_path / "moving.tif", card.asarray(moving))
    assert np.array_equal(gpureg.read(tmp_path / "moving.tif").array, moving)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_tensor_of_a_model_is_taken_where_it_is(backend, dtype):
    fixed, moving, truth = pair()
    where = "cuda" if backend.on_gpu and torch.cuda.is_available() else "cpu"
    tensors = (torch.tensor(own, dtype=dtype, device=where, requires_grad=True) for own in (fixed, moving))
    result = gpureg.register(*tensors, backend=backend)
    assert error(result.transform.matrix, truth, fixed.shape) < 0.05
    assert np.array_equal(backend.download(result.warp(device=True)), result.warp())


def test_what_a_job_asks_of_the_card_does_not_grow_with_its_pairs(card):
    def asked(count):
        EVENTS.clear()
        fixed, moving, _ = zip(*(pair((120 + k, 130), 10 * (k % 12)) for k in range(count)), strict=True)
        assert all(result.reliable for result in gpureg.register_many(fixed, moving, backend="cuda"))
        return np.array([EVENTS["launch"] + EVENTS["array operation"], EVENTS["download"]])

    assert (asked(36) < 1.5 * asked(12)).all()


def test_a_block_of_a_mosaic_is_fused_in_one_launch(card):
    mosaic = gpureg.stitch(*cut(grid(3, 2))[:2], backend="cuda")
    EVENTS.clear()
    mosaic.fuse()
    assert EVENTS["launch"] == EVENTS["download"] == 1
