"""Holds BLAS to one thread while smalti's own threads share out the work."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from .pool import map_ranges

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = threading.Lock()
_holders = 0
_limits_scipy = False
_limit = contextlib.ExitStack()


def _forget_other_threads() -> None:
    global _lock, _holders
    _lock, _holders = threading.Lock(), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


@functools.cache
def _libraries(with_scipy: bool) -> Any:
    """The BLAS libraries in this process. SciPy brings one of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas")


@contextlib.contextmanager
def single_threaded_blas(import_scipy: bool = True) -> Iterator[None]:
    """The setting is the whole process's, so the last thread to leave restores it.

    Importing SciPy's BLAS takes a quarter of a second, which work that may not need it can spare.
    """
    global _holders, _limits_scipy
    if import_scipy:
        import scipy.linalg  # noqa: F401
    with _lock:
        has_scipy = "scipy.linalg._fblas" in sys.modules
        if _holders == 0 or has_scipy != _limits_scipy:
            _limit.enter_context(_libraries(has_scipy).limit(limits=1))
            _limits_scipy = has_scipy
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()


def map_items(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> list[Result]:
    """`function` of each item, in order, for items that take a millisecond or more."""

    def task(start: int, stop: int) -> list[Result]:
        return [function(items[at]) for at in range(start, stop)]

    with single_threaded_blas():
        pieces = map_ranges(task, len(items), 1e9 * len(items), workers)
    return [result for piece in pieces for result in piece]
