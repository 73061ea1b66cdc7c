"""Drives serial kernels over index ranges, on one shared thread pool."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from ...core.threads import check_stop

Result = TypeVar("Result")

# Work is counted in rough nanoseconds.
_MIN_SHARED_WORK = 250_000  # waking a thread costs about 90 µs
_MAX_WORK_PER_CALL = 30_000_000  # Ctrl-C is seen only between kernel calls
_MAX_PIECES_PER_THREAD = 6


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(max(os.cpu_count() or 1, 4), thread_name_prefix="smalti")


_pool: ThreadPoolExecutor
_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def is_one_call(work: float, workers: int) -> bool:
    """Whether `map_ranges` would leave so much work whole."""
    return work < (_MAX_WORK_PER_CALL if workers == 1 else 2 * _MIN_SHARED_WORK)


def submit(task: Callable[..., None], *arguments: object) -> Future[None]:
    return _pool.submit(task, *arguments)


def threads_for(work: float, workers: int) -> int:
    """How many of the `workers` are worth waking."""
    return min(workers, int(work / _MIN_SHARED_WORK)) or 1


def pieces_for(work: float, threads: int, least_work: float) -> int:
    """The pieces to cut so much work into. Spare ones, of `least_work`, even out the threads."""
    spare = min(int(work / threads / least_work), _MAX_PIECES_PER_THREAD) if threads > 1 else 0
    return threads * max(int(work / threads / _MAX_WORK_PER_CALL) + 1, spare)


def pieces_per_call(work: float) -> int:
    """How many pieces of so much work each may run in one kernel call."""
    return int(_MAX_WORK_PER_CALL / (work + 1)) or 1


def split(count: int, work: float, workers: int = 1) -> list[tuple[int, int]]:
    """Cut `range(count)`, which takes `work` nanoseconds in all, into (start, stop) pieces."""
    pieces = min(count, pieces_for(work, threads_for(work, workers), 4 * _MIN_SHARED_WORK))
    return [(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def map_ranges(
    task: Callable[[int, int], Result], count: int, work: float, workers: int = 1
) -> list[Result]:
    """Call `task(start, stop)` on each piece of `split`, and return the results in order.

    The caller works too, and never waits for a helper that has not started, so a busy pool or
    a nested call cannot deadlock.
    """
    check_stop()
    if count and is_one_call(work, workers):
        return [task(0, count)]
    pieces = split(count, work, workers)
    waiting = deque(enumerate(pieces))
    results: dict[int, Result] = {}

    def drain() -> None:
        try:
            while True:
                try:
                    index, piece = waiting.popleft()
                except IndexError:
                    return
                check_stop()
                results[index] = task(*piece)
        finally:
            waiting.clear()

    helpers = [submit(drain) for _ in range(min(workers, len(pieces)) - 1)]
    try:
        drain()
    finally:
        started = [future for future in helpers if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return [results[index] for index in range(len(pieces))]
