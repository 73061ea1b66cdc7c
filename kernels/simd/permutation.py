"""Picks the lanes of one of `simd`'s vectors by the numbers in another."""

from typing import Any

from llvmlite import ir
from numba.extending import intrinsic


@intrinsic
def permute(_: Any, vector: Any, indices: Any) -> Any:
    """`vector[indices]`, for as many indices as lanes. LLVM makes one instruction of it on x86."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        for lane in map(ir.IntType(32), range(vector.lanes)):
            picked = builder.extract_element(args[0], builder.extract_element(args[1], lane))
            result = builder.insert_element(result, picked, lane)
        return result

    return vector(vector, indices), emit
