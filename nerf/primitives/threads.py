"""Runs a kernel on torch's own threads.

They spin for milliseconds after each of torch's operations, so smalti's pool would find no free
core in a training loop, and two threads would be slower than one.
"""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...kernels.runtime import pool
from ._compile import torch

_Body = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


@functools.cache
def _parallel_for() -> Any:
    """`at::parallel_for`, from torch's stable C interface."""
    folder, names = Path(torch.__file__).parent / "lib", ("lib{}.so", "lib{}.dylib", "{}.dll")
    path = next(path for name in names for path in folder.glob(name.format("torch_cpu")))
    function = ctypes.CDLL(str(path)).torch_parallel_for
    function.argtypes = [*[ctypes.c_int64] * 3, _Body, ctypes.c_void_p]
    return function


def over_ranges(task: Callable[[int, int], None], count: int, work: float) -> None:
    """Call `task(start, stop)` on the parts of `range(count)`, which takes `work` nanoseconds."""
    pieces = pool.split(count, work, torch.get_num_threads())
    if len(pieces) < 2:
        return task(0, count)
    task(0, 0)  # compiles on this thread
    errors: list[BaseException] = []
    done: list[int] = []

    @_Body
    def body(first: int, end: int, _: object) -> None:
        try:
            for piece in range(first, end):
                if not errors:
                    task(*pieces[piece])
                    done.append(piece)
        except BaseException as error:  # ctypes would only print it
            errors.append(error)

    if _parallel_for()(0, len(pieces), 1, body, None):
        raise RuntimeError("torch could not start its threads")
    if len(done) < len(pieces):  # only Ctrl-C can come before the `try`
        raise errors[0] if errors else KeyboardInterrupt
