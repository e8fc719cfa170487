"""How the CPU kernels are compiled."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import event
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. Full fastmath would also assume that NaN never occurs.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
_unkept: set[Callable[..., Any]] = set()


def kernel(function: F) -> F:
    """Compile on first use, keep the result on disk, and run without the GIL."""
    try:
        return cast("F", numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # neither the installation nor the user's home can be written to
        _unkept.add(function)
        return cast("F", numba.njit(**_OPTIONS)(function))


def inlined(function: F) -> F:
    """Compile into each kernel that calls it."""
    return cast("F", numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def _copy_four(_context: Any, source: Any, _start: Any, target: Any, _to: Any) -> tuple[Any, Any]:
    """`target[to:to + 4] = source[start:start + 4]` for float32, as one 16-byte move."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(position: int) -> Any:
            array = context.make_array(signature.args[position])(context, builder, arguments[position])
            element = builder.gep(array.data, [arguments[position + 1]])
            return builder.bitcast(element, ir.VectorType(ir.FloatType(), 4).as_pointer())

        builder.store(builder.load(address(0), align=4), address(2), align=4)

    return numba.none(source, numba.int64, target, numba.int64), generate


copy_four: Callable[[Any, Any, Any, Any], None] = intrinsic(_copy_four)


def _pointer(_context: Any, _address: Any) -> tuple[Any, Any]:
    """An address from a batch's table, for `numba.carray`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(numba.int64), generate


pointer: Callable[[Any], Any] = intrinsic(_pointer)


@cache
def _announce() -> None:
    fate = (
        "Set NUMBA_CACHE_DIR to a writable folder to keep them."
        if _unkept
        else "They are kept for next time."
    )
    logging.getLogger("gpureg").warning("Compiling CPU kernels for this kind of image. %s", fate)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Numba starts a compile event only when its disk cache has missed."""

    def on_start(self, event: Any) -> None:
        if str(event.data["dispatcher"].py_func.__module__).startswith(__package__):
            _announce()

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
