"""The one way that smalti compiles a function."""

import gc
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import event

from .cache import attach_cache

# Casts for indices. An unsigned index skips Numba's test for a negative one. Never add the two
# kinds together: the sum would be a float.
signed: Any = np.intp
unsigned: Any = np.uintp


class _CollectorPause(event.Listener):
    """Pauses Python's cycle collector while a kernel compiles, which saves a tenth of the time."""

    paused_for: object = None

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        if gc.isenabled() and str(dispatcher.py_func.__module__).startswith("smalti."):
            self.paused_for = started.data
            gc.disable()

    def on_end(self, ended: Any) -> None:
        if ended.data is self.paused_for:
            self.paused_for = None
            gc.enable()


event.register("numba:compile", _CollectorPause())


def kernel(function: Callable[..., Any], *, nogil: bool = True) -> Any:
    """Compile a serial kernel, cached on disk.

    Kernels cannot allocate: their drivers pass every buffer in. That spares each array argument
    an atomic reference count, and shortens compilation.
    """
    compiled = numba.njit(nogil=nogil, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(
        function
    )
    attach_cache(compiled)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, to be inlined into them."""
    return numba.njit(
        error_model="numpy",
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )(function)


def aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line: a vector that straddles two lines loads at half speed."""
    width = np.dtype(dtype).itemsize
    padded = np.zeros(size + 64 // width, dtype)
    first = -padded.ctypes.data % 64 // width
    return padded[first : first + size]
