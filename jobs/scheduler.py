"""Schedules a collection on a worker pool, in chunks and within a memory budget.

Each chunk is allowed an equal share of the budget. A worker that finds a larger image in it,
from the file's header, defers that image, and it is submitted again alone once memory is free.
So the scheduling thread opens no file, however many workers there are.
"""

import errno
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Generator, Iterable
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from typing import Any, NamedTuple

from ..core.limits import keep_freed_memory
from ..core.threads import inside_task
from ..kernels.runtime.blas import single_threaded_blas
from .inputs import Item, OverBudget
from .processes import WorkerCrashed
from .worker_pool import WorkerPool

# Long beside the cost of sending a chunk, and short because the last one runs alone.
_CHUNK_SECONDS, _THREAD_CHUNK_SECONDS = 0.2, 0.08
_MAX_CHUNK_ITEMS = 256
_MAX_CHUNK_BYTES = 16 << 20
_FATAL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EROFS

_ChunkResult = tuple[list[Any], float]  # the outcomes, and the seconds that they took


class Pending(NamedTuple):
    """An item that has been loaded, and has work left."""

    working_bytes: int
    state: Any


class Task:
    """What is done to each item. It is pickled for workers in other processes."""

    batch = 1  # how many items are best finished together

    def start(self) -> None:
        """Called before each chunk. An error here ends the run."""

    def load(self, item: Item, allowance: float) -> Any:
        """The item's result, or a `Pending` to be passed on to `finish`.

        Raises `OverBudget` if the item needs more than `allowance` bytes.
        """
        raise NotImplementedError

    def finish(self, states: list[Any], threads: int) -> list[Any]:
        """One result for each `Pending.state` of a batch."""
        raise NotImplementedError


class Failure(NamedTuple):
    """The outcome of an item that raised, in a form that can always be pickled."""

    message: str
    kind: type[Exception]


class _Deferred(NamedTuple):
    """The outcome of an item that needs more memory than its chunk was allowed."""

    working_bytes: int


def failure_of(item: Item, error: Exception) -> Failure:
    """The `Failure` for an error. A full or read-only disk is raised again, to end the run."""
    if getattr(error, "errno", None) in _FATAL_ERRNOS:
        raise error
    if isinstance(error, WorkerCrashed):
        cause = f"it kills its worker ({error}); it may be damaged, or need more memory"
        error = ChildProcessError(cause)
    text = str(error) or type(error).__name__
    kind: type[Exception] = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
    kind = ValueError if issubclass(kind, UnicodeError) else kind  # those take no plain message
    return Failure(text if item.label in text else f"{item.label}: {text}", kind)


def _finish(task: Task, items: list[Item], states: list[Any], threads: int) -> list[Any]:
    """Finish a batch; if that fails, retry its items one by one to isolate the error."""
    try:
        return task.finish(states, threads) if items else []
    except Exception as error:
        if len(items) == 1:
            task.start()  # the fault may be the worker's, and not the image's
            return [failure_of(items[0], error)]
    pairs = zip(items, states, strict=True)
    return [_finish(task, [item], [state], threads)[0] for item, state in pairs]


def _run_batch(task: Task, items: list[Item], allowance: float, threads: int) -> list[Any]:
    """The outcomes of as many of the first items as make a batch."""
    outcomes: list[Any] = []
    pending: list[int] = []
    used_bytes = 0
    for item in items:
        try:
            outcomes.append(task.load(item, allowance - used_bytes if pending else allowance))
        except OverBudget as error:
            if pending:
                break
            outcomes.append(_Deferred(*error.args))
        except Exception as error:
            outcomes.append(failure_of(item, error))
        if isinstance(outcomes[-1], Pending):
            pending.append(len(outcomes) - 1)
            used_bytes += outcomes[-1].working_bytes
        if len(pending) in (0, task.batch) or used_bytes >= allowance:
            break
    loaded = [items[at] for at in pending], [outcomes[at].state for at in pending]
    for at, result in zip(pending, _finish(task, *loaded, threads), strict=True):
        outcomes[at] = result
    return outcomes


def _run_chunk(
    task: Task, items: list[Item], allowance: float, threads: int, stop: threading.Event | None
) -> _ChunkResult:
    """The outcomes of a chunk's first items, and the seconds taken. Runs on a worker."""
    keep_freed_memory()
    outcomes: list[Any] = []
    with inside_task(stop), single_threaded_blas(import_scipy=False):
        task.start()
        started, seconds = time.perf_counter(), 0.0
        while len(outcomes) < len(items) and seconds < 3 * _CHUNK_SECONDS:
            outcomes += _run_batch(task, items[len(outcomes) :], allowance, threads)
            seconds = time.perf_counter() - started
    return outcomes, seconds


