"""The inner loop of every filter, in explicit vectors.

Left to itself, the compiler vectorises along a row, and so passes over the row once for every few taps
and finishes short rows one value at a time. LLVM splits these vectors into whatever the CPU has.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

WIDE, NARROW = 32, 8  # values
_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)


def _weighted_sum(lanes: int) -> Callable[..., None]:
    """`f(rows, taps, offset, skip_missing, target)`: store at the address `target` the sum of each tap
    times the `lanes` float32 values that lie `offset` bytes after its row's address.

    With `skip_missing`, the other taps share the weight of a NaN, unless it is the middle one's.
    """
    vector = ir.VectorType(_FLOAT, lanes)
    zeros = ir.Constant(vector, [0.0] * lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, taps = (context.make_array(signature.args[k])(context, builder, arguments[k]) for k in range(2))
        offset, skip_missing, target = arguments[2:]
        total, weight = (cgutils.alloca_once_value(builder, zeros) for _ in range(2))

        def values(index: Any) -> Any:
            address = builder.add(builder.load(builder.gep(rows.data, [index])), offset)
            return builder.load(builder.inttoptr(address, vector.as_pointer()), align=4)

        def tap(index: Any) -> Any:
            first = builder.insert_element(zeros, builder.load(builder.gep(taps.data, [index])), _INDEX(0))
            return builder.shuffle_vector(
                first, zeros, ir.Constant(ir.VectorType(_INDEX, lanes), [0] * lanes)
            )

        def add(to: Any, term: Any) -> None:
            builder.store(builder.fadd(builder.load(to), term, flags=["contract"]), to)

        def missing(own: Any) -> Any:
            return builder.fcmp_unordered("uno", own, own)

        with cgutils.for_range(builder, taps.nitems) as loop:
            add(total, builder.fmul(tap(loop.index), values(loop.index), flags=["contract"]))
        spoilt = cgutils.is_not_null(
            builder, builder.bitcast(missing(builder.load(total)), ir.IntType(lanes))
        )
        with builder.if_then(builder.and_(spoilt, skip_missing), likely=False):
            builder.store(builder.fmul(zeros, values(builder.lshr(taps.nitems, taps.nitems.type(1)))), total)
            with cgutils.for_range(builder, taps.nitems) as loop:
                own, factor = values(loop.index), tap(loop.index)
                add(total, builder.select(missing(own), zeros, builder.fmul(factor, own)))
                add(weight, builder.select(missing(own), zeros, factor))
            builder.store(builder.fdiv(builder.load(total), builder.load(weight)), total)
        builder.store(builder.load(total), builder.inttoptr(target, vector.as_pointer()), align=4)

    def typed(_context: Any, rows: Any, taps: Any, _offset: Any, _skip: Any, _target: Any) -> tuple[Any, Any]:
        return numba.none(rows, taps, numba.int64, numba.boolean, numba.int64), generate

    return intrinsic(typed)  # type: ignore[no-any-return]


wide_sum, narrow_sum, single_sum = map(_weighted_sum, (WIDE, NARROW, 1))
