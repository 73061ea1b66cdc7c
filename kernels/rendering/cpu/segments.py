"""Vector operations on a segment of an array: a load that stops at its end, and running sums."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...simd.vectors import Vector, call_llvm, constant_lanes, llvm_suffix


@intrinsic
def load_where(_: Any, array: Any, index: Any, flags: Any) -> Any:
    """The elements from `index` on whose flags are set, and zeros. No other is read."""
    result = Vector(array.dtype, flags.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, vector = (
            context.make_array(array)(context, builder, args[0]),
            context.get_value_type(result),
        )
        for lane in range(flags.lanes if context.enable_boundscheck else 0):
            with builder.if_then(builder.extract_element(args[2], ir.IntType(32)(lane))):
                touched = builder.add(args[1], args[1].type(lane))
                cgutils.do_boundscheck(context, builder, touched, source.nitems)
        address = builder.bitcast(builder.gep(source.data, [args[1]]), vector.as_pointer())
        name, zeros = f"llvm.masked.load.{llvm_suffix(result)}.p0", ir.Constant(vector, None)
        return call_llvm(builder, name, vector, address, ir.IntType(32)(1), args[2], zeros)

    return result(array, types.int64, flags), emit


@intrinsic
def joined(_: Any, low: Any, high: Any) -> Any:
    """`np.concatenate` of two vectors of one type."""
    order = constant_lanes(range(2 * low.lanes))
    result = Vector(low.dtype, 2 * low.lanes)
    return result(low, low), lambda _, builder, __, args: builder.shuffle_vector(*args, order)


def _exclusive_scan(lanes: int, direction: int) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def shifted(values: Any, distance: int) -> Any:
            sources = (lane - direction * distance for lane in range(lanes))
            order = constant_lanes(source if 0 <= source < lanes else lanes for source in sources)
            return builder.shuffle_vector(values, ir.Constant(values.type, None), order)

        sums = shifted(args[0], 1)
        for power in range((lanes - 1).bit_length()):
            sums = builder.fadd(sums, shifted(sums, 1 << power))
        return sums

    return emit


@intrinsic
def sums_before(_: Any, vector: Any) -> Any:
    """In each lane, the sum of the lower lanes."""
    return vector(vector), _exclusive_scan(vector.lanes, 1)


@intrinsic
def sums_after(_: Any, vector: Any) -> Any:
    """In each lane, the sum of the higher lanes."""
    return vector(vector), _exclusive_scan(vector.lanes, -1)
