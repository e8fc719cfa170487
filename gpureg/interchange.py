"""Taking in arrays from NumPy, CuPy, PyTorch, JAX, Dask, Zarr and xarray."""

from typing import Any

import numpy as np

from gpureg.arrays import Pixels, is_on_gpu, to_host
from gpureg.errors import InputError, InputTypeError
from gpureg.extras import import_extra
from gpureg.lazy.array import Adopted, Data, LazyArray, whole

_CUDA_DEVICES = (2, 13)  # DLPack's codes for a card's own memory and for managed memory


def real_array(array: Any, name: str) -> Data:
    """An array of real numbers in this machine's byte order: lazy if it is, CuPy on a card, else NumPy.

    An array on a card is taken through DLPack, and shares its memory.
    """
    values = array if type(array) is np.ndarray else _adopted(array, name)
    if values.dtype.kind not in "buif":
        raise InputTypeError(f"{name} must hold real numbers, not {values.dtype}")
    if 0 in values.shape:
        raise InputError(f"{name} is empty: its shape is {values.shape}")
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def host_array(array: Any, name: str) -> Pixels:
    """As `real_array`, but always in the host's memory."""
    return to_host(whole(real_array(array, name)))


def _adopted(array: Any, name: str) -> Data:
    if isinstance(array, LazyArray):
        return array
    if hasattr(array, "coords"):  # xarray, which wraps any of the others
        array = array.data
    if chunks := getattr(array, "chunksize", None) or getattr(array, "chunks", None):  # Dask; Zarr, HDF5
        return Adopted(array, chunks)
    if np.ma.is_masked(array):
        return array.astype(np.result_type(array.dtype, np.float32)).filled(np.nan)
    if getattr(array, "requires_grad", False):
        array = array.detach()  # PyTorch shares no tensor that is part of a graph
    if "bfloat16" in str(getattr(array, "dtype", "")):  # which neither NumPy nor CuPy has
        array = array.float() if hasattr(array, "float") else array.astype(np.float32)
    if hasattr(array, "get") and is_on_gpu(array):
        return array
    if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _CUDA_DEVICES:
        return import_extra("cupy", "cuda13", f"taking {name} from a GPU").from_dlpack(array)
    try:
        return np.asarray(array)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array") from error
