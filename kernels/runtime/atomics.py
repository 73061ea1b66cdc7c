"""Atomic operations on the elements of flat int64 arrays, for kernels that share them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, args[1], array.nitems)
    return builder.gep(array.data, [args[1]])


@intrinsic
def atomic_load(_: Any, array: Any, index: Any) -> Any:
    """The element. What its writer did before writing it is visible afterwards."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, args), "acquire", 8)

    return types.int64(array, types.int64), emit


def _read_modify_write(operation: str) -> Any:
    """An intrinsic that applies LLVM's `operation` to an element, and returns its old value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.atomic_rmw(operation, address, args[2], "acq_rel")

    def typer(_: Any, array: Any, index: Any, value: Any) -> Any:
        return types.int64(array, types.int64, types.int64), emit

    return intrinsic(typer)


atomic_add = _read_modify_write("add")
atomic_max = _read_modify_write("max")
atomic_min = _read_modify_write("min")


@intrinsic
def pause(_: Any) -> Any:
    """Tell the processor that this is a spin loop."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if builder.module.triple.startswith("x86_64"):
            hint = ir.FunctionType(ir.VoidType(), [])
            builder.call(
                cgutils.get_or_insert_function(builder.module, hint, "llvm.x86.sse2.pause"), []
            )

    return types.void(), emit
