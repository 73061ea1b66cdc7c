"""Elementary functions on float32 vectors, which LLVM would call lane by lane."""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from ..runtime.jit import helper
from .vectors import call_llvm, convert, llvm_suffix, maximum, minimum, reinterpret

_EXPONENT_ONE = 1 << 23
_ROOT_HALF_AS_BITS = 0x3F3504F3
_LOG_TWO = 0.6931471805599453


@helper
def log(values: Any) -> Any:
    """The natural logarithm of positive numbers, as 2ᵏ·m with m near 1, by the series of atanh."""
    bits = reinterpret(values, np.int32)
    exponent = (bits - _ROOT_HALF_AS_BITS) >> 23
    mantissa = reinterpret(bits - exponent * _EXPONENT_ONE, np.float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = ((square * (2 / 7) + 2 / 5) * square + 2 / 3) * square + 2
    return ratio * series + convert(exponent, np.float32) * _LOG_TWO


@helper
def exp(values: Any) -> Any:
    """e to the power, to six digits. Powers beyond ±80 count as those bounds."""
    values = minimum(maximum(values, -80), 80)
    biased = convert(values * (1 / _LOG_TWO) + 127.5, np.int32)
    rest = values - convert(biased - 127, np.float32) * _LOG_TWO
    series = (((rest * (1 / 720) + 1 / 120) * rest + 1 / 24) * rest + 1 / 6) * rest + 1 / 2
    return ((series * rest + 1) * rest + 1) * reinterpret(biased * _EXPONENT_ONE, np.float32)


@intrinsic
def add_square(_: Any, sums: Any, vector: Any) -> Any:
    """`sums + vector * vector`, fused even where LLVM would rather share the product."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.fmuladd.{llvm_suffix(vector)}"
        return call_llvm(builder, name, args[0].type, args[1], args[1], args[0])

    return vector(sums, vector), emit
