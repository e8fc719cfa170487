"""Moving the bytes of 8-bit colour in whole words, which Numba has no way to say."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

PACKED = 16  # pixels
_BYTE, _INDEX = ir.IntType(8), ir.IntType(32)


def _element(context: Any, builder: Any, signature: Any, arguments: Any, position: int, kind: Any) -> Any:
    """The address of `array[index]`, which are the arguments from `position` on, as that of a `kind`."""
    array = context.make_array(signature.args[position])(context, builder, arguments[position])
    return builder.bitcast(builder.gep(array.data, [arguments[position + 1]]), kind.as_pointer())


def _load_word(_context: Any, source: Any, _start: Any) -> tuple[Any, Any]:
    """The eight bytes from `source[start]` on, with the first lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_element(context, builder, signature, arguments, 0, ir.IntType(64)), align=1)

    return numba.uint64(source, numba.int64), generate


def _prefetch(_context: Any, source: Any, _index: Any) -> tuple[Any, Any]:
    """Start bringing `source[index]` into the cache. The index may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [_element(context, builder, signature, arguments, 0, _BYTE), *map(_INDEX, (0, 3, 1))]
        )

    return numba.none(source, numba.int64), generate


def _pack_rgb(_context: Any, words: Any, _start: Any, target: Any, _to: Any) -> tuple[Any, Any]:
    """Store the three low bytes of each of `PACKED` 32-bit words, end to end, from `target[to]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        wide, kept = ir.VectorType(_BYTE, 4 * PACKED), [k for k in range(4 * PACKED) if k % 4 < 3]
        values = builder.load(_element(context, builder, signature, arguments, 0, wide), align=4)
        packed = builder.shuffle_vector(values, values, ir.Constant(ir.VectorType(_INDEX, len(kept)), kept))
        builder.store(packed, _element(context, builder, signature, arguments, 2, packed.type), align=1)

    return numba.none(words, numba.int64, target, numba.int64), generate


load_word: Callable[[Any, Any], Any] = intrinsic(_load_word)
prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)
pack_rgb: Callable[[Any, Any, Any, Any], None] = intrinsic(_pack_rgb)
