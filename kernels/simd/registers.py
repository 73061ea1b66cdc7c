"""What a kernel needs to suit its vectors to the processor's registers and cache lines."""

from typing import Any

import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ..runtime.jit import helper, signed
from .vectors import call_llvm, llvm_suffix, store, store_first

_, _CPU, _FEATURES = cpu_target.target_context.codegen().magic_tuple()

MAX_LANES = 16  # the most that `REGISTER_LANES` can be, by which drivers size their buffers
# The float32 lanes of a register, for a loop that would run out of registers with more. Only
# kernels may read it: their machine code may come from a build for another processor.
REGISTER_LANES = MAX_LANES if _CPU == "x86-64-v4" or "+avx512f" in _FEATURES else 8
LINE_BYTES = 64


@helper
def first_aligned(scratch: np.ndarray) -> int:
    """The first index that starts a cache line, from where vectors load twice as fast."""
    return -signed(scratch.ctypes.data) % LINE_BYTES // scratch.itemsize


@helper
def store_up_to(array: np.ndarray, index: int, vector: Any, count: int, lanes: int) -> None:
    """`store_first`, where most stores have all `lanes`. AVX2's masked stores are slow."""
    if count >= lanes:
        store_blend(array, index, vector)
    else:
        store_first(array, index, vector, count)


@intrinsic
def _compiler_fence(_: Any) -> Any:
    """No instruction, but LLVM combines no load before it with a store after it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("release", targetscope="singlethread")

    return types.void(), emit


@helper
def store_blend(array: np.ndarray, index: int, vector: Any) -> None:
    """`store` of a vector that may keep some of the lanes that it replaces.

    LLVM would make that a masked store, which AMD's processors without AVX-512 run in microcode.
    """
    if REGISTER_LANES < MAX_LANES:
        _compiler_fence()
    store(array, index, vector)


@intrinsic
def union_of_bits(_: Any, vector: Any) -> Any:
    """The bits that are set in any lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.or.{llvm_suffix(vector)}"
        return call_llvm(builder, name, args[0].type.element, args[0])

    return vector.dtype(vector), emit