class Scheduler:
    """Submits chunks of items, sized from measured times, within the pool's memory budget.

    `in_flight` maps each future to its chunk and the bytes reserved for it.
    """

    def __init__(self, task: Task, items: Iterable[Item], pool: WorkerPool) -> None:
        self._task, self._source, self._pool = task, iter(items), pool
        self._queue: deque[Item] = deque()
        self._retry_alone: deque[Item] = deque()  # their chunk killed its workers
        self._crashes: Counter[str] = Counter()  # by the item's name
        self._chunk_size = task.batch
        self.in_flight: dict[Future[_ChunkResult], tuple[list[Item], float]] = {}

    def _peek(self) -> Item | None:
        if not self._queue and (item := next(self._source, None)) is not None:
            self._queue.append(item)
        return self._queue[0] if self._queue else None

    def _take_chunk(self, share: float) -> list[Item]:
        """Dequeue the items of one chunk, each of which fits in `share` bytes."""
        chunk, used_bytes = [self._queue.popleft()], 0
        max_bytes = min(share / 8, _MAX_CHUNK_BYTES * self._task.batch)
        while len(chunk) < self._chunk_size and (item := self._peek()):
            used_bytes += item.nbytes
            if item.working_bytes > share or used_bytes > max_bytes:
                break
            chunk.append(self._queue.popleft())
        return chunk

    def fill(self) -> None:
        """Submit up to two chunks for each worker, so that none waits for its next."""
        pool = self._pool
        while len(self.in_flight) < 2 * pool.size:
            if (item := self._retry_alone[0] if self._retry_alone else self._peek()) is None:
                return
            budget = pool.budget
            share = budget // (2 * pool.size)
            # A retried item runs alone, or another's crash could be blamed on it.
            reserved = budget if self._retry_alone else min(max(item.working_bytes, share), budget)
            in_use = sum(used for _, used in self.in_flight.values())
            if self.in_flight and reserved + in_use > budget:
                return
            if self._retry_alone or item.working_bytes > share:
                chunk = [(self._retry_alone or self._queue).popleft()]
            else:
                chunk = self._take_chunk(share)
            threads = 1
            if pool.is_local:  # an image that crowds others out gets their threads
                is_alone = not self.in_flight and self._peek() is None
                fair = max(round(pool.workers * reserved / budget), pool.workers // pool.size, 1)
                threads = pool.workers if is_alone else fair
            allowance = math.inf if item.working_bytes > share else share
            work = partial(_run_chunk, self._task, chunk, allowance, threads, pool.stop)
            self.in_flight[pool.executor.submit(work)] = chunk, reserved

    def collect(self, future: Future[_ChunkResult]) -> list[tuple[Item, Any]]:
        """The finished items of a completed chunk, with their outcomes. The rest are requeued."""
        chunk, _ = self.in_flight.pop(future)
        if future.cancelled():
            raise ConnectionError("the workers were lost; run it again to finish")
        try:
            outcomes, seconds = future.result()
        except (OSError, ValueError, ModuleNotFoundError, BrokenExecutor):
            raise
        except WorkerCrashed as crash:
            return self._handle_crash(chunk, crash)
        except Exception as error:
            if type(error).__name__ != "KilledWorker":  # Dask's, after several tries
                raise ChildProcessError(f"a worker failed: {error!r}") from error
            return self._handle_crash(chunk, WorkerCrashed("on Dask"))
        target_seconds = _CHUNK_SECONDS if self._pool.stop is None else _THREAD_CHUNK_SECONDS
        fitting = int(len(outcomes) * target_seconds / max(seconds, 1e-9))
        size = min(fitting, 2 * self._chunk_size, _MAX_CHUNK_ITEMS)
        self._chunk_size = max(size, self._task.batch)
        self._queue.extendleft(reversed(chunk[len(outcomes) :]))
        finished = []
        for item, outcome in zip(chunk, outcomes, strict=False):
            if isinstance(outcome, _Deferred):
                self._queue.append(item._replace(working_bytes=outcome.working_bytes))
            else:
                finished.append((item, outcome))
        return finished

    def _handle_crash(self, chunk: list[Item], crash: WorkerCrashed) -> list[tuple[Item, Any]]:
        """Retry each item of a chunk that killed its worker; fail one that kills it alone."""
        self._crashes.update(item.name for item in chunk)
        # Dask may send a task to a worker that it does not yet know to be dead, and blame it.
        retries = 1 if self._pool.is_local else 2
        if self._crashes[chunk[0].name] > retries:
            return [(chunk[0], failure_of(chunk[0], crash))]
        # At once: items that took turns could each time follow the one that kills its worker.
        self._retry_alone.extendleft(reversed(chunk))
        return []


def run(
    task: Task, items: Iterable[Item], pool: WorkerPool
) -> Generator[list[tuple[Item, Any]], None, None]:
    """Each item with its result or its `Failure`, a chunk at a time, in the order that they end."""
    scheduler = Scheduler(task, items, pool)
    try:
        scheduler.fill()
        while scheduler.in_flight:
            for future in pool.first_done(scheduler.in_flight):
                finished = scheduler.collect(future)
                scheduler.fill()
                if finished:
                    yield finished
    except BrokenExecutor as error:
        raise ChildProcessError("a worker died; run it again to go on") from error
    finally:
        for future in scheduler.in_flight:
            future.cancel()
